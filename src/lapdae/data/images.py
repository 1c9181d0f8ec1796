"""Decoding one picture at its full depth, the right way up."""

import logging
import math
import warnings
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from lapdae.data.decoding import Decoded, Stored, UnusableItemError, Wanted, check_size

HEIF_SUFFIXES = {".heic", ".heif", ".hif"}
SUFFIXES = HEIF_SUFFIXES | {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".avif", ".ppm", ".pgm", ".pbm"}

# Pillow picks a decoder by content. Naming them keeps it from handing a mislabelled file to an outside program.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "PPM")

# Large scans are ordinary here. Pillow still refuses at twice the size that it warns of.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())

_DRAFT_MARGIN = 1.5  # a JPEG decoder's own reduction stops this far short, so that our filter sets the sharpness

Pixels = NDArray[Any]  # (*axes, channels)


def read_image(path: Path, wanted: Wanted) -> Decoded:
    """A JPEG, whose values are approximate anyway, may come back shrunk. Other files keep every value."""
    if path.suffix.lower() in HEIF_SUFFIXES:
        return Decoded(np.moveaxis(_read_heif(path), -1, 0))
    try:
        with Image.open(path, formats=FORMATS) as image:
            if wanted is not None and isinstance(image, JpegImageFile):
                return _shrunk_jpeg(image, path, wanted)
            return Decoded(np.moveaxis(_pixels(image, path), -1, 0))
    except UnidentifiedImageError as error:
        raise UnusableItemError("not an image, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise UnusableItemError("has more pixels than the limit for its format: save it as a TIFF") from error


def _shrunk_jpeg(image: JpegImageFile, path: Path, wanted: tuple[int, ...] | int) -> Decoded:
    order = 1 if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else -1  # turned by a quarter
    size, least = image.size[::order], wanted if isinstance(wanted, tuple) else (wanted, wanted)
    width, height = least[::order]
    drafted = image.draft(None, (round(_DRAFT_MARGIN * width), round(_DRAFT_MARGIN * height)))
    picture: Image.Image = image
    if isinstance(wanted, tuple) and drafted and drafted[1][2:] != image.size:  # it ends within its last pixels
        picture = image.resize((width, height), Image.Resampling.BILINEAR, drafted[1])
    values = np.moveaxis(_pixels(picture, path), -1, 0)
    if isinstance(wanted, tuple) and values[0].size > math.prod(wanted):
        # Many times faster in bytes, with channels last, than in floats.
        values = F.interpolate(torch.from_numpy(values)[None], wanted, mode="bilinear", antialias=True)[0].numpy()
    return Decoded(values, Stored(size, len(values)))


def _pixels(image: Any, path: Path) -> Pixels:
    if image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0].args):
        return _opaque(np.asarray(imagecodecs.png_decode(path.read_bytes())))  # Pillow would drop the low byte
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "I" and image.format == "PPM":  # 16-bit files, which Pillow widens
        return np.asarray(image, np.uint16)[..., None]
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)[..., None]
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    return _opaque(np.array(image if image.mode == mode else image.convert(mode)))


def _read_heif(path: Path) -> Pixels:
    import pillow_heif

    picture = pillow_heif.open_heif(path, convert_hdr_to_8bit=False)
    check_size(8 * picture.size[0] * picture.size[1])
    return _opaque(np.array(picture))


def _opaque(pixels: Pixels) -> Pixels:
    pixels = np.atleast_3d(pixels)
    return on_grey(pixels) if pixels.shape[-1] in (2, 4) else pixels


def on_grey(pixels: Pixels) -> Pixels:
    """Lay transparent pixels on mid-grey, where both black and white drawings stay visible."""
    full = np.iinfo(pixels.dtype).max
    flat = pixels[..., :-1].copy()
    step = 2**20 // pixels[0].size + 1
    for start in range(0, len(pixels), step):  # in floats, all of a large scan would not fit
        part = slice(start, start + step)
        alpha = pixels[part, ..., -1:].astype(np.float32) / full
        flat[part] = np.rint(flat[part] * alpha + full / 2 * (1 - alpha))
    return flat
