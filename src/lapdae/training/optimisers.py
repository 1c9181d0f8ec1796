"""The optimisers. torch's own classes would first spend seconds on importing its compiler."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam

_QUINTIC = (3.4445, -4.775, 2.0315)  # Jordan et al.'s: lifts small singular values fastest, to about 1


class Optimiser(Protocol):
    def step(self, rate: float) -> None:
        """Follow the gradients, and clear them."""

    def state(self) -> list[Tensor]:
        """All that it remembers, to be read or overwritten in place."""


class Adam:
    """By torch's fused kernel."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        # A parameter, the running means of its gradient and of its square, and its count of steps.
        self._states = [
            (weights, torch.zeros_like(weights), torch.zeros_like(weights), torch.zeros((), device=weights.device))
            for weights in parameters
        ]

    def state(self) -> list[Tensor]:
        return [tensor for state in self._states for tensor in state[1:]]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        moving = [(*state, state[0].grad) for state in self._states if state[0].grad is not None]
        if not moving:
            return
        parameters, means, squares, steps, gradients = map(list, zip(*moving, strict=True))
        adam(
            *(parameters, gradients, means, squares, [], steps),
            fused=True,
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )
        for weights in parameters:
            weights.grad = None


class Muon:
    """Momentum whose singular values are evened out, for matrices alone.

    Faint directions learn as fast as strong ones, and no step can be large, so a network without normalisation
    trains faster than by Adam and does not blow up. Where a normalisation follows, `steady` holds the weights' norm,
    whose growth would only slow the training down.
    """

    def __init__(self, parameters: Iterable[Tensor], momentum: float = 0.9, *, steady: bool = False) -> None:
        self._states = [(weights, torch.zeros_like(weights)) for weights in parameters]
        self._momentum, self._steady = momentum, steady

    def state(self) -> list[Tensor]:
        return [mean for _, mean in self._states]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for weights, mean in self._states:
            assert weights.grad is not None
            ahead = weights.grad.lerp(mean.lerp_(weights.grad, 1 - self._momentum), self._momentum)
            if self._steady:
                weights.mul_(len(weights) ** 0.5 / torch.linalg.vector_norm(weights))
            weights.sub_(_evened(ahead.flatten(1)).reshape(weights.shape), alpha=rate)
            weights.grad = None


class Together:
    """Several optimisers, each at its own multiple of the rate."""

    def __init__(self, parts: Sequence[tuple[Optimiser, float]]) -> None:
        self._parts = parts

    def state(self) -> list[Tensor]:
        return [tensor for optimiser, _ in self._parts for tensor in optimiser.state()]

    def step(self, rate: float) -> None:
        for optimiser, factor in self._parts:
            optimiser.step(factor * rate)


def _evened(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _evened(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / (torch.linalg.matrix_norm(matrix) + 1e-20)
    # Each round multiplies from the left, so the rounds are run on the small Gram matrix and applied together.
    gram, factors = matrix @ matrix.T, list[Tensor]()
    for _ in range(4):
        gram = factors[-1] @ gram @ factors[-1] if factors else gram
        factors.append(torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic))
        factors[-1].diagonal().add_(linear)
    return reduce(torch.mm, factors) @ matrix
