"""Missing values in a batch `(items, channels, *axes)`: NaN, infinities, and numbers too large to be measurements."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.compiler import is_exporting

LARGEST_KNOWN = 1e30


def is_known(x: Tensor) -> Tensor:
    return x.abs() < LARGEST_KNOWN


def filled(x: Tensor) -> Tensor:
    """Gaps become the mean of the rest of their item's channel."""
    known, axes = is_known(x), tuple(range(2, x.ndim))
    if not is_exporting() and known.all():
        return x
    return x.where(
        known, x.where(known, 0).sum(axes, keepdim=True) / known.to(x.dtype).sum(axes, keepdim=True).clamp(min=1)
    )


def bridged(x: Tensor) -> Tensor:
    """Gaps in series become straight lines between their neighbours, and level ones at either end."""
    known, length = is_known(x), x.shape[-1]
    if not is_exporting() and known.all():
        return x
    places = torch.arange(length)
    before = _running_most(places.where(known, -1))
    after = -_running_most(-places.where(known, length).flip(-1)).flip(-1)
    before, after = before.where(before >= 0, after), after.where(after < length, before)
    ends = [x.where(known, torch.nan).gather(-1, index.clamp(0, length - 1)) for index in (before, after)]
    return torch.lerp(ends[0], ends[1], (places - before).to(x.dtype) / (after - before).clamp(min=1))


def without_padding(series: NDArray[Any]) -> NDArray[Any]:
    """One series `(channels, steps)` up to its last known step."""
    if series.dtype.kind != "f" or np.isfinite(series[:, -1]).any():
        return series
    return series[:, : series.shape[1] - np.isfinite(series).any(0)[::-1].argmax()]


def _running_most(places: Tensor) -> Tensor:
    """ONNX has no running maximum. By doubling, one is had for gaps of up to a million steps."""
    if not is_exporting():
        return places.cummax(-1).values
    for doubling in range(20):
        places = places.maximum(places.index_select(-1, (torch.arange(places.shape[-1]) - 2**doubling).clamp(min=0)))
    return places
