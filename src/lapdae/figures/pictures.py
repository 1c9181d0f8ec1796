"""Items of any kind as small colour pictures."""

import torch
import torch.nn.functional as F
from matplotlib import colormaps
from torch import Tensor

from lapdae.config import Kind
from lapdae.data.preprocessing import resize

MOST_LINES = 8


def in_colour(x: Tensor) -> Tensor:
    """A batch of pictures with three channels. Many are averaged in three runs; two are magenta and green."""
    runs = x.tensor_split(min(3, x.shape[1]), 1)
    return torch.stack([runs[colour % len(runs)].mean(1) for colour in range(3)], 1).clamp(0, 1)


def thumbnails(x: Tensor, kind: Kind, side: int) -> Tensor:
    """A batch from 0 to 1 -> `(items, side, side, 3)` in uint8. Volumes and video show their middle slice or frame."""
    if kind == "series":
        pictures = _lines(x, side)
    elif kind == "sound":
        levels = resize(x, (side, side))[:, 0].flip(1).clamp(0, 1).numpy()
        pictures = torch.from_numpy(colormaps["magma"](levels)[..., :3]).movedim(-1, 1)
    else:
        pictures = _letterboxed(in_colour(x if x.ndim == 4 else x[:, :, x.shape[2] // 2]), side)
    return (255 * pictures).round().byte().movedim(1, -1)


def _letterboxed(x: Tensor, side: int) -> Tensor:
    height, width = (max(1, round(side * length / max(x.shape[2:]))) for length in x.shape[2:])
    x = F.interpolate(x, (height, width)) if side >= 4 * max(x.shape[2:]) else resize(x, (height, width))
    top, left = (side - height) // 2, (side - width) // 2
    return F.pad(x, (left, side - width - left, top, side - height - top), value=0.95)


def _lines(x: Tensor, side: int) -> Tensor:
    """Each column of pixels is inked from the least to the greatest value that passes through it."""
    x = x[:, :MOST_LINES] if x.shape[2] > 2 * side else resize(x[:, :MOST_LINES], (2 * side + 1,))
    heights = (0.95 - 0.9 * x.clamp(0, 1)) * side
    top, bottom = -F.adaptive_max_pool1d(-heights, side), F.adaptive_max_pool1d(heights, side)
    rows = torch.arange(side)[:, None] + 0.5
    pictures = torch.ones((len(x), 3, side, side))
    for channel in range(x.shape[1]):
        away = torch.maximum(top[:, channel, None] - rows, rows - bottom[:, channel, None])
        ink = torch.tensor(colormaps["tab10"](channel)[:3], dtype=torch.float32).view(3, 1, 1)
        pictures.lerp_(ink.expand_as(pictures), (1.2 - away).clamp(0, 1)[:, None])
    return pictures
