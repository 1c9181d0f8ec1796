"""A collection's embeddings, held for many searches."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lapdae.data.opening import Data
from lapdae.data.reader import Reader
from lapdae.data.source import Skipped
from lapdae.errors import LapdaeError
from lapdae.evaluation.neighbours import nearest, nearest_others
from lapdae.model.cache import cache_file, recall, remember
from lapdae.model.file import FORMAT_VERSION
from lapdae.model.model import Model, load
from lapdae.outputs import PathLike
from lapdae.training.randomness import generator_for, shuffled

NEAR_DUPLICATE = 0.95
NEIGHBOURS = 8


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
        self.reader = self.model.reader(data, axes, labelled=labelled)
        source = self.reader.source
        place = Path(data).expanduser().absolute() if isinstance(data, str | os.PathLike) else None
        file = None if place is None else cache_file(FORMAT_VERSION, self.model.digest(), place)
        stamps = range(len(source)) if file is None else source.stamps()
        known = {} if file is None else recall(file)

        wanted = sorted(shuffled(range(len(source)), generator_for(0, "index"))[:most])
        missing = [row for row in wanted if stamps[row] not in known]
        if len(missing) < len(wanted):  # files that were unusable last time are no reason to stop
            self.reader.check(missing)
        rows, fresh = self.model.rows_of(self.reader, rows=list(filter(source.is_usable, missing)))
        known.update(zip((stamps[row] for row in rows), fresh, strict=True))
        self.embedded = len(rows)
        self.rows = list(filter(source.is_usable, wanted))  # of the source
        self.names = [source.names[row] for row in self.rows]
        self.embeddings = torch.from_numpy(np.stack([known[stamps[row]] for row in self.rows]))
        current = {stamp: known[stamp] for stamp in stamps if stamp in known}
        if file is not None and (rows or len(current) < len(known)):
            remember(file, current)

    @property
    def skipped(self) -> list[Skipped]:
        return self.reader.source.skipped

    def search(self, query: Data, k: int = 10, *, axes: str | None = None) -> list[Match]:
        """The `k` nearest items to each item of `query`, best first."""
        return self.search_with(self.model.reader(query, axes), k)

    def search_with(self, queries: Reader, k: int) -> list[Match]:
        rows, embeddings = self.model.rows_of(queries)
        cosines, indices = nearest(torch.from_numpy(embeddings), self.embeddings, _checked(k))
        return [
            self._match(queries.source.names[row], index, cosine)
            for row, found, similarities in zip(rows, indices.tolist(), cosines.tolist(), strict=True)
            for index, cosine in zip(found, similarities, strict=True)
        ]

    @functools.cached_property
    def neighbours(self) -> tuple[Tensor, Tensor]:
        """The cosines and indices `(items, NEIGHBOURS)` of each item's nearest others."""
        return nearest_others(self.embeddings, NEIGHBOURS)

    def duplicates(self, threshold: float = NEAR_DUPLICATE) -> list[Match]:
        """Each item that has a near copy, with the nearest one. A pair is listed once, and the closest come first."""
        pairs = {}
        for item, cosine, other in self._nearest():
            if cosine >= threshold:
                pairs[min(item, other), max(item, other)] = cosine
        matches = [self._match(self.names[first], second, cosine) for (first, second), cosine in pairs.items()]
        return sorted(matches, key=lambda match: -match.similarity)

    def unusual(self, k: int = 10) -> list[Match]:
        """The `k` items whose neighbours are least like them on average, each with the nearest of those."""
        nearest_ones = self._nearest()
        order = self.neighbours[0].mean(1).argsort(stable=True)[: _checked(k)].tolist() if nearest_ones else []
        return [self._match(self.names[item], nearest_ones[item][2], nearest_ones[item][1]) for item in order]

    def _nearest(self) -> list[tuple[int, float, int]]:
        cosines, indices = (part[:, :1].flatten().tolist() for part in self.neighbours)
        return list(zip(range(len(cosines)), cosines, indices, strict=True))

    def _match(self, query: str, index: int, cosine: float) -> Match:
        return Match(query, self.names[index], round(min(cosine, 1.0), 4))


def _checked(k: int) -> int:
    if k < 1:
        raise LapdaeError("-k must be at least 1.")
    return k
