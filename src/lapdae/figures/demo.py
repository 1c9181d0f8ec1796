"""The demo's picture: what was learned, what it finds, and what it is worth."""

from collections.abc import Mapping
from pathlib import Path

import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from lapdae.outputs import replacing


def draw_demo(path: Path, filters: Tensor, neighbours: Tensor, accuracies: Mapping[str, float], labels: int) -> None:
    """`filters` and `neighbours` are grids of grey pictures `(rows, columns, height, width)` from 0 to 1."""
    figure = Figure(figsize=(11, 3.7), layout="constrained")
    left, middle, right = figure.subplots(1, 3, width_ratios=(1, 1, 1.15))
    _sheet(left, filters, "First filters, learned without labels")
    _sheet(middle, neighbours, "Unseen digits (left) and their nearest")
    middle.axvline(neighbours.shape[-1] + 1, color="tab:orange", linewidth=2.5)

    percents = [100 * accuracy for accuracy in accuracies.values()]
    colours = ["0.7"] * (len(percents) - 1) + ["tab:blue"]
    right.bar_label(right.bar(list(accuracies), percents, color=colours, width=0.6), fmt="%.1f%%", padding=2)
    right.set(title=f"Accuracy from {labels} labels", ylim=(0, 105), yticks=[])
    right.spines[["top", "right", "left"]].set_visible(False)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=110)


def _sheet(axes: Axes, pictures: Tensor, title: str) -> None:
    framed = F.pad(pictures, (1, 0, 1, 0), value=1).transpose(1, 2)  # (rows, height, columns, width)
    axes.imshow(framed.flatten(0, 1).flatten(1).numpy(), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_title(title)
    axes.set_axis_off()
