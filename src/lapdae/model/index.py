"""A collection's embeddings, held for many searches."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lapdae.data.arrays import load_arrays
from lapdae.data.opening import Data
from lapdae.data.reader import Reader
from lapdae.data.source import Skipped, stamp_of
from lapdae.data.tiles import TiledSource
from lapdae.errors import LapdaeError
from lapdae.evaluation.neighbours import nearest_among, nearest_others
from lapdae.model.cache import Cache, cache_file, in_parts, note_file, recall_note, remember_note
from lapdae.model.model import Model, load
from lapdae.networks.heads import embedding
from lapdae.outputs import PathLike
from lapdae.training.randomness import generator_for

NEIGHBOURS = 8
_HELD_ITEMS = 2**16
_CACHE_LAYOUT = 3  # raise it when decoding or the cached rows change


class Match(NamedTuple):
    query: str
    name: str
    similarity: float  # a cosine


class Index:
    """The items of `data` as they were when it was made. Only new and changed ones are embedded anew.

    With `most`, a larger collection gives a random part of that size.
    """

    def __init__(
        self,
        model: Model | PathLike,
        data: Data,
        *,
        axes: str | None = None,
        labelled: bool = False,
        most: int | None = None,
    ) -> None:
        self.model = load(model)
        place = Path(data).expanduser().absolute() if isinstance(data, str | os.PathLike) else None
        key = place and (_CACHE_LAYOUT, self.model.digest(), place)
        self.reader = self.model.reader(data, axes, tile=0, labelled="if usable" if labelled else False)
        if side := self.reader.preprocessing.tile:
            self.reader = _in_tiles(self.reader, side, note_file("sizes", stamp_of(key)))
        source, cache = self.reader.source, Cache(key and cache_file(*key), self.model.dimensions() + 1)
        stamps = np.array(source.stamps() if key else range(len(source)), np.uint64)

        wanted = np.sort(torch.randperm(len(source), generator=generator_for(0, "index"))[:most].numpy())
        missing = list(filter(source.is_usable, wanted[~cache.holds(stamps[wanted])].tolist()))
        batches = self.reader.in_turn("Embedding", self.reader.groups(missing))
        self.embedded = cache.add((stamps[rows], self._describe(x).cpu().numpy()) for rows, x in batches if rows)
        self.rows: list[int] = list(filter(source.is_usable, wanted.tolist()))  # of the source
        if not self.rows:
            raise source.nothing_usable()
        self.names = [source.names[row] for row in self.rows]
        cache.save(stamps)
        self._records = cache.records(stamps[self.rows])

    @functools.cached_property
    def embeddings(self) -> Tensor:
        """All of them in memory. A search in a large collection does without."""
        return torch.cat([rows[:, :-1] for rows in self._each_part()])

    @property
    def skipped(self) -> list[Skipped]:
        return self.reader.source.skipped

    def search(self, query: Data, k: int = 10, *, axes: str | None = None) -> list[Match]:
        """The `k` nearest items to each item of `query`, best first."""
        return self.search_with(query_reader(self.model, query, axes), k)

    def search_with(self, queries: Reader, k: int) -> list[Match]:
        embeddings, names, _ = self.model.embeddings_of(queries)
        parts = [self.embeddings] if len(self.rows) <= _HELD_ITEMS else (rows[:, :-1] for rows in self._each_part())
        cosines, indices = nearest_among(torch.from_numpy(embeddings), parts, _checked(k))
        return [
            self._match(name, index, cosine)
            for name, hits, similarities in zip(names, indices.tolist(), cosines.tolist(), strict=True)
            for index, cosine in zip(hits, similarities, strict=True)
        ]

    @functools.cached_property
    def neighbours(self) -> tuple[Tensor, Tensor]:
        """The cosines and indices `(items, NEIGHBOURS)` of each item's nearest others."""
        return nearest_others(self.embeddings, NEIGHBOURS)

    @property
    def duplicate_cosine(self) -> float:
        """Three quarters of the way from the cosine of an ordinary neighbour in this collection to 1."""
        ordinary = float(self.neighbours[0][:, -1].median()) if len(self.rows) > 1 else 1
        return round(min(0.999, 1 - (1 - max(0, ordinary)) / 4), 3)

    def duplicates(self, threshold: float | None = None) -> list[Match]:
        """Each item that has a near copy, with the nearest one. A pair is listed once, and the closest come first."""
        pairs, threshold = {}, self.duplicate_cosine if threshold is None else threshold
        for item, cosine, other in self._nearest():
            if cosine >= threshold:
                pairs[min(item, other), max(item, other)] = cosine
        matches = [self._match(self.names[first], second, cosine) for (first, second), cosine in pairs.items()]
        return sorted(matches, key=lambda match: -match.similarity)

    def unusual(self, k: int = 10) -> list[Match]:
        """The `k` items that stand out most, each with its nearest other.

        Either their neighbours are unlike them, or their features are far from those of the training data, which a
        short embedding of unit length cannot show.
        """
        nearest_ones, remoteness = self._nearest(), torch.cat([rows[:, -1].clone() for rows in self._each_part()])
        oddness = torch.maximum(_standing(-self.neighbours[0].mean(1)), _standing(remoteness))
        order = (-oddness).argsort(stable=True)[: _checked(k)].tolist() if nearest_ones else []
        return [self._match(self.names[item], nearest_ones[item][2], nearest_ones[item][1]) for item in order]

    def _each_part(self) -> Iterator[Tensor]:
        return (torch.from_numpy(part["row"]) for part in in_parts(self._records))

    @torch.no_grad()
    def _describe(self, x: Tensor) -> Tensor:
        """The embedding, then how far the features are from their mean in training."""
        networks = self.model.networks
        views = networks.views(x, self.model.description.mirror)
        remoteness = torch.linalg.vector_norm(views[0] - networks.projection.mean, dim=1, keepdim=True)
        return torch.cat([embedding(networks.projection, views), remoteness], 1)

    def _nearest(self) -> list[tuple[int, float, int]]:
        cosines, indices = (part[:, :1].flatten().tolist() for part in self.neighbours)
        return list(zip(range(len(cosines)), cosines, indices, strict=True))

    def _match(self, query: str, index: int, cosine: float) -> Match:
        return Match(query, self.names[index], round(min(cosine, 1.0), 4))


def query_reader(model: Model, query: Data, axes: str | None) -> Reader:
    """A query is any DATA, or else an array that is a single item."""
    try:
        return model.reader(query, axes)
    except LapdaeError:
        path = Path(query).expanduser() if isinstance(query, str | os.PathLike) else None
        if path and path.suffix.lower() == ".npy" and path.is_file():
            query = load_arrays(path, labelled=False)[0]
        if not isinstance(query, np.ndarray | Tensor):
            raise
    return model.reader([query], axes)  # type: ignore[arg-type]


def _in_tiles(whole: Reader, side: int, note: Path) -> Reader:
    """The files' sizes are noted, or naming their tiles would take decoding them all for each search."""
    tiles = TiledSource(whole.source, side, known := recall_note(note))
    if tiles.file_sizes != known:
        remember_note(note, tiles.file_sizes)
    return Reader(tiles, whole.preprocessing)


def _standing(values: Tensor) -> Tensor:
    """How far each is above the median, in median deviations."""
    above = values - values.median()
    return above / above.abs().median().clamp(min=1e-6)


def _checked(k: int) -> int:
    if k < 1:
        raise LapdaeError("-k must be at least 1.")
    return k
