"""Batches ready for a network: a source seen through a model's preprocessing."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lapdae.data.preprocessing import Preprocessing
from lapdae.data.source import ItemSource, Source
from lapdae.progress import track

_CACHE_BYTES = 2**30
_VALUES_A_BATCH = 2**22


class Batch(NamedTuple):
    rows: list[int]  # of the source; unusable ones are left out
    x: Tensor  # (rows, channels, *axes)


class Reader:
    """With `cache`, decoded files stay in memory, up to 1 GiB, for work that passes over them many times."""

    def __init__(self, source: Source, preprocessing: Preprocessing, *, cache: bool = False) -> None:
        self.source = source
        self.preprocessing, self.kind = preprocessing, preprocessing.kind
        self.shape = (preprocessing.channels, *preprocessing.size)
        self._step = max(1, min(256, _VALUES_A_BATCH // math.prod(self.shape)))
        self._cache: dict[int, Tensor] = {}
        worth_caching = cache and isinstance(source, ItemSource)
        self._room = _CACHE_BYTES // (4 * math.prod(self.shape)) if worth_caching else 0
        self._decoded, self._decoding_seconds = 0, 0.0

    @property
    def seconds_an_item(self) -> float:
        """What reading an item at random costs, going by those read so far."""
        return self._decoding_seconds / max(self._decoded, 1) * (1 - len(self._cache) / self.source.count)

    def read(self, rows: Sequence[int]) -> Batch:
        if not self._room:
            return self._decode(rows)
        fresh = dict(zip(*self._decode([row for row in rows if row not in self._cache]), strict=True))
        if len(self._cache) + len(fresh) <= self._room:
            self._cache.update(fresh)
        kept = [row for row in rows if row in fresh or row in self._cache]
        return Batch(kept, self._join([(fresh[row] if row in fresh else self._cache[row])[None] for row in kept]))

    def alone(self, row: int) -> Tensor:
        """An item that was read before, as a batch. By itself, an outlier could be taken for data in other units."""
        return self._join(self.source.read([row], self.preprocessing.unchecked, max(self.preprocessing.size))[1])

    def check(self, rows: Sequence[int], deadline: float | None = None) -> None:
        """Decode files ahead of their use, to find the bad ones and fill the cache. Arrays have no bad rows."""
        if isinstance(self.source, ItemSource):
            for start in track(range(0, len(rows), self._step), "Reading"):
                if start and deadline is not None and time.perf_counter() > deadline:
                    break
                self.read(rows[start : start + self._step])

    def batches(self, task: str, rows: Sequence[int] | None = None) -> Iterator[Batch]:
        """One pass over `rows` (by default, all) in order. No batch is empty; if none can be read, that is an error."""
        rows = range(len(self.source)) if rows is None else rows
        found = False
        for start in track(range(0, len(rows), self._step), task):
            batch = self.read(rows[start : start + self._step])
            if batch.rows:
                found = True
                yield batch
        if rows and not found:
            raise self.source.nothing_usable()

    def _decode(self, rows: Sequence[int]) -> Batch:
        start = time.perf_counter()
        kept, parts = self.source.read(rows, self.preprocessing, max(self.preprocessing.size))
        self._decoded += len(rows)
        self._decoding_seconds += time.perf_counter() - start
        return Batch(kept, self._join(parts))

    def _join(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(parts) if parts else torch.empty((0, *self.shape))
