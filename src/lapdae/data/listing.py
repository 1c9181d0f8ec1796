"""A table that lists files, perhaps with their labels."""

import functools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from lapdae.data.axes import Expected
from lapdae.data.files import FAMILIES, FileSource, suffix_of
from lapdae.data.labels import one_spelling, typed_label
from lapdae.data.tables import LABEL_NAMES, Row, Table, column_named, name_of

_PATH_NAMES = ("path", "filepath", "imagepath", "file", "filename", "image", "name")
_NOT_LABELS = {"", "id", "index", "unnamed0", "split", "set", "fold", "mask", "note", "notes", "comment", "comments"}


def path_columns(table: Table) -> list[int]:
    """The columns that mostly name files of a kind that is read."""
    rows = table.head[len(table.head) // 2 :][-10:]
    counts = Counter(at for row in rows for at in range(len(row.cells)) if _names_a_file(row.cell(at)))
    return sorted(at for at, count in counts.items() if 2 * count >= len(rows))


def open_listing(table: Table, axes: str | None, expected: Expected | None, *, labelled: bool) -> FileSource:
    """Names are paths from the table's own folder, in the table's order."""
    header, start, column = _layout(table)
    label = _label_column(table, header, start) if labelled else None
    root, find = table.path.parent, _finder(table.path.parent)
    found: list[tuple[str, Row]] = []
    unusable: dict[str, str] = {}
    for row in table.rows(start):
        path = row.cell(column)
        if name := path and find(path):
            found.append((name, row))
        elif path and row.cells != header and (_names_a_file(path) or not row.cell(0).startswith(("#", "```"))):
            unusable[path] = f"is listed on line {row.line}, but was not found from the table's folder"
        elif not path:
            unusable[f"line {row.line}"] = "names no file"

    labels: dict[str, str | None] = {}
    for (name, row), text in zip(found, one_spelling([typed_label(row.cell(label)) for _, row in found]), strict=True):
        if name not in labels:
            labels[name] = text
        elif text in (None, labels[name]) or labels[name] is None:
            labels[name] = labels[name] or text
            unusable[f"line {row.line}"] = f"lists {name} again"
        else:
            unusable[name] = f"is labelled '{labels[name]}', and on line {row.line} '{text}'"
    labels = {name: text for name, text in labels.items() if name not in unusable}
    return FileSource(str(table.path), root, labels, unusable, axes, expected)


def _layout(table: Table) -> tuple[list[str], int, int]:
    """The header, the line where the files start, and their column."""
    columns = path_columns(table)
    last = max(row.line for row in table.head if _names_a_file(row.cell(columns[0])))
    texts = [row for row in table.head if row.line < last and not any(_names_a_file(row.cell(at)) for at in columns)]
    first = next(row for row in table.head if _names_a_file(row.cell(columns[0])))
    above = [row for row in texts if row.line < first.line and len(row.cells) >= len(first.cells)]
    named = [row for row in above or texts if column_named(row.cells, (*_PATH_NAMES, *LABEL_NAMES)) is not None]
    if not (named or above):
        return [], first.line, columns[0]
    header = (named or above)[-1]
    columns = [at for at in columns if not re.search("mask|label|seg", name_of(header.cell(at)))] or columns
    column = column_named([header.cell(at) for at in columns], _PATH_NAMES) or 0
    below = (row.line for row in table.head if row.line > header.line and "." in row.cell(columns[column]))
    return header.cells, next(below, header.line + 1), columns[column]


def _label_column(table: Table, header: list[str], start: int) -> int | None:
    if (named := column_named(header, LABEL_NAMES)) is not None and named not in path_columns(table):
        return named
    rows, titles = [row for row in table.head if row.line >= start], Row(0, header)
    filled = {at for row in rows for at in range(len(row.cells)) if row.cell(at)} - set(path_columns(table))
    others = [at for at in sorted(filled) if not header or name_of(titles.cell(at)) not in _NOT_LABELS]
    likely = [at for at in others if name_of(titles.cell(at)).endswith(("label", "class"))] or others
    if len(likely) > 1:
        raise table.doubtful_labels([titles.cell(at) or at + 1 for at in likely])
    return likely[0] if likely else None


def _names_a_file(cell: str) -> bool:
    return suffix_of(cell) in FAMILIES if cell.strip("-.0123456789") else False


def _finder(root: Path) -> Callable[[str], str | None]:
    """Finds a path as Windows and macOS would, whatever its slashes, letter case or composed accents."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    @functools.cache
    def entries(folder: str) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for entry in (
            (root / folder).iterdir() if os.access(root / folder, os.R_OK) and (root / folder).is_dir() else ()
        ):
            spellings.setdefault(folded(entry.name), []).append(entry.name)
        return spellings

    def walk(parts: tuple[str, ...]) -> str | None:
        path = ""
        for part in parts:
            spellings = [part] if part == ".." else entries(path).get(folded(part), [])
            if part not in spellings and len(spellings) != 1:
                return None
            path += ("/" if path else "") + (part if part in spellings else spellings[0])
        return path if (root / path).is_file() else None

    def find(cell: str) -> str | None:
        path = PureWindowsPath(cell)
        if not path.anchor and not cell.startswith("~/"):
            return walk(path.parts)
        if os.path.isfile(here := os.path.expanduser(cell)):  # noqa: PTH111, PTH113 - these never raise
            inside = Path(here).is_relative_to(root.absolute())
            return (Path(here).relative_to(root.absolute()) if inside else Path(here)).as_posix()
        # Written on another machine: the table moved with its files, so some tail of the path leads from here.
        return next(filter(None, (walk(path.parts[at:]) for at in range(1, len(path.parts)))), None)

    return find
