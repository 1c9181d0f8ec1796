"""Writing an item `(channels, *axes)` back in the format that it was read from."""

import csv
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from lapdae.data import images, tables, tiff
from lapdae.data.arrays import channels_first
from lapdae.data.axes import Expected, resolve_item_axes
from lapdae.data.decoding import UnusableItemError
from lapdae.data.series import Series, channel_order, series_in
from lapdae.outputs import label_cell, replacing

_QUALITY = {".jpg": 95, ".jpeg": 95, ".jfif": 95, ".webp": 95, ".avif": 90}
_CALIBRATION = ("unit", "spacing", "finterval")  # ImageJ's


def write_like(original: Path, path: Path, values: NDArray[Any], axes: str | None, expected: Expected) -> None:
    suffix = original.suffix.lower()
    if suffix in tables.SUFFIXES:
        write_table_like(original, path, lambda _: values, None, expected, one_item=True)
        return
    with replacing(path) as scratch:
        if suffix in tiff.SUFFIXES:
            _write_tiff(original, scratch, np.moveaxis(values, 0, -1))
        elif suffix == ".npy":
            like = np.empty_like(np.load(original, mmap_mode="r"), subok=False)
            channels_first(like[None], resolve_item_axes(like.shape, axes, expected))[0] = values
            np.save(scratch, like)
        else:
            _write_picture(original, scratch, values[0] if len(values) == 1 else np.moveaxis(values, 0, -1))


def write_table_like(
    original: Path,
    path: Path,
    values_of: Callable[[str], NDArray[Any] | None],
    axes: str | None,
    expected: Expected,
    *,
    one_item: bool = False,
) -> None:
    """A copy of the table in which the cells of each series hold `values_of` its name. All other cells stay."""
    table = tables.Table(original)
    found = series_in(table, axes, one_item=one_item)
    order = channel_order(found.channel_names, expected.form.channel_names if expected.form else ())
    rows = {row.line: row.cells for row in table.rows(with_empty=True)}
    for series in found.series:
        if (values := values_of(series.name)) is not None:
            for line, column, value in _cells_of(series, order, values):
                rows[line][column] = repr(value).replace(".", table.decimal_mark)

    def cell(text: str) -> str:
        return text if table.number(text) is not None else label_cell(text)

    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=table.separator).writerows(map(cell, cells) for cells in rows.values())


def _cells_of(series: Series, order: Sequence[int] | slice, values: NDArray[Any]) -> Iterable[tuple[int, int, float]]:
    lines, columns = (place[order][:, : values.shape[1]] for place in np.broadcast_arrays(series.lines, series.columns))
    known = np.isfinite(values)
    return zip(lines[known].tolist(), columns[known].tolist(), values[known].tolist(), strict=True)


def _write_picture(original: Path, path: Path, pixels: NDArray[Any]) -> None:
    pixels, deep = np.ascontiguousarray(pixels), pixels.dtype == np.uint16
    if path.suffix in images.HEIF_SUFFIXES:
        import pillow_heif

        mode = ("L" if pixels.ndim == 2 else "RGB") + ";16" * deep
        pillow_heif.from_bytes(mode, (pixels.shape[1], pixels.shape[0]), pixels.tobytes()).save(path, quality=90)
        return
    with Image.open(original, formats=images.FORMATS) as image:
        if getattr(image, "is_animated", False) and image.format != "MPO":  # a photograph with its preview
            raise UnusableItemError("is an animation, of which only the first frame is read")
        two_shades = image.mode == "1" and pixels.ndim == 2
    if path.suffix == ".png" and deep:
        path.write_bytes(imagecodecs.png_encode(pixels))
    else:
        Image.fromarray(pixels > 127 if two_shades else pixels).save(path, quality=_QUALITY.get(path.suffix, 100))


def _write_tiff(original: Path, path: Path, pixels: NDArray[Any]) -> None:
    """`pixels` has its channels last. The axes keep their order and meaning, and the pixels their size."""
    with tifffile.TiffFile(original) as file:
        page, (_, axes, shape), imagej = file.pages.first, tiff.contents(file), file.imagej_metadata
        options: dict[str, Any] = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
        turned = page.tags.valueof("Orientation", 1) != 1
        in_colour = pixels.shape[-1] == 3 and page.photometric != tifffile.PHOTOMETRIC.MINISBLACK
    stored = np.empty(shape, pixels.dtype)
    view = tiff.channels_last(stored, axes, volume=pixels.ndim == 4)
    if view.shape == pixels.shape and not turned:
        view[...] = pixels
    else:  # it was turned, or its transparency or palette was resolved
        stored, axes = (pixels[..., 0], "") if pixels.shape[-1] == 1 else (pixels, "S")
        axes, imagej = "ZYX"[4 - pixels.ndim :] + axes, None
    if "S" in axes:
        options["planarconfig"] = "contig" if axes.endswith("S") else "separate"
    metadata = {"axes": axes} | {key: imagej[key] for key in _CALIBRATION if imagej and key in imagej}
    as_imagej = bool(imagej) and set(axes) <= set("TZCYXS") and stored.dtype.char in "BHhf"
    colours = "rgb" if in_colour and "S" in axes else "minisblack"
    tifffile.imwrite(path, stored, photometric=colours, imagej=as_imagej, metadata=metadata, **options)
