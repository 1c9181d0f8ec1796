"""Corruptions of a batch `(batch, channels, *axes)` whose values span about 0 to 1.

A corruption is any callable `(x, generator) -> x`. None of these changes its input or clips its output.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from lapdae.errors import LapdaeError
from lapdae.ops.pyramid import collapse, decompose, expand_through, level_sizes

Corruption = Callable[[Tensor, Generator | None], Tensor]

PAPER_SIGMA = 25 / 255
PAPER_LEVELS = 8


@dataclass(frozen=True)
class GaussianNoise:
    """The denoising autoencoder's additive noise."""

    sigma: float = PAPER_SIGMA

    def __call__(self, x: Tensor, generator: Generator | None = None) -> Tensor:
        return x.add(torch.randn(x.shape, generator=generator, device=x.device), alpha=self.sigma)


@dataclass(frozen=True)
class SpikeNoise:
    """The stacked paper's noise: a fraction of the values become 0 or 1."""

    fraction: float = 0.3

    def __call__(self, x: Tensor, generator: Generator | None = None) -> Tensor:
        draw = torch.rand(x.shape, generator=generator, device=x.device)
        return torch.where(draw < self.fraction, (draw < self.fraction / 2).to(x.dtype), x)


@dataclass(frozen=True)
class Masking:
    """A fraction of the positions become 0 in every channel."""

    fraction: float = 0.3

    def __call__(self, x: Tensor, generator: Generator | None = None) -> Tensor:
        draw = torch.rand((len(x), 1, *x.shape[2:]), generator=generator, device=x.device)
        return x.masked_fill(draw < self.fraction, 0)


@dataclass(frozen=True)
class InPyramid:
    """Algorithm 1 of the Laplacian paper: corrupt one random pyramid level of each item, then collapse.

    `InPyramid(Masking(1))` drops a whole band.
    """

    corruption: Corruption
    levels: int = PAPER_LEVELS

    def __call__(self, x: Tensor, generator: Generator | None = None) -> Tensor:
        bands = decompose(x, self.levels)
        for level, items in _items_by_level(x, len(bands), generator):
            bands[level] = bands[level].index_copy(0, items, self.corruption(bands[level][items], generator))
        return collapse(bands)


@dataclass(frozen=True)
class LaplacianNoise:
    """`InPyramid(GaussianNoise(sigma))` without the decomposition: collapsing is linear, so only noise is expanded.

    It also serves as a data set's transform. Unless `batched` says otherwise, a tensor of three dimensions is one
    picture `(channels, height, width)` if the middle one is too long for the channels of a batch of series.
    """

    sigma: float = PAPER_SIGMA
    levels: int = PAPER_LEVELS
    batched: bool | None = None

    def __call__(self, x: Tensor, generator: Generator | None = None) -> Tensor:
        if not (isinstance(x, Tensor) and x.is_floating_point()):
            raise LapdaeError("LaplacianNoise takes a tensor of floats from 0 to 1: put it after ToTensor or the like.")
        one_picture = x.ndim == 3 and x.shape[1] > (4 if len(x) in (1, 3) else 15)
        batched = not one_picture if self.batched is None else self.batched
        return self._of_batch(x, generator) if batched else self._of_batch(x[None], generator)[0]

    def _of_batch(self, x: Tensor, generator: Generator | None) -> Tensor:
        sizes = level_sizes(x.shape[2:], self.levels)
        corrupted = x.clone()
        for level, items in _items_by_level(x, len(sizes), generator):
            noise = torch.randn((len(items), x.shape[1], *sizes[level]), generator=generator, device=x.device)
            corrupted.index_add_(0, items, expand_through(noise, sizes[: level + 1]).to(x.dtype), alpha=self.sigma)
        return corrupted


def _items_by_level(x: Tensor, levels: int, generator: Generator | None) -> list[tuple[int, Tensor]]:
    """Draw one level for each item; list each level with its items, coarsest first."""
    drawn = torch.randint(levels, (len(x),), generator=generator, device=x.device)
    groups = drawn.argsort(stable=True).split(drawn.bincount(minlength=levels).tolist())
    return list(enumerate(groups))[::-1]
