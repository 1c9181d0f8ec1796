"""The stack: sparse convolutional autoencoders on whitened patches, as an ordinary module."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lapdae.config import SparseStage, StackRecipe
from lapdae.networks.encoder import Encoder, Stage
from lapdae.networks.layers import CONVOLUTION
from lapdae.ops.pooling import gaussian_pool
from lapdae.ops.products import linear

_SHRINK = 0.72  # a stage that is not the last pools an axis of n positions to n ** 0.72
_DENSE_POSITIONS = 72**2  # beyond this many, a stage looks at every other position


class SparseCoder(nn.Module):
    """Mix channels, whiten and normalise each patch, compare it with the filters, rectify, pool, take the root."""

    floor: Tensor  # added to a patch's squared norm, so that flat patches stay small
    threshold: Tensor

    def __init__(self, settings: SparseStage, inputs: int, size: tuple[int, ...], grid: int | None) -> None:
        super().__init__()
        channels = min(settings.channels, inputs)
        strides = [2 if math.prod(size) > _DENSE_POSITIONS and length > 16 else 1 for length in size]
        self.patch = tuple(min(settings.patch + step - 1, length) for step, length in zip(strides, size, strict=True))
        positions = [(n - patch) // step + 1 for n, patch, step in zip(size, self.patch, strides, strict=True)]
        components = min(settings.components, channels * math.prod(self.patch))
        self.grid = tuple(min(grid, n) if grid else round(n**_SHRINK) for n in positions)
        self.peak = settings.filters * math.prod(positions)
        self.pool_width = settings.pool_width

        self.mix = nn.Linear(inputs, channels, bias=False) if channels < inputs else None
        self.whiten = CONVOLUTION[len(size)](channels, components, self.patch, tuple(strides))  # type: ignore[arg-type]
        self.filters = nn.Parameter(F.normalize(torch.randn(settings.filters, components), dim=1))
        self.register_buffer("floor", torch.tensor(1e-2))
        self.register_buffer("threshold", torch.tensor(0.0))

    def mixed(self, x: Tensor) -> Tensor:
        return x if self.mix is None else linear(x.movedim(1, -1), self.mix.weight).movedim(-1, 1)

    def normalised(self, patches: Tensor) -> Tensor:
        """Whitened patches `(..., components)` at about unit length."""
        return patches * torch.rsqrt(torch.linalg.vector_norm(patches, dim=-1, keepdim=True).square() + self.floor)

    def patches(self, x: Tensor) -> Tensor:
        """Each patch, whitened and normalised: `(batch, *axes, components)`."""
        # Whitening lifts faint directions that bfloat16 would round away.
        with torch.autocast(x.device.type, enabled=False):
            patches = self.whiten(self.mixed(x.float())).movedim(1, -1)
            return self.normalised(patches.contiguous())  # series alone have no channels-last layout

    def forward(self, x: Tensor) -> Tensor:
        responses = linear(self.patches(x), self.filters)  # (batch, *axes, filters)
        above = self._pooled((responses - self.threshold).relu_())
        below = -self._pooled(responses.add_(self.threshold).clamp_(max=0))  # in place: this is the largest map
        return (torch.cat([above, below], -1).float() + 1e-8).sqrt_().movedim(-1, 1)  # the root is steep at zero

    def patterns(self) -> Tensor:
        """The patch of input that each filter stands for: `(filters, channels, *patch)`."""
        return self._unmixed(self._unwhitened(self.filters))

    def restore(self, x: Tensor) -> Tensor:
        """What the responses beyond the threshold keep of `x`: least squares for each patch, then their mean."""
        whitened = self.whiten(self.mixed(x)).movedim(1, -1)  # (batch, *positions, components)
        responses = F.linear(whitened, self.filters)
        responses *= F.linear(self.normalised(whitened), self.filters).abs() > self.threshold
        assert self.whiten.bias is not None
        kept = (F.linear(responses, torch.linalg.pinv(self.filters)) - self.whiten.bias).movedim(-1, 1)
        unit = self._unwhitened(torch.eye(kept.shape[1], device=x.device))
        spread = getattr(F, f"conv_transpose{len(self.patch)}d")
        cover = spread(torch.ones_like(kept[:1, :1]), torch.ones_like(unit[:1, :1]), stride=self.whiten.stride)
        restored = self._unmixed(spread(kept, unit, stride=self.whiten.stride) / cover)
        missed = [
            end for have, want in zip(restored.shape[:1:-1], x.shape[:1:-1], strict=True) for end in (0, want - have)
        ]
        restored = F.pad(restored, missed, "replicate")
        # Whitening keeps what varies between patches, which need not include their common level.
        return restored + (x - restored).mean(tuple(range(2, x.ndim)), keepdim=True)

    def _unwhitened(self, rows: Tensor) -> Tensor:
        return F.linear(rows, torch.linalg.pinv(self.whiten.weight.flatten(1))).view(len(rows), -1, *self.patch)

    def _unmixed(self, x: Tensor) -> Tensor:
        return x if self.mix is None else (x.movedim(1, -1) @ self.mix.weight).movedim(-1, 1)

    def _pooled(self, responses: Tensor) -> Tensor:
        return gaussian_pool(responses.movedim(-1, 1), self.grid, self.pool_width).movedim(1, -1)


def stack(recipe: StackRecipe, channels: int, size: tuple[int, ...]) -> Encoder:
    stages = []
    for number, settings in enumerate(recipe.stages, 1):
        coder = SparseCoder(settings, channels, size, recipe.grid if number == len(recipe.stages) else None)
        channels, size = 2 * settings.filters, coder.grid
        stages.append(Stage(f"stage{number}", coder, channels, size, coder.peak))
    return Encoder(stages, recipe.grid)
