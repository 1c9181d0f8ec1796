"""The Laplacian pyramid (Section 3.1 of the Laplacian paper) on `(batch, channels, *axes)`, for any number of axes.

The conventions are OpenCV's: taps [1 4 6 4 1] / 16, a mirrored border that does not repeat the edge, sizes rounded
up. Autocast leaves the precision alone, and time is linear in the size.
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lapdae.ops.products import linear

Size = tuple[int, ...]

_LONGEST_MATRIX = 512


def level_sizes(size: Sequence[int], levels: int | None = None) -> list[Size]:
    """The size of each level, finest first: at most `levels` of them, ending at the first that is a single point."""
    sizes = [tuple(size)]
    while max(sizes[-1]) > 1 and (levels is None or len(sizes) < levels):
        sizes.append(tuple((length + 1) // 2 for length in sizes[-1]))
    return sizes


def reduce(x: Tensor) -> Tensor:
    """Blur and halve every axis."""
    for axis in range(2, x.ndim):
        length = x.shape[axis]
        period = max(2 * length - 2, 1)
        places = torch.arange(-2, length + 2, device=x.device) % period
        padded = x.index_select(axis, torch.minimum(places, period - places))
        a, b, c, d, e = padded.unfold(axis, 5, 2).unbind(-1)
        x = (a + e).add_(b + d, alpha=4).add_(c, alpha=6).div_(16)
    return x


def expand(x: Tensor, size: Sequence[int]) -> Tensor:
    """Double every axis and crop to `size`: the same as inserting zeros and blurring with gain 2."""
    for axis in reversed(range(2, x.ndim)):
        length = x.shape[axis]
        # Mirroring the zero-stuffed signal reflects the first sample's neighbour but repeats the last sample.
        padded = torch.cat([x.narrow(axis, min(1, length - 1), 1), x, x.narrow(axis, length - 1, 1)], axis)
        before, after = padded.narrow(axis, 0, length), padded.narrow(axis, 2, length)
        even = (before + after).add_(x, alpha=6).div_(8)
        odd = (x + after).div_(2)
        x = torch.stack([even, odd], axis + 1).flatten(axis, axis + 1).narrow(axis, 0, size[axis - 2])
    return x


def expand_through(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    """From the last of `sizes` to the first. Along short axes, one matrix product is faster than all the steps."""
    if len(sizes) == 1 or max(sizes[0]) > _LONGEST_MATRIX:
        return functools.reduce(expand, sizes[-2::-1], x)
    with torch.autocast(x.device.type, enabled=False):
        for axis, lengths in enumerate(zip(*sizes, strict=True), 2):
            matrix, shape = _expansion(lengths, x.device), x.shape
            lines = x.reshape(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
            x = linear(lines[..., 0], matrix) if axis == x.ndim - 1 else matrix.expand(len(lines), -1, -1).bmm(lines)
            x = x.view(*shape[:axis], lengths[0], *shape[axis + 1 :])
    return x


@functools.lru_cache(64)
def _expansion(lengths: Size, device: torch.device) -> Tensor:
    """`(finest length, coarsest length)`."""
    units = torch.eye(lengths[-1], device=device)[None]
    return functools.reduce(expand, zip(lengths[-2::-1]), units)[0].T.contiguous()


def decompose(x: Tensor, levels: int | None = None) -> list[Tensor]:
    """Split `x` into bands, finest first. The last is the low-pass residual."""
    bands = []
    for _ in level_sizes(x.shape[2:], levels)[1:]:
        coarse = reduce(x)
        bands.append(x - expand(coarse, x.shape[2:]))
        x = coarse
    return [*bands, x]


def collapse(bands: Sequence[Tensor]) -> Tensor:
    """The inverse of `decompose`."""
    x = bands[-1]
    for band in reversed(bands[:-1]):
        x = band + expand(x, band.shape[2:])
    return x
