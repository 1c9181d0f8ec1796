"""Fitting and scoring a linear probe and a kNN on frozen networks, from one pass over the labelled items."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lapdae.evaluation.metrics import label_scores
from lapdae.evaluation.neighbours import NeighbourVote
from lapdae.evaluation.ridge import PILOT_ITEMS, Pilot, solve
from lapdae.evaluation.splits import Labelled
from lapdae.evaluation.spool import Spool, spooling
from lapdae.networks.assembly import Networks
from lapdae.networks.heads import Affine, embedding, unordered
from lapdae.training.hardware import Hardware
from lapdae.training.team import team

_MOST_VOTERS = 65_536  # the kNN keeps a random part of a larger set


class Described(NamedTuple):
    """Some labelled items, with one or more sets of features."""

    rows: list[int]
    features: list[Tensor]
    targets: Tensor


class Probe:
    """Takes labelled items in any number of goes, and can be fitted after each."""

    def __init__(self, networks: Networks, classes: Sequence[str], pilot: Pilot, mirror: bool, spool: Spool) -> None:
        self._networks, self.classes, self._pilot, self.mirror, self._spool = networks, classes, pilot, mirror, spool
        # Allocated once: small tensors kept from each batch would pin the freed large ones between them in the heap.
        self._embeddings = pilot.mean.new_empty((min(spool.room, _MOST_VOTERS), len(networks.projection.offset)))
        self._targets = pilot.mean.new_empty(spool.room, dtype=torch.long)
        self.rows: list[int] = []

    def add(self, rows: Sequence[int], views: Sequence[Tensor], targets: Tensor) -> None:
        places = slice(len(self.rows), len(self.rows) + len(rows))
        self._targets[places] = targets
        if len(voters := self._embeddings[places]):
            voters.copy_(embedding(self._networks.projection, views)[: len(voters)])
        self._spool.append(self._pilot.standardised(unordered(views)))
        self.rows += rows

    def read(self, items: Labelled, hardware: Hardware) -> None:
        views_of = _viewer(self._networks, self.mirror, hardware)
        for part in described(items, self.classes, views_of, hardware.device, "Training items"):
            self.add(*part)

    def head(self, without: Collection[int] = ()) -> Affine:
        head = solve(self._spool, self._targets[: len(self.rows)], self._pilot, ~self._among(without))
        team().follow(head.buffers())
        return head

    def logits(self, head: Affine, rows: Collection[int]) -> Tensor:
        """For some of the rows that were taken in, in the order of their taking."""
        pilot, wanted = self._pilot, self._among(rows).split(64)
        chunks = zip(self._spool.chunks(64, pilot.mean.device), wanted, strict=True)
        return torch.cat([head(chunk[among] * pilot.spread + pilot.mean) for chunk, among in chunks])

    def score(self, head: Affine, items: Labelled, hardware: Hardware) -> dict[str, Any]:
        """In float32, as `predict` is."""
        voters = self._embeddings[: len(self.rows)]
        vote = NeighbourVote(voters, self._targets[: len(voters)], len(self.classes))
        views_of = _viewer(self._networks, self.mirror, Hardware(hardware.device, bfloat16=False))
        answers = torch.empty((3, len(items.rows)), dtype=torch.long)  # true, by the head, by the neighbours
        count = 0
        for rows, views, targets in described(items, self.classes, views_of, hardware.device, "Scoring"):
            guesses = head(unordered(views)).argmax(1), vote(embedding(self._networks.projection, views))
            answers[:, count : count + len(rows)] = torch.stack([targets, *guesses])
            count += len(rows)
        truth, linear, neighbours = answers[:, :count]
        return label_scores(truth, linear, self.classes) | {"knn_accuracy": int((neighbours == truth).sum()) / count}

    def _among(self, rows: Collection[int]) -> Tensor:
        taken, wanted = (torch.tensor(list(each), dtype=torch.long) for each in (self.rows, rows))
        return torch.isin(taken, wanted).to(self._targets.device)


@contextmanager
def probing(
    networks: Networks, train: Labelled, classes: Sequence[str], room: int, hardware: Hardware
) -> Iterator[Probe]:
    """A probe with `room` for that many items, which has taken in `train`.

    The rows must be in random order, since the first few choose the settings.
    """
    first, rest = pilot_items(train)
    views_of = _viewer(networks, may_mirror(train), hardware)
    rows, views, targets = joined(described(first, classes, views_of, hardware.device, "Choosing settings"))
    pilot, mirror = best_pilot(views, targets, len(classes))
    with spooling(len(pilot.mean), room) as spool:
        probe = Probe(networks, classes, pilot, mirror, spool)
        for part in (slice(start, start + 256) for start in range(0, len(rows), 256)):
            probe.add(rows[part], [view[part] for view in views[: 1 + mirror]], targets[part])
        del views
        probe.read(rest, hardware)
        yield probe


def may_mirror(items: Labelled) -> bool:
    """Time is not reversed."""
    return items.reader.kind not in ("sound", "series")


def best_pilot(views: Sequence[Tensor], targets: Tensor, classes: int) -> tuple[Pilot, bool]:
    """Mirroring helps photographs and harms digits. Only the labels can tell which these are."""
    pilots = [Pilot(unordered(views[: 1 + mirror]), targets, classes) for mirror in range(len(views))]
    mirror = team().agreed(pilots[-1].loss < pilots[0].loss)
    return pilots[mirror], mirror


def class_numbers(items: Labelled, rows: Sequence[int], classes: Sequence[str]) -> Tensor:
    """Classes are matched by name. One that is unknown gets the number after the last, which is never predicted."""
    numbers = {name: number for number, name in enumerate(classes)}
    return torch.tensor([numbers.get(items.labels[row], len(classes)) for row in rows], dtype=torch.long)


def pilot_items(train: Labelled) -> tuple[Labelled, Labelled]:
    """Those that choose a probe's settings, and the rest."""
    return train._replace(rows=train.rows[:PILOT_ITEMS]), train._replace(rows=train.rows[PILOT_ITEMS:])


def described(
    items: Labelled, classes: Sequence[str], describe: Callable[[Tensor], list[Tensor]], device: torch.device, task: str
) -> Iterator[Described]:
    """One pass, a batch at a time."""
    for rows, features in team().each_batch(
        items.reader, task, lambda _, x: describe(x), items.reader.groups(items.rows)
    ):
        yield Described(rows, [each.to(device) for each in features], class_numbers(items, rows, classes).to(device))


def joined(batches: Iterator[Described]) -> Described:
    rows, features, targets = zip(*batches, strict=True)
    return Described(list(chain(*rows)), list(map(torch.cat, zip(*features, strict=True))), torch.cat(targets))


def _viewer(networks: Networks, mirror: bool, hardware: Hardware) -> Callable[[Tensor], list[Tensor]]:
    def views_of(x: Tensor) -> list[Tensor]:
        with hardware.autocast():
            return networks.views(x, mirror)

    return views_of
