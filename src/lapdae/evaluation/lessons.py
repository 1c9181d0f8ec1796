"""What a task's data comes to: the items to train on and to score, and the classes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from lapdae.config import Task
from lapdae.data.annotations import mask_name
from lapdae.data.examples import (
    Example,
    box_target,
    classes_present,
    each_example,
    mask_target,
    mask_values,
    rarest_classes,
)
from lapdae.data.reader import Reader
from lapdae.errors import LapdaeError
from lapdae.evaluation.splits import Labelled, Split, classes_of, labelled_sets, split


class Lesson(NamedTuple):
    parts: Split
    classes: tuple[str, ...]
    unknown: list[str]  # classes that only the scored items have
    mask_values: tuple[int, ...] = ()
    ignored: tuple[int, ...] = ()  # values of the masks that are no class


def lesson_for(task: Task, readers: Sequence[Reader], count: int | None, seed: int) -> Lesson:
    """`readers` are those of the training data and perhaps of the test data, which is tried now and not hours later."""
    lesson = by_label(readers, count, seed) if task == "classify" else _by_annotation(task, readers, count, seed)
    reader, _, rows = lesson.parts.scored

    def target(example: Example) -> object:
        if task == "segment":
            return mask_target(reader.source, example, lesson.mask_values)
        return box_target(reader.source, example, lesson.classes)

    if task in ("classify", "multilabel"):
        reader.check_any(rows)
    elif rows and next(each_example(reader.source, rows, reader.preprocessing, 16, "Reading", target), None) is None:
        raise reader.source.nothing_usable()
    return lesson


def by_label(readers: Sequence[Reader], count: int | None, seed: int) -> Lesson:
    parts = split(*labelled_sets(readers, count), count, seed)
    classes = classes_of(parts.train, parts.held)
    return Lesson(parts, classes, sorted(set(parts.scored.labels.values()) - set(classes)))


def _by_annotation(task: Task, readers: Sequence[Reader], count: int | None, seed: int) -> Lesson:
    """The classes are those of all the training data, so that a score from few labels covers the same ones."""
    present = [classes_present(reader.source, task) for reader in readers]
    pool, *test = (
        Labelled(reader, rarest_classes(own), list(own)) for reader, own in zip(readers, present, strict=True)
    )
    source = pool.reader.source
    if count is not None and not 1 <= count <= len(pool.rows):
        raise LapdaeError(f"--labels must be from 1 to {len(pool.rows)}, all the annotated items of {source.title}.")
    known: Counter[Any] = Counter()
    for own in present[0].values():
        known.update(own)
    if not known:
        raise LapdaeError(f"The annotations of {source.title} hold no objects: give some that do.")
    values = mask_values(known, source) if task == "segment" else ()
    parts = split(pool, test[0] if test else None, count, seed)
    unknown = sorted({name for row in parts.scored.rows for name in present[-1][row]} - set(known))
    if not values:
        return Lesson(parts, tuple(sorted(known)), unknown)
    ignored = tuple(sorted(int(value) for value in known if value not in values))
    return Lesson(
        parts, tuple(map(mask_name, values)), [mask_name(v) for v in unknown if 0 <= v != 255], values, ignored
    )
