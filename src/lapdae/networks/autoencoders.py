"""The papers' convolutional autoencoders."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from lapdae.config import AutoencoderRecipe
from lapdae.errors import LapdaeError
from lapdae.networks.encoder import Encoder, Stage
from lapdae.networks.layers import CONVOLUTION, MAX_POOL, UP_CONVOLUTION, Dropout, cropped
from lapdae.networks.skips import SkipDecoder
from lapdae.ops.pyramid import level_sizes

_MOST_DENSE_WEIGHTS = 2**27


class Centre(nn.Module):
    """0 to 1 becomes about zero mean and unit spread, as the initialisation assumes."""

    def forward(self, x: Tensor) -> Tensor:
        return (x - 0.5).mul_(4)


class UpStage(nn.Module):
    def __init__(self, rank: int, inputs: int, outputs: int, kernel: int, *, last: bool, stride: int = 2) -> None:
        super().__init__()
        self.before: nn.Module = nn.Identity()
        self.up = UP_CONVOLUTION[rank](inputs, outputs, kernel, stride, kernel // 2, output_padding=stride - 1)
        self.activation = nn.Identity() if last else nn.ReLU(inplace=True)

    def forward(self, x: Tensor, size: Sequence[int]) -> Tensor:
        """With a stride, double every axis, and crop to `size` where that was odd."""
        x = self.activation(self.up(self.before(x)))
        return cropped(x, size) if self.up.stride[0] > 1 else x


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

    `pooled` is the stacked paper's: 5 x 5 convolutions (the last 3 x 3), each followed by max pooling, which
    `unpooled` leaves out.
    """
    rank, pooled, stacked = len(size), recipe.network == "pooled", recipe.network != "basic"
    stages: list[Stage] = []
    ups: list[UpStage] = []
    inputs = channels
    for index, width in enumerate(recipe.widths):
        kernel = 5 if stacked and index < max(1, len(recipe.widths) - 1) else 3
        halves = pooled if stacked else index > 0
        convolution = CONVOLUTION[rank](inputs, width, kernel, 2 if halves and not pooled else 1, kernel // 2)
        layers = [Centre()] if index == 0 else []
        pooling = [MAX_POOL[rank](2, ceil_mode=True)] if pooled else []
        module = nn.Sequential(*layers, convolution, *pooling, nn.ReLU(inplace=not pooled))
        if halves or stacked:
            ups.append(UpStage(rank, width, inputs if ups else channels, kernel, last=not ups, stride=1 + halves))
        peak = width * math.prod(size)
        size = tuple((length + 1) // 2 for length in size) if halves else size
        stages.append(Stage(f"conv{index + 1}", module, width, size, peak // 4))
        inputs = width
    if recipe.dense_decoder:
        ups[-1].before = _dense((inputs, *size), recipe.dense_decoder)
    return Encoder(stages, recipe.grid), Decoder(ups)


def _dense(shape: tuple[int, ...], units: int) -> nn.Module:
    values = math.prod(shape)
    if values * units > _MOST_DENSE_WEIGHTS:
        raise LapdaeError(
            f"A dense decoder of {units} units over {values:,} values is too large: lower it, or the size."
        )
    # Without the normalisation all the units soon die, and every item is restored as the mean.
    hidden = nn.Linear(values, units), nn.LayerNorm(units, elementwise_affine=False), nn.ReLU(), Dropout(0.5)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(units, values), nn.ReLU(), nn.Unflatten(1, shape))
