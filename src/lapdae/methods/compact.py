"""The compact embedding: the directions in which items differ most, relative to how far corruption moves them."""

import time

import torch
from torch import Tensor

from lapdae.config import Compact
from lapdae.methods.run import Run
from lapdae.networks.encoder import Encoder
from lapdae.networks.heads import Affine
from lapdae.objectives.denoising import corruption_for
from lapdae.ops.whitening import components_of, principal_components, spread_of
from lapdae.ops.windows import random_zoom

BASIS_ITEMS = 2048
_VIEWS_OF_FEW = 4  # a small set is seen this many times over, with fresh corruptions
_NOISE_FLOOR = 0.5
_FEW_ITEMS = 1024


def compact_items(settings: Compact, available: int) -> int:
    return min(settings.items, available * _VIEWS_OF_FEW)


def fit_compact(projection: Affine, encoder: Encoder, settings: Compact, run: Run, deadline: float | None) -> Compact:
    """Returns the settings with the number of items that there was time for."""
    generator = run.generator("compact")
    corruptions = [corruption_for(noise) for noise in settings.noise]
    items = compact_items(settings, run.reader.source.count)

    def features(x: Tensor) -> Tensor:
        with run.hardware.autocast():
            return encoder.features(x)

    def corrupted(x: Tensor) -> Tensor:
        x = random_zoom(x, settings.crop, generator)
        for corrupt in corruptions:
            x = corrupt(x, generator)
        return x

    # A set too small to span the basis is helped out by corrupted copies, which keep new items apart.
    basis_items, distinct = min(items, BASIS_ITEMS), min(items, BASIS_ITEMS, run.reader.source.count)
    rows = [features(x) for x in run.sample(distinct, "Embedding: basis")]
    if basis_items > distinct:
        rows += [features(corrupted(x)) for x in run.sample(basis_items - distinct, "Embedding: basis")]
    mean, basis = _whitened_basis(torch.cat(rows), 2 * settings.dimensions)
    del rows

    signal, noise = basis.new_zeros((2, basis.shape[1], basis.shape[1]))
    seen = 0
    for x in run.sample(items, "Embedding: steady directions"):
        clean = (features(x) - mean) @ basis
        change = (features(corrupted(x)) - mean) @ basis - clean
        signal.addmm_(clean.T, clean)
        noise.addmm_(change.T, change)
        seen += len(x)
        if deadline is not None and basis_items <= seen < items and time.perf_counter() > deadline:
            settings = settings.changed(items=seen)
            break

    # The generalised eigenproblem, as two ordinary ones. A direction that no corruption moves gets the floor alone.
    noise.diagonal().add_(_NOISE_FLOOR * noise.diagonal().mean() + 1e-6 * seen)
    steadying = components_of(noise, len(noise)).whitening(0)
    best = components_of(steadying.T @ signal @ steadying, settings.dimensions).directions
    if (count := run.reader.source.count) < _FEW_ITEMS:
        # With about as many directions as items, all of equal weight, no item would be near any other.
        best = best * (max(8, count / 8) / torch.arange(1, best.shape[1] + 1, device=best.device)).clamp(max=1).sqrt()
    projection.mean.copy_(mean)
    projection.matrix.copy_(basis @ (steadying @ best) * seen**0.5)
    return settings


def _whitened_basis(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The mean of `rows`, and the matrix `(dimensions, count)` that standardises and whitens them."""
    mean, spread = rows.mean(0), spread_of(rows)
    components = principal_components(rows.sub_(mean).div_(spread), count)
    return mean, components.whitening(0.01) / spread[:, None]
