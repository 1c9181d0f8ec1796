"""From a model that has been taught and new data to labels, masks or boxes."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import tifffile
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
        return _to_folder(model, model.answering(data, axes).source, Path(out).expanduser(), threshold, force)
    path = check_output(out, force=force, suffixes=(".csv",), inputs=[given, data])
    if task == "detect":
        return _with_table(path, model.predict(data, threshold=threshold, axes=axes))
    result = model.predictions_of(model.answering(data, axes, out=path), threshold)
    confidence = (f"{value:.4f}" for value in result.confidence)
    rows = zip(map(name_cell, result.names), map(label_cell, result.labels), confidence, strict=True)
    write_table(path, ["name", "label", "confidence"], rows)
    return result


def _to_folder(model: Model, source: Source, folder: Path, threshold: float | None, force: bool) -> Masks | Detections:
    tuning, stems = model.description.tuning, _stems(source)
    assert tuning is not None
    ending = ".png" if len(tuning.window) == 2 else ".tif"
    overlays, masks = (
        [folder / part / f"{stem}{end}" for stem in stems] for part, end in (("overlays", ".jpg"), ("masks", ending))
    )
    check_outputs(
        overlays + (masks if tuning.task == "segment" else [folder / "boxes.csv"]), source.files(), force=force
    )
    names, boxes = [], []
    for example, found in model.each_answer(source, threshold):
        names.append(source.names[example.row])
        with replacing(overlays[example.row]) as scratch:
            _overlay(model, example, found).save(scratch, quality=92, subsampling=0)
        if tuning.task == "detect":
            boxes += found
            continue
        with replacing(masks[example.row]) as scratch:
            mask = as_stored(found, tuning.mask_values)
            if ending == ".png":
                Image.fromarray(mask).save(scratch)
            else:
                tifffile.imwrite(
                    scratch, mask, photometric="minisblack" if mask.ndim == 3 else "rgb", compression="zlib"
                )
    if tuning.task == "segment":
        return Masks(names, [], source.skipped)
    return _with_table(folder / "boxes.csv", Detections(names, boxes, source.skipped))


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


def _stems(source: Source) -> list[Path]:
    """Without the folders that all share, and without an ending unless only that tells two apart."""
    paths = list(map(inside, source.names))
    shared = os.path.commonpath([path.parent for path in paths])
    alike = Counter(str(path.with_suffix("")).lower() for path in paths)
    return [
        (path if alike[str(path.with_suffix("")).lower()] > 1 else path.with_suffix("")).relative_to(shared)
        for path in paths
    ]
