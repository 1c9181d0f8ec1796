"""Cosine nearest neighbours among rows of unit length."""

from collections.abc import Iterable

import torch
from torch import Tensor

from lapdae.ops.products import linear
from lapdae.progress import track

_CHOICES = (1, 3, 5, 10, 20, 40)
_TRIAL_QUERIES = 4096
_SIMILARITIES_AT_ONCE = 2**24
_TEMPERATURE = 0.1


def nearest(queries: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The cosines and indices `(queries, k)` of the nearest rows, best first; all the rows if there are fewer."""
    step = _SIMILARITIES_AT_ONCE // len(rows) + 1
    parts = [linear(part, rows).topk(min(k, len(rows))) for part in track(queries.split(step), "Finding neighbours")]
    return torch.cat([part.values for part in parts]), torch.cat([part.indices for part in parts])


def nearest_among(queries: Tensor, parts: Iterable[Tensor], k: int) -> tuple[Tensor, Tensor]:
    """`nearest` for rows that come in parts."""
    cosines, indices, seen = queries[:, :0], torch.empty((len(queries), 0), dtype=torch.long), 0
    for rows in parts:
        more, places = nearest(queries, rows, k)
        cosines, kept = torch.cat([cosines, more], 1).sort(dim=1, descending=True, stable=True)
        cosines, indices = cosines[:, :k], torch.cat([indices, places + seen], 1).gather(1, kept[:, :k])
        seen += len(rows)
    return cosines, indices


def nearest_others(rows: Tensor, k: int, count: int | None = None) -> tuple[Tensor, Tensor]:
    """`nearest` for the first `count` rows, or all, each without itself."""
    cosines, indices = nearest(rows[:count], rows, k + 1)
    own = indices == torch.arange(len(indices), device=rows.device)[:, None]
    others = own.int().argsort(dim=1, stable=True)[:, :-1]
    return cosines.gather(1, others), indices.gather(1, others)


class NeighbourVote:
    """A weighted kNN classifier. `k` is the one that best labels training rows, each without its own vote."""

    def __init__(self, rows: Tensor, labels: Tensor, classes: int) -> None:
        self._rows, self._labels, self._classes = rows, labels, classes
        cosines, indices = nearest_others(rows, max(_CHOICES), _TRIAL_QUERIES)
        truth = labels[: len(indices)]
        self.k = max(_CHOICES, key=lambda k: int((self._vote(cosines[:, :k], indices[:, :k]) == truth).sum()))

    def __call__(self, queries: Tensor) -> Tensor:
        return self._vote(*nearest(queries, self._rows, self.k))

    def _vote(self, cosines: Tensor, indices: Tensor) -> Tensor:
        votes = cosines.new_zeros((len(cosines), self._classes))
        return votes.scatter_add_(1, self._labels[indices], (cosines / _TEMPERATURE).exp()).argmax(1)
