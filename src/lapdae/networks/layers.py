"""torch's layers for one, two or three axes."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)

CONVOLUTION: dict[int, type[nn.Conv1d | nn.Conv2d | nn.Conv3d]] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
UP_CONVOLUTION = {1: nn.ConvTranspose1d, 2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}
AVERAGE_POOL: dict[int, Any] = {1: nn.AvgPool1d, 2: nn.AvgPool2d, 3: nn.AvgPool3d}
BATCH_NORM = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
MAX_POOL = {1: nn.MaxPool1d, 2: nn.MaxPool2d, 3: nn.MaxPool3d}

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def channels_last(x: Tensor) -> Tensor:
    """The layout in which convolutions need no reordering. `to` rather than `contiguous`, which skips one channel."""
    return x.to(memory_format=_CHANNELS_LAST[x.ndim]) if x.ndim in _CHANNELS_LAST else x


def cropped(x: Tensor, size: Sequence[int]) -> Tensor:
    return x[tuple(slice(length) for length in (*x.shape[:2], *size))]


def stretched(x: Tensor, size: Sequence[int]) -> Tensor:
    mode = ("linear", "bilinear", "trilinear")[len(size) - 1]
    return x if x.shape[2:] == tuple(size) else F.interpolate(x, tuple(size), mode=mode)


def placed(module: Module, device: torch.device) -> Module:
    module.to(device)
    for parameter in module.parameters():
        parameter.data = channels_last(parameter.data)
    return module
