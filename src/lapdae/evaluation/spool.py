"""Rows of features kept on disk, so that a probe's memory does not grow with items x features."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import torch
from torch import Tensor

from lapdae.outputs import check_room, scratch_folder

_IN_MEMORY_BYTES = 2**26


class Spool:
    """Standardised rows in bfloat16, which widens several times faster than float16, read back in order."""

    def __init__(self, file: IO[bytes], dimensions: int, room: int) -> None:
        self._file, self.dimensions, self.room = file, dimensions, room
        self.count = 0

    def append(self, rows: Tensor) -> None:
        self._file.seek(2 * self.count * self.dimensions)
        self._file.write(rows.bfloat16().cpu().contiguous().view(torch.uint8).numpy().data)
        self.count += len(rows)

    def chunks(self, length: int, device: torch.device) -> Iterator[Tensor]:
        """Every row, `length` at a time, in float32. Each chunk overwrites the last."""
        self._file.seek(0)
        stored = torch.empty((min(length, self.count), self.dimensions), dtype=torch.bfloat16)
        widened = torch.empty(stored.shape, device=device)
        for start in range(0, self.count, length):
            part = stored[: self.count - start]
            self._file.readinto(part.view(torch.uint8).numpy().data)  # type: ignore[attr-defined]
            yield widened[: len(part)].copy_(part)


@contextmanager
def spooling(dimensions: int, items: int) -> Iterator[Spool]:
    """Room for `items` rows, checked before the work of computing them."""
    check_room(2 * dimensions * items, "The probe")
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=scratch_folder()) as file:
        yield Spool(file, dimensions, items)
