"""What every step of one pretraining run shares."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle, islice

from torch import Generator, Tensor

from lapdae.data.reader import Reader
from lapdae.training.hardware import Hardware
from lapdae.training.loop import Outcome
from lapdae.training.randomness import generator_for, shuffled


@dataclass
class Run:
    reader: Reader
    hardware: Hardware
    seed: int
    outcomes: list[Outcome] = field(default_factory=list)

    def generator(self, *place: str | int) -> Generator:
        return generator_for(self.seed, *place, device=self.hardware.device)

    def rows(self, count: int) -> list[int]:
        """The first `count` of one fixed shuffle of the usable items, which starts again if they run out."""
        order = shuffled(range(len(self.reader.source)), generator_for(self.seed, "sample"))
        return list(islice(cycle(filter(self.reader.source.is_usable, order)), count))

    def sample(self, count: int, task: str) -> Iterator[Tensor]:
        """Batches of `count` random items on the device."""
        for batch in self.reader.batches(task, self.rows(count)):
            yield batch.x.to(self.hardware.device)


def part_way(deadline: float | None, share: float) -> float | None:
    """The moment when `share` of the time left before `deadline` is gone."""
    now = time.perf_counter()
    return None if deadline is None else now + share * (deadline - now)
