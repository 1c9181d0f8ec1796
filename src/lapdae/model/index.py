"""A collection's embeddings, held for many searches."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lapdae.data.arrays import load_arrays
from lapdae.data.opening import Data
from lapdae.data.reader import Reader
from lapdae.data.source import Skipped
from lapdae.errors import LapdaeError
from lapdae.evaluation.neighbours import nearest, nearest_others
from lapdae.model.cache import cache_file, recall, remember
from lapdae.model.model import Model, load
from lapdae.networks.heads import embedding
from lapdae.outputs import PathLike
from lapdae.training.randomness import generator_for, shuffled

NEIGHBOURS = 8
_CACHE_LAYOUT = 1  # raise it when decoding or the cached rows change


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
        self.reader = self.model.reader(data, axes, labelled="if usable" if labelled else False)
        source = self.reader.source
        place = Path(data).expanduser().absolute() if isinstance(data, str | os.PathLike) else None
        file = None if place is None else cache_file(_CACHE_LAYOUT, self.model.digest(), place)
        stamps = range(len(source)) if file is None else source.stamps()
        known = {} if file is None else recall(file)

        wanted = sorted(shuffled(range(len(source)), generator_for(0, "index"))[:most])
        missing = [row for row in wanted if stamps[row] not in known]
        if len(missing) < len(wanted):  # files that were unusable last time are no reason to stop
            self.reader.check(missing)
        rows, fresh = self.model.for_each(
            self.reader, self._describe, "Embedding", list(filter(source.is_usable, missing))
        )
        known.update(zip((stamps[row] for row in rows), fresh, strict=True))
        self.embedded = len(rows)
        self.rows = list(filter(source.is_usable, wanted))  # of the source
        self.names = [source.names[row] for row in self.rows]
        described = torch.from_numpy(np.stack([known[stamps[row]] for row in self.rows]))
        self.embeddings, self._remoteness = described[:, :-1].contiguous(), described[:, -1].clone()
        current = {stamp: known[stamp] for stamp in stamps if stamp in known}
        if file is not None and (rows or len(current) < len(known)):
            remember(file, current)

    @property
    def skipped(self) -> list[Skipped]:
        return self.reader.source.skipped

    def search(self, query: Data, k: int = 10, *, axes: str | None = None) -> list[Match]:
        """The `k` nearest items to each item of `query`, best first."""
        return self.search_with(query_reader(self.model, query, axes), k)

    def search_with(self, queries: Reader, k: int) -> list[Match]:
        embeddings, names, _ = self.model.embeddings_of(queries)
        cosines, indices = nearest(torch.from_numpy(embeddings), self.embeddings, _checked(k))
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
        nearest_ones = self._nearest()
        oddness = torch.maximum(_standing(-self.neighbours[0].mean(1)), _standing(self._remoteness))
        order = (-oddness).argsort(stable=True)[: _checked(k)].tolist() if nearest_ones else []
        return [self._match(self.names[item], nearest_ones[item][2], nearest_ones[item][1]) for item in order]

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
        if isinstance(query, str | os.PathLike) and Path(query).suffix.lower() == ".npy" and Path(query).is_file():
            query = load_arrays(Path(query), labelled=False)[0]
        if not isinstance(query, np.ndarray | Tensor):
            raise
    return model.reader([query], axes)  # type: ignore[arg-type]


def _standing(values: Tensor) -> Tensor:
    """How far each is above the median, in median deviations."""
    above = values - values.median()
    return above / above.abs().median().clamp(min=1e-6)


def _checked(k: int) -> int:
    if k < 1:
        raise LapdaeError("-k must be at least 1.")
    return k
