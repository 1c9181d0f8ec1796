"""The processes that torchrun started, working as one. Only tensors and JSON pass between them."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import safetensors.torch
import torch
import torch.distributed as dist
from torch import Tensor

from lapdae.data.reader import Reader
from lapdae.data.source import Source
from lapdae.errors import LapdaeError
from lapdae.training.hardware import detect

T = TypeVar("T")


class LostProcessError(LapdaeError):
    """Another process of the team has died."""


@dataclass(frozen=True)
class Team:
    """Every method but `share` waits for all the processes, which must call the same ones in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, parts: Sequence[T]) -> Sequence[T]:
        return parts[self.rank :: self.size]

    def gather(self, facts: Any, tensors: Sequence[Tensor] = ()) -> list[tuple[Any, Sequence[Tensor]]]:
        """What each process gave, in order of rank."""
        if self.size == 1:
            return [(facts, tensors)]
        named = {str(at): tensor.detach().cpu().contiguous().clone() for at, tensor in enumerate(tensors)}
        named["facts"] = _as_bytes(json.dumps(facts).encode())
        packed, lengths = _as_bytes(safetensors.torch.save(named)), torch.zeros(self.size, dtype=torch.long)
        lengths[self.rank] = len(packed)
        self.add_up(lengths)
        gathered: list[tuple[Any, Sequence[Tensor]]] = []
        for rank, length in enumerate(lengths.tolist()):
            message = packed if rank == self.rank else torch.empty(length, dtype=torch.uint8)
            with _talking():
                dist.broadcast(message, rank)
            theirs = safetensors.torch.load(message.numpy().tobytes())
            their_facts = json.loads(theirs.pop("facts").numpy().tobytes())
            gathered.append((their_facts, [theirs[str(at)] for at in range(len(theirs))]))
        return gathered

    def agreed(self, facts: Any) -> Any:
        """The leader's, for whatever depends on a clock or a disk."""
        return self.gather(facts)[0][0]

    def any(self, mine: bool) -> bool:
        if self.size > 1:
            self.add_up(votes := torch.tensor([int(mine)]))
            return bool(votes)
        return mine

    @torch.no_grad()
    def follow(self, tensors: Iterable[Tensor]) -> None:
        """Take the leader's values. Two processors need not round alike, nor give an eigenvector the same sign."""
        for tensor in tensors if self.size > 1 else ():
            dense = tensor.contiguous()
            with _talking():
                dist.broadcast(dense, 0)
            tensor.copy_(dense)

    def add_up(self, tensor: Tensor) -> None:
        with _talking():
            dist.all_reduce(tensor)

    def pool_skips(self, source: Source) -> list[tuple[int, str]]:
        """Let every process know of the items that any has found unusable, and list them."""
        for theirs, _ in self.gather(source.unusable_rows()):
            for row, reason in theirs:
                source.skip(row, reason)
        return source.unusable_rows()

    def each_batch(
        self,
        reader: Reader,
        task: str,
        work: Callable[[int, Tensor], Sequence[Tensor]],
        groups: Sequence[Sequence[int]],
    ) -> Iterator[tuple[list[int], Sequence[Tensor]]]:
        """The usable rows of each group and `work(number of the group, its items)`, in order, on every process.

        Each group is read and worked on by one process alone, so nothing is padded or counted twice.
        """
        source, found = reader.source, False
        mine = self.share([*groups, *[()] * (-len(groups) % self.size)])  # every process takes as many turns
        for turn, batch in enumerate(reader.in_turn(task, mine)):
            results = work(turn * self.size + self.rank, batch.x) if batch.rows else []
            reasons = [(row, source.why_unusable(row)) for row in set(mine[turn]).difference(batch.rows)]
            for (rows, their_reasons), theirs in self.gather((batch.rows, reasons), results):
                for row, reason in their_reasons:
                    source.skip(row, reason)
                if rows:
                    found = True
                    yield rows, theirs
        if groups and not found:
            raise source.nothing_usable()


_ALONE = Team()
_team: ContextVar[Team] = ContextVar("team", default=_ALONE)


def team() -> Team:
    return _team.get()


@contextmanager
def teamwork() -> Iterator[Team]:
    """Inside this block, the processes of `torchrun` share each job. All must make the same calls on the same data."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield _ALONE
        return
    device = detect().device
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with _talking():
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    token = _team.set(Team(dist.get_rank(), dist.get_world_size()))
    try:
        yield team()
        team().agreed(None)  # none leaves before the leader has written
    finally:
        _team.reset(token)
        dist.destroy_process_group()


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LostProcessError(
            "Another process of this job has stopped, or cannot be reached: start them all again, with --resume."
        ) from error


def _as_bytes(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
