"""Adam by torch's fused kernel. Its optimiser class would first spend seconds on importing the compiler."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        # A parameter, the running means of its gradient and of its square, and its count of steps.
        self._states = [
            (weights, torch.zeros_like(weights), torch.zeros_like(weights), torch.zeros((), device=weights.device))
            for weights in parameters
        ]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Follow the gradients, and clear them."""
        moving = [(*state, state[0].grad) for state in self._states if state[0].grad is not None]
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
