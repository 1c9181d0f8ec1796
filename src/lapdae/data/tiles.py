"""Large items cut into tiles at their own resolution."""

import functools
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, product
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lapdae.config import Kind
from lapdae.data.arrays import ArraySource, UnevenSource
from lapdae.data.decoding import UnusableItemError, Wanted
from lapdae.data.files import FileSource
from lapdae.data.gaps import without_padding
from lapdae.data.shelf import Place, Shelf
from lapdae.data.source import ItemSource, Source, as_tensor, stamp_of
from lapdae.errors import LapdaeError
from lapdae.progress import track

T = TypeVar("T")

LEAST_SIDE = 8
MOST_TILES = 10_000_000


class _Cut(NamedTuple):
    letters: str  # one for each axis; a space for one that stays whole
    usual_side: int


_CUTS: dict[Kind, _Cut] = {
    "image": _Cut("yx", 128),
    "volume": _Cut("zyx", 32),
    "video": _Cut("t  ", 32),
    "sound": _Cut(" t", 100),
    "series": _Cut("t", 128),
}


def tiled(source: Source, side: int | None) -> Source:
    """Tiles of `side`, or whole items for 0. By default only a lone item is cut: whole, it teaches nothing."""
    if side is None:
        side = _CUTS[source.form.kind].usual_side if len(source) == 1 else 0
    if side and side < LEAST_SIDE:
        raise LapdaeError(f"--tile must be at least {LEAST_SIDE}, or 0 for whole items.")
    return TiledSource(source, side) if side else source


class TiledSource(ItemSource):
    """Names are those of the items, then where each tile starts: `slide.tif#y=0,x=128`. Labels are the items'."""

    threads = 1

    def __init__(self, whole: Source, side: int, file_sizes: Mapping[str, Sequence[int]] | None = None) -> None:
        """A file that is among the `file_sizes` of an earlier cutting is decoded only when its tiles are read."""
        self.whole, self._letters = whole, _CUTS[whole.form.kind].letters
        self.tile, self._digest_of_whole = side, functools.cache(whole.digest)
        self._stamps = whole.stamps() if isinstance(whole, FileSource) else ()  # before the files are read
        self._shelf, self._held = Shelf(), dict[int, NDArray[Any] | Place]()
        self._sizes = self._measured(file_sizes or {})
        if not self._sizes:
            raise whole.nothing_usable()
        self.file_sizes = {str(self._stamps[row]): list(size) for row, size in self._sizes.items() if self._stamps}
        self._rows, self._starts = list(self._sizes), list(map(self._starts_in, self._sizes.values()))
        counts = [math.prod(map(len, starts)) for starts in self._starts]
        if sum(counts) > MOST_TILES:
            raise LapdaeError(f"{whole.title} gives {sum(counts):,} tiles, over {MOST_TILES:,}: use a larger --tile.")
        self._firsts = [0, *accumulate(counts)]

        names = [
            f"{whole.names[row]}#{','.join(f'{a}={n}' for a, n in zip(self._letters, corner, strict=True) if a != ' ')}"
            for row, starts in zip(self._rows, self._starts, strict=True)
            for corner in product(*starts)
        ]
        labels = [whole.labels[row] for row, count in zip(self._rows, counts, strict=True) for _ in range(count)]
        super().__init__(whole.title, whole.form, names, labels)
        self.why_unlabelled = whole.why_unlabelled
        for item in whole.skipped:
            self.pass_over(item.name, item.reason)

    def files(self) -> Iterator[Path]:
        return self.whole.files()

    def stamps(self) -> Sequence[int]:
        stamps = self._stamps or self.whole.stamps()
        return [stamp_of(stamps[self._rows[self.origin(row)]], name) for row, name in enumerate(self.names)]

    def digest(self, row: int) -> int:
        return self._digest_of_whole(self._rows[self.origin(row)])

    def origin(self, row: int) -> int:
        return bisect_right(self._firsts, row) - 1

    def place(self, row: int) -> tuple[int, tuple[int, ...]]:
        """The row of the whole item, and where in it the tile starts."""
        index = self.origin(row)
        starts = self._starts[index]
        steps = np.unravel_index(row - self._firsts[index], [len(along) for along in starts])
        return self._rows[index], tuple(along[step] for along, step in zip(starts, steps, strict=True))

    def read(self, rows: Sequence[int], convert: Callable[[Tensor], T], wanted: Wanted) -> tuple[list[int], list[T]]:
        if len(self._held) < len(self._rows):
            self._shelve(sorted({self._rows[self.origin(row)] for row in rows}.difference(self._held)))
        return super().read(rows, convert, wanted)

    def item(self, row: int, wanted: Wanted) -> Tensor:
        whole_row, corner = self.place(row)
        starts = zip(self._letters, corner, strict=True)
        cut = [slice(None) if letter == " " else slice(start, start + (self.tile or 0)) for letter, start in starts]
        if whole_row not in self._held or self._held[whole_row].shape[1:] != self._sizes[whole_row]:
            raise UnusableItemError("has changed since it was cut into tiles")
        return self._part(whole_row, cut)

    def whole_items(self, task: str) -> Iterator[tuple[int, Tensor]]:
        """The items that the tiles are cut from, with their rows in `whole`. None is decoded again."""
        for row in track(self._rows, task):
            if isinstance(self._held.get(row), Place):
                yield row, self._part(row, [])
            else:  # an array, whose own reading refuses an item too large for memory
                yield from zip(*self.whole.read([row], lambda raw: raw[0], None), strict=True)

    def _part(self, whole_row: int, cut: Sequence[slice]) -> Tensor:
        held = self._held[whole_row]
        part = as_tensor((self._shelf.view(held) if isinstance(held, Place) else held)[:, *cut])
        self._shelf.release()
        return part

    def _measured(self, file_sizes: Mapping[str, Sequence[int]]) -> dict[int, tuple[int, ...]]:
        """The size of each item that can be cut, by row."""
        sizes = {row: tuple(size) for row, stamp in enumerate(self._stamps) if (size := file_sizes.get(str(stamp)))}
        if isinstance(self.whole, ArraySource | UnevenSource):
            self._held.update(enumerate(map(_unpadded, self.whole.items)))
        else:
            unknown = [row for row in range(len(self.whole)) if row not in sizes]
            for start in track(range(0, len(unknown), 8), "Cutting tiles"):
                self._shelve(unknown[start : start + 8])
        for row, item in list(self._held.items()):
            if (rank := len(item.shape) - 1) == len(self._letters):
                sizes[row] = item.shape[1:]
            else:
                self.whole.skip(row, f"has {rank} axes, but the tiles have {len(self._letters)}")
                del self._held[row]
        return dict(sorted(sizes.items()))

    def _shelve(self, rows: Sequence[int]) -> None:
        """Each item is decoded once, into a scratch file, since tiles are drawn from all items at random."""
        read = self.whole.read(rows, lambda raw: self._shelf.put(_unpadded(raw[0].numpy())), None)
        self._held.update(zip(*read, strict=True))

    def _starts_in(self, size: tuple[int, ...]) -> list[list[int]]:
        """The last tile ends with the item and overlaps the one before, so that nothing is padded or lost."""
        side = self.tile or 1
        lasts = [0 if letter == " " else max(0, n - side) for letter, n in zip(self._letters, size, strict=True)]
        return [[*range(0, last, side), last] for last in lasts]


def _unpadded(item: NDArray[Any]) -> NDArray[Any]:
    return without_padding(item) if item.ndim == 2 else item
