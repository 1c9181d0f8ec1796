"""From a model and some labels to a classifier and its score."""

import copy
import time

import torch

from lapdae.data.opening import Data
from lapdae.evaluation.layers import layer_scores
from lapdae.evaluation.lessons import by_label
from lapdae.evaluation.probing import probing
from lapdae.model.model import Model, load
from lapdae.outputs import PathLike, check_output
from lapdae.training.team import team


@torch.no_grad()
def probe(
    model: Model | PathLike,
    train: Data,
    *,
    test: Data | None = None,
    labels: int | None = None,
    out: PathLike | None = None,
    layers: bool = False,
    seed: int = 0,
    axes: str | None = None,
    force: bool = False,
) -> Model:
    """Fit a linear classifier on frozen features, from all of `train` or from `labels` items balanced over classes.

    Returns a new model, with the scores in its `summary`. They come from `test` if given, and otherwise from items of
    `train` that were held out. No setting is chosen on the items that are scored. With `layers`, each layer is also
    probed by itself, as the Laplacian paper does.
    """
    start = time.perf_counter()
    out = check_output(out, force=force, inputs=[model, train, test]) if out is not None and team().leads else None
    model = load(model)
    readers = [model.reader(train, axes, labelled=True, cache=True, out=out)]
    if test is not None:
        readers.append(model.reader(test, axes, labelled=True, out=out))
    parts, classes, unknown, *_ = by_label(readers, labels, seed)

    networks = copy.deepcopy(model.networks)
    networks.tuned = None
    with probing(networks, parts.train, classes, len(parts.train.rows) + len(parts.held), model.hardware) as learner:
        networks.head = learner.head()
        scores = learner.score(networks.head, parts.scored, model.hardware) if parts.scored.rows else None
        if parts.held:  # labels are precious: once scored, the held-out ones train the classifier too
            learner.read(parts.scored, model.hardware)
            networks.head = learner.head()

    classifier = Model(model.description.bare(classes=classes, mirror=learner.mirror), networks)
    each = layer_scores(networks.encoder, parts.train, parts.scored, classes) if layers and scores else None
    if out is not None:
        classifier.save(out, force=force)
    classifier.summary = {
        **(scores or {"accuracy": None, "knn_accuracy": None, "test_count": 0}),
        **({"layers": each} if each else {}),
        "count": len(learner.rows),
        **parts.summary(),
        "classes": list(classes),
        "unknown_classes": unknown,
        "mirror": learner.mirror,
        "features": len(networks.head.mean),
        "seconds": round(time.perf_counter() - start, 2),
    }
    return classifier
