"""Embeddings kept on disk between searches, each under a stamp of the item that it came from."""

import hashlib
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import NDArray

from lapdae.outputs import replacing

MOST_BYTES = 2**31


def cache_file(*key: object) -> Path:
    folder = Path(os.environ.get("LAPDAE_CACHE") or platformdirs.user_cache_dir("lapdae")).expanduser()
    return folder / "embeddings" / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}.npz"


def recall(path: Path) -> dict[int, NDArray[np.float32]]:
    """Rows by stamp. A missing or damaged file only costs the time to embed again."""
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as kept:
        return dict(zip(kept["stamps"].tolist(), kept["rows"], strict=True))
    return {}


def remember(path: Path, rows: Mapping[int, NDArray[np.float32]]) -> None:
    """The oldest other files make room. Where nothing can be written, searches still work."""
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path) as scratch:
            np.savez(scratch, stamps=np.array(list(rows), np.uint64), rows=np.stack(list(rows.values())))
        used = 0
        for file in sorted(path.parent.glob("?" * 32 + ".npz"), key=lambda file: -file.stat().st_mtime_ns):
            used += file.stat().st_size
            if used > MOST_BYTES and file != path:
                file.unlink()
