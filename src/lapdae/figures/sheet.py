"""A contact sheet: items of any kind as a network sees them."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from lapdae.config import Kind
from lapdae.figures.pictures import MOST_LINES, in_colour
from lapdae.outputs import printable, replacing

SHEET_ITEMS = 48
_COLUMNS: dict[Kind, int] = {"image": 8, "sound": 8, "series": 6, "volume": 4, "video": 4}
_VIEWS = {"volume": "three middle slices", "video": "first, middle and last frame", "sound": "pitch up, time along"}
_WIDTH = 12  # inches
_LETTERS = 170  # that fit across the sheet


def draw_sheet(
    path: Path, x: Tensor, kind: Kind, captions: Sequence[str], title: str, framed: Sequence[int] = ()
) -> None:
    """`x` is a batch `(items, channels, *axes)` from 0 to 1. A caption may have several lines."""
    columns = _COLUMNS[kind]
    rows = -(-len(x) // columns)
    height = _WIDTH / columns * {"image": 0.95, "sound": 0.8, "series": 0.5}.get(kind, 0.33)
    pitch = height + 0.42
    figure = Figure(figsize=(_WIDTH, rows * pitch + 0.5))
    total = figure.get_figheight()
    heading = printable(title) + (f" ({_VIEWS[kind]})" if kind in _VIEWS else "")
    figure.text(0.005, 1 - 0.3 / total, heading, size=11, parse_math=False)
    for index, (item, caption) in enumerate(zip(x, captions, strict=True)):
        row, column = divmod(index, columns)
        place = ((column + 0.03) / columns, ((rows - 1 - row) * pitch + 0.4) / total, 0.94 / columns, height / total)
        axes = figure.add_axes(place, xticks=[], yticks=[], anchor="S")
        _draw(axes, item, kind)
        axes.spines[:].set(color="tab:orange" if index in framed else "0.8", linewidth=3 if index in framed else 0.8)
        lines = [_fitted(printable(line), _LETTERS // columns) for line in caption.split("\n", 1)]
        axes.set_xlabel("\n".join(lines), size=8, parse_math=False, labelpad=2)
    with replacing(path) as scratch, warnings.catch_warnings(action="ignore", category=UserWarning):  # missing glyphs
        figure.savefig(scratch, dpi=110)


def _draw(axes: Axes, item: Tensor, kind: Kind) -> None:
    if kind == "series":
        axes.plot(item[:MOST_LINES].T.numpy(), linewidth=0.9)
        axes.set(ylim=(min(-0.05, float(item.min())), max(1.05, float(item.max()))), xmargin=0)
    elif kind == "sound":
        axes.imshow(item[0].numpy(), cmap="magma", vmin=0, vmax=1, origin="lower", aspect="auto")
    else:
        picture = in_colour((item if kind == "image" else _side_by_side(item, kind))[None])[0]
        axes.imshow(picture.movedim(0, -1).numpy(), interpolation="nearest")


def _side_by_side(item: Tensor, kind: Kind) -> Tensor:
    if kind == "video":
        views = [item[:, at] for at in (0, item.shape[1] // 2, -1)]
    else:
        views = [item.select(axis, item.shape[axis] // 2) for axis in (1, 2, 3)]
    height = max(view.shape[1] for view in views)
    return torch.cat([F.pad(view, (0, 1, 0, height - view.shape[1]), value=1) for view in views], 2)[..., :-1]


def _fitted(text: str, letters: int) -> str:
    return text if len(text) <= letters else "\N{HORIZONTAL ELLIPSIS}" + text[1 - letters :]
