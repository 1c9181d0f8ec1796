"""A fine-tuned model's scores on labelled items."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lapdae.config import Tuning
from lapdae.data.examples import Boxes, Example, box_target, each_example, mask_target, presence
from lapdae.data.source import Source
from lapdae.evaluation import metrics
from lapdae.evaluation.probing import class_numbers
from lapdae.evaluation.splits import Labelled
from lapdae.model.dense import detected, segmented
from lapdae.model.model import Model
from lapdae.training.team import team


def scores_of(model: Model, items: Labelled) -> dict[str, Any]:
    """The task's own measures, with the figures of each class."""
    tuning, source, classes = model.description.tuning, items.reader.source, model.classes
    assert tuning is not None and model.networks.tuned is not None
    if tuning.task == "detect":
        pictures = boxes_found(model, source, items.rows, "Scoring")
        scores = metrics.ranking_scores(metrics.box_rankings(pictures, len(classes)), classes, "envelope")
        return {**scores, "detector": "FCOS", "test_count": len(pictures)}
    if tuning.task == "segment":
        return _mask_scores(model, tuning, items)

    def logits(x: Tensor) -> Tensor:
        return torch.cat(model.networks.logits(x, model.description.mirror, tuning.crops), 1)

    rows, found = model.for_each(items.reader, logits, "Scoring", items.rows)
    ours, *probe = torch.from_numpy(found).split(len(classes), 1)
    if tuning.task == "multilabel":
        rankings = metrics.presence_rankings(ours, presence(source, rows, classes))
        return {**metrics.ranking_scores(rankings, classes, "steps"), "test_count": len(rows)}
    truth = class_numbers(items, rows, classes)
    scores = metrics.label_scores(truth, ours.argmax(1), classes)
    probe_accuracy = int((probe[0].argmax(1) == truth).sum()) / len(rows) if probe else None
    return {**scores, "probe_accuracy": probe_accuracy}


def boxes_found(model: Model, source: Source, rows: Sequence[int], task: str) -> list[tuple[metrics.Found, Boxes]]:
    """What was found in each picture, and what was there."""
    tuning, network = model.description.tuning, model.networks.tuned
    assert tuning is not None and network is not None

    def both(example: Example) -> list[Tensor]:
        return [*box_target(source, example, model.classes), *detected(network, tuning, example)]

    shares = _shared(model, source, rows, task, both)
    return [(metrics.Found(*parts[3:]), Boxes(*parts[:3])) for parts in shares]


def _mask_scores(model: Model, tuning: Tuning, items: Labelled) -> dict[str, Any]:
    source, classes, network = items.reader.source, model.classes, model.networks.tuned
    assert network is not None
    confusion = torch.zeros((len(classes) + 1, len(classes)), dtype=torch.long)

    def count(example: Example) -> list[Tensor]:
        truth = mask_target(source, example, tuning.mask_values)
        confusion.add_(metrics.confusion_of(truth, segmented(network, tuning, example), len(classes)))
        return []

    scored = _shared(model, source, items.rows, "Scoring", count)
    total = torch.stack([theirs for _, (theirs,) in team().gather(None, [confusion])]).sum(0)
    scores = metrics.confusion_scores(total, classes)
    return {"miou": metrics.mean_of(scores["per_class"], "iou"), **scores, "test_count": len(scored)}


def _shared(
    model: Model, source: Source, rows: Sequence[int], task: str, use: Callable[[Example], list[Tensor]]
) -> list[Sequence[Tensor]]:
    """`use` of each example, which gives as many tensors for each, from all the processes."""
    assert model.description.tuning is not None
    preprocessing, side = model.description.preprocessing, model.description.tuning.side
    mine = list(each_example(source, team().share(rows), preprocessing, side, task, use))
    shares = team().gather(list(map(len, mine)), [tensor for parts in mine for tensor in parts])
    team().pool_skips(source)
    return [tensors[at * size : (at + 1) * size] for sizes, tensors in shares for at, size in enumerate(sizes)]
