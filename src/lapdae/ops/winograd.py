"""Convolution of pictures with fewer multiplications (Winograd; Lavin and Gray), as plain matrix products.

Each tile of the input, and the filter, are evaluated as polynomials at a few points, multiplied there, and
interpolated. Autograd's backward pass saves just as much. It loses a digit or two, so it needs float32.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lapdae.ops.products import AVX512

_TILE = 4  # outputs along an axis
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; any more would lose too many digits
_MOVE = 60  # multiplications that take as long as moving one more value through memory


class _Axis(NamedTuple):
    inputs: Tensor  # (points * tiles, length of the input)
    taps: Tensor  # (points, taps)
    outputs: Tensor  # (length of the output, points * tiles)


def saves_time(shape: Sequence[int], filters: Sequence[int], padding: Sequence[int]) -> bool:
    """Whether `convolve` beats torch's convolution on a CPU: it does for many channels on small maps."""
    (batch, inputs, height, width), (outputs, _, tall, wide) = shape, filters
    if torch.is_autocast_enabled("cpu") or AVX512:  # there torch's convolution can be twice as fast as its products
        return False
    if not all(1 < taps <= len(_POINTS) + 2 - _TILE for taps in (tall, wide)):
        return False
    rows, columns = height + 2 * padding[0] - tall + 1, width + 2 * padding[1] - wide + 1
    p, q = _TILE + tall - 1, _TILE + wide - 1
    down, across = p * -(-rows // _TILE), q * -(-columns // _TILE)
    changing = down * (inputs * width * (height + across) + outputs * columns * (rows + across))
    moved = batch * down * across * (inputs + outputs) + p * q * inputs * outputs
    ours = batch * (down * across * inputs * outputs + changing) + _MOVE * moved
    return ours < 0.85 * batch * rows * columns * tall * wide * inputs * outputs


def convolve(x: Tensor, filters: Tensor, padding: Sequence[int]) -> Tensor:
    """As `conv2d` with a stride of 1 and no bias. The result has its channels last in memory."""
    batch, inputs, height, width = x.shape
    down, across = (_axis(*sizes) for sizes in zip((height, width), filters.shape[2:], padding, strict=True))
    p, q = len(down.taps), len(across.taps)
    tiles = len(down.inputs) // p
    weights = torch.kron(down.taps, across.taps) @ filters.permute(2, 3, 1, 0).flatten(2).flatten(0, 1)

    x = down.inputs @ x.permute(2, 3, 0, 1).reshape(height, -1)
    x = _times_each(across.inputs, x.view(p * tiles, width, -1))
    x = x.view(p, tiles, q, -1).transpose(1, 2).reshape(p * q, -1, inputs)  # (points, tiles * batch, inputs)
    x = torch.bmm(x, weights.view(p * q, inputs, -1))
    x = x.view(p, q, tiles, -1).transpose(1, 2).reshape(p * tiles, len(across.inputs), -1)
    x = down.outputs @ _times_each(across.outputs, x).flatten(1)
    return x.view(len(x), -1, batch, len(filters)).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


@functools.lru_cache(128)
@torch.inference_mode(False)  # a kept tensor must also serve a later backward pass
def _axis(length: int, taps: int, padding: int) -> _Axis:
    points, outputs = _TILE + taps - 1, length + 2 * padding - taps + 1
    starts = torch.arange(0, outputs, _TILE)
    return _Axis(
        _at_each(torch.linalg.inv(_powers(points, points)).T, starts - padding, length),
        _powers(points, taps).float(),
        _at_each(_powers(points, _TILE), starts, outputs).T,
    )


def _powers(points: int, terms: int) -> Tensor:
    """`(points, terms)`: evaluates a polynomial. At infinity, it is its last term."""
    finite = torch.tensor(_POINTS[: points - 1], dtype=torch.float64)
    return torch.cat([torch.vander(finite, terms, increasing=True), torch.eye(terms, dtype=torch.float64)[-1:]])


def _at_each(of_tile: Tensor, starts: Tensor, length: int) -> Tensor:
    """A tile's matrix at each start along an axis. What falls outside is padding, or is cropped."""
    places = starts[:, None, None] + torch.arange(of_tile.shape[1])[:, None]
    return torch.einsum("pk,tkl->ptl", of_tile, (places == torch.arange(length)).double()).flatten(0, 1).float()


def _times_each(matrix: Tensor, parts: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(parts), -1, -1), parts)
