"""From a model that has been taught and new data to labels, masks or boxes."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tifffile
from numpy.typing import NDArray
from PIL import Image

from lapdae.data.examples import Example, as_stored, mask_at, shrunk
from lapdae.data.opening import Data
from lapdae.data.source import Source
from lapdae.errors import LapdaeError
from lapdae.model.answers import Detection, Detections, Masks
from lapdae.model.model import Model, load
from lapdae.outputs import PathLike, check_output, check_outputs, inside, label_cell, name_cell, replacing, write_table

_OVERLAY_SIDE = 2048


def predict(
    model: Model | PathLike,
    data: Data,
    *,
    out: PathLike | None = None,
    threshold: float | None = None,
    axes: str | None = None,
    force: bool = False,
) -> Any:
    """Returns what `Model.predict` does.

    `out` is a `.csv` file for labels, and a folder for masks. For boxes it is a folder, or a `.csv` file to have no
    overlays.
    """
    given, model = model, load(model)
    if threshold is not None and not 0 <= threshold <= 1:
        raise LapdaeError("--threshold must be from 0 to 1.")
    if out is None:
        return model.predict(data, threshold=threshold, axes=axes)
    task, is_table = model.description.tuning and model.description.tuning.task, Path(out).suffix.lower() == ".csv"
    if task == "segment" and is_table:
        raise LapdaeError(f"A segmenter writes masks, not a table: give a folder in place of {out}.")
    if task == "segment" or (task == "detect" and not is_table):
        write = _write_masks if task == "segment" else _write_boxes
        return write(model, model.answering(data, axes).source, Path(out).expanduser(), threshold, force)
    path = check_output(out, force=force, suffixes=(".csv",), inputs=[given, data])
    if task == "detect":
        return _with_table(path, model.predict(data, threshold=threshold, axes=axes))
    result = model.predictions_of(model.answering(data, axes, out=path), threshold)
    confidence = (f"{value:.4f}" for value in result.confidence)
    rows = zip(map(name_cell, result.names), map(label_cell, result.labels), confidence, strict=True)
    write_table(path, ["name", "label", "confidence"], rows)
    return result


def _write_masks(model: Model, source: Source, folder: Path, threshold: float | None, force: bool) -> Masks:
    tuning, names = model.description.tuning, []
    assert tuning is not None
    paths = _paths(source, folder / "masks", ".png" if len(tuning.window) == 2 else ".tif")
    for row, mask in _with_overlays(model, source, folder, paths, threshold, force):
        _write_mask(paths[row], as_stored(mask, tuning.mask_values))
        names.append(source.names[row])
    return Masks(names, [], source.skipped)


def _write_mask(path: Path, mask: NDArray[Any]) -> None:
    with replacing(path) as scratch:
        if path.suffix == ".png":
            Image.fromarray(mask).save(scratch)
        else:
            tifffile.imwrite(scratch, mask, photometric="minisblack" if mask.ndim == 3 else "rgb", compression="zlib")


def _write_boxes(model: Model, source: Source, folder: Path, threshold: float | None, force: bool) -> Detections:
    table = folder / "boxes.csv"
    found = dict(_with_overlays(model, source, folder, [table], threshold, force))
    names, boxes = [source.names[row] for row in found], [box for own in found.values() for box in own]
    return _with_table(table, Detections(names, boxes, source.skipped))


def _with_overlays(
    model: Model, source: Source, folder: Path, others: list[Path], threshold: float | None, force: bool
) -> Iterator[tuple[int, Any]]:
    """Each row with its answer, once that is drawn. The `others` are outputs to check along with the overlays."""
    paths = _paths(source, folder / "overlays", ".jpg")
    check_outputs(paths + others, source.files(), force=force)
    for example, found in model.each_answer(source, threshold):
        with replacing(paths[example.row]) as scratch:
            _overlay(model, example, found).save(scratch, quality=92, subsampling=0)
        yield example.row, found


def _overlay(model: Model, example: Example, found: Any) -> Image.Image:
    from lapdae.figures.overlays import with_boxes, with_mask  # matplotlib takes longer to import than labels do

    size = shrunk(example.size, _OVERLAY_SIDE if len(example.size) == 2 else _OVERLAY_SIDE // 2)
    x = model.description.preprocessing.model_copy(update={"size": size})(example.raw[None])[0]
    if not isinstance(found, list):
        return with_mask(x, mask_at(found, size), first_is_background=len(model.classes) == 2)
    scale = size[1] / example.size[1]
    return with_boxes(
        x,
        [
            (model.classes.index(label), f"{label} {sure:.2f}", [scale * (at - 1) for at in box])
            for _, label, sure, *box in found
        ],
    )


def _with_table(path: Path, result: Detections) -> Detections:
    write_table(
        path, Detection._fields, ((name_cell(box.name), label_cell(box.label), *box[2:]) for box in result.boxes)
    )
    return result


def _paths(source: Source, folder: Path, ending: str) -> list[Path]:
    """Without the folders that all names share, and without their own ending unless only that tells two apart."""
    paths = list(map(inside, source.names))
    shared = os.path.commonpath([path.parent for path in paths])
    alike = Counter(str(path.with_suffix("")).lower() for path in paths)
    stems = (path if alike[str(path.with_suffix("")).lower()] > 1 else path.with_suffix("") for path in paths)
    return [folder / f"{stem.relative_to(shared)}{ending}" for stem in stems]
