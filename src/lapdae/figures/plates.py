"""The papers' figures: titled strips of small pictures, maps of points, and curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from torch import Tensor

from lapdae.figures.pictures import in_colour
from lapdae.outputs import replacing

Curve = tuple[Sequence[float], Sequence[float]]

_WIDTH = 9  # inches


def strip(x: Tensor, columns: int | None = None, wrong: Tensor | None = None) -> Tensor:
    """Pictures `(items, channels, height, width)` side by side as one. Those that are `wrong` get a red frame."""
    cells, columns = F.pad(in_colour(x.cpu()), (1, 1, 1, 1), value=1), columns or len(x)
    if wrong is not None:
        red = F.pad(torch.zeros(x.shape[2:]), (1, 1, 1, 1), value=1) * wrong[:, None, None]
        cells[:, 1:] *= 1 - red[:, None]
    cells = torch.unflatten(F.pad(cells, (1, 1, 1, 1, 0, 0, 0, -len(x) % columns), value=1), 0, (-1, columns))
    return cells.permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)


def draw_plate(
    path: Path,
    rows: Sequence[Mapping[str, Tensor]],
    maps: Mapping[str, tuple[Tensor, Tensor]] | None = None,
    curves: Mapping[str, Curve] | None = None,
) -> None:
    """`rows` of titled strips; then `maps` of points with their classes; then `curves` of a loss against steps."""
    heights = [0.35 + _WIDTH / sum(picture.shape[1] / picture.shape[0] for picture in row.values()) for row in rows]
    heights += [3.2] * (bool(maps) + bool(curves))
    figure = Figure(figsize=(_WIDTH, sum(heights)), layout=ConstrainedLayoutEngine(wspace=0.08))
    bands = iter(figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat)
    for row in rows:
        widths = [picture.shape[1] / picture.shape[0] for picture in row.values()]
        for axes, (title, picture) in zip(
            next(bands).subplots(1, len(row), squeeze=False, width_ratios=widths).flat, row.items(), strict=True
        ):
            axes.imshow(picture.numpy(), interpolation="nearest")
            axes.set_title(title, loc="left", fontsize=10)
            axes.set_axis_off()
    if maps:
        for axes, (title, (points, classes)) in zip(
            next(bands).subplots(1, len(maps), squeeze=False).flat, maps.items(), strict=True
        ):
            axes.scatter(*points.T, c=classes, cmap="tab10", s=4, linewidths=0)
            axes.set_title(title, loc="left", fontsize=10)
            axes.set_axis_off()
    if curves:
        axes = next(bands).subplots()
        for name, curve in curves.items():
            axes.semilogy(*curve, label=name)
        axes.set(xlabel="Steps", ylabel="Training loss")
        axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=90)
