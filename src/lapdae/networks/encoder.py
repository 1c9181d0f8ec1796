"""The one encoder type: named stages that know their shapes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lapdae.errors import LapdaeError
from lapdae.networks.layers import channels_last
from lapdae.ops.pooling import gaussian_pool

_CACHE_VALUES = 2**21  # on a CPU, chunks whose largest map is this small stay in cache between steps


class Stage(NamedTuple):
    name: str
    module: nn.Module
    channels: int
    size: tuple[int, ...]  # of its output, for an item at the working size
    peak: int  # values in the largest map that it makes for one item


class Encoder(nn.Module):
    def __init__(self, stages: list[Stage], grid: int) -> None:
        super().__init__()
        self.stages = stages
        self.layers = nn.ModuleDict({stage.name: stage.module for stage in stages})
        self._grids = {stage.name: tuple(min(grid, length) for length in stage.size) for stage in stages}

    @property
    def dimensions(self) -> int:
        """The length of a row of `features`."""
        return sum(map(self.dimensions_of, self.layers))

    def dimensions_of(self, layer: str) -> int:
        self._check(layer)
        return next(stage.channels for stage in self.stages if stage.name == layer) * math.prod(self._grids[layer])

    def first(self, count: int) -> nn.Sequential:
        return nn.Sequential(*(stage.module for stage in self.stages[:count]))

    def chunks(self, x: Tensor, least: int = 1) -> tuple[Tensor, ...]:
        if torch.compiler.is_exporting():  # the size of the batch stays open
            return (x,)
        room = _CACHE_VALUES if x.device.type == "cpu" else 64 * _CACHE_VALUES
        return torch.split(channels_last(x), max(least, room // max(stage.peak for stage in self.stages)))

    def forward(self, x: Tensor) -> Tensor:
        """The last stage's map."""
        return self.maps(x)[-1]

    def maps(self, x: Tensor) -> list[Tensor]:
        return [x := layer(x) for layer in self.layers.values()]

    def features(self, x: Tensor, layer: str | None = None) -> Tensor:
        """Every stage, or the one named, pooled to the grid: `(items, dimensions)` in float32."""
        self._check(layer)
        return torch.cat([self._features(chunk, layer) for chunk in self.chunks(x)])

    def dead_share(self, x: Tensor) -> float:
        """The share of the last stage's channels that do not vary over `x`, or are not finite."""
        last = self.stages[-1]
        values = self.features(x, last.name).view(-1, last.channels)
        return float((~(values.amax(0) - values.amin(0) > 0) | ~values.isfinite().all()).float().mean())

    def _check(self, layer: str | None) -> None:
        if layer is not None and layer not in self.layers:
            raise LapdaeError(f"The model has no layer '{layer}': choose from {', '.join(self.layers)}.")

    def _features(self, x: Tensor, only: str | None) -> Tensor:
        pooled = []
        for name, layer in self.layers.items():
            x = layer(x)
            if only in (None, name):
                pooled.append(gaussian_pool(x, self._grids[name]).movedim(1, -1).flatten(1).float())
            if only == name:
                break
        return torch.cat(pooled, 1)
