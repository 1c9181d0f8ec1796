"""Where preprocessed items wait between passes: on the GPU if all of them fit, and otherwise in a scratch file."""

import math
import os
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lapdae.data.shelf import Place, Shelf
from lapdae.data.source import ItemSource, Source
from lapdae.errors import LapdaeError
from lapdae.outputs import scratch_room

_MOST_GIGABYTES = 32


class OnDevice:
    def __init__(self, items: int, shape: tuple[int, ...], device: torch.device) -> None:
        self._items, self._held, self.count = torch.empty((items, *shape), device=device), np.zeros(items, bool), 0

    def __contains__(self, row: int) -> bool:
        return bool(self._held[row])

    def put(self, rows: list[int], x: Tensor) -> None:
        if rows:
            self._items[rows], self._held[rows] = x.to(self._items.device), True
            self.count += len(rows)

    def get(self, rows: list[int]) -> Tensor:
        return self._items[rows]


class OnDisk:
    """Takes items until `room` bytes are used, or the disk is full. The others are decoded each time."""

    def __init__(self, items: int, shape: tuple[int, ...], room: float) -> None:
        self._shape, self._room, self.count = shape, room, 0
        self._starts, self._shelf = np.full(items, -1), Shelf()

    def __contains__(self, row: int) -> bool:
        return bool(self._starts[row] >= 0)

    def put(self, rows: list[int], x: Tensor) -> None:
        if rows and self._shelf.size + x.nbytes <= self._room:
            try:
                self._starts[rows] = self._shelf.put(x.numpy()).start + x[0].nbytes * np.arange(len(rows))
                self.count += len(rows)
            except OSError:
                self._room = 0

    def get(self, rows: Sequence[int]) -> Tensor:
        x = np.empty((len(rows), *self._shape), np.float32)
        for at, row in enumerate(rows):
            x[at] = self._shelf.view(Place(int(self._starts[row]), self._shape, x.dtype))
        self._shelf.release()
        return torch.from_numpy(x)


def keeper_for(source: Source, shape: tuple[int, ...], device: torch.device) -> OnDevice | OnDisk | None:
    """On a CPU, an array is read as fast as a copy of it would be."""
    if device.type == "cuda" and 4 * len(source) * math.prod(shape) < torch.cuda.mem_get_info(device)[0] / 3:
        return OnDevice(len(source), shape, device)
    if not isinstance(source, ItemSource):
        return None
    try:
        limit = float(os.environ.get("LAPDAE_SCRATCH_GB") or _MOST_GIGABYTES) * 1e9
    except ValueError as error:
        raise LapdaeError("LAPDAE_SCRATCH_GB must be a number of gigabytes, such as 8.") from error
    return OnDisk(len(source), shape, min(limit, scratch_room() / 4))
