"""Decoding one TIFF, whose pages may be the channels of a picture or the slices of a volume."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile

from lapdae.data.axes import LEAST_DEPTH
from lapdae.data.decoding import Decoded, UnusableItemError, check_size
from lapdae.data.images import Pixels, on_grey, read_image

SUFFIXES = {".tif", ".tiff"}
MOST_CHANNELS = 256

_ALPHAS = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_PLAIN = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
_FLIPS = {2: (-2,), 3: (-3, -2), 4: (-3,), 6: (-2,), 7: (-3, -2), 8: (-3,)}  # for each orientation tag

logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Pages(NamedTuple):
    count: int  # type: ignore[assignment]
    are_slices: bool | None  # None if the file does not say


def pages_of(path: Path) -> Pages:
    """From the header alone."""
    with tifffile.TiffFile(path) as file:
        _, axes, shape = contents(file)
    if len(shape) != 3:
        return Pages(shape[0], len(shape) > 3)
    axis = _channel_axis(axes, shape)
    if axes[axis] in "ZT" or shape[axis] > MOST_CHANNELS:
        return Pages(shape[axis], True)
    return Pages(shape[axis], False if axes[axis] in "CS" else None)


def are_volumes(files: Sequence[Pages]) -> bool:
    """Pages of no stated meaning are channels only if they are few, and as many in every file."""
    alike = len({pages.count for pages in files if pages.are_slices is None}) == 1
    deep = [(not alike or count >= LEAST_DEPTH) if said is None else said for count, said in files]
    return 2 * sum(deep) > len(deep)


def read_tiff(path: Path, *, volume: bool) -> Decoded:
    with tifffile.TiffFile(path) as file:
        parts, axes, shape = contents(file)
        page = file.pages.first
        check_size(math.prod(shape) * parts[0].dtype.itemsize)
        volume = volume and axes not in ("YX", "YXS")
        measured_pages = axes not in ("YX", "YXS", "SYX") and page.bitspersample >= 8
        if page.photometric not in _PLAIN and not volume and not measured_pages:
            return read_image(path, None)  # palette, CMYK, YCbCr or inverted: Pillow knows the colours
        pixels = (parts[0].asarray() if len(parts) == 1 else np.stack([part.asarray() for part in parts])).reshape(
            shape
        )
        orientation = page.tags.valueof("Orientation", 1)
    if pixels.dtype.kind not in "buif":
        raise UnusableItemError(f"holds {pixels.dtype} values, not real numbers")
    pixels = channels_last(pixels, axes, volume=volume)
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        pixels = ~pixels
    if len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHAS and _is_transparency(pixels[..., -1]):
        pixels = on_grey(pixels)
    if orientation > 4:
        pixels = pixels.swapaxes(-3, -2)
    return Decoded(np.moveaxis(np.flip(pixels, _FLIPS.get(orientation, ())), -1, 0))


def contents(file: tifffile.TiffFile) -> tuple[list[tifffile.TiffPageSeries], str, tuple[int, ...]]:
    """Pages written one at a time each become a series, and are joined. Thumbnails, which are smaller, are left out."""
    first = file.series[0]
    parts = [other for other in file.series if (other.shape, other.dtype) == (first.shape, first.dtype)]
    lengths = zip("Q" + first.axes, (len(parts), *first.shape), strict=True)
    kept = [(letter, length) for letter, length in lengths if length > 1 or letter in "YX"]
    if len(kept) == 3 and kept[-1][1] == 1 and kept[0][0] == "Q":  # height x width x 1, written as thin pages
        kept = [("Y", kept[0][1]), ("X", kept[1][1])]
    return parts, "".join(letter for letter, _ in kept), tuple(length for _, length in kept)


def channels_last(pixels: Pixels, axes: str, *, volume: bool) -> Pixels:
    """A view of the values as they are stored."""
    return _as_volume(pixels, axes) if volume else _as_picture(pixels, axes)


def _channel_axis(axes: str, shape: tuple[int, ...]) -> int:
    """An array with its channels last, saved without a word on its axes, becomes many pages of few columns."""
    named = [axes.index(letter) for letter in "SCZTI" if letter in axes]
    return named[0] if named else 2 if shape[2] < min(shape[:2]) else 0


def _as_picture(pixels: Pixels, axes: str) -> Pixels:
    if pixels.ndim == 2:
        return pixels[..., None]
    if pixels.ndim == 3 and pixels.shape[axis := _channel_axis(axes, pixels.shape)] <= MOST_CHANNELS:
        return np.moveaxis(pixels, axis, -1)
    raise UnusableItemError(f"is a stack of {' x '.join(map(str, pixels.shape))}, not one picture")


def _as_volume(pixels: Pixels, axes: str) -> Pixels:
    if pixels.ndim == 3:
        return pixels[..., None]
    named = [axes.index(letter) for letter in "SC" if letter in axes]
    if pixels.ndim == 4 and (named or set(axes) <= set("QIYX")):
        return np.moveaxis(pixels, named[0] if named else int(np.argmin(pixels.shape)), -1)
    raise UnusableItemError(f"has the axes {axes}, more than one volume has: save each time point by itself")


def _is_transparency(channel: Pixels) -> bool:
    """Writers mark any fourth channel as transparency, also a measurement. The real thing is mostly all or nothing."""
    if channel.dtype.kind != "u":
        return False
    opaque, clear = np.mean(channel == np.iinfo(channel.dtype).max), np.mean(channel == 0)
    return bool(opaque > 0.05 and opaque + clear > 0.5)
