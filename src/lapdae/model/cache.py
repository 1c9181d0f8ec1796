"""Embeddings kept on disk between searches, each under a stamp of the item that it came from.

They are mapped rather than loaded, so a search's memory does not grow with the collection.
"""

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from lapdae.data.shelf import Place, Shelf
from lapdae.outputs import replacing

MOST_BYTES = 2**33

Records = NDArray[Any]  # of `record_type`


def record_type(dimensions: int) -> np.dtype[Any]:
    return np.dtype([("stamp", "<u8"), ("row", "<f4", (dimensions,))])


def cache_folder() -> Path:
    return Path(os.environ.get("LAPDAE_CACHE") or platformdirs.user_cache_dir("lapdae")).expanduser()


def cache_file(*key: object) -> Path:
    return cache_folder() / "embeddings" / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}.npy"


def recall(path: Path | None, dtype: np.dtype[Any]) -> Records:
    """A missing or damaged file only costs the time to embed again."""
    with suppress(OSError, ValueError, EOFError):
        if path is not None and (kept := np.load(path, mmap_mode="r")).dtype == dtype and kept.ndim == 1:
            return kept  # type: ignore[no-any-return]
    return np.empty(0, dtype)


def shelved(parts: Iterable[Records], dtype: np.dtype[Any]) -> Records:
    shelf, count = Shelf(), 0
    for part in parts:
        count += shelf.put(part).shape[0]
    return shelf.view(Place(0, (count,), dtype)) if count else np.empty(0, dtype)


def remember(path: Path, parts: Iterable[Records], dtype: np.dtype[Any], count: int) -> None:
    """The oldest other files make room. Where nothing can be written, searches still work."""
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": dtype.descr, "fortran_order": False, "shape": (count,)}
            )
            file.writelines(part.tobytes() for part in parts)
        for left in path.parent.glob(".*.npy"):  # by a process that was killed while it wrote
            if left.stat().st_mtime < time.time() - 3600:
                left.unlink()
        used = 0
        for kept in sorted(path.parent.glob("?" * 32 + ".np?"), key=lambda kept: -kept.stat().st_mtime_ns):
            used += kept.stat().st_size
            if used > MOST_BYTES and kept != path:
                kept.unlink()
