"""Masks and boxes drawn over their pictures."""

from collections.abc import Sequence

import torch
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from lapdae.figures.pictures import in_colour
from lapdae.outputs import printable

_TINT = 0.45
_PALETTE = torch.tensor([colormaps["tab20"](at)[:3] for at in (*range(0, 20, 2), *range(1, 20, 2))]).float()


def with_mask(x: Tensor, mask: Tensor, *, first_is_background: bool) -> Image.Image:
    """`x` is `(channels, *axes)` from 0 to 1, and `mask` holds class numbers. A volume shows its middle slice."""
    if mask.ndim == 3:
        x, mask = x[:, len(mask) // 2], mask[len(mask) // 2]
    tint = _TINT * (mask >= first_is_background)[..., None]
    return _picture(in_colour(x[None])[0].movedim(0, -1).lerp(_PALETTE[mask % len(_PALETTE)], tint))


def with_boxes(x: Tensor, boxes: Sequence[tuple[int, str, Sequence[float]]]) -> Image.Image:
    """Each box is its class number, its caption and its corners. The first is drawn on top."""
    picture = _picture(in_colour(x[None])[0].movedim(0, -1))
    pen, width = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 400))
    font = ImageFont.load_default(6 + 3 * width)
    for number, caption, corners in reversed(boxes):
        colour, text = tuple((255 * _PALETTE[number % len(_PALETTE)]).int().tolist()), printable(caption)
        pen.rectangle(corners, outline=colour, width=width)
        place = corners[0] + width, corners[1] + width
        pen.rectangle(pen.textbbox(place, text, font, anchor="lt"), fill=colour)
        pen.text(place, text, "white", font, anchor="lt")
    return picture


def _picture(pixels: Tensor) -> Image.Image:
    return Image.fromarray((255 * pixels).round().byte().numpy())
