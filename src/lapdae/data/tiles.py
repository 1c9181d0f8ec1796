"""Large items cut into tiles at their own resolution."""

import functools
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lapdae.config import Kind
from lapdae.data.arrays import ArraySource, UnevenSource
from lapdae.data.decoding import Wanted
from lapdae.data.files import FileSource
from lapdae.data.gaps import without_padding
from lapdae.data.shelf import Place, Shelf
from lapdae.data.source import ItemSource, Source, as_tensor, stamp_of
from lapdae.errors import LapdaeError
from lapdae.progress import track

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

    def __init__(self, whole: Source, side: int) -> None:
        self.whole, self._letters = whole, _CUTS[whole.form.kind].letters
        self.tile, self._digest_of_whole = side, functools.cache(whole.digest)
        self._stamps = whole.stamps() if isinstance(whole, FileSource) else None  # before the files are read
        self._shelf = Shelf()
        in_hand = whole.items if isinstance(whole, ArraySource | UnevenSource) else None
        items = _shelved(whole, self._shelf) if in_hand is None else dict(enumerate(in_hand))
        for row in [row for row, item in items.items() if item.ndim - 1 != len(self._letters)]:
            whole.skip(row, f"has {items.pop(row).ndim - 1} axes, but the tiles have {len(self._letters)}")
        items = {row: without_padding(item) if item.ndim == 2 else item for row, item in items.items()}
        if not items:
            raise whole.nothing_usable()
        self._rows, self._items = list(items), list(items.values())
        self._starts = [self._starts_in(item.shape[1:]) for item in self._items]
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

    def marks(self) -> dict[int, str]:
        return self.whole.marks()

    def origin(self, row: int) -> int:
        return bisect_right(self._firsts, row) - 1

    def place(self, row: int) -> tuple[int, tuple[int, ...]]:
        """The row of the whole item, and where in it the tile starts."""
        index = self.origin(row)
        starts = self._starts[index]
        steps = np.unravel_index(row - self._firsts[index], [len(along) for along in starts])
        return self._rows[index], tuple(along[step] for along, step in zip(starts, steps, strict=True))

    def item(self, row: int, wanted: Wanted) -> Tensor:
        corner = zip(self._letters, self.place(row)[1], strict=True)
        cut = [slice(None) if letter == " " else slice(start, start + (self.tile or 0)) for letter, start in corner]
        tile = as_tensor(self._items[self.origin(row)][:, *cut])
        self._shelf.release()
        return tile

    def _starts_in(self, size: tuple[int, ...]) -> list[list[int]]:
        """The last tile ends with the item and overlaps the one before, so that nothing is padded or lost."""
        side = self.tile or 1
        lasts = [0 if letter == " " else max(0, n - side) for letter, n in zip(self._letters, size, strict=True)]
        return [[*range(0, last, side), last] for last in lasts]


def _shelved(source: Source, shelf: Shelf) -> dict[int, NDArray[Any]]:
    """Each readable item, decoded once into a scratch file, since tiles are drawn from all items at random."""
    places: dict[int, Place] = {}
    for start in track(range(0, len(source), 8), "Cutting tiles"):
        rows = range(len(source))[start : start + 8]
        places.update(zip(*source.read(rows, lambda raw: shelf.put(raw[0].numpy()), None), strict=True))
    return {row: shelf.view(place) for row, place in places.items()}
