"""The linear probe: ridge regression from standardised features to one-hot classes.

A pilot of a few thousand items is solved exactly, which gives every setting its leave-one-out scores at no extra cost.
Its principal components then precondition conjugate gradients over all the items, which need about ten passes.
"""

from bisect import bisect_left
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from lapdae.evaluation.spool import Spool, spooling
from lapdae.networks.heads import Affine
from lapdae.ops.products import gram, linear
from lapdae.ops.whitening import components_of, spread_of
from lapdae.progress import report

PILOT_ITEMS = 2048
_PENALTIES = torch.logspace(-2, 1.5, 15).tolist()  # for rows whose mean squared length is 1
_FACTORS = torch.logspace(0, 2, 49).tolist()
_PRECONDITIONED = 1024
_TOLERANCE = 0.02
_MOST_PASSES = 40


class Pilot:
    """The settings of the probe, each judged on training items that were left out one at a time."""

    def __init__(self, features: Tensor, labels: Tensor, classes: int) -> None:
        self.classes, self.count = classes, len(features)
        self.mean, self.spread = features.mean(0), spread_of(features)
        self.rows = self.standardised(features)
        self._power = float(torch.linalg.vector_norm(self.rows, dim=1).square().mean()) or 1.0
        self._values, self._vectors = components_of(gram(self.rows), self.count)

        targets = F.one_hot(labels, classes).float()
        centred = targets - targets.mean(0)
        along = self._vectors.T @ centred
        trials = []
        for penalty in (self._power * relative for relative in _PENALTIES):
            shrink = self._values / (self._values + penalty)
            leverage = 1 / self.count + self._vectors.square() @ shrink
            residual = (centred - self._vectors @ (shrink[:, None] * along)) / (1 - leverage[:, None])
            trials.append((*_calibrated_loss((targets - residual).nan_to_num(0, 0, 0), labels), penalty))
        # Squared error would ask for too much penalty: it minds the scale of the scores, which the winner does not.
        self.loss, self.sharpness, self.penalty = min(trials)

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.spread)

    def preconditioner(self, items: int) -> Callable[[Tensor], Tensor]:
        """Takes enough off a gradient's part along each principal component that none stands above the rest."""
        values, vectors = self._values[:_PRECONDITIONED], self._vectors[:, :_PRECONDITIONED]
        curvatures = values * (items / self.count) + self.penalty
        excess = ((1 - curvatures[-1] / curvatures) / values).nan_to_num(0, 0, 0)
        # The components are mixtures of the rows. Forming them would cost more than all their uses do.
        return lambda gradient: (
            gradient - linear(linear(linear(gradient, self.rows) @ vectors * excess, vectors), self.rows.T)
        )


def solve(spool: Spool, labels: Tensor, pilot: Pilot, used: Tensor | None = None) -> Affine:
    """The head that maps features to calibrated logits, from all rows or those `used`.

    Classes run along the first axis, which multiplies faster.
    """
    device = pilot.mean.device
    length = max(64, pilot.classes, 2**20 // spool.dimensions) * (1 if device.type == "cpu" else 32)
    used = torch.ones_like(labels, dtype=torch.bool) if used is None else used
    count, counted = int(used.sum()), used[:, None].float().split(length)
    share = labels[used].bincount(minlength=pilot.classes) / count
    residual = pilot.mean.new_zeros((pilot.classes, spool.dimensions))
    mean = torch.zeros_like(pilot.mean)
    for rows, classes, counts in zip(spool.chunks(length, device), labels.split(length), counted, strict=True):
        residual += linear((counts * (F.one_hot(classes, pilot.classes) - share)).T, rows.T)
        mean += counts[:, 0] @ rows / count

    def curvature_times(steps: Tensor) -> Tensor:
        product: Tensor = pilot.penalty * steps - count * torch.outer(steps @ mean, mean)
        for rows, counts in zip(spool.chunks(length, device), counted, strict=True):
            product += linear(linear(rows, steps).mul_(counts).T, rows.T)
        return product

    preconditioned = pilot.preconditioner(count)
    weights = torch.zeros_like(residual)
    steps = preconditioned(residual)
    remaining = (residual * steps).sum(1, keepdim=True)
    enough = _TOLERANCE**2 * remaining
    for done in range(_MOST_PASSES):
        if (remaining <= enough).all():
            break
        report("Fitting the probe", done, max(done + 1, 10))
        product = curvature_times(steps)
        stride = (remaining / (steps * product).sum(1, keepdim=True)).nan_to_num(0, 0, 0)
        weights += stride * steps
        residual -= stride * product
        gradient, before = preconditioned(residual), remaining
        remaining = (residual * gradient).sum(1, keepdim=True)
        steps = gradient + (remaining / before).nan_to_num(0, 0, 0) * steps
    report("Fitting the probe", 1, 1)

    head = Affine(spool.dimensions, pilot.classes).to(device)
    head.mean.copy_(pilot.mean + mean * pilot.spread)
    head.matrix.copy_(pilot.sharpness * (weights / pilot.spread).T)
    head.offset.copy_(pilot.sharpness * share)
    return head


def fit_ridge(features: Tensor, labels: Tensor, classes: int, pilot: Pilot | None = None) -> Affine:
    """The whole probe, for features in random order that are already in memory."""
    pilot = pilot or Pilot(features[:PILOT_ITEMS], labels[:PILOT_ITEMS], classes)
    with spooling(features.shape[1], len(features)) as spool:
        for rows in features.split(PILOT_ITEMS):
            spool.append(pilot.standardised(rows))
        return solve(spool, labels, pilot)


def _calibrated_loss(scores: Tensor, labels: Tensor) -> tuple[float, float]:
    """The least log loss of `scores` times a factor, and that factor. Smoothing keeps a clean sweep from certainty."""

    def loss(at: int) -> float:
        return float(F.cross_entropy(_FACTORS[at] * scores, labels, label_smoothing=1 / (len(labels) + 1)))

    best = bisect_left(range(len(_FACTORS) - 1), True, key=lambda at: loss(at + 1) >= loss(at))  # it is convex
    return loss(best), _FACTORS[best]
