"""From whatever a user gives as DATA to a source."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from lapdae.data.arrays import ArraySource, DatasetSource, load_arrays
from lapdae.data.axes import Expected
from lapdae.data.builtin import HOMES, load_builtin
from lapdae.data.folders import FolderSource
from lapdae.data.source import Source
from lapdae.errors import LapdaeError
from lapdae.outputs import PathLike

Array = NDArray[Any] | Tensor
Data = PathLike | Array | tuple[Array, Any] | Dataset[Any]


def open_data(
    data: Data, axes: str | None = None, expected: Expected | None = None, *, labelled: bool = False
) -> Source:
    """Open a path, a built-in set, an array, a pair `(x, y)` or a Dataset. Labels are read only if `labelled`."""
    x: Array
    y: Any
    if isinstance(data, str | os.PathLike):
        title, path = os.fspath(data), Path(data).expanduser()
        name, _, split = title.partition(":")
        if name in HOMES and not path.exists():
            (x, y), axes = load_builtin(name, split), "NCHW"
        elif not title or not path.exists():
            raise LapdaeError(f"{title or 'An empty path'} does not exist: check the path.")
        elif path.is_file() and path.suffix.lower() in (".npy", ".npz"):
            x, y = load_arrays(path, labelled=labelled)
        else:
            return FolderSource(path)
    elif isinstance(data, np.ndarray | Tensor):
        title, x, y = "the array", data, None
    elif isinstance(data, tuple) and len(data) == 2:
        title, (x, y) = "the array", data
    elif hasattr(data, "__len__") and hasattr(data, "__getitem__") and not hasattr(data, "keys"):
        return DatasetSource(data, axes, expected, labelled=labelled)
    else:
        raise LapdaeError(f"Cannot read a {type(data).__name__}: give a path, an array, a tensor or a sized Dataset.")
    return ArraySource(title, x, y if labelled else None, axes, expected)
