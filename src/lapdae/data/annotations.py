"""The boxes and masks that go with images."""

from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from lapdae.data import images, tiff
from lapdae.data.decoding import UnusableItemError, check_size, decoding
from lapdae.data.labels import typed_label

COLOUR = 1 << 24  # added to 0xRRGGBB, so that no colour is taken for a grey level

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Box(NamedTuple):
    label: str
    corners: tuple[float, ...]  # left, top, right, bottom: counted from 1, and inclusive
    difficult: bool


def read_boxes(path: Path) -> list[Box]:
    """The objects of a VOC annotation, without their parts."""
    boxes = []
    with decoding(path):
        for thing in ElementTree.parse(path).iterfind("object"):
            label = typed_label(thing.findtext("name", ""))
            corners = [thing.findtext(f"bndbox/{corner}", "") for corner in _CORNERS]
            if label is None or not all(corners):
                raise UnusableItemError("has an object without a name or a whole box")
            boxes.append(Box(label, tuple(map(float, corners)), thing.findtext("difficult", "").strip() == "1"))
    return boxes


def within(boxes: list[Box], size: tuple[int, ...]) -> list[Box]:
    for box in boxes:
        left, top, right, bottom = box.corners
        if not (0 <= left <= right <= size[-1] and 0 <= top <= bottom <= size[-2]):
            raise UnusableItemError(f"has a box of '{box.label}' that is not inside the image")
    return boxes


def of_size(mask: NDArray[Any], size: tuple[int, ...]) -> NDArray[Any]:
    if mask.shape != size:
        raise UnusableItemError(f"is of size {size}, but its mask of {mask.shape}")
    return mask


def mask_name(value: float) -> str:
    return f"#{int(value) - COLOUR:06x}" if value >= COLOUR else f"{value + 0:g}"


def read_mask(path: Path) -> NDArray[Any]:
    """A class number at each position: the index of a palette, a grey level, or a colour."""
    with decoding(path):
        if path.suffix.lower() == ".npy":
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        if path.suffix.lower() in tiff.SUFFIXES:
            with tifffile.TiffFile(path) as file:
                check_size(file.series[0].nbytes)
                mask, in_colour = file.series[0].asarray(), file.series[0].axes.endswith("S")
        else:
            with Image.open(path, formats=images.FORMATS) as image:
                mask = np.asarray(image.convert("RGB") if (in_colour := len(image.getbands()) > 1) else image)
    if not in_colour:
        return mask
    grey = (mask[..., 1:3] == mask[..., :1]).all(-1)
    return mask[..., 0] if grey.all() else np.where(grey, mask[..., 0], COLOUR + mask[..., :3] @ [1 << 16, 1 << 8, 1])
