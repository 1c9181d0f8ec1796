"""Decoding one image file at its full depth, the right way up."""

from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from lapdae.data.source import UnusableItemError

TIFF_SUFFIXES = {".tif", ".tiff"}
SUFFIXES = TIFF_SUFFIXES | {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".avif", ".ppm", ".pgm", ".pbm"}
MOST_VALUES = 500_000_000
MOST_CHANNELS = 256

# Pillow picks a decoder by content. Naming them keeps it from handing a mislabelled file to an outside program.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "PPM")
_ALPHAS = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)

Pixels = NDArray[Any]  # (height, width, channels)


def read_image(path: Path, side: int) -> Pixels:
    """Decode `path`. A large JPEG may come back reduced, but never below twice `side`."""
    try:
        if path.stat().st_size == 0:
            raise UnusableItemError("the file is empty")
        return _read_tiff(path, side) if path.suffix.lower() in TIFF_SUFFIXES else _read_picture(path, side)
    except UnusableItemError:
        raise
    except UnidentifiedImageError as error:
        raise UnusableItemError("not an image, or its header is damaged") from error
    except Exception as error:  # each codec has its own exceptions for a damaged file
        raise UnusableItemError(f"cannot be decoded: {getattr(error, 'strerror', None) or error}") from error


def _read_picture(path: Path, side: int) -> Pixels:
    with Image.open(path, formats=_FORMATS) as image:
        if image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0].args):
            pixels = np.asarray(imagecodecs.png_decode(path.read_bytes()))  # Pillow would drop the low byte
            return _on_grey(pixels) if pixels.shape[-1] in (2, 4) else pixels
        image.draft(None, (2 * side, 2 * side))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "I" and image.format == "PPM":  # 16-bit files, which Pillow widens
            return np.asarray(image, np.uint16)[..., None]
        if image.mode.startswith(("I", "F")):
            return np.asarray(image)[..., None]
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        if image.has_transparency_data:
            return _on_grey(np.asarray(image.convert(mode + "A")))
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _read_tiff(path: Path, side: int) -> Pixels:
    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
        # Bands written one at a time each become a series; thumbnails, which are smaller, are left out.
        bands = [other for other in file.series if (other.shape, other.dtype) == (series.shape, series.dtype)]
        if (values := series.size * len(bands)) > MOST_VALUES:
            raise UnusableItemError(f"holds {values:,} values; the limit for one image is {MOST_VALUES:,}")
        if page.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
            return _read_picture(path, side)  # palette, CMYK, YCbCr or inverted: Pillow knows the colours
        pixels = series.asarray() if len(bands) == 1 else np.stack([band.asarray() for band in bands])
        axes = series.axes if len(bands) == 1 else "C" + series.axes
        orientation = page.tags.valueof("Orientation", 1)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3:
        named = [axes.index(letter) for letter in "SCZTI" if letter in axes]
        pixels = np.moveaxis(pixels, named[0] if named else -1 if pixels.shape[2] < min(pixels.shape[:2]) else 0, -1)
    if pixels.ndim != 3 or pixels.shape[-1] > MOST_CHANNELS or pixels.dtype.kind not in "buif":
        raise UnusableItemError(f"holds a {pixels.dtype} array of shape {pixels.shape}, not one image")
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    if len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHAS and _is_transparency(pixels[..., -1]):
        pixels = _on_grey(pixels)
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    return np.flip(pixels, {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(orientation, ()))


def _is_transparency(channel: Pixels) -> bool:
    """Writers mark any fourth channel as transparency, also a measurement. The real thing is mostly all or nothing."""
    if channel.dtype.kind != "u":
        return False
    opaque, clear = np.mean(channel == np.iinfo(channel.dtype).max), np.mean(channel == 0)
    return bool(opaque > 0.05 and opaque + clear > 0.5)


def _on_grey(pixels: Pixels) -> Pixels:
    """Lay transparent pixels on mid-grey, where both black and white drawings stay visible."""
    full = np.iinfo(pixels.dtype).max
    alpha = pixels[..., -1:].astype(np.float32) / full
    flat: Pixels = np.rint(pixels[..., :-1] * alpha + full / 2 * (1 - alpha)).astype(pixels.dtype)
    return flat
