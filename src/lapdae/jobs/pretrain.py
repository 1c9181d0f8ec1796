"""From unlabelled data to a model."""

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
from lapdae.evaluation.monitor import NeighbourMonitor
from lapdae.evaluation.splits import labelled
from lapdae.methods.autoencoder import fit_autoencoder, window_side
from lapdae.methods.budget import plan
from lapdae.methods.compact import fit_compact
from lapdae.methods.run import Run, part_way
from lapdae.methods.stack import fit_stack
from lapdae.model.file import Description
from lapdae.model.model import Model, load
from lapdae.model.recording import Recording
from lapdae.networks.encoder import Encoder
from lapdae.outputs import PathLike
from lapdae.training.randomness import generator_for
from lapdae.training.team import team


@torch.no_grad()
def pretrain(
    data: Data,
    *,
    out: PathLike | None = None,
    recipe: PathLike | Recipe = DEFAULT_RECIPE,
    seed: int = 0,
    minutes: float | None = None,
    tile: int | None = None,
    resume: bool = False,
    monitor: Data | None = None,
    tensorboard: PathLike | None = None,
    axes: str | None = None,
    force: bool = False,
) -> Model:
    """Learn features from `data`, whose labels are never read.

    `recipe` is a name, a TOML file, or a model file whose settings are to be repeated. With `minutes`, the recipe is
    sized to take that long on this machine, and the model keeps the sizes that were settled on. With `tile`, items
    are cut into tiles of that side instead of being shrunk.

    A checkpoint and a log are kept beside `out`, and `resume` goes on from them. `monitor` is labelled data whose kNN
    accuracy is logged on the way; it has no effect on the model.
    """
    recording = Recording(out, [data, recipe, monitor], minutes, resume=resume, force=force)
    whole = open_data(data, axes, out=recording.out)
    is_model = not isinstance(recipe, Recipe) and str(recipe).endswith(".safetensors")
    settings = load(str(recipe)).recipe if is_model else load_recipe(recipe, whole.form.kind)
    asked = {"recipe": settings.model_dump(mode="json"), "seed": seed, "minutes": minutes, "tile": tile, "axes": axes}
    if finished := recording.finished(asked, [whole]):
        return finished

    with recording.trainer(seed, tensorboard) as trainer:
        source, preprocessing = prepared(whole, settings, tile, seed)
        deadline, reader = recording.deadline, Reader(source, preprocessing, keep_for=trainer.hardware.device)
        run = Run(reader, trainer, part_way(deadline, 0.25))
        _check_variety(run)
        settings, compact_seconds = (settings, 0.0) if deadline is None else plan(settings, run, deadline)
        model = Model.untrained(Description(recipe=settings, preprocessing=preprocessing, seed=seed))
        networks, training_deadline = model.networks, None if deadline is None else deadline - compact_seconds
        if monitor is not None:
            watched = labelled(model.reader(monitor, axes, labelled=True, out=recording.out))
            trainer.log.monitor = (
                NeighbourMonitor(networks.encoder, watched, trainer.hardware.device) if team().leads else None
            )
        if isinstance(settings, StackRecipe):
            settings = fit_stack(networks.encoder, settings, run, training_deadline)
        else:
            assert networks.decoder is not None
            settings = fit_autoencoder(networks.encoder, networks.decoder, settings, run, training_deadline)
        dead_share = _dead_share(networks.encoder, run)
        compact = fit_compact(networks.projection, networks.encoder, settings.compact, run, deadline)
        team().pool_skips(source)

    model.description = model.description.model_copy(update={"recipe": settings.changed(compact=compact)})
    summary = {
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
        "processes": team().size,
    }
    return recording.finish(model, summary)


def prepared(source: Source, recipe: Recipe, tile: int | None, seed: int) -> tuple[Source, Preprocessing]:
    """The items or tiles to learn from. A network that restores always learns at the data's own resolution."""
    own_tiles = tile is None and recipe.restores
    if own_tiles and isinstance(recipe, AutoencoderRecipe):
        tile = max(LEAST_SIDE, 2 * window_side(recipe, RANK_OF_KIND[source.form.kind]))
    source = tiled(source, tile)
    preprocessing = fit_preprocessing(source, recipe.size, generator_for(seed, "survey"))
    if recipe.square and preprocessing.kind == "image":
        preprocessing = preprocessing.model_copy(update={"size": (recipe.size, recipe.size)})
    return source, preprocessing.model_copy(update={"tile": None}) if own_tiles else preprocessing


def _check_variety(run: Run) -> None:
    source, first = run.reader.source, None
    if not run.count:
        raise source.nothing_usable()
    for x in run.sample(run.count, "Reading"):
        first = x[0] if first is None else first
        if (x != first).any():
            return
    fault = "has only one usable item" if source.count == 1 else "has items that are all alike"
    raise LapdaeError(f"{source.title} {fault}: features are learned from how items differ.")


def _dead_share(encoder: Encoder, run: Run) -> float:
    """The share of the last layer's channels that never vary. If that is all of them, the run has failed."""
    share = encoder.dead_share(torch.cat(list(run.sample(min(run.count, 64), "Checking"))))
    if share == 1:
        raise LapdaeError("The features collapsed, so nothing was saved: lower the recipe's learning_rate.")
    return share
