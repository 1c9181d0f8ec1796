"""The report as one HTML file that needs nothing else."""

import base64
import io
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from lapdae.outputs import replacing

ATLAS_BYTES = 12_000_000
_ATLAS_SIDE = 2048
_THUMBNAIL_PIXELS = 52_000_000  # of all items together


def thumbnail_side(items: int, size: int) -> int:
    """A multiple of 16, so that no block of the codec spans two items. `size` is the items' own."""
    return 16 * max(2, min(6, -(-size // 16), math.isqrt(_THUMBNAIL_PIXELS // items) // 16))


def atlases(thumbnails: Tensor, room: int) -> dict[str, Any]:
    """`(items, side, side, 3)` packed into a few large pictures, at the best quality that fits `room` bytes."""
    columns = min(_ATLAS_SIDE // thumbnails.shape[1], math.isqrt(len(thumbnails) - 1) + 1)

    def packed(page: Tensor) -> str:
        grid = F.pad(page, (0, 0, 0, 0, 0, 0, 0, -len(page) % columns)).unflatten(0, (-1, columns))
        picture = Image.fromarray(grid.transpose(1, 2).flatten(2, 3).flatten(0, 1).numpy())
        for quality, shrink in ((85, 1), (65, 1), (40, 1), (60, 2), (40, 4)):
            content = _encoded(picture.reduce(shrink), "WEBP", quality=quality, method=2)
            if len(content) <= max(room * len(page) / len(thumbnails), 10_000):
                break
        return data_address("image/webp", content)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return {"columns": columns, "pages": list(pool.map(packed, thumbnails.split(columns**2)))}


def picture_address(thumbnail: Tensor) -> str:
    return data_address("image/png", _encoded(Image.fromarray(thumbnail.numpy()), "PNG"))


def data_address(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def packed_numbers(values: Tensor) -> str:
    """Whole numbers below 65,536, far shorter than as JSON."""
    return base64.b64encode(values.numpy().astype(np.dtype("<u2")).tobytes()).decode()


def write_page(path: Path, fields: Mapping[str, Any]) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("lapdae.figures", "templates"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    with replacing(path) as scratch:
        scratch.write_text(templates.get_template("report.html").render(fields), encoding="utf-8")


def _encoded(picture: Image.Image, codec: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, codec, **options)
    return buffer.getvalue()
