"""Series from a table: one in each row, or recordings that run down the rows with a column for each channel."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lapdae.data.arrays import ArraySource, UnevenSource
from lapdae.data.axes import Expected
from lapdae.data.columns import Columns, find_columns, steps_by_channel
from lapdae.data.decoding import UnusableItemError
from lapdae.data.gaps import without_padding
from lapdae.data.labels import one_spelling, typed_label
from lapdae.data.source import Source
from lapdae.data.tables import Row, Table, name_of
from lapdae.errors import LapdaeError

_BY_ROW = {None: None, "NT": True, "TC": False}
_SUMMARIES = {"total", "totals", "sum", "mean", "average", "median", "sd", "std", "stdev", "min", "max"}
_WIDEST_UNNAMED = 64
_MOST_MISSING = 4  # times as many moments as there are rows


class Series(NamedTuple):
    name: str
    values: NDArray[np.float64]  # (channels, steps)
    label: str | None
    lines: NDArray[np.int64]  # these two broadcast to the cell that each value came from
    columns: NDArray[np.int64]


class Found(NamedTuple):
    series: list[Series]
    channel_names: tuple[str, ...]
    columns: Columns
    unusable: dict[str, str]


def series_in(table: Table, axes: str | None, *, one_item: bool = False) -> Found:
    if (axes := axes and axes.upper()) not in _BY_ROW:
        raise LapdaeError(f"--axes {axes} does not fit a table: give NT for a series in each row, or TC for columns.")
    columns = find_columns(table, _BY_ROW[axes], one_item=one_item)
    unusable: dict[str, str] = {}
    names, series = _rows(table, columns, unusable) if columns.by_row and not one_item else _recordings(table, columns)
    if one_item and (lone := series[0]).values.shape[1] == 1:  # written along one line
        names, series = (), [lone._replace(values=lone.values.T, columns=lone.columns.T)]
        columns = columns._replace(by_row=False)
    return Found(series, names, columns, unusable)


def open_series(table: Table, axes: str | None, expected: Expected | None, *, labelled: bool) -> Source:
    """Names are row numbers or, for recordings, their ids."""
    found, names, columns, unusable = series_in(table, axes)
    if labelled and len(columns.labels) > 1:
        raise table.doubtful_labels([columns.header[at] for at in columns.labels])
    wanted = expected.form.channel_names if expected and expected.form else ()
    order = channel_order(names, wanted)
    unusable |= {one.name: "has only gaps" for one in found if not np.isfinite(one.values).any()}
    if not (found := [one for one in found if one.name not in unusable]):
        raise UnusableItemError(next(iter(unusable.values()), "has no rows of numbers"))

    items, title = [without_padding(one.values[order]) for one in found], str(table.path)
    even = len({item.shape for item in items}) == 1
    source = ArraySource(title, np.stack(items), None, "NCT", expected) if even else UnevenSource(title, items)
    source.names, source.labels = [one.name for one in found], one_spelling([one.label for one in found])
    source.form = source.form._replace(channel_names=wanted or names)
    for name, reason in unusable.items():
        source.pass_over(name, reason)
    return source


def read_recording(path: Path, channel_names: Sequence[str] = ()) -> tuple[NDArray[np.float64], tuple[str, ...]]:
    """A file that is one item: its values `(channels, steps)`, and the names of its channels if it has any."""
    found, names, columns, _ = series_in(Table(path), None, one_item=True)
    values = found[0].values
    if len(found) > 1 or columns.by_row or (not names and len(values) > _WIDEST_UNNAMED):
        raise UnusableItemError("holds many series: give this file as DATA by itself")
    if not np.isfinite(values).any():
        raise UnusableItemError("has only gaps")
    return without_padding(values[channel_order(names, channel_names)]), names


def _rows(table: Table, columns: Columns, unusable: dict[str, str]) -> tuple[tuple[str, ...], list[Series]]:
    channels = steps_by_channel(columns.header, columns.values) if columns.header else {"": columns.values}
    places: Sequence[int] = [at for steps in channels.values() for at in steps]
    if places == list(run := range(places[0], places[-1] + 1)):  # the usual case, and a slice is faster
        places = run
    end, label = max([*places, *columns.labels]) + 1, next(iter(columns.labels), None)
    known = np.array(places).reshape(len(channels), -1)
    series = []
    for number, row in enumerate(_data(table, columns, unusable)):
        # Without a header, rows may be of any length.
        cells = _cells(row, places) if columns.header else _cells(row, places[: len(row.cells)]) + row.cells[end:]
        try:
            _check_width(row, columns)
            values = np.array(table.numbers(cells, row.line)).reshape(len(channels), -1)
            at = known if values.size == known.size else np.r_[known[0], end : len(row.cells)][None, : values.size]
            series.append(Series(str(number), values, typed_label(row.cell(label)), np.array(row.line), at))
        except UnusableItemError as error:
            unusable[str(number)] = str(error)
    return tuple(channels) if len(channels) > 1 else (), series


def _recordings(table: Table, columns: Columns) -> tuple[tuple[str, ...], list[Series]]:
    numbers, times, ids, labels = array("d"), array("d"), array("q"), dict[str, set[str]]()
    index: dict[str, int] = {}
    dated = columns.time is not None and "date" in name_of(columns.header[columns.time])
    for row in _data(table, columns, {}):
        _check_width(row, columns)
        numbers.extend(table.numbers(_cells(row, columns.values), row.line))
        numbers.append(row.line)  # a last channel, which goes wherever its row does
        ids.append(index.setdefault(name := "/".join(map(row.cell, columns.ids)), len(index)))
        labels.setdefault(name, set()).update(map(row.cell, columns.labels))
        if columns.time is not None:
            times.append(_moment(table, row.cell(columns.time), dated))
    if not ids:
        raise UnusableItemError("has no rows of numbers")
    values = np.array(numbers).reshape(len(ids), -1)
    places = np.array(columns.values)[:, None]
    moments = np.array(times) if times else np.arange(len(ids), dtype=float)
    if not columns.header and len(places) > 1 and len(values) > 9 and (np.diff(values[:, 0]) > 0).all():
        moments, values, places = values[:, 0], values[:, 1:], places[1:]
    if len(index) == len(ids):  # an id for each row only numbers the rows
        ids, labels = array("q", [0]) * len(ids), {"": set().union(*labels.values())}

    series = []
    groups = np.split(np.argsort(ids, kind="stable"), np.cumsum(np.bincount(ids))[:-1])
    for (name, cells), rows in zip(labels.items(), groups, strict=True):
        classes = set(map(typed_label, cells)) - {None}
        label = classes.pop() if len(classes) == 1 else None
        timed = _in_time(values[rows], moments[rows]).T
        series.append(Series(name or table.path.name, timed[:-1], label, np.nan_to_num(timed[-1:]).astype(int), places))
    return tuple(name_of(columns.header[at]) for at in columns.values if columns.header), series


def _data(table: Table, columns: Columns, unusable: dict[str, str]) -> Iterator[Row]:
    """Without comments, repeats of the header, or totals at the end. In a lone column, an empty line is a gap."""
    lone = not columns.by_row and max(len(row.cells) for row in table.head if row.line >= columns.start) == 1
    held: list[Row] = []  # until it is clear that they are not the end
    words: Counter[str] = Counter()
    for row in table.rows(columns.start, with_empty=lone):
        first = row.cell(0).casefold()
        if not row.cells or first in _SUMMARIES:
            held.append(row)
            words[first] += 1
        elif row.cells != columns.header and not first.startswith(("# ", "```")):
            yield from (*held, row)
            held = []
    for row in (row for row in held if row.cells):
        if words[row.cell(0).casefold()] > 1:  # a class, such as "average"
            yield row
        else:
            unusable[f"line {row.line}"] = f"is taken for a summary, since it starts with '{row.cell(0)}'"


def _cells(row: Row, places: Sequence[int]) -> list[str]:
    cells, width = row.cells, len(row.cells)
    if isinstance(places, range) and places.stop <= width:
        return cells[places.start : places.stop]
    return [cells[at] if at < width else "" for at in places]


def _check_width(row: Row, columns: Columns) -> None:
    if 0 < len(columns.header) < len(row.cells):
        raise UnusableItemError(f"has {len(row.cells)} cells on line {row.line}, but {len(columns.header)} names")


def _moment(table: Table, cell: str, dated: bool) -> float:
    if not (dated and len(cell) == len("20240131")) and (number := table.number(cell)) is not None:
        return number
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _in_time(values: NDArray[np.float64], moments: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rows `(steps, channels)` from first to last, with a gap for each that a steady clock would have added."""
    steps = np.diff(moments)
    if len(steps) and (steps < 0).all():
        values, steps = values[::-1], -steps[::-1]
    if not len(steps) or not (steps > 0).all():
        return values
    places = np.concatenate([[0], np.rint(steps / np.quantile(steps, 0.5, method="lower")).clip(1).cumsum()])
    if not places[-1] < _MOST_MISSING * len(values):
        return values
    spaced = np.full((int(places[-1]) + 1, values.shape[1]), np.nan)
    spaced[places.astype(int)] = values
    return spaced


def channel_order(names: Sequence[str], wanted: Sequence[str]) -> list[int] | slice:
    """Channels are matched by name where both sides have names, and there is more than one."""
    if not names or not wanted or tuple(names) == tuple(wanted) or len(names) == len(wanted) == 1:
        return slice(None)
    if missing := [name for name in wanted if name not in names]:
        raise UnusableItemError(f"has no column '{missing[0]}': the channels are {', '.join(wanted)}")
    return [names.index(name) for name in wanted]
