"""Fitting and scoring a linear probe and a kNN on frozen networks, from one pass over the labelled items."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from lapdae.data.reader import Reader
from lapdae.evaluation.neighbours import NeighbourVote
from lapdae.evaluation.ridge import PILOT_ITEMS, Pilot, solve
from lapdae.evaluation.spool import Spool, spooling
from lapdae.networks.assembly import Networks
from lapdae.networks.heads import Affine, embedding, unordered
from lapdae.training.hardware import Hardware


class Labelled(NamedTuple):
    reader: Reader
    labels: Mapping[int, str]  # by row
    rows: Sequence[int]


class Scores(NamedTuple):
    accuracy: float
    knn_accuracy: float
    items: int


class Probe:
    """Takes labelled items in any number of goes, and can be fitted after each."""

    def __init__(self, networks: Networks, classes: Sequence[str], pilot: Pilot, mirror: bool, spool: Spool) -> None:
        self._networks, self.classes, self._pilot, self.mirror, self._spool = networks, classes, pilot, mirror, spool
        # Allocated once: small tensors kept from each batch would pin the freed large ones between them in the heap.
        self._embeddings = pilot.mean.new_empty((spool.room, len(networks.projection.offset)))
        self._targets = pilot.mean.new_empty(spool.room, dtype=torch.long)

    @property
    def count(self) -> int:
        return self._spool.count

    def add(self, views: Sequence[Tensor], targets: Tensor) -> None:
        rows = slice(self.count, self.count + len(targets))
        self._embeddings[rows], self._targets[rows] = embedding(self._networks.projection, views), targets
        self._spool.append(self._pilot.standardised(unordered(views)))

    def read(self, items: Labelled, hardware: Hardware) -> None:
        for views, targets in _passes(self._networks, items, self.classes, self.mirror, hardware, "Training items"):
            self.add(views, targets)

    def head(self) -> Affine:
        return solve(self._spool, self._targets[: self.count], self._pilot)

    def score(self, head: Affine, items: Labelled, hardware: Hardware) -> Scores:
        """In float32, as `predict` is."""
        vote = NeighbourVote(self._embeddings[: self.count], self._targets[: self.count], len(self.classes))
        exact = Hardware(hardware.device, bfloat16=False)
        linear = neighbours = count = 0
        for views, targets in _passes(self._networks, items, self.classes, self.mirror, exact, "Scoring"):
            linear += int((head(unordered(views)).argmax(1) == targets).sum())
            neighbours += int((vote(embedding(self._networks.projection, views)) == targets).sum())
            count += len(targets)
        return Scores(linear / count, neighbours / count, count)


@contextmanager
def probing(
    networks: Networks, train: Labelled, classes: Sequence[str], room: int, hardware: Hardware
) -> Iterator[Probe]:
    """A probe with `room` for that many items, which has taken in `train`.

    The rows must be in random order, since the first few choose the settings.
    """
    first = train._replace(rows=train.rows[:PILOT_ITEMS])
    # Mirroring helps photographs and harms digits. Only the labels can tell which these are. Time is not reversed.
    choices = (False,) if train.reader.kind in ("sound", "series") else (False, True)
    batches = list(_passes(networks, first, classes, choices[-1], hardware, "Choosing settings"))
    targets = torch.cat([targets for _, targets in batches])

    def pilot_for(mirror: bool) -> tuple[Pilot, bool]:
        return Pilot(torch.cat([unordered(views[: 1 + mirror]) for views, _ in batches]), targets, len(classes)), mirror

    pilot, mirror = min(map(pilot_for, choices), key=lambda tried: tried[0].loss)
    with spooling(len(pilot.mean), room) as spool:
        probe = Probe(networks, classes, pilot, mirror, spool)
        while batches:
            views, known = batches.pop(0)
            probe.add(views[: 1 + mirror], known)
        probe.read(train._replace(rows=train.rows[PILOT_ITEMS:]), hardware)
        yield probe


def _passes(
    networks: Networks, items: Labelled, classes: Sequence[str], mirror: bool, hardware: Hardware, task: str
) -> Iterator[tuple[list[Tensor], Tensor]]:
    """Each batch's views and class numbers. Classes are matched by name; one that is unknown is never predicted."""
    numbers = {name: number for number, name in enumerate(classes)}
    for batch in items.reader.batches(task, items.rows):
        with hardware.autocast():
            views = networks.views(batch.x, mirror)
        yield views, torch.tensor([numbers.get(items.labels[row], -1) for row in batch.rows], device=hardware.device)
