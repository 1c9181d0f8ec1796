"""Equation 1 of the Laplacian paper: restore the clean item from each of its corruptions."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from lapdae.config import Noise
from lapdae.networks.autoencoders import Autoencoder
from lapdae.networks.layers import Dropout, channels_last
from lapdae.ops.corruptions import Corruption, GaussianNoise, InPyramid, LaplacianNoise, Masking, SpikeNoise


def corruption_for(noise: Noise) -> Corruption:
    if noise.kind == "gaussian":
        in_pyramid = LaplacianNoise(noise.strength, noise.levels, batched=True)
        return in_pyramid if noise.levels > 1 else GaussianNoise(noise.strength)
    plain = SpikeNoise(noise.strength) if noise.kind == "spike" else Masking(noise.strength)
    return InPyramid(plain, noise.levels) if noise.levels > 1 else plain


def restoring_losses(restored: Tensor, corrupted: Tensor, clean: Tensor) -> dict[str, Tensor]:
    """The first two hold a version of the batch for each corruption.

    Beside the loss stand three mean squared errors: ours, that of copying the input, and that of predicting the mean.
    """
    versions = (x.float().unflatten(0, (-1, len(clean))) for x in (restored, corrupted))
    error, copy_error = (F.mse_loss(x, clean.expand_as(x)) for x in versions)
    in_order = clean.movedim(1, -1)  # as it lies in memory
    mean_error = F.mse_loss(in_order, in_order.mean(0).expand_as(in_order))
    return {
        "loss": len(restored) // len(clean) * error,
        "error": error,
        "copy_error": copy_error,
        "mean_error": mean_error,
    }


class Denoising(nn.Module):
    """With frozen layers `below`, their output is what gets restored: one step of greedy stacking."""

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        corruptions: Sequence[Corruption],
        *,
        below: nn.Module | None = None,
        spread: float = 0,
    ) -> None:
        super().__init__()
        self.autoencoder, self.spread = Autoencoder(encoder, decoder), spread
        self.below = nn.Identity() if below is None else below
        self.corruptions = corruptions

    def forward(self, x: Tensor, generator: Generator) -> dict[str, Tensor]:
        Dropout.draw_from(generator, self)
        with torch.no_grad():
            versions = torch.cat([self._varied(x, corrupt(x, generator), generator) for corrupt in self.corruptions])
            corrupted = self.below(channels_last(versions))  # (corruptions * batch, channels, *axes)
            clean = self.below(channels_last(x)).float()
        return restoring_losses(self.autoencoder(corrupted), corrupted, clean)

    def _varied(self, x: Tensor, corrupted: Tensor, generator: Generator) -> Tensor:
        if not self.spread:
            return corrupted
        draws = torch.rand((len(x), *[1] * (x.ndim - 1)), generator=generator, device=x.device)
        return x.lerp(corrupted, 1 + self.spread * (2 * draws - 1))
