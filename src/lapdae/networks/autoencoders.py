"""The papers' convolutional autoencoders."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from lapdae.config import AutoencoderRecipe
from lapdae.networks.encoder import Encoder, Stage
from lapdae.networks.layers import CONVOLUTION, MAX_POOL, UP_CONVOLUTION, cropped
from lapdae.networks.skips import SkipDecoder
from lapdae.ops.pyramid import level_sizes


class Centre(nn.Module):
    """0 to 1 becomes about zero mean and unit spread, as the initialisation assumes."""

    def forward(self, x: Tensor) -> Tensor:
        return (x - 0.5) * 4


class UpStage(nn.Module):
    def __init__(self, rank: int, inputs: int, outputs: int, kernel: int, *, last: bool) -> None:
        super().__init__()
        self.up = UP_CONVOLUTION[rank](inputs, outputs, kernel, stride=2, padding=kernel // 2, output_padding=1)
        self.activation = nn.Identity() if last else nn.ReLU(inplace=True)

    def forward(self, x: Tensor, size: Sequence[int]) -> Tensor:
        """Double every axis, and crop to `size` where that was odd."""
        return cropped(self.activation(self.up(x)), size)


class Decoder(nn.Module):
    """Up-convolutions, held finest first, so that `stages[i]` undoes the encoder's i-th halving."""

    def __init__(self, stages: Sequence[nn.Module]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)

    def forward(self, code: Tensor, size: Sequence[int]) -> Tensor:
        sizes = level_sizes(size)
        for level in reversed(range(len(self.stages))):
            code = self.stages[level](code, sizes[min(level, len(sizes) - 1)])
        return code


class Autoencoder(nn.Module):
    def __init__(self, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.encoder, Encoder) and isinstance(self.decoder, SkipDecoder):
            restored: Tensor = self.decoder(x, self.encoder.maps(x))
        else:
            restored = self.decoder(self.encoder(x), x.shape[2:])
        return restored


def autoencoder(recipe: AutoencoderRecipe, channels: int, size: tuple[int, ...]) -> tuple[Encoder, Decoder]:
    """`basic` is the Laplacian paper's: 3 x 3 convolutions with strides 1, 2, 2, 2, and three up-convolutions.

    `pooled` is the stacked paper's: 5 x 5 convolutions (the last 3 x 3), each followed by max pooling.
    """
    rank, pooled = len(size), recipe.network == "pooled"
    stages: list[Stage] = []
    ups: list[UpStage] = []
    inputs = channels
    for index, width in enumerate(recipe.widths):
        kernel = 5 if pooled and index < len(recipe.widths) - 1 else 3
        halves = pooled or index > 0
        convolution = CONVOLUTION[rank](inputs, width, kernel, 2 if halves and not pooled else 1, kernel // 2)
        layers = [Centre()] if index == 0 else []
        pooling = [MAX_POOL[rank](2, ceil_mode=True)] if pooled else []
        module = nn.Sequential(*layers, convolution, *pooling, nn.ReLU(inplace=not pooled))
        if halves:
            ups.append(UpStage(rank, width, inputs if ups else channels, kernel, last=not ups))
        peak = width * math.prod(size)
        size = tuple((length + 1) // 2 for length in size) if halves else size
        stages.append(Stage(f"conv{index + 1}", module, width, size, peak // 4))
        inputs = width
    return Encoder(stages, recipe.grid), Decoder(ups)
