"""From a classifier and new data to a label for each item."""

from lapdae.data.opening import Data
from lapdae.model.model import Model, Predictions, load
from lapdae.outputs import PathLike, check_output, label_cell, name_cell, write_table


def predict(
    model: Model | PathLike, data: Data, *, out: PathLike | None = None, axes: str | None = None, force: bool = False
) -> Predictions:
    """`out` is a `.csv` file to write the columns `name,label,confidence` to."""
    path = None if out is None else check_output(out, force=force, suffixes=(".csv",), inputs=[model, data])
    model = load(model)
    result = model.predictions_of(model.reader(data, axes, out=path))
    if path is not None:
        confidence = (f"{value:.4f}" for value in result.confidence)
        rows = zip(map(name_cell, result.names), map(label_cell, result.labels), confidence, strict=True)
        write_table(path, ["name", "label", "confidence"], rows)
    return result
