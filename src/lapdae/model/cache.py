"""What is kept on disk between commands: embeddings, and small notes.

A missing or damaged file only costs time, and where nothing can be written the commands still work.
"""

import hashlib
import io
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from lapdae.data.shelf import Place, Shelf, release
from lapdae.outputs import replacing

MOST_BYTES = 2**33
MOST_NOTE_BYTES = 2**24  # in each folder of notes
_PART_ITEMS = 4096

Stamps = NDArray[np.uint64]
Records = NDArray[Any]  # each a stamp and a row; mapped, so that memory does not grow with their number


def cache_folder() -> Path:
    return Path(os.environ.get("LAPDAE_CACHE") or platformdirs.user_cache_dir("lapdae")).expanduser()


def cache_file(*key: object) -> Path:
    return cache_folder() / "embeddings" / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}.npy"


def note_file(folder: str, stamp: int) -> Path:
    return cache_folder() / folder / f"{stamp:016x}.json"


def recall_note(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def remember_note(path: Path, note: dict[str, Any]) -> None:
    _write(path, [json.dumps(note).encode()], MOST_NOTE_BYTES)


class Cache:
    """Rows of numbers, each under a stamp of the item that it came from: those in `file`, and those that are added."""

    def __init__(self, file: Path | None, dimensions: int) -> None:
        self._file, self._dtype = file, np.dtype([("stamp", "<u8"), ("row", "<f4", (dimensions,))])
        self._runs: list[tuple[Stamps, Records]] = []  # the first is the file's
        self._take_in(_recall(file, self._dtype))

    def holds(self, stamps: Stamps) -> NDArray[np.bool_]:
        return np.isin(stamps, self._stamps())

    def add(self, batches: Iterable[tuple[Stamps, NDArray[np.float32]]]) -> int:
        """Returns how many rows there were."""
        records = self._shelved(np.rec.fromarrays(list(batch), self._dtype) for batch in batches)
        self._take_in(records)
        return len(records)

    def records(self, stamps: Stamps) -> Records:
        for own, records in self._runs:
            if np.array_equal(own, stamps):
                return records
        return self._shelved(self._gathered(stamps))

    def save(self, stamps: Stamps) -> None:
        """Leave in the file whichever of `stamps` are held, and no others."""
        stamps = stamps[self.holds(stamps)]
        if self._file is None or np.array_equal(stamps, self._runs[0][0]):
            return
        header, layout = io.BytesIO(), {"descr": self._dtype.descr, "fortran_order": False, "shape": (len(stamps),)}
        np.lib.format.write_array_header_1_0(header, layout)
        _write(self._file, chain([header.getvalue()], (part.tobytes() for part in self._gathered(stamps))), MOST_BYTES)

    def _take_in(self, records: Records) -> None:
        self._runs.append((np.concatenate([part["stamp"].copy() for part in in_parts(records)]), records))

    def _stamps(self) -> Stamps:
        return np.concatenate([stamps for stamps, _ in self._runs])

    def _gathered(self, stamps: Stamps) -> Iterator[Records]:
        held = self._stamps()
        order = np.argsort(held)
        for places in _split(order[np.searchsorted(held, stamps, sorter=order)]):
            part = np.empty(len(places), self._dtype)
            for _, records in self._runs:
                own = (places >= 0) & (places < len(records))
                part[own], places = _taken(records, places[own]), places - len(records)
            yield part

    def _shelved(self, parts: Iterable[Records]) -> Records:
        shelf = Shelf()
        count = sum(shelf.put(part).shape[0] for part in parts)
        return shelf.view(Place(0, (count,), self._dtype)) if count else np.empty(0, self._dtype)


def in_parts(records: Records) -> Iterator[Records]:
    """Copies in memory, one at a time."""
    return (_taken(records, places) for places in _split(np.arange(len(records))))


def _split(places: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    return np.array_split(places, len(places) // _PART_ITEMS + 1)


def _taken(records: Records, places: NDArray[np.int64]) -> Records:
    part: Records = np.asarray(records).view(f"V{records.itemsize}")[places].view(records.dtype)  # as bytes is faster
    release(records.base)
    return part


def _recall(path: Path | None, dtype: np.dtype[Any]) -> Records:
    with suppress(OSError, ValueError, EOFError):
        if path is not None and (kept := np.load(path, mmap_mode="r")).dtype == dtype and kept.ndim == 1:
            return kept  # type: ignore[no-any-return]
    return np.empty(0, dtype)


def _write(path: Path, content: Iterable[bytes], most_bytes: int) -> None:
    """The oldest other files of its folder make room."""
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path) as scratch, scratch.open("wb") as file:
            file.writelines(content)
        for left in path.parent.glob(f".*{path.suffix}"):  # by a process that was killed while it wrote
            if left.stat().st_mtime < time.time() - 3600:
                left.unlink()
        used, ours = 0, path.parent.glob("[0-9a-f]" * len(path.stem) + ".*")
        for kept in sorted(ours, key=lambda kept: -kept.stat().st_mtime_ns):
            used += kept.stat().st_size
            if used > most_bytes and kept != path:
                kept.unlink()
