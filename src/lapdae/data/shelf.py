"""Decoded items in a scratch file, so that memory does not grow with their number."""

import math
import mmap
import tempfile
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lapdae.outputs import scratch_folder


class Place(NamedTuple):
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Shelf:
    """The file has no name and ends with the process, however that ends. So it can neither go stale nor be left."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(dir=scratch_folder(), buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._map: mmap.mmap | None = None
        self.size = 0

    def put(self, values: NDArray[Any]) -> Place:
        rest = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        with self._lock:
            start = self._file.seek(self.size + -self.size % values.dtype.alignment)
            while len(rest):
                rest = rest[self._file.write(rest.data) :]
            self.size = self._file.tell()
        return Place(start, values.shape, values.dtype)

    def view(self, place: Place) -> NDArray[Any]:
        """Read only. Nothing is loaded until it is looked at. Keep places and not views, which hold a map open."""
        if self._map is None or len(self._map) < place.start + math.prod(place.shape) * place.dtype.itemsize:
            self._map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(place.shape, place.dtype, self._map, place.start)

    def release(self) -> None:
        release(self._map)


def release(mapped: object) -> None:
    """Leave the pages that were read from a mapped file to the system's cache, or they count as this process's."""
    if isinstance(mapped, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        mapped.madvise(mmap.MADV_DONTNEED)
