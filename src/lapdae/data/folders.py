"""Image files as a source: one file, or a folder searched recursively."""

import os
from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from lapdae.data.images import SUFFIXES, read_image
from lapdae.data.source import ItemSource, as_tensor
from lapdae.errors import LapdaeError

# Companions of a data set that nobody means as items. Anything else that is not read gets named.
_SIDE_SUFFIXES = {".txt", ".md", ".markdown", ".json", ".xml", ".xmp", ".ini", ".db", ".log", ".safetensors", ".html"}


class FolderSource(ItemSource):
    """Names are paths relative to the folder; labels are the names of its first-level sub-folders."""

    def __init__(self, path: Path) -> None:
        self._root = path if path.is_dir() else path.parent
        unread: dict[str, str] = {}
        names = []
        for name in sorted(_walk(path, "", frozenset(), unread)) if path.is_dir() else [path.name]:
            suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122 - a Path for each file is slow
            if suffix in SUFFIXES:
                names.append(name)
            elif suffix not in _SIDE_SUFFIXES:
                unread[name] = "not a kind of image file that lapdae reads"
        if not names:
            kinds = " ".join(sorted(SUFFIXES))
            raise LapdaeError(f"No images in {path}: give a .npy or .npz file, or a folder with any of {kinds}")
        super().__init__(str(path), names, [name.split("/")[0] if "/" in name else None for name in names])
        self._reasons.update(unread)

    def item(self, row: int, side: int) -> Tensor:
        return as_tensor(read_image(self._root / self.names[row], side)).movedim(-1, 0)


def _walk(folder: Path, prefix: str, above: frozenset[Path], unread: dict[str, str]) -> Iterator[str]:
    """Every visible file. Links are followed, except back into a folder above."""
    real = folder.resolve()
    if real in above:
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        if not prefix:
            raise
        unread[prefix] = f"cannot be listed: {error.strerror}"
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real}, unread)
        elif entry.is_file():
            yield prefix + entry.name
        else:
            unread[prefix + entry.name] = "a broken link, or not a regular file"
