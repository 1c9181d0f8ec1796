"""Score against the number of labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from lapdae.outputs import printable, replacing


def draw_curves(path: Path, rows: Sequence[Mapping[str, Any]], ours: str) -> None:
    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes = figure.subplots()
    for method, marker in zip(dict.fromkeys(row["method"] for row in rows), "osD^v", strict=False):
        own = [row for row in rows if row["method"] == method]
        counts, scores = [row["labels"] for row in own], [100 * row["accuracy"] for row in own]
        reach = [[100 * abs(row[end] - row["accuracy"]) for row in own] for end in ("low", "high")]
        width = 2.5 if method == ours else 1.2
        axes.errorbar(
            counts, scores, reach, marker=marker, capsize=3, linewidth=width, elinewidth=1, label=printable(method)
        )
    axes.set(xscale="log", xlabel="Labelled items", ylabel="Accuracy, % (with 95% intervals)")
    ticks = sorted({row["labels"] for row in rows})
    axes.set_xticks(ticks, [f"{count:,}" for count in ticks])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=3)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=110)
