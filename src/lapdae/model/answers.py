"""What `predict` gives for each task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lapdae.data.source import Skipped
from lapdae.evaluation.metrics import Found


@dataclass(frozen=True)
class Predictions:
    """An item with several labels comes once for each. One with none comes once, with an empty label."""

    names: list[str]
    labels: list[str]
    confidence: NDArray[np.float32]
    skipped: list[Skipped]


@dataclass(frozen=True)
class Masks:
    names: list[str]
    masks: list[NDArray[Any]]  # with the values of the training masks; empty if they were written to files
    skipped: list[Skipped]


class Detection(NamedTuple):
    """Pixels are counted from 1, and a box includes its last ones, as in VOC's annotations."""

    name: str
    label: str
    confidence: float
    xmin: int
    ymin: int
    xmax: int
    ymax: int


@dataclass(frozen=True)
class Detections:
    names: list[str]  # of all the items, with boxes or not
    boxes: list[Detection]
    skipped: list[Skipped]


def several_labels(
    names: Sequence[str], chances: NDArray[np.float32], classes: Sequence[str], least: float, skipped: list[Skipped]
) -> Predictions:
    rows: list[tuple[str, str, Any]] = []
    for name, own in zip(names, chances, strict=True):
        present = [(name, classes[at], own[at]) for at in np.argsort(-own, kind="stable") if own[at] >= least]
        rows += present or [(name, "", np.prod(1 - own))]
    repeated, labels, confidence = zip(*rows, strict=True)
    return Predictions(list(repeated), list(labels), np.array(confidence, np.float32), skipped)


def boxes_of(name: str, found: Found, classes: Sequence[str], least: float) -> list[Detection]:
    rows = zip(*(part.tolist() for part in (found.corners.round().long(), found.classes, found.scores)), strict=True)
    return [
        Detection(name, classes[number], round(score, 4), min(left + 1, right), min(top + 1, bottom), right, bottom)
        for (left, top, right, bottom), number, score in rows
        if score >= least
    ]
