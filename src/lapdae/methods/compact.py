"""The compact embedding: the directions in which items differ most, relative to how far corruption moves them."""

import time

import torch
from torch import Tensor

from lapdae.config import Compact
from lapdae.methods.run import Run
from lapdae.networks.encoder import Encoder
from lapdae.networks.heads import Affine
from lapdae.objectives.denoising import corruption_for
from lapdae.ops.products import linear
from lapdae.ops.whitening import components_of, principal_components, spread_of
from lapdae.ops.windows import random_zoom
from lapdae.training.checkpoint import Part
from lapdae.training.team import team

BASIS_ITEMS = 2048
_VIEWS_OF_FEW = 4  # a small set is seen this many times over, with fresh corruptions
_NOISE_FLOOR = 0.5
_FEW_ITEMS = 1024
_KEPT = ("mean", "basis", "signal", "noise")


def compact_items(settings: Compact, available: int) -> int:
    return min(settings.items, available * _VIEWS_OF_FEW)


def fit_compact(projection: Affine, encoder: Encoder, settings: Compact, run: Run, deadline: float | None) -> Compact:
    """Returns the settings with the number of items that there was time for."""
    corruptions, checkpoint = [corruption_for(noise) for noise in settings.noise], run.trainer.checkpoint
    items = compact_items(settings, run.count)
    basis_items, distinct = min(items, BASIS_ITEMS), min(items, BASIS_ITEMS, run.count)

    def features(x: Tensor, *corrupted_at: str | int) -> Tensor:
        if corrupted_at:
            generator = run.trainer.generator("compact", *corrupted_at)
            x = random_zoom(x, settings.crop, generator)
            for corrupt in corruptions:
                x = corrupt(x, generator)
        with run.hardware.autocast():
            return encoder.features(x)

    if kept := checkpoint.recall("Embedding"):
        seen, batches = kept.facts
        mean, basis, signal, noise = (kept.tensors[name].to(run.hardware.device) for name in _KEPT)
    else:
        # A set too small to span the basis is helped out by corrupted copies, which keep new items apart.
        rows = [
            *run.each(distinct, "Embedding, 1 of 2", lambda _, x: [features(x)]),
            *run.each(basis_items - distinct, "Embedding, 1 of 2", lambda at, x: [features(x, "basis", at)]),
        ]
        mean, basis = _whitened_basis(torch.cat([rows.pop(0)[0] for _ in range(len(rows))]), 2 * settings.dimensions)
        team().follow([mean, basis])
        signal, noise = (basis.new_zeros((basis.shape[1], basis.shape[1])) for _ in range(2))
        seen = batches = 0

    def clean_and_change(number: int, x: Tensor) -> list[Tensor]:
        clean = linear(features(x) - mean, basis.T)
        return [clean, linear(features(x, number) - mean, basis.T) - clean, torch.tensor(number)]

    def progress() -> Part:
        return Part((seen, batches), dict(zip(_KEPT, (mean, basis, signal, noise), strict=True)))

    with checkpoint.postponing():
        for clean, change, number in run.each(items, "Embedding, 2 of 2", clean_and_change, batches):
            signal.addmm_(clean.T, clean)
            noise.addmm_(change.T, change)
            seen, batches = seen + len(clean), int(number) + 1
            if deadline is not None and basis_items <= seen < items and team().agreed(time.perf_counter() > deadline):
                settings = settings.changed(items=seen)
                break
            checkpoint.offer("Embedding", progress)

    # The generalised eigenproblem, as two ordinary ones. A direction that no corruption moves gets the floor alone.
    noise.diagonal().add_(_NOISE_FLOOR * noise.diagonal().mean() + 1e-6 * seen)
    steadying = components_of(noise, len(noise)).whitening(0)
    best = components_of(steadying.T @ signal @ steadying, settings.dimensions).directions
    if (count := run.count) < _FEW_ITEMS:
        # With about as many directions as items, all of equal weight, no item would be near any other.
        best = best * (max(8, count / 8) / torch.arange(1, best.shape[1] + 1, device=best.device)).clamp(max=1).sqrt()
    projection.mean.copy_(mean)
    projection.matrix.copy_(basis @ (steadying @ best) * seen**0.5)
    team().follow([projection.matrix])
    return settings


def _whitened_basis(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The mean of `rows`, and the matrix `(dimensions, count)` that standardises and whitens them."""
    mean, spread = rows.mean(0), spread_of(rows)
    components = principal_components(rows.sub_(mean).div_(spread), count)
    return mean, (components.whitening(0.01) / spread[:, None]).contiguous()  # as a checkpoint would give it back
