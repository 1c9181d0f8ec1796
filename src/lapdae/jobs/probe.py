"""From a model and some labels to a classifier and its score."""

import copy
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import asdict

import torch

from lapdae.data.labels import one_spelling
from lapdae.data.opening import Data
from lapdae.data.reader import Reader
from lapdae.errors import LapdaeError
from lapdae.evaluation.probing import Labelled, probing
from lapdae.evaluation.splits import HELD_OUT_SHARE, MOST_HELD_OUT, classes_in_turn, hold_out
from lapdae.model.model import Model, load
from lapdae.outputs import PathLike, check_output
from lapdae.training.randomness import generator_for, shuffled

MOST_CLASSES = 5000


@torch.no_grad()
def probe(
    model: Model | PathLike,
    train: Data,
    *,
    test: Data | None = None,
    labels: int | None = None,
    out: PathLike | None = None,
    seed: int = 0,
    axes: str | None = None,
    force: bool = False,
) -> Model:
    """Fit a linear classifier on frozen features, from all of `train` or from `labels` items balanced over classes.

    Returns a new model, with the scores in its `summary`. They come from `test` if given, and otherwise from items of
    `train` that were held out. No setting is chosen on the items that are scored.
    """
    start = time.perf_counter()
    if out is not None:
        check_output(out, force=force, inputs=[model, train, test])
    model = load(model)
    pool = _labelled(model.reader(train, axes, labelled=True, cache=True, out=out))
    scored = None if test is None else _labelled(model.reader(test, axes, labelled=True, out=out), pool.labels.values())
    _check_classes(pool, scored, labels)

    chosen, spare = _draw(pool, labels, seed)
    origins = set(map(pool.reader.source.origin, chosen))
    spare = [row for row in spare if pool.reader.source.origin(row) not in origins]
    fitted = chosen
    held: list[int] = []
    if scored is None and _represents(spare, pool):
        scored = pool._replace(rows=spare[:MOST_HELD_OUT])
    elif scored is None:
        fitted, held = hold_out(chosen, pool.labels, pool.reader.source.origin)
        scored = pool._replace(rows=held)

    classes = _classes(pool._replace(rows=chosen))
    networks = copy.deepcopy(model.networks)
    with probing(networks, pool._replace(rows=fitted), classes, len(chosen), model.hardware) as learner:
        networks.head = learner.head()
        scores = learner.score(networks.head, scored, model.hardware) if scored.rows else None
        if held:  # labels are precious: once scored, the held-out ones train the classifier too
            learner.read(scored, model.hardware)
            networks.head = learner.head()

    classifier = Model(model.description.model_copy(update={"classes": classes, "mirror": learner.mirror}), networks)
    if out is not None:
        classifier.save(out, force=force)
    sources = [pool.reader.source, *([] if test is None else [scored.reader.source])]
    classifier.summary = {
        "accuracy": scores.accuracy if scores else None,
        "knn_accuracy": scores.knn_accuracy if scores else None,
        "scored_on": "held-out" if test is None else "test",
        "test_count": scores.items if scores else 0,
        "count": learner.count,
        "skipped": [asdict(item) for source in sources for item in source.skipped],
        "classes": list(classes),
        "unknown_classes": sorted(set(scored.labels.values()) - set(classes)),
        "mirror": learner.mirror,
        "features": len(networks.head.mean),
        "seconds": round(time.perf_counter() - start, 2),
    }
    return classifier


def _labelled(reader: Reader, known: Collection[str] = ()) -> Labelled:
    source = reader.source
    texts = one_spelling(source.labels, known) if known else source.labels
    labels = {row: label for row, label in enumerate(texts) if label is not None}
    if not labels:
        raise LapdaeError(
            f"There are no labels in {source.title}: give a folder with a sub-folder for each class, "
            "a table with a label column, or a .npz file with x and y."
        )
    for row in range(len(source)):
        if row not in labels:
            source.skip(row, source.why_unlabelled)
    return Labelled(reader, labels, list(labels))


def _classes(items: Labelled) -> tuple[str, ...]:
    classes = tuple(sorted({items.labels[row] for row in items.rows}))
    if not 2 <= len(classes) <= MOST_CLASSES:
        found = f"only the class '{classes[0]}'" if len(classes) == 1 else f"{len(classes):,} classes"
        raise LapdaeError(f"{items.reader.source.title} has {found}: a classifier needs 2 to {MOST_CLASSES:,}.")
    return classes


def _check_classes(pool: Labelled, scored: Labelled | None, labels: int | None) -> None:
    classes, title = _classes(pool), pool.reader.source.title
    if labels is not None and not len(classes) <= labels <= len(pool.rows):
        raise LapdaeError(
            f"--labels must be from {len(classes)}, one for each class, to {len(pool.rows)}, all of {title}."
        )
    if scored is not None and set(classes).isdisjoint(scored.labels.values()):
        raise LapdaeError(
            f"No class of {scored.reader.source.title} (such as '{scored.labels[scored.rows[0]]}') is in {title} "
            f"(such as '{classes[0]}'): classes are matched by name."
        )


def _represents(rows: list[int], pool: Labelled) -> bool:
    """Whether `rows` keep a fair part of every class. A balanced draw can use up a rare one."""
    left = Counter(pool.labels[row] for row in rows)
    return all(left[label] >= HELD_OUT_SHARE * size for label, size in Counter(pool.labels.values()).items())


def _draw(pool: Labelled, count: int | None, seed: int) -> tuple[list[int], list[int]]:
    """The readable rows to train on, and the rest, both in random order."""
    source = pool.reader.source
    rows = shuffled(pool.rows, generator_for(seed, "labels"))
    checked: set[int] = set()
    while True:
        chosen = set(rows if count is None else classes_in_turn(rows, pool.labels)[:count])
        # Files are tried first, so that a bad one is replaced and a class of bad ones is not taken for a class.
        if chosen <= checked:
            return [row for row in rows if row in chosen], [row for row in rows if row not in chosen]
        pool.reader.check(sorted(chosen - checked))
        checked |= chosen
        rows = list(filter(source.is_usable, rows))
        if not rows:
            raise source.nothing_usable()
