"""All randomness is derived from the seed and from where it is used, so no generator's state needs keeping."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Generator, Tensor


def generator_for(seed: int, *place: str | int, device: torch.device | str = "cpu") -> Generator:
    digest = hashlib.blake2b(repr((int(seed), *place)).encode(), digest_size=7).digest()
    return Generator(device).manual_seed(int.from_bytes(digest))


@contextmanager
def seeded(seed: int, *place: str | int) -> Iterator[None]:
    """Seed torch's global CPU generator, which initialises layers, and give the caller's state back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator_for(seed, *place).get_state())
        yield


def shuffled(rows: Sequence[int], generator: Generator) -> list[int]:
    return [rows[index] for index in torch.randperm(len(rows), generator=generator).tolist()]


class Shuffler:
    """The rows of each step's batch: every item once an epoch, in an order that depends only on the epoch."""

    def __init__(self, items: int, batch: int, seed: int, *, whole: bool = False) -> None:
        """With `whole`, no batch is smaller than `batch`; otherwise none is larger."""
        self.steps_per_epoch = items // batch if whole else -(-items // batch)
        self._items, self._seed = items, seed
        self._epoch = -1
        self._batches: tuple[Tensor, ...] = ()

    def __call__(self, step: int) -> Tensor:
        epoch, index = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            order = torch.randperm(self._items, generator=generator_for(self._seed, "order", epoch))
            # Even batches: a last one of a single item would give a noisy step.
            self._epoch, self._batches = epoch, order.tensor_split(self.steps_per_epoch)
        return self._batches[index]
