"""The denoiser: a U-Net that predicts the noise.

It has no biases, so scaling the input scales the output, and what it learns at one strength of noise carries over to
others. It works at half resolution and below, where a convolution of the same cost is four times as wide.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from lapdae.config import AutoencoderRecipe
from lapdae.networks.encoder import Encoder, Stage
from lapdae.networks.layers import CONVOLUTION, UP_CONVOLUTION, cropped
from lapdae.ops.pyramid import expand, reduce

_GAIN = 8  # brings detail and noise to about unit spread


class Detail(nn.Module):
    """The two finest bands of the pyramid, and a little of the rest, which would otherwise swamp them."""

    def forward(self, x: Tensor) -> Tensor:
        half = reduce(x)
        coarse = expand(expand(reduce(half), half.shape[2:]), x.shape[2:])
        return _GAIN * (x - 0.5 - 0.8 * (coarse - 0.5))


class Residual(nn.Module):
    """The second convolution is pointwise, so the same cost buys nearly twice the blocks and rectifiers."""

    def __init__(self, rank: int, width: int) -> None:
        super().__init__()
        first, second = (CONVOLUTION[rank](width, width, side, padding=side // 2, bias=False) for side in (3, 1))
        nn.init.zeros_(second.weight)
        self.branch = nn.Sequential(first, nn.ReLU(inplace=True), second)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.branch(x)
        return change.add_(x)


class SkipDecoder(nn.Module):
    def __init__(self, rank: int, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_blocks(rank, width, 2) for width in widths[:-1])
        self.ups = nn.ModuleList(
            UP_CONVOLUTION[rank](width, finer, 2, 2, bias=False) for finer, width in pairwise(widths)
        )
        self.noise = UP_CONVOLUTION[rank](widths[0], channels, 4, 2, 1, bias=False)
        nn.init.zeros_(self.noise.weight)  # training starts from copying the input

    def forward(self, x: Tensor, maps: Sequence[Tensor]) -> Tensor:
        """`maps` are what each stage of the encoder made of `x`."""
        code = maps[-1]
        for up, block, skip in reversed(list(zip(self.ups, self.blocks, maps, strict=False))):
            code = block(cropped(up(code), skip.shape[2:]) + skip)
        return x - cropped(self.noise(code), x.shape[2:]) / _GAIN


def skip_network(recipe: AutoencoderRecipe, channels: int, size: tuple[int, ...]) -> tuple[Encoder, SkipDecoder]:
    rank, inputs, stages = len(size), channels, []
    for index, width in enumerate(recipe.widths):
        kernel = 3 if index else 5
        halve = CONVOLUTION[rank](inputs, width, kernel, 2, kernel // 2, bias=False)
        size, inputs = tuple((length + 1) // 2 for length in size), width
        module = nn.Sequential(*([] if index else [Detail()]), halve, _blocks(rank, width, 3 if index else 2))
        stages.append(Stage(f"conv{index + 1}", module, width, size, width * math.prod(size)))
    return Encoder(stages, recipe.grid), SkipDecoder(rank, channels, recipe.widths)


def _blocks(rank: int, width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(Residual(rank, width) for _ in range(count)))
