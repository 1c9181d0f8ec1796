"""From a model and labelled data to a classifier, a segmenter or a detector, and its scores."""

from typing import Literal, get_args

import torch

from lapdae.config import Head, StackRecipe, Task, Tuning
from lapdae.data.examples import task_of
from lapdae.data.folders import with_masks
from lapdae.data.opening import Data
from lapdae.data.reader import Reader
from lapdae.data.tiles import tiled
from lapdae.errors import LapdaeError
from lapdae.evaluation.lessons import lesson_for
from lapdae.model.model import Model, load
from lapdae.model.recording import Recording
from lapdae.model.scoring import scores_of
from lapdae.model.teaching import Teacher
from lapdae.outputs import PathLike
from lapdae.training.team import team

_MAIN_SCORE = {"classify": "accuracy", "multilabel": "map", "segment": "miou", "detect": "map"}
_KINDS = {"segment": ("image", "volume"), "detect": ("image",), "multilabel": ("image",)}


@torch.no_grad()
def finetune(
    model: Model | PathLike,
    train: Data,
    *,
    test: Data | None = None,
    labels: int | None = None,
    out: PathLike | None = None,
    task: Task | None = None,
    encoder: Literal["frozen", "trained"] | None = None,
    head: Head = "deep",
    from_scratch: bool = False,
    balanced: bool = False,
    mirror: bool = False,
    size: int | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    resume: bool = False,
    tensorboard: PathLike | None = None,
    axes: str | None = None,
    force: bool = False,
) -> Model:
    """Train new layers, and unless it is frozen a copy of the encoder, on all of `train` or on `labels` items.

    Returns a new model, with the scores in its `summary`. They come from `test` if given, and otherwise from items of
    `train` that were held out. No setting is chosen on the items that are scored.
    """
    recording = Recording(out, [model, train, test], minutes, resume=resume, force=force)
    _check_options(encoder, head, size, steps, minutes)
    model = load(model)
    if task == "segment":
        train, test = with_masks(train), with_masks(test)
    given = [
        model.reader(data, axes, tile=0, labelled=True, out=recording.out).source
        for data in (train, test)
        if data is not None
    ]
    task = task_of(given[0], task)
    task_of(given[-1], task)
    preprocessing = model.description.preprocessing
    if preprocessing.kind not in _KINDS.get(task, (preprocessing.kind,)):
        raise LapdaeError(f"--task {task} takes {' or '.join(_KINDS[task])} data, not {preprocessing.kind}.")
    # Frozen, the stack's first stage learns more in a minute than it does when trained.
    frozen = encoder == "frozen" or (encoder is None and isinstance(model.recipe, StackRecipe) and not from_scratch)
    with_probe = task == "classify" and head == "deep" and not from_scratch
    tuning = Tuning(
        task=task, frozen=frozen, head=head, from_scratch=from_scratch, with_probe=with_probe, steps=steps or 0
    )
    if tuning.is_dense and head != "deep":
        raise LapdaeError(f"--head is for labels of whole items: leave it out for --task {task}.")
    options = {"labels": labels, "seed": seed, "minutes": minutes, "size": size, "mirror": mirror, "balanced": balanced}
    asked = {"the model's digest": model.digest()[:16], **tuning.model_dump(), **options, "axes": axes}
    if finished := recording.finished(asked, given):
        return finished

    with recording.trainer(seed, tensorboard) as trainer:
        pool, *tested = (tiled(source, (preprocessing.tile or 0) * (task == "classify")) for source in given)
        readers = [Reader(pool, preprocessing, keep_for=None if tuning.is_dense else trainer.hardware.device)]
        readers += [Reader(source, preprocessing) for source in tested]
        parts, classes, unknown, values, ignored = lesson_for(task, readers, labels, seed)
        tuning = tuning.changed(mask_values=values)
        teacher = Teacher(model, tuning, classes, trainer, recording.deadline, mirror)
        if task == "classify":
            teacher.classify(parts, balanced)
        elif task == "multilabel":
            teacher.multilabel(parts)
        else:
            teacher.dense(parts.train, size)
        tuned = teacher.model()
        scores = scores_of(tuned, parts.scored) if parts.scored.rows else {_MAIN_SCORE[task]: None, "test_count": 0}

    assert teacher.outcome is not None
    summary = {
        "task": task,
        **scores,
        "count": sum(map(parts.train.reader.source.is_usable, parts.train.rows)),
        **parts.summary(),
        "classes": list(classes),
        "unknown_classes": unknown,
        **({"ignored_mask_values": list(ignored)} if values else {}),
        "encoder": "frozen" if frozen else "trained",
        "mirror": teacher.mirror,
        "steps": teacher.outcome.steps,
        "loss": teacher.outcome.losses.get("loss"),
        "processes": team().size,
    }
    if with_probe:
        summary["weights"] = dict(
            zip(("probe", "network"), tuned.networks.get_buffer("tuned.weights").tolist(), strict=True)
        )
    return recording.finish(tuned, summary)


def _check_options(encoder: str | None, head: str, size: int | None, steps: int | None, minutes: float | None) -> None:
    if encoder not in (None, "frozen", "trained") or head not in get_args(Head):
        raise LapdaeError(f"--encoder is frozen or trained, and --head one of {', '.join(get_args(Head))}.")
    if size is not None and not 16 <= size <= 2048:
        raise LapdaeError("--size must be from 16 to 2048.")
    if steps is not None and (steps < 1 or minutes is not None):
        raise LapdaeError("--steps must be at least 1, and cannot go with --minutes.")
