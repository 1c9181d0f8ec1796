"""Arrays, tensors, NumPy files and torch datasets as sources."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lapdae.config import Kind
from lapdae.data.axes import Expected, Form, kind_of, resolve_axes, resolve_item_axes
from lapdae.data.decoding import UnusableItemError, Wanted, check_size
from lapdae.data.shelf import release
from lapdae.data.source import ItemSource, Source, as_tensor, digest_of, stamp_of
from lapdae.errors import LapdaeError

T = TypeVar("T")

_VALUES_AT_ONCE = 2**24
_READ_AHEAD = 2**16  # bytes that the system maps around each one that is read
_MOST_ARCHIVE_BYTES = 2**33


class ArraySource(Source):
    """Items of one shape, read by one index operation. Names are row numbers."""

    _any_read = False
    _digested = 0

    def __init__(self, title: str, x: Any, y: Any, axes: str | None, expected: Expected | None) -> None:
        self._mapped = x.base if isinstance(x, np.memmap) and x.mode == "r" else None
        self._file = Path(x.filename) if self._mapped is not None and x.filename else None
        x = _as_array(x)
        if x.dtype.kind not in "buif" or x.size == 0:
            raise LapdaeError(f"{title} must hold real numbers, but is a {x.dtype} array of shape {x.shape}.")
        axes = resolve_axes(x.shape, axes, expected)
        self.array, self.axes, self.items = x, axes, channels_first(x, axes)
        labels = None if y is None else _label_texts(title, _as_array(y), len(self.items))
        super().__init__(title, Form(kind_of(axes)), [str(row) for row in range(len(self.items))], labels)

    def read(self, rows: Sequence[int], convert: Callable[[Tensor], T], wanted: Wanted) -> tuple[list[int], list[T]]:
        step = max(1, _VALUES_AT_ONCE // self.items[0].size)
        try:
            check_size(self.items[0].nbytes)
            batches = [convert(as_tensor(self.items[list(rows[at : at + step])])) for at in range(0, len(rows), step)]
        except UnusableItemError as error:
            if not self._any_read:
                raise LapdaeError(f"Each item of {self.title} {error}.") from error
            for row in rows:
                self.skip(row, str(error))
            return [], []
        self._any_read = True
        release(self._mapped)
        return list(rows), batches

    def digest(self, row: int) -> int:
        digest = digest_of(self.items[row])
        self._digested += self.items[row].nbytes + _READ_AHEAD
        if self._digested > _VALUES_AT_ONCE:
            release(self._mapped)
            self._digested = 0
        return digest

    def stamps(self) -> Sequence[int]:
        return list(map(self.digest, range(len(self))))

    def marks(self) -> dict[int, str]:
        """Of every value, in runs of items. A very large file is known by its size and time instead."""
        if self._file is not None and self.array.nbytes > _MOST_ARCHIVE_BYTES:
            return {stamp_of((status := self._file.stat()).st_size, status.st_mtime_ns): "0 or later"}
        step, marks = len(self) // 4096 + 1, {}
        for start in range(0, len(self), step):
            marks[stamp_of(start, digest_of(self.items[start : start + step]))] = f"{start}{' or later' * (step > 1)}"
            release(self._mapped)
        return marks


class UnevenSource(ItemSource):
    """Series `(channels, steps)` of different lengths."""

    threads = 1

    def __init__(self, title: str, items: Sequence[NDArray[Any]]) -> None:
        self.items = items
        super().__init__(title, Form("series"), [str(row) for row in range(len(items))], None)

    def item(self, row: int, wanted: Wanted) -> Tensor:
        return as_tensor(self.items[row])

    def stamps(self) -> Sequence[int]:
        return list(map(digest_of, self.items))

    def marks(self) -> dict[int, str]:
        return {stamp_of(row, stamp): str(row) for row, stamp in enumerate(self.stamps())}


class DatasetSource(ItemSource):
    """A map-style torch Dataset whose items are `x` or `(x, label)`."""

    threads = 1  # the caller's code need not be thread-safe

    def __init__(self, dataset: Any, axes: str | None, expected: Expected | None, *, labelled: bool) -> None:
        if len(dataset) == 0:
            raise LapdaeError("The dataset is empty: give it at least one item.")
        self._dataset, self._axes, self._expected = dataset, axes, expected
        labels = self._labels() if labelled else None
        super().__init__("the dataset", Form(self._kind()), [str(row) for row in range(len(dataset))], labels)

    def item(self, row: int, wanted: Wanted) -> Tensor:
        return as_tensor(one_item(self._entry(row)[0], self._axes, self._expected)[0])

    def _kind(self) -> Kind:
        for row in range(len(self._dataset)):
            with suppress(UnusableItemError):
                return one_item(self._entry(row)[0], self._axes, self._expected)[1]
        return "image"  # reading will name what is wrong with each item

    def _entry(self, row: int) -> Sequence[Any]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(row)  # so that random transforms repeat
            try:
                entry = self._dataset[row]
            except OSError as error:
                raise UnusableItemError(f"cannot be read: {error}") from error
        return entry if isinstance(entry, tuple | list) else (entry,)

    def _labels(self) -> list[str | None]:
        """By name where the dataset has `classes`, as torchvision's do: two folders may number them differently."""
        names = getattr(self._dataset, "classes", None)
        labels: list[str | None] = []
        for row in range(len(self._dataset)):
            try:
                entry = self._entry(row)
            except UnusableItemError:
                entry = ()
            label = _label_texts("The dataset", _as_array(entry[1])[None], 1)[0] if len(entry) > 1 else None
            labels.append(str(names[int(label)]) if names is not None and label and label.isdigit() else label)
        return labels


def one_item(values: Any, axes: str | None, expected: Expected | None) -> tuple[NDArray[Any], Kind]:
    """An array that is a single item, as `(channels, *axes)`."""
    x = _as_array(values)[None]
    if x.dtype.kind not in "buif" or x.size == 0:
        raise UnusableItemError("is not an array of numbers")
    axes = resolve_item_axes(x.shape[1:], axes, expected)
    return channels_first(x, axes)[0], kind_of(axes)


def load_arrays(path: Path, *, labelled: bool) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The items of a `.npy` (memory-mapped) or `.npz` file, and its labels if it has any."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded, None
        with loaded:
            if "x" not in loaded:
                found = ", ".join(loaded.files) or "nothing"
                raise LapdaeError(f"{path} has no array named x (it has {found}): save it with np.savez(file, x=...).")
            if max(member.file_size for member in loaded.zip.infolist()) > _MOST_ARCHIVE_BYTES:
                raise LapdaeError(
                    f"{path} unpacks to more than the limit of {_MOST_ARCHIVE_BYTES >> 30} GiB: "
                    "save x as a .npy file, which is read as needed."
                )
            return loaded["x"], loaded.get("y") if labelled else None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise LapdaeError(
            f"{path} is damaged, or holds Python objects: save plain numeric or text arrays with np.save or np.savez."
        ) from error


def _as_array(values: Any) -> NDArray[Any]:
    if isinstance(values, Tensor):
        return (values.float() if values.is_floating_point() and values.itemsize < 4 else values).numpy(force=True)
    return np.asarray(values)


def channels_first(x: NDArray[Any], axes: str) -> NDArray[Any]:
    """A view of `x` as `(items, channels, *axes)`."""
    for letter in "NC":
        if letter not in axes:
            x, axes = x[None], letter + axes
    return np.moveaxis(x, [axes.index("N"), axes.index("C")], [0, 1])


def _label_texts(title: str, y: NDArray[Any], count: int) -> list[str | None]:
    """Labels as text, so that classes are matched by name: 1 and 1.0 are one class, and NaN is no label."""
    if y.shape not in ((count,), (count, 1)):
        raise LapdaeError(f"{title} has {count} items but labels of shape {y.shape}: give one label for each item.")
    if y.dtype.kind == "S":
        y = np.char.decode(y, "utf-8", "backslashreplace")
    labels = y.reshape(count).tolist()
    whole = [int(label) if isinstance(label, float) and label.is_integer() else label for label in labels]
    return [None if label in (None, "") or label != label else str(label) for label in whole]
