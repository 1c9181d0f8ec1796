"""What every step of one pretraining run shares."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice

from torch import Tensor

from lapdae.data.reader import Reader
from lapdae.training.loop import Outcome, Trainer
from lapdae.training.randomness import generator_for, shuffled
from lapdae.training.team import team

_ALL_CHECKED = 20_000  # of a larger folder only the first few are tried; the others are opened when they are drawn
_FIRST_CHECKED = 1024


class Run:
    def __init__(self, reader: Reader, trainer: Trainer, checking_deadline: float | None = None) -> None:
        self.reader, self.trainer, self.hardware = reader, trainer, trainer.hardware
        self.outcomes: list[Outcome] = []
        source = reader.source
        order = shuffled(range(len(source)), generator_for(trainer.seed, "sample"))
        if kept := trainer.checkpoint.recall("Unusable"):
            for row, reason in kept.facts:
                source.skip(row, reason)
        else:
            reader.check(
                team().share(order if len(order) <= _ALL_CHECKED else order[:_FIRST_CHECKED]), checking_deadline
            )
            trainer.checkpoint.keep("Unusable", team().pool_skips(source))
        # Files that fail later stay in, so that the order depends on neither a process nor an interruption.
        self._order = list(filter(source.is_usable, order))
        self.count = len(self._order)

    def rows(self, count: int) -> list[int]:
        """The first `count` of one fixed shuffle of the items, which starts again if they run out."""
        return list(islice(cycle(self._order), count))

    def each(
        self, count: int, task: str, work: Callable[[int, Tensor], Sequence[Tensor]], first: int = 0
    ) -> Iterator[list[Tensor]]:
        """`work(number, batch)` for the batches of `count` random items, from number `first` on."""
        device, groups = self.hardware.device, self.reader.groups(self.rows(count))[first:]
        for _, results in team().each_batch(self.reader, task, lambda at, x: work(first + at, x.to(device)), groups):
            yield [result.to(device) for result in results]

    def sample(self, count: int, task: str) -> Iterator[Tensor]:
        return (x for (x,) in self.each(count, task, lambda _, x: [x]))


def part_way(deadline: float | None, share: float) -> float | None:
    """The moment when `share` of the time left before `deadline` is gone."""
    now = time.perf_counter()
    return None if deadline is None else now + share * (deadline - now)
