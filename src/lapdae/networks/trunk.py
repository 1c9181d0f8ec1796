"""What fine-tuning puts between an encoder and a task's head: its maps, then coarser ones from new layers."""

import copy
import math
from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lapdae.networks.encoder import Encoder
from lapdae.networks.layers import AVERAGE_POOL, BATCH_NORM, CONVOLUTION, channels_last, stretched
from lapdae.networks.stack import SparseCoder
from lapdae.ops.products import linear


class SparseStem(nn.Module):
    """The stack's first stage, for any size of input. The later stages pool too much, and cost too much a step."""

    def __init__(self, coder: SparseCoder, *, padded: bool) -> None:
        super().__init__()
        self.coder = coder
        sides = [((patch - step) // 2, patch - 1) for patch, step in zip(coder.patch, coder.whiten.stride, strict=True)]
        self._padding = [end for before, both in reversed(sides) for end in (before, both - before)] if padded else None

    def forward(self, x: Tensor) -> list[Tensor]:
        """The strength of each filter's response; and the patch itself, which holds their signs."""
        patches = self.coder.patches(F.pad(x, self._padding, "replicate") if self._padding else x)
        parts = [part.movedim(-1, 1) for part in (linear(patches, self.coder.filters).abs_(), patches)]
        pool = AVERAGE_POOL[x.ndim - 2]([min(2, length) for length in patches.shape[1:-1]], ceil_mode=True)
        return [torch.cat([pool(part.float()) for part in parts], 1)]


class WholeEncoder(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, x: Tensor) -> list[Tensor]:
        """The last map of each size, finest first."""
        return list({found.shape[2:]: found for found in self.encoder.maps(x)}.values())


class Stem(nn.Module):
    """A copy of the pretrained layers. Frozen, it also keeps the statistics of its batch normalisation."""

    def __init__(self, encoder: Encoder, *, whole: bool, padded: bool, frozen: bool) -> None:
        super().__init__()
        first = encoder.stages[0].module
        self.layers: SparseStem | WholeEncoder = (
            SparseStem(copy.deepcopy(first), padded=padded)
            if isinstance(first, SparseCoder) and not whole
            else WholeEncoder(copy.deepcopy(encoder))
        )
        self.frozen = frozen
        self.requires_grad_(not frozen).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps: list[Tensor] = self.layers(channels_last(x))
        return maps


def unit(rank: int, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = CONVOLUTION[rank](inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, BATCH_NORM[rank](outputs, momentum=0.2), nn.ReLU(inplace=True))


class Level(nn.Module):
    def __init__(self, first: nn.Module, branch: nn.Module | None) -> None:
        super().__init__()
        self.first, self.branch = first, branch

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        joined: Tensor = x if self.branch is None else x + self.branch(x)
        return joined


class Trunk(nn.Module):
    """The first of `widths` is at the size of the stem's last map, and each further one halves it."""

    def __init__(self, stem: Stem, shape: Sequence[int], widths: Sequence[int], *, dense: bool) -> None:
        super().__init__()
        self.stem, self.levels, rank = stem, nn.ModuleList(), len(shape) - 1
        with torch.no_grad():
            maps = stem(torch.zeros((1, *shape), device=next(stem.parameters()).device))
        self.channels = [found.shape[1] for found in maps]
        self.strides = [stride_between(shape[1:], found.shape[2:]) for found in maps]
        self.last_size = maps[-1].shape[2:]
        for index, width in enumerate(widths):
            first = unit(rank, self.channels[-1], width, *((3, 2) if index else (1, 1)))
            kernel = 1 if index and index == len(widths) - 1 and not dense else 3  # by then a map is a few cells wide
            self.levels.append(
                Level(first, unit(rank, width, width, kernel) if index or len(widths) == 1 or not dense else None)
            )
            if index:
                self.channels.append(width)
                self.strides.append(2 * self.strides[-1])
            self.channels[-1] = width

    def forward(self, x: Tensor) -> list[Tensor]:
        *finer, x = self.stem(x)
        return [*finer, *([x := level(x) for level in self.levels] or [x])]


class TopDown(nn.Module):
    """A feature pyramid: each of the trunk's maps from `finest` stride on, joined by what the coarser ones know."""

    def __init__(self, trunk: Trunk, rank: int, width: int, finest: int) -> None:
        super().__init__()
        self.trunk, self.out_channels = trunk, width
        used = [at for at, stride in enumerate(trunk.strides) if stride >= min(finest, trunk.strides[-1])]
        self.strides = [trunk.strides[at] for at in used]
        self.sideways = nn.ModuleList(unit(rank, trunk.channels[at], width, 1) for at in used)
        self.joins = nn.ModuleList(unit(rank, width, width) for _ in used)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """By stride, finest first. Each side of `x` must be a multiple of the coarsest."""
        maps: dict[str, Tensor] = {}
        above = None
        for found, stride, sideways, join in zip(
            *(part[::-1] for part in (self.trunk(x), self.strides, self.sideways, self.joins)), strict=False
        ):
            size = [length // stride for length in x.shape[2:]]
            here = stretched(sideways(found), size)
            above = maps[str(stride)] = join(here if above is None else here + stretched(above, size)).float()
        return dict(reversed(maps.items()))


def stride_between(size: Sequence[int], smaller: Sequence[int]) -> int:
    return 1 << round(math.log2(max(size) / max(smaller)))
