"""Batches ready for a network: a source seen through a model's preprocessing."""

import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

from lapdae.data.files import FileSource
from lapdae.data.keeping import keeper_for
from lapdae.data.preprocessing import Preprocessing
from lapdae.data.source import ItemSource, Source
from lapdae.progress import track

_VALUES_A_BATCH = 2**22


class Batch(NamedTuple):
    rows: list[int]  # of the source; unusable ones are left out
    x: Tensor  # (rows, channels, *axes)


class Reader:
    """For work on a device that passes over the items many times, `keep_for` saves decoding them again."""

    def __init__(self, source: Source, preprocessing: Preprocessing, *, keep_for: torch.device | None = None) -> None:
        self.source = source
        self.preprocessing, self.kind = preprocessing, preprocessing.kind
        self.shape = (preprocessing.channels, *preprocessing.size)
        self._step = max(1, min(256, _VALUES_A_BATCH // math.prod(self.shape)))
        self._keeper = None if keep_for is None else keeper_for(source, self.shape, keep_for)
        self._decoded, self._decoding_seconds = 0, 0.0
        self._helper = ThreadPoolExecutor(1)
        self._ahead: tuple[list[int], Future[Batch]] | None = None

    @property
    def seconds_an_item(self) -> float:
        """What reading an item at random costs, going by those read so far."""
        kept = self._keeper.count if self._keeper else 0
        return self._decoding_seconds / max(self._decoded, 1) * max(0, 1 - kept / self.source.count)

    def groups(self, rows: Sequence[int] | None = None) -> list[Sequence[int]]:
        """`rows` (by default, all) in batches of a size that suits memory."""
        rows = range(len(self.source)) if rows is None else rows
        return [rows[start : start + self._step] for start in range(0, len(rows), self._step)]

    def read(self, rows: Sequence[int], then: Sequence[Sequence[int]] = ()) -> Batch:
        """`then` may hold the rows that will be asked for next, whose files are decoded while the caller computes."""
        ahead, self._ahead = self._ahead, None
        early = ahead[1].result() if ahead else None
        batch = early if early and ahead and ahead[0] == list(rows) else self._read(rows)
        if then and isinstance(self.source, FileSource) and self._missing(then[0]):
            self._ahead = list(then[0]), self._helper.submit(self._read, then[0])
        return batch

    def alone(self, row: int) -> Tensor:
        """An item that was read before, as a batch. By itself, an outlier could be taken for data in other units."""
        return self._join(self.source.read([row], self.preprocessing.unchecked, self.preprocessing.size)[1])

    def check(self, rows: Sequence[int], deadline: float | None = None) -> None:
        """Decode files ahead of their use, to find the bad ones. Arrays have no bad rows."""
        for group in track(self.groups(rows) if isinstance(self.source, ItemSource) else [], "Reading"):
            self.read(self._missing(group))
            if deadline is not None and time.perf_counter() > deadline:
                break

    def check_any(self, rows: Sequence[int]) -> None:
        """Fail if none of `rows` can be read. Files are decoded only as far as the first good one."""
        groups = [[row] for row in rows] if isinstance(self.source, ItemSource) else self.groups(rows)
        if rows and not any(self.read(group).rows for group in groups):
            raise self.source.nothing_usable()

    def in_turn(self, task: str, groups: Sequence[Sequence[int]]) -> Iterator[Batch]:
        """A batch for each group, even an empty one. The next is decoded while the caller computes."""
        return (self.read(group, groups[at + 1 : at + 2]) for at, group in enumerate(track(groups, task)))

    def batches(self, task: str, rows: Sequence[int] | None = None) -> Iterator[Batch]:
        """One pass over `rows` (by default, all) in order. No batch is empty; if none can be read, that is an error."""
        groups, found = self.groups(rows), False
        for batch in self.in_turn(task, groups):
            if batch.rows:
                found = True
                yield batch
        if groups and not found:
            raise self.source.nothing_usable()

    def _missing(self, rows: Sequence[int]) -> Sequence[int]:
        return rows if self._keeper is None else [row for row in rows if row not in self._keeper]

    def _read(self, rows: Sequence[int]) -> Batch:
        if self._keeper is None or not rows:
            return self._decode(rows)
        held = [row for row in rows if row in self._keeper]
        fresh = self._decode(list(dict.fromkeys(self._missing(rows))))
        self._keeper.put(*fresh)
        places = {row: at for at, row in enumerate(held + fresh.rows)}
        kept, x = [row for row in rows if row in places], self._keeper.get(held)
        if fresh.rows:
            x = torch.cat([x, fresh.x.to(x.device)])[[places[row] for row in kept]]
        return Batch(kept, x)

    def _decode(self, rows: Sequence[int]) -> Batch:
        start = time.perf_counter()
        kept, parts = self.source.read(rows, self.preprocessing.begun, self.preprocessing.size) if rows else ([], [])
        self._decoded += len(rows)
        self._decoding_seconds += time.perf_counter() - start
        return Batch(kept, self._join(parts))

    def _join(self, parts: list[Tensor]) -> Tensor:
        return self.preprocessing.finished(parts) if parts else torch.empty((0, *self.shape))
