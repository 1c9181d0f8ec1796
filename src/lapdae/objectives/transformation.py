"""The Laplacian paper's "+ Trans": tell how an item was warped, from the original and a warped, corrupted view."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from lapdae.networks.encoder import Encoder
from lapdae.networks.layers import channels_last
from lapdae.objectives.denoising import restoring_losses
from lapdae.ops.corruptions import Corruption
from lapdae.ops.pooling import gaussian_pool
from lapdae.ops.warps import random_homographies, warp

_GRID = 3


class Transformation(nn.Module):
    """The targets are standardised, so predicting their mean gives a `transformation` loss of 1.

    The two `weights` are those of reconstructing the warped view, and of that loss.
    """

    mean: Tensor
    spread: Tensor

    def __init__(
        self, encoder: Encoder, decoder: nn.Module, corruptions: Sequence[Corruption], weights: tuple[float, float]
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.corruptions, self.weights = encoder, decoder, corruptions, weights
        last = encoder.stages[-1]
        self._rank, self._grid = len(last.size), [min(_GRID, length) for length in last.size]
        usual = self.entries(random_homographies(2**14, Generator().manual_seed(0), rank=self._rank))
        self.register_buffer("mean", usual.mean(0))
        self.register_buffer("spread", usual.std(0))
        self.head = nn.Parameter(torch.zeros((usual.shape[1], 2 * last.channels * math.prod(self._grid))))
        self.bias = nn.Parameter(torch.zeros(usual.shape[1]))

    def entries(self, homographies: Tensor) -> Tensor:
        """Those that vary."""
        return homographies[:, 0, ::2] if self._rank == 1 else homographies.flatten(1)[:, :8]

    def forward(self, x: Tensor, generator: Generator) -> dict[str, Tensor]:
        with torch.no_grad():
            homographies = random_homographies(len(x), generator, rank=self._rank)
            warped = channels_last(warp(x, homographies))
            corrupted = torch.cat([corrupt(warped, generator) for corrupt in self.corruptions])
        codes = self.encoder(channels_last(torch.cat([x, corrupted])))
        original, views = gaussian_pool(codes, self._grid).flatten(1).tensor_split([len(x)])
        both = torch.cat([original.repeat(len(self.corruptions), 1), views], 1)
        # Scaled, or each of Adam's steps on so many weights would overshoot.
        guesses = F.linear(both * 8 / math.sqrt(both.shape[1]), self.head, self.bias).float()
        error = (
            (guesses.unflatten(0, (-1, len(x))) - (self.entries(homographies) - self.mean) / self.spread)
            .square()
            .mean()
        )
        if not self.weights[0]:
            return {"loss": self.weights[1] * error, "transformation": error}
        losses = restoring_losses(self.decoder(codes[len(x) :], x.shape[2:]), corrupted, warped)
        return losses | {"loss": self.weights[0] * losses["loss"] + self.weights[1] * error, "transformation": error}
