"""From unlabelled data to a model."""

import math
import time
from dataclasses import asdict

import torch

from lapdae.config import DEFAULT_RECIPE, AutoencoderRecipe, Recipe, StackRecipe, load_recipe
from lapdae.data.axes import RANK_OF_KIND
from lapdae.data.opening import Data, open_data
from lapdae.data.preprocessing import Preprocessing
from lapdae.data.reader import Reader
from lapdae.data.source import Source
from lapdae.data.survey import fit_preprocessing
from lapdae.data.tiles import LEAST_SIDE, tiled
from lapdae.errors import LapdaeError
from lapdae.methods.autoencoder import fit_autoencoder, window_side
from lapdae.methods.budget import plan
from lapdae.methods.compact import fit_compact
from lapdae.methods.run import Run, part_way
from lapdae.methods.stack import fit_stack
from lapdae.model.file import Description
from lapdae.model.model import Model, load
from lapdae.networks.encoder import Encoder
from lapdae.outputs import PathLike, check_output
from lapdae.training.hardware import detect
from lapdae.training.randomness import generator_for

_CHECKED_FILES = 20_000  # in a larger folder, the other files are first opened when they are drawn


@torch.no_grad()
def pretrain(
    data: Data,
    *,
    out: PathLike | None = None,
    recipe: PathLike | Recipe = DEFAULT_RECIPE,
    seed: int = 0,
    minutes: float | None = None,
    tile: int | None = None,
    axes: str | None = None,
    force: bool = False,
) -> Model:
    """Learn features from `data`, whose labels are never read.

    `recipe` is a name, a TOML file, or a model file whose settings are to be repeated. With `minutes`, the recipe is
    sized to take that long on this machine, and the model keeps the sizes that were settled on. With `tile`, items
    are cut into tiles of that side instead of being shrunk.
    """
    start = time.perf_counter()
    if minutes is not None and not 0 < minutes < math.inf:
        raise LapdaeError("--minutes must be a number above 0.")
    deadline = None if minutes is None else start + 60 * minutes
    if out is not None:
        check_output(out, force=force, inputs=[data, recipe])
    whole = open_data(data, axes, out=out)
    is_model = not isinstance(recipe, Recipe) and str(recipe).endswith(".safetensors")
    settings = load(str(recipe)).recipe if is_model else load_recipe(recipe, whole.form.kind)

    source, preprocessing = prepared(whole, settings, tile, seed)
    run = Run(Reader(source, preprocessing, cache=True), detect(), seed)
    run.reader.check(run.rows(min(source.count, _CHECKED_FILES)), part_way(deadline, 0.25))
    _check_variety(run)

    training_deadline = None
    if deadline is not None:
        settings, compact_seconds = plan(settings, run, deadline)
        training_deadline = deadline - compact_seconds
    model = Model.untrained(Description(recipe=settings, preprocessing=preprocessing, seed=seed))
    networks = model.networks
    if isinstance(settings, StackRecipe):
        settings = fit_stack(networks.encoder, settings, run, training_deadline)
    else:
        assert networks.decoder is not None
        settings = fit_autoencoder(networks.encoder, networks.decoder, settings, run, training_deadline)
    dead_share = _dead_share(networks.encoder, run)
    compact = fit_compact(networks.projection, networks.encoder, settings.compact, run, deadline)

    model.description = model.description.model_copy(update={"recipe": settings.changed(compact=compact)})
    if out is not None:
        model.save(out, force=force)
    model.summary = {
        "count": (source if preprocessing.tile else whole).count,
        "skipped": [asdict(item) for item in source.skipped],
        "kind": preprocessing.kind,
        "tile": preprocessing.tile,
        "shape": list(run.reader.shape),
        "features": networks.encoder.dimensions,
        "dead_share": dead_share,
        "training": [{"part": outcome.task, "steps": outcome.steps, **outcome.losses} for outcome in run.outcomes],
        "recipe": model.recipe.model_dump(mode="json"),
        "device": str(run.hardware.device),
        "bfloat16": run.hardware.bfloat16,
        "seconds": round(time.perf_counter() - start, 2),
    }
    return model


def prepared(source: Source, recipe: Recipe, tile: int | None, seed: int) -> tuple[Source, Preprocessing]:
    """The items or tiles to learn from. A network that restores always learns at the data's own resolution."""
    own_tiles = tile is None and recipe.restores
    if own_tiles and isinstance(recipe, AutoencoderRecipe):
        tile = max(LEAST_SIDE, 2 * window_side(recipe, RANK_OF_KIND[source.form.kind]))
    source = tiled(source, tile)
    preprocessing = fit_preprocessing(source, recipe.size, generator_for(seed, "survey"))
    return source, preprocessing.model_copy(update={"tile": None}) if own_tiles else preprocessing


def _check_variety(run: Run) -> None:
    source, first = run.reader.source, None
    for x in run.sample(source.count, "Reading"):
        first = x[0] if first is None else first
        if (x != first).any():
            return
    fault = "has only one usable item" if source.count == 1 else "has items that are all alike"
    raise LapdaeError(f"{source.title} {fault}: features are learned from how items differ.")


def _dead_share(encoder: Encoder, run: Run) -> float:
    """The share of the last layer's channels that never vary. If that is all of them, the run has failed."""
    share = encoder.dead_share(torch.cat(list(run.sample(min(run.reader.source.count, 64), "Checking"))))
    if share == 1:
        raise LapdaeError("The features collapsed, so nothing was saved: lower the recipe's learning_rate.")
    return share
