"""Where the numbers of a table start, and the row that names their columns."""

from collections.abc import Sequence
from itertools import pairwise

from lapdae.data.decoding import UnusableItemError
from lapdae.data.tables import LABEL_NAMES, Row, Table, column_named

_TIME_UNITS = ("seconds", "sec", "ms", "step", "frame")
_CLOCKS = ("time", "timestamp", "datetime", "date", "times", "timeus", "timestampms", "elapsed", "elapsedtime")
TIME_NAMES = (*_CLOCKS, *(f"time{unit}" for unit in _TIME_UNITS), *_TIME_UNITS, "t")
ID_NAMES = ("id", "series", "recording", "item", "trial", "subject", "patient", "participant", "name")
ROW_NUMBER_NAMES = ("unnamed0", "index", "sample", "row")

_NOT_GAPS = ("", "Na", "-")  # in a header: sodium, and the unit of what has none


def find_header(table: Table) -> tuple[list[str], int]:
    """The names of the columns, or none, and the line where the data starts. Titles and notes may stand above both."""
    width = sorted(len(row.cells) for row in table.head[len(table.head) // 2 :])[len(table.head) // 4]
    data, texts = [], []
    for row in table.head:
        if not any(cell.strip() not in _NOT_GAPS and table.number(cell) is not None for cell in row.cells):
            names = row.cells[row.cell(0) == "#" and len(row.cells) > width :]
            if len(names) >= width and sum(map(bool, map(str.strip, names))) >= width - 1:
                texts.append(Row(row.line, names))
        elif not _is_note(table, row, width):
            data.append(row)
    if not data:
        raise UnusableItemError("has no rows of numbers, nor a column of file names with their endings")

    # In a narrow table, a note such as "Rate, 100" passes for data until a plain header turns up below it.
    plain = next((row for row in texts if _is_plain_header(row) and row.line < data[-1].line), None)
    data = [row for row in data if plain is None or row.line > plain.line]
    above = [row for row in texts if row.line < data[0].line]
    if len(above) > 1 and above[-2].line == above[-1].line - 1 and _holds_units(above[-1], above[-2]):
        above.pop()
    if above:
        return above[-1].cells, data[0].line
    if len(data) > 1 and _names_steps(table, data):
        return data[0].cells, data[1].line
    return [], data[0].line


def rises(numbers: Sequence[float | None]) -> bool:
    return all(before is not None and after is not None and before < after for before, after in pairwise(numbers))


def _is_note(table: Table, row: Row, width: int) -> bool:
    return row.cells[0].startswith("# ") or (
        table.number(row.cells[0]) is None and len(row.cells) <= min(4, width // 2)
    )


def _is_plain_header(row: Row) -> bool:
    is_note = len(row.cells) == 2 and row.cell(1)[:1].isdigit()  # such as: Date, 2024-01-31
    return not is_note and column_named(row.cells, (*LABEL_NAMES, *TIME_NAMES)) is not None


def _holds_units(row: Row, above: Row) -> bool:
    return len(set(row.cells)) < len(set(above.cells)) - 1 or (_is_plain_header(above) and not _is_plain_header(row))


def _names_steps(table: Table, rows: Sequence[Row]) -> bool:
    """Whether the first of these rows of numbers is a header: 0, 1, 2, or wavelengths."""

    def numbers(row: Row) -> list[float]:
        return [number for number in map(table.number, filter(str.strip, row.cells)) if number is not None]

    def is_ordered(row: Row) -> bool:
        return len(found := numbers(row)) > 1 and (rises(found) or rises(found[::-1]))

    first, *others = rows
    if not is_ordered(first):
        return False
    words = [cell for cell in first.cells if table.number(cell) is None]
    own_words = bool(words) and not any(word in row.cells for row in others for word in words)
    if own_words and column_named(words, (*LABEL_NAMES, *ID_NAMES, *ROW_NUMBER_NAMES)) is not None:
        return True
    counts = numbers(first) == list(range(len(numbers(first)))) and "." not in "".join(first.cells)
    return (counts or len(numbers(first)) >= (5 if own_words else 12)) and not all(map(is_ordered, others[:3]))
