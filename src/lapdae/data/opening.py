"""From whatever a user gives as DATA to a source."""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from lapdae.data import tables
from lapdae.data.arrays import ArraySource, DatasetSource, load_arrays
from lapdae.data.axes import Expected
from lapdae.data.builtin import HOMES, load_builtin
from lapdae.data.decoding import UnusableItemError
from lapdae.data.folders import open_folder, open_voc, voc_home
from lapdae.data.listing import open_listing, path_columns
from lapdae.data.series import open_series
from lapdae.data.source import Source
from lapdae.errors import LapdaeError
from lapdae.outputs import PathLike, refuse_inputs

Array = NDArray[Any] | Tensor
Data = PathLike | Array | tuple[Array, Any] | Dataset[Any]


def open_data(
    data: Data,
    axes: str | None = None,
    expected: Expected | None = None,
    *,
    labelled: bool | Literal["if usable"] = False,
    out: PathLike | None = None,
) -> Source:
    """Open a path, a built-in set, an array, a pair `(x, y)` or a Dataset.

    Labels are there only if `labelled`. `out` is where the result will go, which must not be one of the items.
    """
    if labelled == "if usable":
        try:
            return open_data(data, axes, expected, labelled=True, out=out)
        except LapdaeError as error:  # if more than the labels is at fault, it is raised again
            source = open_data(data, axes, expected, out=out)
            source.label_fault = str(error)
            return source
    if isinstance(data, str | os.PathLike):
        source = _open_path(os.fspath(data), axes, expected, labelled)
    elif isinstance(data, np.ndarray | Tensor):
        source = ArraySource("the array", data, None, axes, expected)
    elif isinstance(data, tuple) and len(data) == 2:
        source = ArraySource("the array", data[0], data[1] if labelled else None, axes, expected)
    elif hasattr(data, "__len__") and hasattr(data, "__getitem__") and not hasattr(data, "keys"):
        source = DatasetSource(data, axes, expected, labelled=labelled)
    else:
        raise LapdaeError(f"Cannot read a {type(data).__name__}: give a path, an array, a tensor or a sized Dataset.")
    if expected and expected.form and expected.form.kind == "sound" and source.form.kind != "sound":
        raise LapdaeError(f"The model learned from sound, and {source.title} has no sample rate: give sound files.")
    if out is not None:
        refuse_inputs([out], source.files())
    if not labelled:
        source.labels = [None] * len(source)
    return source


def _open_path(title: str, axes: str | None, expected: Expected | None, labelled: bool) -> Source:
    path, split = Path(title).expanduser(), ""
    if not title or not path.exists():
        name, colon, split = title.rpartition(":") if ":" in title else (title, "", "")
        path = Path(name).expanduser()
        if name in HOMES:
            return ArraySource(title, *load_builtin(name, split), "NCHW", expected)
        if not (name and colon and path.is_dir()):
            raise LapdaeError(f"{title or 'An empty path'} does not exist: check the path.")
    if path.is_dir() and (home := voc_home(path)):
        return open_voc(path, home, split, expected, labelled=labelled)
    if split:
        raise LapdaeError(f"{path} has no JPEGImages folder, so it has no split '{split}': give the folder alone.")
    if path.is_file() and path.suffix.lower() in (".npy", ".npz"):
        return ArraySource(title, *load_arrays(path, labelled=labelled), axes, expected)
    if not (path.is_file() and path.suffix.lower() in tables.SUFFIXES):
        return open_folder(path, axes, expected)
    try:
        table = tables.Table(path)
        if path_columns(table):
            return open_listing(table, axes, expected, labelled=labelled)
        return open_series(table, axes, expected, labelled=labelled)
    except UnusableItemError as error:
        raise LapdaeError(f"{path} {str(error).rstrip('.')}{'' if str(error).endswith('?') else '.'}") from error
