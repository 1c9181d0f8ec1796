"""What every form of DATA looks like from above."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lapdae.data.axes import Form
from lapdae.data.decoding import Stored, UnusableItemError, Wanted
from lapdae.errors import LapdaeError

T = TypeVar("T")

_MOST_MARKS = 256  # where every item would have to be read


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str


class Source(ABC):
    """Named items, perhaps labelled, that are read only when asked for."""

    tile: int | None = None  # the side of the tiles, if the items are cut from larger ones
    label_fault: str | None = None
    why_unlabelled = "has no label"

    def __init__(self, title: str, form: Form, names: Sequence[str], labels: Sequence[str | None] | None) -> None:
        self.title, self.form = title, form
        self.names = names
        self.labels = [None] * len(names) if labels is None else labels
        self.masks: dict[int, Path] = {}  # these three by row
        self.boxes: dict[int, Path] = {}
        self.stored: dict[int, Stored] = {}  # once decoded
        self._reasons: dict[str, str] = {}
        self._lost: set[int] = set()

    def __len__(self) -> int:
        return len(self.names)

    @property
    def count(self) -> int:
        """How many items are not known to be unusable."""
        return len(self) - len(self._lost)

    @property
    def skipped(self) -> list[Skipped]:
        return [Skipped(name, reason) for name, reason in sorted(self._reasons.items())]

    def is_usable(self, row: int) -> bool:
        return self.names[row] not in self._reasons

    def why_unusable(self, row: int) -> str:
        return self._reasons[self.names[row]]

    def unusable_rows(self) -> list[tuple[int, str]]:
        return sorted((row, self.why_unusable(row)) for row in self._lost)

    def skip(self, row: int, reason: str) -> None:
        self._lost.add(row)
        self._reasons[self.names[row]] = reason

    def pass_over(self, name: str, reason: str) -> None:
        """Account for something that is not among the rows."""
        self._reasons[name] = reason

    def files(self) -> Iterator[Path]:
        return iter(())

    def stamps(self) -> Sequence[int]:
        """For each row, a number that changes when its item does."""
        raise NotImplementedError("only data that is named by a path is stamped")

    def digest(self, row: int) -> int:
        """The same number for copies of one item, here or in another source, and for the parts of one."""
        items = self.read([row], lambda raw: raw[0].numpy(), None)[1]
        return digest_of(items[0]) if items else stamp_of(self.title, row)

    def marks(self) -> dict[int, str]:
        """Numbers that differ between two versions of the data, with the names that they stand for."""
        rows = range(0, len(self), len(self) // _MOST_MARKS + 1)
        return {stamp_of(row, self.digest(row)): self.names[row] for row in rows}

    def nothing_usable(self) -> LapdaeError:
        names = set(self.names)
        first = min(self.skipped, key=lambda item: item.name not in names)
        return LapdaeError(f"Nothing in {self.title} can be used. For example, {first.name}: {first.reason}")

    @abstractmethod
    def read(self, rows: Sequence[int], convert: Callable[[Tensor], T], wanted: Wanted) -> tuple[list[int], list[T]]:
        """Pass the items at `rows` to `convert`, in one or more batches `(items, channels, *axes)` of their own type.

        Returns the rows that could be read, in order, and the converted batches.
        """


class ItemSource(Source):
    """Items that come one at a time and may differ in size, read by threads."""

    threads = min(os.cpu_count() or 1, 8)

    @abstractmethod
    def item(self, row: int, wanted: Wanted) -> Tensor:
        """One item as `(channels, *axes)`."""

    def read(self, rows: Sequence[int], convert: Callable[[Tensor], T], wanted: Wanted) -> tuple[list[int], list[T]]:
        def attempt(row: int) -> T | UnusableItemError:
            try:
                return convert(self.item(row, wanted)[None])  # converted here, so full-size items never pile up
            except UnusableItemError as error:
                return UnusableItemError(str(error))  # a fresh one, whose traceback holds no pixels

        kept, batches = [], []
        with ThreadPoolExecutor(self.threads) as pool:
            for row, result in zip(rows, (pool.map if len(rows) > 1 else map)(attempt, rows), strict=True):
                if isinstance(result, UnusableItemError):
                    self.skip(row, str(result))
                else:
                    kept.append(row)
                    batches.append(result)
        return kept, batches


def stamp_of(*facts: object, content: bytes = b"") -> int:
    return int.from_bytes(hashlib.blake2b(ascii(facts).encode() + content, digest_size=8).digest())


def digest_of(item: NDArray[Any]) -> int:
    return stamp_of(item.shape, item.dtype.str, content=item.tobytes())


def as_tensor(values: ArrayLike | Tensor) -> Tensor:
    """Numbers in their own type, whatever their byte order, strides or device."""
    if isinstance(values, Tensor):
        return values.detach().cpu()
    array = np.asarray(values)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
