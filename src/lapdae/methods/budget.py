"""Sizing a recipe to the time allowed, from measurements of this machine."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from lapdae.config import Recipe, StackRecipe
from lapdae.methods.autoencoder import window_for
from lapdae.methods.compact import BASIS_ITEMS, compact_items
from lapdae.methods.run import Run
from lapdae.networks.assembly import Networks
from lapdae.networks.layers import placed
from lapdae.training.team import team

_PLANNED_SHARE = 0.6  # of the time; training steps, which follow the clock, take up the rest
_EFFORTS = (1e-3, 16.0)
_SPARSE_STEP = 3  # a step of a stage costs about this many times its one large product
_EIGENSOLVER = 9  # an n x n eigenproblem costs about as much as this many times n ** 3 operations of a product


class Plan(NamedTuple):
    recipe: Recipe
    compact_seconds: float  # to keep free at the end


def plan(recipe: Recipe, run: Run, deadline: float) -> Plan:
    """Made once for a run, however often that is resumed."""
    kept = run.trainer.checkpoint.recall("Plan")
    effort, compact_seconds = kept.facts if kept else team().agreed(_effort(recipe, run, deadline))
    run.trainer.checkpoint.keep("Plan", (effort, compact_seconds))
    return Plan(scaled(recipe, effort), compact_seconds)


def _effort(recipe: Recipe, run: Run, deadline: float) -> tuple[float, float]:
    operation, wanted = _operation_seconds(run), 1.0
    for _ in range(4):
        effort = wanted
        fitting, compact = _estimate(scaled(recipe, effort), run, operation, run.count)
        allowed = max(deadline - time.perf_counter(), 1e-3) * _PLANNED_SHARE
        # An autoencoder gains most from its training steps, so its embedding gets a smaller part.
        room = allowed / (fitting + compact) / (1 if isinstance(recipe, StackRecipe) else 3)
        wanted = min(max(effort * room, _EFFORTS[0]), _EFFORTS[1])
        if 0.9 < wanted / effort < 1.2:
            break
    return effort, compact


def pretraining_seconds(recipe: Recipe, run: Run) -> float:
    """About what `recipe` takes on this machine with plenty of data. A model holds no time, so that runs repeat."""
    operation = _operation_seconds(run)
    looking = sum(_estimate(recipe, run, operation, sys.maxsize))
    if isinstance(recipe, StackRecipe):
        products = sum(2 * stage.filters * stage.components * recipe.batch * stage.steps for stage in recipe.stages)
        return looking + _SPARSE_STEP * operation * products
    channels, *size = run.reader.shape
    with torch.random.fork_rng(devices=[]):
        networks = placed(Networks(recipe, channels, tuple(size)), run.hardware.device).eval()
    x = torch.ones((8, channels, *window_for(recipe, size)), device=run.hardware.device)
    passes = 3 * sum(recipe.steps) * recipe.batch * len(recipe.noise) / len(recipe.steps)
    return looking + passes * _seconds(lambda: networks.restore(x)) / len(x)


def _operation_seconds(run: Run) -> float:
    square = torch.ones((512, 512), device=run.hardware.device)
    return _seconds(lambda: square @ square) / (2 * 512**3)


def scaled(recipe: Recipe, effort: float) -> Recipe:
    """The recipe that costs about `effort` times as much: wider, and fitted on more items."""
    width, amount = effort ** (1 / 3), effort ** (2 / 3)

    def times(number: int, factor: float, least: int) -> int:
        return min(max(round(number * factor), min(least, number)), 2**30)

    def wider(number: int, factor: float) -> int:
        return min(16 * times(max(number // 16, 1), factor, 1), 16384)

    compact = recipe.compact.changed(
        items=times(recipe.compact.items, amount, 128), dimensions=times(recipe.compact.dimensions, min(width, 1), 64)
    )
    if not isinstance(recipe, StackRecipe):
        return recipe.changed(compact=compact)
    stages = [
        stage.changed(
            filters=wider(stage.filters, width),
            channels=wider(stage.channels, width**0.5),
            components=wider(stage.components, width**0.5),
        )
        for stage in recipe.stages
    ]
    items, patches = times(recipe.items, amount, 64), times(recipe.patches, amount, 4000)
    return recipe.changed(stages=stages, items=items, patches=patches, compact=compact)


def _estimate(recipe: Recipe, run: Run, operation: float, available: int) -> tuple[float, float]:
    """Seconds for the stack's passes over the data, and for the compact embedding."""
    channels, *size = run.reader.shape
    with torch.random.fork_rng(devices=[]):
        encoder = placed(Networks(recipe, channels, tuple(size)).encoder, run.hardware.device)
    x = encoder.chunks(torch.ones((32, *run.reader.shape), device=run.hardware.device))[0]
    with run.hardware.autocast():
        whole = _seconds(lambda: encoder.features(x)) / len(x) + run.reader.seconds_an_item
        lower = sum(_seconds(partial(encoder.first(count), x)) for count in range(1, len(encoder.stages))) / len(x)

    items = compact_items(recipe.compact, available)
    basis, directions = min(items, BASIS_ITEMS), 2 * recipe.compact.dimensions
    products = 2 * encoder.dimensions * (basis**2 + directions * (basis + 2 * items + recipe.compact.dimensions))
    eigenproblems = _EIGENSOLVER * (basis**3 + 2 * directions**3)
    compact = whole * (basis + 2 * items) / team().size + operation * (products + eigenproblems)
    if not isinstance(recipe, StackRecipe):
        return 0.0, compact
    passes = min(recipe.items, available) * (2 * len(recipe.noise) + 0.25)
    return passes * (lower + run.reader.seconds_an_item) / team().size, compact


def _seconds(work: Callable[[], torch.Tensor]) -> float:
    """The middle of three timings; the first call also prepares kernels."""
    timings = []
    for _ in range(3):
        start = time.perf_counter()
        work().flatten()[0].item()  # reading a value waits for a GPU
        timings.append(time.perf_counter() - start)
    return sorted(timings)[1]
