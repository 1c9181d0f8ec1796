"""Intervals and plain words for a comparison. Its results say which items were right, as `(seeds, items)`."""

import math
from collections.abc import Mapping, Sequence

from scipy.stats import t as student
from torch import Tensor

from lapdae.evaluation.metrics import wilson

Results = Mapping[int, Tensor]  # by number of labels

_FEW_ITEMS = 200


def reach(right: Tensor) -> float:
    """Half a 95% interval for the mean, from the draws of labels and from the choice of scored items."""
    spreads = (means for means in (right.mean(1), right.mean(0)) if len(means) > 1)
    return math.hypot(*(student.ppf(0.975, len(m) - 1) * float(m.std()) / len(m) ** 0.5 for m in spreads))


def interval(right: Tensor) -> tuple[float, float]:
    """For an accuracy. The spread alone would claim certainty where a few items were all right."""
    mean, half = float(right.mean()), reach(right)
    low, high = wilson(mean, right.shape[1])
    return max(0.0, min(low, mean - half)), min(1.0, max(high, mean + half))


def standing(ours: Tensor, theirs: Tensor) -> int:
    """1 if clearly ahead on the same draws and items, -1 if clearly behind, and 0 if they cannot be told apart."""
    gain = float((ours - theirs).mean())
    return int(math.copysign(1, gain)) if abs(gain) > reach(ours - theirs) else 0


def verdict(ours: Results, baselines: Mapping[str, Results], published: Mapping[str, Results]) -> tuple[str, str]:
    """One of helped, lost, mixed and unclear; and the sentences that say so."""
    best = {count: max(baselines, key=lambda name: float(baselines[name][count].mean())) for count in ours}
    standings = {count: standing(ours[count], baselines[name][count]) for count, name in best.items()}
    won, lost = (sign in standings.values() for sign in (1, -1))
    word, opening = {
        (True, False): ("helped", "Pretraining helped."),
        (False, True): ("lost", "Pretraining lost."),
        (True, True): ("mixed", "Pretraining helped with some numbers of labels and lost with others."),
        (False, False): ("unclear", "Pretraining made no clear difference."),
    }[won, lost]
    gaps = [f"{_gap(count, ours[count], baselines[name][count])} ({name.lower()})" for count, name in best.items()]
    sentences = [opening, f"Beside the best of the baselines it is {_listed(gaps)}."]
    for name, theirs in published.items():
        sentences.append(f"Beside {name} it is {_listed([_gap(n, ours[n], theirs[n]) for n in ours])}.")
        if all(ours[count].mean() <= theirs[count].mean() for count in ours):
            sentences.append("The published model is at least as good a choice here.")
    if (items := next(iter(ours.values())).shape[1]) < _FEW_ITEMS and 0 in standings.values():
        sentences.append(f"Only {items} items were scored: give more with --test.")
    return word, " ".join(sentences)


def _gap(count: int, ours: Tensor, theirs: Tensor) -> str:
    points = 100 * float((ours - theirs).mean())
    unsure = "" if standing(ours, theirs) else ", within the noise,"
    return f"{abs(points):.1f} points {'behind' if points < 0 else 'ahead'}{unsure} with {count:,} labels"


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
