"""What each column of a table of series holds."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from lapdae.data.decoding import UnusableItemError
from lapdae.data.header import ID_NAMES, ROW_NUMBER_NAMES, TIME_NAMES, find_header, rises
from lapdae.data.tables import LABEL_NAMES, Table, column_named, name_of

_CHANNEL_NAME = re.compile(r"(ch|chan|channel|sensor|lead|electrode)\d+")
_ID_NAME = re.compile(r".*([\W_](id|Id|ID)|[a-z](Id|ID))")
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*(\s\D{1,4}|[%°]\D?)|[-+]?\d+[.,]\d+\D{1,4}")
_SAMPLED_ROWS = 40
_SHORTEST_SERIES = 5  # fewer columns than this are channels
_MOST_CHANNELS = 32  # more unnamed columns than this are steps in time
_MOST = 0.7

Cells = list[float | None]  # the filled cells of a column in the first rows; None stands for text


class Columns(NamedTuple):
    start: int  # the line of the first row of data
    header: list[str]  # empty if there is none
    values: list[int]
    labels: list[int]  # the columns that could hold them
    ids: list[int]
    time: int | None
    by_row: bool  # whether each row is a series, rather than a moment of one


def find_columns(table: Table, by_row: bool | None, *, one_item: bool = False) -> Columns:
    """Unless `by_row` says, the shape is inferred. A file that is `one_item` is by row only if that is beyond doubt."""
    header, start = find_header(table)
    rows = [row for row in table.head if row.line >= start][:_SAMPLED_ROWS]
    width = len(header) or max(len(row.cells) for row in rows)
    texts = [[row.cell(at) for row in rows if row.cell(at)] for at in range(width)]
    # A column of "5 mV" counts as numbers, so that it is refused by name rather than left out as text.
    cells = [[math.nan if _WITH_UNIT.fullmatch(text) else table.number(text) for text in column] for column in texts]
    if header:
        columns = _named_columns(header, start, cells, texts, by_row, one_item)
    else:
        columns = _bare_columns(start, cells, texts, by_row, one_item)
    if not columns.by_row:
        columns = columns._replace(
            values=[at for at in columns.values if cells[at] or _numbers_follow(table, start, at)]
        )
    if not columns.values:
        raise UnusableItemError("has no column of values, nor one of file names with their endings")
    return columns


def steps_by_channel(header: Sequence[str], columns: Sequence[int]) -> dict[str, list[int]]:
    """x0, y0, x1, y1 are two channels. Names such as -0.5, 400.5 nm or 2024-01-31 are steps in the order given."""
    groupings = []
    counted = not any(re.search(r"\d\.\d|^\s*-\d|\d[-/:]\d", header[at]) for at in columns)
    for which in (-1, 0) if counted else ():  # of the numbers in a name such as t5_ch2, the one that counts steps
        groups: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for at in columns:
            if found := list(re.finditer(r"\d+", header[at])):
                name = header[at][: found[which].start()] + header[at][found[which].end() :]
                groups[name_of(name)].append((int(found[which][0]), at))
        longest = max(map(len, groups.values()), default=0)
        if longest > 2 and longest * sum(len(steps) == longest for steps in groups.values()) > _MOST * len(columns):
            groupings.append(
                {name: [at for _, at in sorted(got)] for name, got in groups.items() if len(got) == longest}
            )
    return min(groupings, key=len, default={"": list(columns)})


def _named_columns(
    header: list[str], start: int, cells: list[Cells], texts: list[list[str]], by_row: bool | None, one_item: bool
) -> Columns:
    names = list(map(name_of, header))
    ids = [at for at, name in enumerate(names) if name in ID_NAMES or _ID_NAME.fullmatch(header[at].strip())]
    ids = [at for at in ids if not names[at].startswith(("label", "class"))]
    # A capital T is a temperature, unless it keeps time and nothing else does.
    clocks = [at for name in TIME_NAMES for at in range(len(names)) if names[at] == name]
    clocks = [at for at in clocks if not header[at].strip().startswith("T") or names[at] != "t" or _ticks(cells[at])]
    time = clocks[0] if clocks else None
    free = [at for at, name in enumerate(names) if at not in (*ids, *clocks) and name not in ("", *ROW_NUMBER_NAMES)]
    counter = (
        free.pop(0) if time is None and len(free) > 1 and len(cells[free[0]]) > 9 and _ticks(cells[free[0]]) else None
    )

    y_is_a_channel = time is not None or "x" in names or len(free) < _SHORTEST_SERIES
    label = column_named(header, LABEL_NAMES[:-1] if y_is_a_channel else LABEL_NAMES)
    values = [
        at for at in free if at != label and _is_numeric(cells[at]) and not names[at].startswith(("label", "class"))
    ]
    numbered = _are_steps([names[at] for at in values])
    if by_row is None and one_item:
        by_row = numbered and time is None and label is not None
    elif by_row is None and numbered and time is not None and len(values) > _MOST_CHANNELS // 2:
        raise UnusableItemError(
            "has a column of times and many numbered ones: pass --axes NT if each row is a series, "
            "or --axes TC if each column is a channel"
        )
    elif by_row is None:
        each_named = label is not None or any(_all_differ(texts[at]) for at in ids)
        wide = len(values) >= _SHORTEST_SERIES and not any(_CHANNEL_NAME.fullmatch(names[at]) for at in values)
        by_row = time is None and wide and (numbered or each_named or not _is_numeric(cells[free[0]]))
    labels = [] if label is None else [label]
    if not by_row:
        repeated = [at for at in ids if not _all_differ(texts[at])]
        return Columns(start, header, values, labels, repeated or ids, counter if time is None else time, False)

    extras = [at for at in free if not _is_numeric(cells[at]) or (numbered and not re.search(r"\d", names[at]))]
    others = [at for at in extras if names[at] not in ("split", "set", "fold") and cells[at]]
    words = [at for at in others if not _is_numeric(cells[at]) and not _all_differ(texts[at])]
    if not (labels or others) and names[0].isdigit():  # a header that only counts the columns
        labels = _bare_label(free, cells, texts)
    labels = labels or words or others
    return Columns(start, header, [at for at in values if at not in (*extras, *labels)], labels, [], None, True)


def _bare_columns(
    start: int, cells: list[Cells], texts: list[list[str]], by_row: bool | None, one_item: bool
) -> Columns:
    free = list(range(next(at for at, column in enumerate(cells) if column), len(cells)))
    counts_up = len(free) > 1 and len(cells[free[0]]) > 9 and rises(cells[free[0]])
    labels = _bare_label(free[counts_up:], cells, texts)
    if by_row is None and one_item:
        few_classes = labels == free[:1] and len(set(texts[free[0]])) <= len(texts[free[0]]) // 2
        by_row = len(free) > _SHORTEST_SERIES and few_classes and not _is_whole(cells[free[1]])
    elif by_row is None:
        by_row = len(free) > (_MOST_CHANNELS if counts_up else _SHORTEST_SERIES - 1)
    values = [at for at in free if _is_numeric(cells[at]) and not (by_row and at in (*labels, *free[:counts_up]))]
    return Columns(start, [], values, labels if by_row else [], [], None, by_row)


def _bare_label(free: Sequence[int], cells: Sequence[Cells], texts: Sequence[list[str]]) -> list[int]:
    """The first column, unless it is plainly a name or part of the series. Then the last, if that is plainly not."""

    def is_label(at: int) -> bool:
        return bool(cells[at]) and (_is_whole(cells[at]) or len(set(texts[at])) <= len(texts[at]) // 4)

    if len(free) < 3:
        return []
    first, second, *_ = free
    if not _is_numeric(cells[first]) and _all_differ(texts[first]) and is_label(second) and not is_label(free[2]):
        return [second]
    last = [free[-1]] if is_label(free[-1]) else []
    return [first] if _is_whole(cells[first]) else last or [first] * is_label(first)


def _are_steps(names: Sequence[str]) -> bool:
    """t0, t1, t2 are steps. ch1, ch2 and the electrodes Fp1, Fp2, F3, C3 are channels."""
    stems = Counter(re.sub(r"\d", "", name) for name in names if re.search(r"\d", name))
    if len(names) < _SHORTEST_SERIES or any(map(_CHANNEL_NAME.fullmatch, names)) or stems.total() < _MOST * len(names):
        return False
    return stems.total() >= len(stems) * max(3, len(stems) / 2)


def _numbers_follow(table: Table, start: int, column: int) -> bool:
    """For a column that starts empty: a late channel, or notes."""
    first = next((row.cell(column) for row in table.rows(start) if row.cell(column)), None)
    return first is not None and table.number(first) is not None


def _ticks(cells: Cells) -> bool:
    steps = [after - before for before, after in pairwise(cell for cell in cells if cell is not None)]
    return bool(steps) and rises(cells) and max(steps) < 1.001 * min(steps)


def _is_numeric(cells: Cells) -> bool:
    return 2 * cells.count(None) <= len(cells)


def _is_whole(cells: Cells) -> bool:
    return all(cell is None or math.isnan(cell) or cell.is_integer() for cell in cells)


def _all_differ(texts: Sequence[str]) -> bool:
    return len(set(texts)) == len(texts) > 2
