"""From a model and data to restored copies of the data."""

import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lapdae.data import tables
from lapdae.data.arrays import ArraySource, channels_first
from lapdae.data.decoding import UnusableItemError
from lapdae.data.files import FileSource
from lapdae.data.opening import Data
from lapdae.data.source import Source
from lapdae.data.writing import write_like, write_table_like
from lapdae.errors import LapdaeError
from lapdae.model.model import Model, load, warn_of
from lapdae.model.restoring import each_restored
from lapdae.outputs import PathLike, check_output, check_outputs, inside, replacing


def denoise(
    model: Model | PathLike, data: Data, *, out: PathLike | None = None, axes: str | None = None, force: bool = False
) -> Any:
    """Write each item's reconstruction under the folder `out`, in the item's own format, and return a summary.

    Without `out`, return the reconstructions: an array like `data` if it is one, and otherwise a dict by name of
    arrays `(channels, *axes)`.
    """
    start, given, model = time.perf_counter(), model, load(model)
    source, expected = model.reader(data, axes, tile=0).source, model.description.preprocessing.expected
    if isinstance(source, FileSource) and source.family in ("sound", "video"):
        raise LapdaeError(
            f"A model sees too little of {source.family} files to write them back: "
            "train a denoiser on the waveforms or frames as arrays, and restore those."
        )
    if out is None:
        result = (
            _whole_array(model, source)
            if isinstance(source, ArraySource) and not _is_table(data)
            else _by_name(model, source)
        )
        warn_of(source.skipped)
        return result

    folder, title = Path(out).expanduser(), Path(source.title)
    if isinstance(source, FileSource):
        paths = check_outputs([folder / inside(name) for name in source.names], source.files(), force=force)
        for row, values in each_restored(model, source):
            try:
                write_like(source.path(row), paths[row], values, axes, expected)
            except UnusableItemError as error:
                source.skip(row, str(error))
    elif _is_table(data):
        path = check_output(folder / title.name, force=force, inputs=[given, data])
        write_table_like(title, path, _by_name(model, source).get, axes, expected)
    elif isinstance(source, ArraySource):
        path = check_output(folder / f"{title.stem.replace(':', '-')}.npy", force=force, inputs=[given, data])
        with replacing(path) as scratch:
            _whole_array(
                model, source, np.lib.format.open_memmap(scratch, "w+", source.array.dtype, source.array.shape)
            )
    else:
        raise LapdaeError("A Dataset has no format to write in: leave out `out`, and save the arrays that you get.")
    skipped = [asdict(item) for item in source.skipped]
    return {"count": source.count, "skipped": skipped, "out": str(folder), "seconds": time.perf_counter() - start}


def _by_name(model: Model, source: Source) -> dict[str, NDArray[Any]]:
    return {source.names[row]: values for row, values in each_restored(model, source)}


def _whole_array(model: Model, source: ArraySource, result: NDArray[Any] | None = None) -> NDArray[Any]:
    """Items that cannot be restored are copied, so that every row keeps its place."""
    result = np.empty(source.array.shape, source.array.dtype) if result is None else result
    result[...] = source.array
    for row, values in each_restored(model, source):
        channels_first(result, source.axes)[row] = values
    return result


def _is_table(data: Data) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in tables.SUFFIXES
