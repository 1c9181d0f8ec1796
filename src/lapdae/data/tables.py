"""The cells and numbers of a CSV or TSV file, as people and spreadsheets save one."""

import csv
import functools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lapdae.data.decoding import UnusableItemError, check_size
from lapdae.errors import LapdaeError

SUFFIXES = {".csv", ".tsv"}
LABEL_NAMES = ("label", "labels", "class", "classname", "classlabel", "category", "target", "y")

_HEAD_ROWS = 100
_GAPS = {"", "na", "n/a", "#n/a", "#nv", "null", "none", "missing", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
_SPREADSHEET_ERROR = re.compile(r"#[a-z/0]+[!?]")
# By decimal mark: a number with its thousands grouped, and any number that has the mark.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} ']\d{{3}})+([{mark}]\d*)?") for mark, other in (".,", ",.")
}
_MARKED = {mark: re.compile(rf"[+-]?[\d{other} ']*[{mark}]\d+([eE][+-]?\d+)?") for mark, other in (".,", ",.")}
_ENOUGH_SIGNS = 50


class Row(NamedTuple):
    line: int
    cells: list[str]  # without the empty ones at its end

    def cell(self, column: int | None) -> str:
        return self.cells[column].strip() if column is not None and column < len(self.cells) else ""


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        check_size(path.stat().st_size)
        self.separator = _separator(list(islice(filter(str.strip, self._lines()), _HEAD_ROWS)))
        self.head = list(islice(self.rows(), _HEAD_ROWS))
        if not self.head:
            raise UnusableItemError("has no rows")

    def rows(self, start: int = 0, *, with_empty: bool = False) -> Iterator[Row]:
        """From the line `start` on."""
        reader, line = csv.reader(self._lines(), delimiter=self.separator, skipinitialspace=True), 1
        try:
            for cells in reader:
                while cells and not cells[-1].strip():
                    cells.pop()
                if reader.line_num - line > 8:
                    raise csv.Error("a cell runs over many lines")
                if line >= start and (cells or with_empty):
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise UnusableItemError(f"cannot be read from line {line} on: is a quotation mark left open?") from error

    def number(self, cell: str) -> float | None:
        """NaN for a gap, and None for text."""
        if self.decimal_mark == ".":
            try:
                return float(cell)
            except ValueError:
                pass
        text, thousands = _plain(cell), "," if self.decimal_mark == "." else "."
        if text in _GAPS or _SPREADSHEET_ERROR.fullmatch(text):
            return math.nan
        if _GROUPED[self.decimal_mark].fullmatch(text):
            text = re.sub(f"[{thousands} ']", "", text)
        try:
            return None if thousands in text else float(text.replace(",", "."))
        except ValueError:
            return None

    def numbers(self, cells: Sequence[str], line: int) -> list[float]:
        with suppress(ValueError):  # clean rows, many times faster
            if self.decimal_mark == ".":
                return list(map(float, cells))
            if "." not in "".join(cells):
                return [float(cell.replace(",", ".")) for cell in cells]
        values = [number for number in map(self.number, cells) if number is not None]
        if len(values) < len(cells):
            text = next(cell for cell in cells if self.number(cell) is None)
            raise UnusableItemError(f"has {text.strip()[:40]!r} on line {line}, where a number or a gap should be")
        return values

    def doubtful_labels(self, columns: Sequence[object]) -> LapdaeError:
        shown = ", ".join(map(repr, columns[:6]))
        return LapdaeError(f"Any of the columns {shown} of {self.path} could hold the labels: name one of them label.")

    @functools.cached_property
    def decimal_mark(self) -> str:
        """1,234 alone could be either. The numbers that can be read only one way decide for all."""
        sure: Counter[str] = Counter()
        doubtful: dict[str, Row] = {}
        for row in self.rows():
            for cell in (_plain(cell) for cell in row.cells if "." in cell or "," in cell):
                for mark, other in (".,", ",."):
                    if _MARKED[mark].fullmatch(cell) and _GROUPED[other].fullmatch(cell):
                        doubtful.setdefault(mark, Row(row.line, [cell]))
                    elif _MARKED[mark].fullmatch(cell):
                        sure[mark] += 1
            if sure.total() > _ENOUGH_SIGNS:
                break
        if sure or "," not in doubtful:
            return "," if sure[","] > sure["."] else "."
        if self.separator == ";" and "." not in doubtful:
            return ","
        line, (cell,) = doubtful[","]
        raise UnusableItemError(
            f"has {cell} on line {line}, whose comma may mark decimals or thousands: save the numbers as 1234.5"
        )

    def _lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                yield from file
        except UnicodeDecodeError as error:
            raise UnusableItemError("is not UTF-8 text: save it as CSV UTF-8") from error


def name_of(cell: str) -> str:
    """A column's name without its letter case, punctuation or a unit in brackets."""
    return re.sub(r"[\W_]+", "", re.sub(r"(?<=\S)\s*[(\[][^\d()\[\]][^()\[\]]*[)\]]$", "", _plain(cell)))


def column_named(header: Sequence[str], names: Collection[str]) -> int | None:
    """The column with the earliest of `names`."""
    found = list(map(name_of, header))
    return next((found.index(name) for name in names if name in found), None)


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").strip().casefold()


def _separator(lines: list[str]) -> str:
    """Commas come late, because they also mark decimals. The last lines decide, because titles come first."""
    body = [re.sub(r'"[^"]*"', "", line).strip("\n ") for line in lines[len(lines) // 2 :]]
    whole_or_comma = re.compile(r"-?\d+(,\d+)?\s*")
    name = next((line for line in reversed(lines) if not whole_or_comma.fullmatch(line)), ",")
    if "," not in name and all(map(whole_or_comma.fullmatch, body)):  # one named column, with decimal commas
        return ";"
    for separator in "\t;,":
        if 2 * sum(separator in line for line in body) > len(body):
            return separator
    if all(re.fullmatch(r"[-+.\deEnNaA ]+", line) for line in body) and any("." in line for line in body):
        return " "
    return max(",\t;", key="".join(lines).count)
