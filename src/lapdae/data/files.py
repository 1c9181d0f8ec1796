"""Files as a source, one item each: which kind they are, and the decoder for it."""

import hashlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lapdae.config import Kind
from lapdae.data import images, sound, tables, tiff, video
from lapdae.data.arrays import one_item
from lapdae.data.axes import Expected, Form
from lapdae.data.decoding import Decoded, UnusableItemError, Wanted, check_size, decoding
from lapdae.data.series import read_recording
from lapdae.data.source import ItemSource, as_tensor, stamp_of
from lapdae.errors import LapdaeError

T = TypeVar("T")

_SUFFIXES = {
    "video": video.SUFFIXES,
    "sound": sound.SUFFIXES,
    "images": images.SUFFIXES | tiff.SUFFIXES,
    "arrays": {".npy"},
    "tables": tables.SUFFIXES,
}
FAMILIES = {suffix: family for family, suffixes in _SUFFIXES.items() for suffix in suffixes}

_FITTING: dict[Kind, tuple[str, ...]] = {
    "image": ("images", "arrays"),
    "sound": ("sound",),
    "series": ("tables", "arrays"),
    "volume": ("images", "arrays", "video"),
    "video": ("video", "arrays", "images"),
}
_SURVEYED_FILES = 64
_LARGE_BYTES = 2**26


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 - a Path for each file is slow


class FileSource(ItemSource):
    """The files of one family, out of `labels`' paths from `root`. The others, and those in `unusable`, are named."""

    def __init__(
        self,
        title: str,
        root: Path,
        labels: Mapping[str, str | None],
        unusable: Mapping[str, str],
        axes: str | None,
        expected: Expected | None,
    ) -> None:
        self._root, self._axes, self._expected = root, axes, expected
        self._one_large_file = threading.Lock()
        families = {name: FAMILIES.get(suffix_of(name)) for name in labels}
        form = expected and expected.form
        self.family = _main_family(title, Counter(families.values()), form, unusable)
        self.names = [name for name, family in families.items() if family == self.family]
        super().__init__(title, form or self._survey(), self.names, [labels[name] for name in self.names])
        for name, family in families.items():
            if family != self.family:
                other = f"is left out because the items here are {self.family}, not {family}"
                self.pass_over(name, other if family else "not a kind of file that lapdae reads")
        for name, reason in unusable.items():
            self.pass_over(name, reason)

    def path(self, row: int) -> Path:
        return self._root / self.names[row]

    def files(self) -> Iterator[Path]:
        yield from map(self.path, range(len(self)))
        yield from self.masks.values()
        yield from self.boxes.values()

    def stamps(self) -> Sequence[int]:
        def stamp(name: str) -> int:
            with suppress(OSError):
                file = os.stat(os.path.join(self._root, name))  # noqa: PTH116, PTH118 - a Path for each file is slow
                # A copying tool can put back the time of the last write, but not that of the last change.
                return stamp_of(name, self._axes, file.st_size, file.st_mtime_ns, file.st_ctime_ns)
            return stamp_of(name)

        return list(map(stamp, self.names))

    def digest(self, row: int) -> int:
        with suppress(OSError), self.path(row).open("rb") as file:
            return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])
        return stamp_of(self.title, row)

    def marks(self) -> dict[int, str]:
        """Of every file. They outlast a move to another place, if that keeps the times."""
        marks = {}
        for row, name in enumerate(self.names):
            with suppress(OSError):
                files = [os.stat(os.path.join(self._root, name))]  # noqa: PTH116, PTH118
                files += [paths[row].stat() for paths in (self.masks, self.boxes) if row in paths]
                marks[stamp_of(name, *((file.st_size, file.st_mtime_ns) for file in files))] = name
        return marks

    def item(self, row: int, wanted: Wanted) -> Tensor:
        path = self.path(row)
        with decoding(path), self._one_large_file if path.stat().st_size > _LARGE_BYTES else nullcontext():
            values, stored = self._decode(path, wanted)
        if stored is not None:
            self.stored[row] = stored
        return as_tensor(values)

    def _decode(self, path: Path, wanted: Wanted) -> Decoded:
        if self.family == "sound":
            assert self.form.sample_rate is not None
            return sound.read_sound(path, self.form.sample_rate)
        if self.family == "video":
            return video.read_video(path, every_frame=wanted is None)
        if self.family == "tables":
            return Decoded(read_recording(path, self.form.channel_names)[0])
        if self.family == "arrays":
            return Decoded(self._array(path)[0])
        if suffix_of(path.name) in tiff.SUFFIXES:
            return tiff.read_tiff(path, volume=self.form.kind != "image")
        return images.read_image(path, wanted if self.form.kind == "image" else None)

    def _array(self, path: Path) -> tuple[NDArray[Any], Kind]:
        values = np.load(path, mmap_mode="r", allow_pickle=False)
        check_size(values.nbytes)
        return one_item(values, self._axes, self._expected)

    def _survey(self) -> Form:
        if self.family == "sound":
            # The lower quartile: bands that only some recorders reach would tell recorders apart, not sounds.
            rates = sorted(self._sampled(sound.sample_rate_of)) or [1]
            return Form("sound", sample_rate=rates[len(rates) // 4])
        if self.family == "tables":
            return Form("series", channel_names=_commonest(self._sampled(lambda path: read_recording(path)[1], 5), ()))
        if self.family == "arrays":
            return Form(_commonest(self._sampled(lambda path: self._array(path)[1]), "image"))
        if self.family == "video":
            return Form("video")
        if self._axes is not None:
            return Form("volume" if set(self._axes.upper()) & set("DT") else "image")
        flat = tiff.Pages(1, False)
        pages = self._sampled(lambda path: tiff.pages_of(path) if suffix_of(path.name) in tiff.SUFFIXES else flat)
        return Form("volume" if tiff.are_volumes(pages) else "image")

    def _sampled(self, look: Callable[[Path], T], count: int = _SURVEYED_FILES) -> list[T]:
        """What `look` finds in `count` readable files, spread over all of them."""
        found: list[T] = []
        step = len(self.names) // count or 1
        for name in (name for start in range(step) for name in self.names[start::step]):
            with suppress(UnusableItemError), decoding(self._root / name):
                found.append(look(self._root / name))
            if len(found) == count:
                break
        return found


def _main_family(title: str, counts: Counter[str | None], form: Form | None, unusable: Mapping[str, str]) -> str:
    """The commonest that fits. Tables and arrays count less, because they often accompany the items."""
    fitting = [family for family in (_FITTING[form.kind] if form else _SUFFIXES) if counts[family]]
    if fitting:
        return max(fitting, key=lambda family: counts[family] * (0.4 if family in ("tables", "arrays") else 1))
    if form and (held := [family for family in counts if family]):
        raise LapdaeError(f"{title} holds {held[0]}, but the model learned from {form.kind} data: use another model.")
    for name, reason in unusable.items():
        raise LapdaeError(f"Nothing in {title} can be used. For example, {name}: {reason}")
    raise LapdaeError(f"Nothing to read in {title}: give a .npz file, or files ending in {' '.join(sorted(FAMILIES))}")


def _commonest(found: Sequence[T], otherwise: T) -> T:
    return Counter(found).most_common(1)[0][0] if found else otherwise
