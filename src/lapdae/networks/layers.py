"""Layers for one, two or three axes."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lapdae.ops import winograd
from lapdae.ops.convolutions import strided

Module = TypeVar("Module", bound=nn.Module)


class Convolution(nn.Conv2d):
    """Trains on a CPU by the fastest way. Answers take the plain one, so they do not depend on their batch."""

    def forward(self, x: Tensor) -> Tensor:
        assert not isinstance(self.padding, str)
        if not (self.training and x.is_cpu):
            return super().forward(x)
        if self.stride == (2, 2) and self.kernel_size[0] == self.kernel_size[1]:
            return strided(x, self.weight, self.bias, 2, self.padding[0], None)
        if self.stride != (1, 1) or not winograd.saves_time(x.shape, self.weight.shape, self.padding):
            return super().forward(x)
        x = winograd.convolve(x, self.weight, self.padding)
        return x if self.bias is None else x.add_(self.bias[:, None, None])


class UpConvolution(nn.ConvTranspose2d):
    """With the same settings along both axes."""

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        assert not isinstance(self.padding, str)
        if not x.is_cpu or torch.compiler.is_exporting():
            return super().forward(x)
        return strided(x, self.weight, self.bias, self.stride[0], self.padding[0], self.output_padding[0])


CONVOLUTION: dict[int, type[nn.Conv1d | nn.Conv2d | nn.Conv3d]] = {1: nn.Conv1d, 2: Convolution, 3: nn.Conv3d}
UP_CONVOLUTION = {1: nn.ConvTranspose1d, 2: UpConvolution, 3: nn.ConvTranspose3d}
AVERAGE_POOL: dict[int, Any] = {1: nn.AvgPool1d, 2: nn.AvgPool2d, 3: nn.AvgPool3d}
BATCH_NORM = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
MAX_POOL = {1: nn.MaxPool1d, 2: nn.MaxPool2d, 3: nn.MaxPool3d}

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class Dropout(nn.Module):
    """Draws from the generator that it is handed, so that a resumed run repeats."""

    generator: torch.Generator | None = None

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    @classmethod
    def draw_from(cls, generator: torch.Generator, within: nn.Module) -> None:
        for module in within.modules():
            if isinstance(module, cls):
                module.generator = generator

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        generator, self.generator = self.generator, None  # a model that held one could not be copied everywhere
        return x * (torch.rand(x.shape, generator=generator, device=x.device) >= self.share) / (1 - self.share)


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
