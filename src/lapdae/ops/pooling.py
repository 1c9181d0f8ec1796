"""Gaussian pooling to a grid, as one small matrix product for each axis."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor


def gaussian_pool(x: Tensor, grid: Sequence[int], width: float = 0.5) -> Tensor:
    """`(batch, channels, *axes)` -> `(batch, channels, *grid)`, fastest when channels are last in memory.

    Each cell is a weighted mean about its centre, whose standard deviation is `width` cells.
    """
    x = x.movedim(1, -1)
    for axis, cells in enumerate(grid, 1):
        shape = x.shape
        if shape[axis] != cells:
            lines = x.reshape(-1, shape[axis], math.prod(shape[axis + 1 :]))
            weights = (_weights if torch.compiler.is_exporting() else _kept_weights)(
                shape[axis], cells, width, x.device
            ).to(x.dtype)
            x = torch.bmm(weights.expand(lines.shape[0], -1, -1), lines).view(*shape[:axis], cells, *shape[axis + 1 :])
    return x.movedim(-1, 1)


def _weights(length: int, cells: int, width: float, device: torch.device) -> Tensor:
    """(cells, length), each row summing to 1."""
    places = (torch.arange(length, device=device) + 0.5) * (cells / length)
    centres = torch.arange(cells, device=device)[:, None] + 0.5
    distance = (places - centres) / width
    # Far weights are cut to zero: left as denormal numbers they would slow the product many times over.
    return (-0.5 * distance.square()).masked_fill(distance.abs() > 6, -torch.inf).softmax(1)


# A kept tensor must also serve a later backward pass.
_kept_weights = functools.lru_cache(64)(torch.inference_mode(False)(_weights))
