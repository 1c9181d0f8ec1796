"""Did pretraining help? The same labels and the same items to score, for this model and for what else one could do."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lapdae.config import AutoencoderRecipe, Tuning
from lapdae.data.axes import shrunk_to
from lapdae.data.opening import Data
from lapdae.data.preprocessing import resize
from lapdae.data.reader import Reader
from lapdae.errors import LapdaeError
from lapdae.evaluation.probing import best_pilot, class_numbers, may_mirror
from lapdae.evaluation.ridge import PILOT_ITEMS, fit_ridge
from lapdae.evaluation.splits import Labelled, Split, classes_in_turn, classes_of, labelled_sets, split
from lapdae.evaluation.verdict import interval, verdict
from lapdae.figures.curves import draw_curves
from lapdae.figures.pictures import in_colour
from lapdae.methods.budget import pretraining_seconds
from lapdae.methods.run import Run
from lapdae.model.model import Model, load
from lapdae.model.teaching import Teacher
from lapdae.networks.backbones import published_network
from lapdae.networks.heads import unordered
from lapdae.outputs import PathLike, check_output
from lapdae.progress import tell, track
from lapdae.training.loop import Trainer
from lapdae.training.randomness import generator_for, shuffled

OURS, RAW, UNTRAINED, SCRATCH = "This model", "Raw pixels", "Untrained encoder", "Supervised from scratch"

_USUAL_LABELS, _MOST_LABELS, _MOST_SCORED = 1000, 5000, 2000
_MOST_PIXELS = 2**15

Draws = dict[int, list[list[int]]]  # for each number of labels, the rows of each seed


@torch.no_grad()
def compare(
    model: Model | PathLike,
    train: Data,
    *,
    test: Data | None = None,
    labels: int | None = None,
    seeds: int = 3,
    timm: str | None = None,
    minutes: float = 9,
    out: PathLike | None = None,
    seed: int = 0,
    axes: str | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Accuracy with `labels` items, a fifth and a twenty-fifth of them, each drawn `seeds` times. `out` is a plot.

    `timm` names a published model to add. `minutes` is the most that training from scratch may take in all.
    """
    start = time.perf_counter()
    if not 2 <= seeds <= 100 or not 0 < minutes < float("inf") or (labels or 0) > _MOST_LABELS:
        raise LapdaeError(f"--seeds must be from 2 to 100, --minutes above 0, and --labels at most {_MOST_LABELS:,}.")
    plot = None if out is None else check_output(out, force=force, suffixes=(".png",), inputs=[model, train, test])
    model = load(model)
    readers = [
        model.reader(data, axes, labelled=True, cache=True, out=plot) for data in (train, test) if data is not None
    ]
    parts, most = _split(readers, labels, seed)
    classes, pool, scored = classes_of(parts.train), parts.train, _readable_part(parts.scored, seed)
    orders = [classes_in_turn(shuffled(pool.rows, generator_for(seed, "draw", at)), pool.labels) for at in range(seeds)]
    counts = sorted({max(len(classes), most // share) for share in (25, 5, 1)})
    trial = _Trial(model, pool, scored, classes, {count: [order[:count] for order in orders] for count in counts})

    published = {} if timm is None else {f"{timm} (published)": trial.published(timm)}
    untrained, both = Model.untrained(model.description.bare()), may_mirror(pool)
    baselines = {
        RAW: trial.probed(RAW, lambda x: [_pixels(view) for view in [x, x.flip(-1)][: 1 + both]]).right,
        UNTRAINED: trial.probed(UNTRAINED, lambda x: untrained.networks.views(x, both)).right,
    }
    ours, probing_seconds, mirrors = trial.probed(OURS, lambda x: model.networks.views(x, both))
    pretraining = pretraining_seconds(
        model.recipe, Run(pool.reader, Trainer(model.hardware, seed), time.perf_counter())
    )
    equal = {count: pretraining + probing_seconds[count] for count in counts}
    allowed = {count: min(seconds, 60 * minutes / (seeds * len(counts))) for count, seconds in equal.items()}
    tell(
        f"Training from scratch will take about {seeds * sum(allowed.values()) / 60:.1f} minutes; --minutes limits it."
    )
    baselines[SCRATCH] = trial.from_scratch(allowed, mirrors, seed)

    table = [
        _row(name, count, own[count])
        for name, own in {OURS: ours, **baselines, **published}.items()
        for count in counts
    ]
    word, sentences = verdict(ours, baselines, published)
    if (share := min(allowed[count] / equal[count] for count in counts)) < 0.8:
        sentences += f" Training from scratch had only {share:.0%} of the equal time: --minutes gives it more."
    if plot is not None:
        draw_curves(plot, table, OURS)
    return {
        "results": table,
        "accuracy": float(ours[most].mean()),
        "outcome": word,
        "verdict": sentences,
        "seeds": seeds,
        "equal_seconds": round(equal[most], 1),
        "scratch_seconds": round(allowed[most], 1),
        "count": len(trial.rows),
        "test_count": len(scored.rows),
        **parts.summary(),
        "plot": plot and str(plot),
        "seconds": round(time.perf_counter() - start, 2),
    }


class _Probed(NamedTuple):
    """Each by the number of labels."""

    right: dict[int, Tensor]
    seconds: dict[int, float]  # for one draw, with its features
    mirrors: dict[int, list[bool]]  # what the labels of each draw chose


class _Trial:
    """Each method gives, for each number of labels, which of the scored items it got right: `(seeds, items)`."""

    def __init__(self, model: Model, pool: Labelled, scored: Labelled, classes: tuple[str, ...], draws: Draws) -> None:
        self._model, self._pool, self._scored, self._classes, self._draws = model, pool, scored, classes, draws
        self.rows = sorted({row for drawn in draws.values() for rows in drawn for row in rows})
        self._truth = class_numbers(scored, scored.rows, classes)

    def probed(self, name: str, views_of: Callable[[Tensor], list[Tensor]], side: int | None = None) -> _Probed:
        def views(items: Labelled, rows: Sequence[int]) -> Tensor:
            resized = items.reader.preprocessing.model_copy(update={"size": (side, side)})
            reader = items.reader if side is None else Reader(items.reader.source, resized)
            return torch.from_numpy(self._model.for_each(reader, lambda x: torch.stack(views_of(x), 1), name, rows)[1])

        start = time.perf_counter()
        known = views(self._pool, self.rows)  # (items, views, features)
        an_item, places = (time.perf_counter() - start) / len(known), {row: at for at, row in enumerate(self.rows)}
        unseen, found = views(self._scored, self._scored.rows).unbind(1), _Probed({}, {}, {})
        for count, drawn in self._draws.items():
            start, right, mirrors = time.perf_counter(), [], []
            for rows in drawn:
                own, truth = known[[places[row] for row in rows]], class_numbers(self._pool, rows, self._classes)
                pilot, mirror = best_pilot(own[:PILOT_ITEMS].unbind(1), truth[:PILOT_ITEMS], len(self._classes))
                head = fit_ridge(unordered(own.unbind(1)[: 1 + mirror]), truth, len(self._classes), pilot)
                right.append(head(unordered(unseen[: 1 + mirror])).argmax(1) == self._truth)
                mirrors.append(mirror)
            found.right[count], found.mirrors[count] = torch.stack(right).float(), mirrors
            found.seconds[count] = count * an_item + (time.perf_counter() - start) / len(drawn)
        return found

    def published(self, name: str) -> dict[int, Tensor]:
        size = self._pool.reader.shape[1:]
        if len(size) != 2:
            raise LapdaeError("A timm model takes pictures or sound: leave out --timm.")
        network, side = published_network(name, max(size), self._model.hardware.device)
        return self.probed(
            name, lambda x: [torch.cat([network(in_colour(self._model.placed(part))) for part in x.split(8)])], side
        ).right

    def from_scratch(self, seconds: dict[int, float], mirrors: dict[int, list[bool]], seed: int) -> dict[int, Tensor]:
        """A plain residual network, trained as `finetune` trains, on every one of the labels."""
        small = max(self._pool.reader.shape[1:]) <= 64
        recipe = AutoencoderRecipe(widths=(32, 64) if small else (8, 32, 64), compact={"dimensions": 1})  # type: ignore[arg-type]
        plain = Model.untrained(self._model.description.bare(recipe=recipe))
        tuning = Tuning(task="classify", frozen=False, from_scratch=True)
        right = {count: list[Tensor]() for count in seconds}
        runs = [(count, at, mirror) for count, each in mirrors.items() for at, mirror in enumerate(each)]
        for count, at, mirror in track(runs, SCRATCH):
            trainer, deadline = Trainer(plain.hardware, seed + at), time.perf_counter() + seconds[count]
            teacher = Teacher(plain, tuning, self._classes, trainer, deadline, mirror)
            teacher.teach_labels(self._pool._replace(rows=self._draws[count][at]))
            right[count].append(teacher.votes(self._scored, self._scored.rows).argmax(1) == self._truth)
        return {count: torch.stack(each).float() for count, each in right.items()}


def _split(readers: Sequence[Reader], labels: int | None, seed: int) -> tuple[Split, int]:
    """The items to draw labels from and to score, and the most labels to draw."""
    source = readers[0].source
    if source.masks or (source.boxes and not all(source.labels)):
        raise LapdaeError(
            "compare takes one label for each item. For masks or boxes, run finetune with and without --from-scratch."
        )
    pool, test = labelled_sets(readers, labels)
    most = labels or min(_MOST_LABELS, max(_USUAL_LABELS, 5 * len(classes_of(pool))))
    parts = split(pool, test, 3 * most if 4 * most < len(pool.rows) else None, seed)
    return parts, min(most, len(parts.train.rows))


def _readable_part(items: Labelled, seed: int) -> Labelled:
    """Bad files are found first, so that every method is scored on the same items."""
    rows = shuffled(items.rows, generator_for(seed, "scored"))[:_MOST_SCORED]
    items.reader.check(rows)
    if len(rows := list(filter(items.reader.source.is_usable, rows))) < 2:
        raise LapdaeError("There are too few items to score on: give more labelled items, or --test.")
    return items._replace(rows=rows)


def _pixels(x: Tensor) -> Tensor:
    return resize(x, shrunk_to(x.shape[2:], _MOST_PIXELS / x.shape[1])).flatten(1)


def _row(method: str, count: int, right: Tensor) -> dict[str, Any]:
    (low, high), each = interval(right), right.mean(1).tolist()
    return {
        "method": method,
        "labels": count,
        "accuracy": float(right.mean()),
        "low": low,
        "high": high,
        "each_seed": each,
    }
