"""From a model and data to a row of numbers for each item."""

import numpy as np

from lapdae.data.opening import Data
from lapdae.model.model import Embeddings, Model, load
from lapdae.outputs import PathLike, check_output, name_cell, replacing, write_table
from lapdae.training.team import team


def embed(
    model: Model | PathLike,
    data: Data,
    *,
    out: PathLike | None = None,
    layer: str | None = None,
    tile: int | None = None,
    axes: str | None = None,
    force: bool = False,
) -> Embeddings:
    """Compact rows of unit length, or one `layer`'s features. `out` is a `.npz` or `.csv` file to write them to."""
    path = (
        None
        if out is None or not team().leads
        else check_output(out, force=force, suffixes=(".npz", ".csv"), inputs=[model, data])
    )
    model = load(model)
    result = model.embeddings_of(model.reader(data, axes, tile=tile, out=path), layer)
    if path is None:
        return result
    if path.suffix.lower() == ".npz":
        with replacing(path) as scratch:
            np.savez(scratch, embeddings=result.embeddings, names=np.array(result.names))
    else:
        header = ["name", *(f"e{column}" for column in range(result.embeddings.shape[1]))]
        rows = zip(result.names, result.embeddings, strict=True)
        write_table(path, header, ([name_cell(name), *row.astype(str).tolist()] for name, row in rows))
    return result
