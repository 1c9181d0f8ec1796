"""Fitting the papers' autoencoders: end to end, or one layer at a time."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from lapdae.config import AutoencoderRecipe
from lapdae.methods.run import Run, part_way
from lapdae.networks.autoencoders import Decoder
from lapdae.networks.backbones import take_published_weights
from lapdae.networks.encoder import Encoder
from lapdae.objectives.denoising import Denoising, corruption_for
from lapdae.objectives.transformation import Transformation
from lapdae.ops.windows import random_windows
from lapdae.training.loop import Schedule
from lapdae.training.optimisers import Muon
from lapdae.training.randomness import Shuffler
from lapdae.training.team import team


def fit_autoencoder(
    encoder: Encoder, decoder: torch.nn.Module, recipe: AutoencoderRecipe, run: Run, deadline: float | None
) -> AutoencoderRecipe:
    """Returns the recipe with the numbers of steps that were taken."""
    shuffler = Shuffler(len(run.reader.source), recipe.batch, run.trainer.seed)
    size = run.reader.shape[1:]
    window = window_for(recipe, size)

    if recipe.published and recipe.backbone:
        take_published_weights(recipe.backbone, encoder, run.reader.shape[0])

    def batch_at(step: int, generator: Generator) -> Tensor:
        now, then = (team().share(shuffler(at).tolist()) for at in (step, step + 1))
        x = run.reader.read(now, [then]).x.to(run.hardware.device)
        x = x if window == size else random_windows(x, window, 1, generator)
        if recipe.restores and x.ndim > 3:  # a mirror image is as good an example of clean data
            x = x.flip([axis for axis in (-1, -2) if step >> -axis & 1])
        if recipe.flips:
            x[step % 2 :: 2] = x[step % 2 :: 2].flip(-1)
        return x

    objectives = _objectives(encoder, decoder, recipe)
    taken = []
    for index, (task, objective) in enumerate(objectives.items()):
        steps = min(recipe.steps[index % len(recipe.steps)], recipe.epochs * shuffler.steps_per_epoch)
        end = part_way(deadline, 1 / (len(objectives) - index))
        cut = recipe.tenfold_cut_every and recipe.tenfold_cut_every * shuffler.steps_per_epoch
        schedule = Schedule(recipe.learning_rate, steps, end, recipe.decay, tenfold_cut_every=cut)
        optimiser = Muon(objective.parameters()) if recipe.restores else None
        run.outcomes.append(run.trainer.train(task, objective, batch_at, schedule, optimiser))
        taken.append(run.outcomes[-1].steps)
    return recipe.changed(steps=taken, epochs=max(recipe.epochs, -(-max(taken) // shuffler.steps_per_epoch)))


def window_for(recipe: AutoencoderRecipe, size: Sequence[int]) -> tuple[int, ...]:
    """What training sees of an item. A dense decoder fits the whole size alone."""
    return tuple(length if recipe.dense_decoder else min(length, window_side(recipe, len(size))) for length in size)


def window_side(recipe: AutoencoderRecipe, rank: int) -> int:
    return round(float(recipe.crop ** (2 / rank)) * (2 if rank == 3 else 1))


def _objectives(encoder: Encoder, decoder: torch.nn.Module, recipe: AutoencoderRecipe) -> dict[str, torch.nn.Module]:
    corruptions = [corruption_for(noise) for noise in recipe.noise]
    if recipe.transformation:
        objective = Transformation(encoder, decoder, corruptions, (recipe.reconstruction, recipe.transformation))
        return {"Training": objective.to(next(encoder.parameters()).device)}
    if not recipe.greedy:
        return {"Training": Denoising(encoder, decoder, corruptions, spread=recipe.noise_spread)}
    assert isinstance(decoder, Decoder)
    return {
        f"Layer {index + 1}": Denoising(
            stage.module, Decoder([up]), corruptions, below=encoder.first(index), spread=recipe.noise_spread
        )
        for index, (stage, up) in enumerate(zip(encoder.stages, decoder.stages, strict=True))
    }
