"""Fitting the stack: each stage in turn, on patches of the frozen stages below it."""

import math
from collections.abc import Sequence
from dataclasses import asdict

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from lapdae.config import SparseStage, StackRecipe
from lapdae.methods.run import Run, part_way
from lapdae.networks.encoder import Encoder
from lapdae.networks.layers import channels_last
from lapdae.networks.stack import SparseCoder
from lapdae.objectives.denoising import corruption_for
from lapdae.objectives.sparse import WinnersTakeAll
from lapdae.ops.whitening import principal_components
from lapdae.ops.windows import random_windows
from lapdae.training.loop import Outcome, Schedule, Trainer
from lapdae.training.team import team

_MOST_PATCHES_EACH = 256  # of a small item, whose further patches would only repeat these
_WHITENING_VALUES = 2**26


def fit_stack(encoder: Encoder, recipe: StackRecipe, run: Run, deadline: float | None) -> StackRecipe:
    """Returns the recipe with the numbers of steps that were taken."""
    checkpoint = run.trainer.checkpoint
    for index, (settings, stage) in enumerate(zip(recipe.stages, encoder.stages, strict=True)):
        coder, task = stage.module, f"Stage {index + 1}"
        assert isinstance(coder, SparseCoder)
        if kept := checkpoint.recall(f"{task}: done"):
            coder.load_state_dict(kept.tensors)
            run.outcomes.append(Outcome(**kept.facts))
            continue
        maps = _lower_maps(encoder, index, recipe, run, task)
        _fit_whitening(coder, settings, recipe, maps, run.trainer.generator(task))
        team().follow(coder.state_dict().values())
        pairs = _patch_pairs(coder, encoder, index, recipe, run, task)
        # Lower stages have few filters, and leave most of the time to the patches and filters above them.
        share = settings.filters**0.5 / sum(later.filters**0.5 for later in recipe.stages[index:])
        schedule = Schedule(recipe.learning_rate, settings.steps, part_way(deadline, share))
        run.outcomes.append(_fit_filters(coder, settings, pairs, recipe.batch, schedule, run.trainer, task))
        run.trainer.log.look(task, run.outcomes[-1].steps, stages=index + 1)
        checkpoint.keep(f"{task}: done", asdict(run.outcomes[-1]), coder.state_dict())
    taken = zip(recipe.stages, run.outcomes, strict=True)
    return recipe.changed(stages=[settings.changed(steps=outcome.steps) for settings, outcome in taken])


def _lower_maps(encoder: Encoder, index: int, recipe: StackRecipe, run: Run, task: str) -> Tensor:
    """What the stages below make of a few clean items: `(items, channels, *axes)`."""
    shapes = [run.reader.shape, *((stage.channels, *stage.size) for stage in encoder.stages)]
    items = min(recipe.items // 4 + 1, _WHITENING_VALUES // math.prod(shapes[index]) + 1, run.count)
    below = encoder.first(index)
    batches = run.each(items, f"{task}: whitening", lambda _, x: list(map(below, encoder.chunks(x))))
    return channels_last(torch.cat([chunk for chunks in batches for chunk in chunks]))


def _fit_whitening(
    coder: SparseCoder, settings: SparseStage, recipe: StackRecipe, maps: Tensor, generator: Generator
) -> None:
    each = _patches_each(recipe.patches // 4 + 1, len(maps), maps.shape[2:])
    if coder.mix is not None:
        points = random_windows(maps, [1] * len(coder.patch), each, generator).flatten(1)
        coder.mix.weight.copy_(principal_components(points - points.mean(0), coder.mix.out_features).directions.T)
    patches = random_windows(coder.mixed(maps), coder.patch, each, generator).flatten(1)
    mean = patches.mean(0)
    patches -= mean
    whitening = principal_components(patches, coder.whiten.out_channels).whitening(settings.whitening_floor)
    coder.whiten.weight.copy_(whitening.T.reshape(coder.whiten.weight.shape))
    assert coder.whiten.bias is not None
    coder.whiten.bias.copy_(-mean @ whitening)
    coder.floor.copy_((settings.contrast_floor * (patches @ whitening).norm(dim=1).mean()).square().clamp(min=1e-6))


def _patch_pairs(coder: SparseCoder, encoder: Encoder, index: int, recipe: StackRecipe, run: Run, task: str) -> Tensor:
    """Whitened patches of clean and corrupted items, at the same places: `(patches, 2, components)`."""
    below, corruptions = encoder.first(index), [corruption_for(noise) for noise in recipe.noise]
    items = min(recipe.items, run.count)
    size = encoder.stages[index - 1].size if index else run.reader.shape[1:]
    each = _patches_each(recipe.patches, items * len(corruptions), size)

    def pairs_of(number: int, x: Tensor) -> list[Tensor]:
        generator, pairs = run.trainer.generator(task, "patches", number), []
        for clean, *versions in zip(*map(encoder.chunks, [x, *(c(x, generator) for c in corruptions)]), strict=True):
            with run.hardware.autocast():
                maps = [below(version) for version in (clean, *versions)]
            original, *corrupted = map(coder.mixed, maps)
            for version in corrupted:
                windows = random_windows(torch.cat([original, version], 1), coder.patch, each, generator)
                patches = windows.reshape(len(windows), 2, -1)
                pairs.append(coder.normalised(F.linear(patches, coder.whiten.weight.flatten(1), coder.whiten.bias)))
        return [torch.cat(pairs)]

    return torch.cat([pairs for (pairs,) in run.each(items, f"{task}: patches", pairs_of)])


def _fit_filters(
    coder: SparseCoder,
    settings: SparseStage,
    pairs: Tensor,
    batch: int,
    schedule: Schedule,
    trainer: Trainer,
    task: str,
) -> Outcome:
    def drawn(count: int, generator: Generator) -> Tensor:
        return pairs[torch.randint(len(pairs), (count,), generator=generator, device=pairs.device)]

    start = _first_filters(pairs[:, 0], settings.filters, trainer.generator(task, "start"))
    objective, mine = WinnersTakeAll(start, settings.winners), len(team().share(range(batch)))
    outcome = trainer.train(task, objective, lambda _, generator: drawn(mine, generator), schedule)
    coder.filters.copy_(F.normalize(objective.filters, dim=1))
    responses = drawn(batch, trainer.generator(task, "threshold"))[:, 0] @ coder.filters.T
    coder.threshold.copy_(settings.threshold * responses.std(correction=0))
    team().follow(coder.state_dict().values())
    return outcome


def _first_filters(patches: Tensor, count: int, generator: Generator) -> Tensor:
    """Patches drawn by their distance from the median, which passes over blank background, and jittered apart."""
    odds = (patches - patches[:4096].median(0).values).square_().sum(1) + 1e-12
    drawn = patches[torch.multinomial(odds, count, count > len(patches), generator=generator)]
    jitter = torch.randn(drawn.shape, generator=generator, device=drawn.device)
    return F.normalize(drawn + 0.1 * F.normalize(jitter, dim=1), dim=1)


def _patches_each(patches: int, items: int, size: Sequence[int]) -> int:
    return min(-(-patches // items), max(_MOST_PATCHES_EACH, math.prod(size) // 8))
