"""Scores as the VOC challenges define them, and the figures of each class."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lapdae.data.examples import IGNORED, Boxes

_OVERLAP = 0.5
_NORMAL_95 = 1.959964
_MOST_CONFUSED = 1000  # classes


class Found(NamedTuple):
    """A detector's answer for one picture."""

    corners: Tensor  # as in `Boxes`
    classes: Tensor
    scores: Tensor


class Ranking(NamedTuple):
    """One class's answers, of which `right` says which are true, and how many true ones there were to find."""

    scores: NDArray[Any]
    right: NDArray[np.bool_]
    wanted: int

    def curve(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """At each distinct score from the highest down: that score, the true answers so far, and their precision."""
        order = np.argsort(-self.scores, kind="stable")
        scores, found = self.scores[order], self.right[order].cumsum()
        ends = np.flatnonzero(np.diff(scores, append=-np.inf))
        return scores[ends], found[ends], found[ends] / (ends + 1)

    def averages(self) -> dict[str, float]:
        """Average precision: `steps` is scikit-learn's, `eleven_points` VOC 2007's, `envelope` later years'."""
        _, found, precision = self.curve()
        gained, envelope = np.diff(found, prepend=0) / self.wanted, np.maximum.accumulate(precision[::-1])[::-1]
        # In whole numbers: 3 of 10 is a recall of 0.3, which is less than 3 * 0.1 in floating point.
        points = [precision[10 * found >= tenth * self.wanted].max(initial=0) for tenth in range(11)]
        return {
            "steps": float(gained @ precision),
            "envelope": float(gained @ envelope),
            "eleven_points": float(np.mean(points)),
        }


def confusion_of(truth: Tensor, guesses: Tensor, classes: int) -> Tensor:
    """`(classes + 1, classes)`, a row for each true class. The last row is for those that the model does not know."""
    counted = truth != IGNORED
    cells = truth[counted].long() * classes + guesses[counted]
    return cells.bincount(minlength=(classes + 1) * classes).view(classes + 1, classes)


def confusion_scores(confusion: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """A figure with nothing to count is None."""
    right, true, said = (counts.tolist() for counts in (confusion.diagonal(), confusion.sum(1), confusion.sum(0)))
    figures = {
        name: {
            "count": true[at],
            "precision": _share(right[at], said[at]),
            "recall": _share(right[at], true[at]),
            "iou": _share(right[at], true[at] + said[at] - right[at]),
        }
        for at, name in enumerate(classes)
    }
    return {
        "accuracy": _share(sum(right), sum(true)),
        "balanced_accuracy": mean_of(figures, "recall"),
        "per_class": figures,
        "confusion": confusion[:-1].tolist() if len(classes) <= _MOST_CONFUSED else None,
    }


def label_scores(truth: Tensor, guesses: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """For one label an item. With them, what the accuracy should be read beside."""
    scores, count = confusion_scores(confusion_of(truth, guesses, len(classes)), classes), len(truth)
    return scores | {
        "accuracy_interval": list(wilson(scores["accuracy"], count)),
        "commonest_share": max(own["count"] for own in scores["per_class"].values()) / count,
        "test_count": count,
    }


def wilson(share: float, count: int) -> tuple[float, float]:
    """The 95% interval for a share of `count` items. It stays wide when all of a few are right."""
    pull = _NORMAL_95**2 / count
    middle, half = share + pull / 2, math.sqrt(pull * (share * (1 - share) + pull / 4))
    return max(0.0, (middle - half) / (1 + pull)), min(1.0, (middle + half) / (1 + pull))


def mean_of(figures: dict[str, dict[str, Any]], key: str) -> float | None:
    known = [each[key] for each in figures.values() if each.get(key) is not None]
    return _share(sum(known), len(known))


def presence_rankings(scores: Tensor, truth: Tensor) -> list[Ranking]:
    """Both are `(items, classes)`."""
    columns = zip(scores.T.numpy(), truth.T.numpy(), strict=True)
    return [
        Ranking(said[true != IGNORED], true[true != IGNORED] == 1, int((true == 1).sum())) for said, true in columns
    ]


def box_rankings(pictures: Sequence[tuple[Found, Boxes]], classes: int) -> list[Ranking]:
    """In order of score, a box takes the truth that it overlaps most. A repeat is false; a difficult one is void."""
    answers: list[list[tuple[float, bool]]] = [[] for _ in range(classes)]
    wanted = torch.zeros(classes, dtype=torch.long)
    for found, truth in pictures:
        wanted += truth.classes[~truth.difficult].bincount(minlength=classes)
        overlaps = _overlaps(found.corners, truth.corners) * (found.classes[:, None] == truth.classes)
        most, best = (part.tolist() for part in torch.nn.functional.pad(overlaps, (0, 1)).max(1))
        taken, numbers, scores = set[int](), found.classes.tolist(), found.scores.tolist()
        for at in found.scores.argsort(descending=True, stable=True).tolist():
            matches = most[at] > _OVERLAP
            if not (matches and truth.difficult[best[at]]):
                answers[numbers[at]].append((scores[at], matches and best[at] not in taken))
            if matches:
                taken.add(best[at])
    columns = (np.array(own, float).reshape(-1, 2).T for own in answers)
    return [Ranking(scores, right > 0, count) for (scores, right), count in zip(columns, wanted.tolist(), strict=True)]


def ranking_scores(rankings: Sequence[Ranking], classes: Sequence[str], main: str) -> dict[str, Any]:
    """Means over the classes that have something to find."""
    figures: dict[str, dict[str, Any]] = {}
    for name, ranking in zip(classes, rankings, strict=True):
        averages = ranking.averages() if ranking.wanted else {}
        figures[name] = {
            "count": ranking.wanted,
            "ap": averages.get(main),
            "ap_11_point": averages.get("eleven_points"),
        }
    return {"map": mean_of(figures, "ap"), "map_11_point": mean_of(figures, "ap_11_point"), "per_class": figures}


def best_threshold(rankings: Sequence[Ranking]) -> float:
    """The least score to believe, for the best balance of precision and recall over all the classes."""
    scores, right, wanted = zip(*rankings, strict=True)
    cuts, found, precision = Ranking(np.concatenate(scores), np.concatenate(right), sum(wanted)).curve()
    if not found.any():
        return 0.5
    at = int(np.argmax(found * precision / (found + sum(wanted) * precision + 1e-12)))
    return float(cuts[at : at + 2].mean())


def _overlaps(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union, `(first, second)`. Corners lie between pixels, so VOC's added 1 is already there."""
    first, second = first.double()[:, None], second.double()
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = sides.clamp(min=0).prod(-1)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second))
    return shared / (areas - shared).clamp(min=1e-12)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
