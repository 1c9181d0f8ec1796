"""Weighing several sets of logits so that confidence is the chance of being right, on items that none has seen."""

import torch
import torch.nn.functional as F
from torch import Tensor

_MANY_ITEMS = 500
_STANDARD_ERRORS = 1.5


def fitted_weights(evidence: Tensor, truth: Tensor, start: Tensor) -> Tensor:
    """The weights for which `evidence @ weights` has the least log loss; `evidence` is `(items, classes, sets)`.

    They are drawn towards `start` about as strongly as one item could draw them away.
    """
    evidence, weights = evidence.double(), start.double()
    identity = torch.eye(len(start), dtype=torch.float64)
    targets = F.one_hot(truth, evidence.shape[1]).double()
    targets = targets.lerp(torch.full_like(targets, 1 / targets.shape[1]), 1 / (len(truth) + 1))

    def loss(weights: Tensor) -> float:
        return float(F.cross_entropy(evidence @ weights, targets, reduction="sum") + (weights - start).square().sum())

    for _ in range(25):  # Newton's method, going as far as still helps
        chances = (evidence @ weights).softmax(1)
        centred = evidence - (chances[..., None] * evidence).sum(1, keepdim=True)
        gradient = torch.einsum("ic,ics->s", chances - targets, evidence) + 2 * (weights - start)
        curvature = (chances[..., None] * centred).flatten(0, 1).T @ centred.flatten(0, 1) + 2 * identity
        change = torch.linalg.solve(curvature, gradient)
        weights = min((weights - share * change for share in (0, 1, 0.3, 0.1, 0.01)), key=loss)
    return weights.float()


def blend(probe: Tensor, network: Tensor, log_shares: Tensor, truth: Tensor) -> Tensor:
    """Weights for the probe, the network and the classes' frequencies. With few items, only a clear gain counts."""
    evidence, alone = torch.stack([probe, network, log_shares.expand_as(probe)], 2), torch.tensor([1.0, 0, 0])
    weights = fitted_weights(evidence, truth, alone)
    if len(truth) >= _MANY_ITEMS:
        return weights
    # Counted in right answers: a gain in log loss alone can come with fewer of them.
    gains = ((evidence @ weights).argmax(1) == truth).float() - (probe.argmax(1) == truth).float()
    return weights if gains.sum() > _STANDARD_ERRORS * gains.square().sum().sqrt() else alone
