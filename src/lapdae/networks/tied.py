"""Masci et al.'s own form: unpadded convolutions, a scaled tanh, and a decoder that shares the encoder's weights."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lapdae.networks.autoencoders import Decoder
from lapdae.networks.encoder import Encoder, Stage
from lapdae.networks.layers import CONVOLUTION


def scaled_tanh(x: Tensor) -> Tensor:
    return 1.7159 * torch.tanh(x * (2 / 3))


class TiedLayer(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: tuple[int, ...], pool: tuple[int, ...]) -> None:
        super().__init__()
        self.convolution = CONVOLUTION[len(kernel)](inputs, outputs, kernel)  # type: ignore[arg-type]
        self._pool = pool
        self._winners: tuple[Tensor, torch.Size] | None = None  # of the last batch, for its decoding

    def forward(self, x: Tensor) -> Tensor:
        responses = self.convolution(x)
        pooled, places = getattr(F, f"max_pool{len(self._pool)}d")(responses, self._pool, return_indices=True)
        if not torch.compiler.is_exporting():
            self._winners = places, responses.shape[2:]
        return scaled_tanh(pooled)

    def transposed(self, code: Tensor, bias: Tensor) -> Tensor:
        """From the map in which all but the maximum of each block is zero."""
        assert self._winners is not None
        (places, size), rank = self._winners, len(self._pool)
        sparse = code.new_zeros((*code.shape[:2], math.prod(size))).scatter(2, places.flatten(2), code.flatten(2))
        return scaled_tanh(
            getattr(F, f"conv_transpose{rank}d")(sparse.unflatten(2, size), self.convolution.weight, bias)
        )


class TiedDecoding(nn.Module):
    def __init__(self, layer: TiedLayer) -> None:
        super().__init__()
        self._layer = (layer,)  # hidden from torch, so that the shared weights are trained and stored once
        self.bias = nn.Parameter(torch.zeros(layer.convolution.in_channels))

    def forward(self, code: Tensor, _: Sequence[int]) -> Tensor:
        return self._layer[0].transposed(code, self.bias)


def tied_network(widths: Sequence[int], grid: int, channels: int, size: tuple[int, ...]) -> tuple[Encoder, Decoder]:
    """5 x 5 filters and 2 x 2 pooling; the last of several layers has 3 x 3 filters and none."""
    stages, layers = [], []
    for number, width in enumerate(widths, 1):
        is_top = number == len(widths) > 1
        kernel = tuple(min(3 if is_top else 5, length) for length in size)
        size = tuple(length - side + 1 for length, side in zip(size, kernel, strict=True))
        pool, peak = tuple(min(1 if is_top else 2, length) for length in size), width * math.prod(size)
        layers.append(TiedLayer(channels, width, kernel, pool))
        channels, size = width, tuple(length // side for length, side in zip(size, pool, strict=True))
        stages.append(Stage(f"conv{number}", layers[-1], width, size, peak // 4))
    return Encoder(stages, grid), Decoder(list(map(TiedDecoding, layers)))
