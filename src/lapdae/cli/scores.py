"""The results of `probe`, `finetune` and `compare` as lines for a person."""

from collections.abc import Mapping
from typing import Any

from lapdae.cli.display import show_table

_SCORES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Mean over classes",
    "probe_accuracy": "The probe alone",
    "knn_accuracy": "kNN accuracy",
    "miou": "Mean IoU",
    "map": "mAP",
    "map_11_point": "mAP, 11 points",
}
_COLUMNS = {"count": "Count", "precision": "Precision", "recall": "Recall", "iou": "IoU", "ap": "AP"}
_SHOWN_CLASSES, _SHOWN_CONFUSION = 40, 20


def split_lines(summary: Mapping[str, Any]) -> dict[str, str]:
    where = "test items" if summary["scored_on"] == "test" else "items held out of TRAIN"
    lines = {
        "Scored on": f"{summary['test_count']:,} {where}"
        if summary["test_count"]
        else "nothing: too few items to hold any out"
    }
    if copies := summary["copies_of_training_items"]:
        lines["Also in TRAIN"] = f"{len(copies):,} test items, such as {copies[0]}, which flatter the score"
    if summary.get("unknown_classes"):
        lines["Never trained on"] = ", ".join(summary["unknown_classes"])
    if summary.get("ignored_mask_values"):
        lines["Ignored in masks"] = ", ".join(map(str, summary["ignored_mask_values"]))
    return lines


def score_lines(summary: Mapping[str, Any]) -> dict[str, str]:
    lines = {"Labels": f"{summary['count']:,} items, {len(summary['classes']):,} classes", **split_lines(summary)}
    lines |= {title: f"{summary[key]:.2%}" for key, title in _SCORES.items() if summary.get(key) is not None}
    if interval := summary.get("accuracy_interval"):
        chance = f"always guessing the commonest class: {summary['commonest_share']:.0%}"
        lines["Accuracy"] += f" (95% interval: {interval[0]:.1%} to {interval[1]:.1%}; {chance})"
    for name, own in summary.get("layers", {}).items():
        lines[f"{name} alone"] = f"{own['accuracy']:.2%}, from {own['features']:,} features"
    return lines | {"Mirror images": "count as the same" if summary["mirror"] else "count as different"}


def show_classes(summary: Mapping[str, Any]) -> None:
    if not (figures := summary.get("per_class")):
        return
    keys = [key for key in _COLUMNS if key in next(iter(figures.values())) and (key != "iou" or "miou" in summary)]
    rows = [[name, *("" if own[key] is None else own[key] for key in keys)] for name, own in figures.items()]
    more = [["(--json has all)", *[""] * len(keys)]] * (len(rows) > _SHOWN_CLASSES)
    titles = _COLUMNS | ({"count": "Pixels"} if "miou" in summary else {})
    show_table(["Class", *(titles[key] for key in keys)], rows[:_SHOWN_CLASSES] + more)
    if "accuracy_interval" in summary and len(figures) <= _SHOWN_CONFUSION:
        show_table(
            ["True \\ said", *figures], [[name, *row] for name, row in zip(figures, summary["confusion"], strict=True)]
        )


def show_comparison(summary: Mapping[str, Any]) -> None:
    methods: dict[str, dict[int, str]] = {}
    for row in summary["results"]:
        cell = f"{100 * row['accuracy']:.1f} ({100 * row['low']:.1f} to {100 * row['high']:.1f})"
        methods.setdefault(row["method"], {})[row["labels"]] = cell
    header = ["Accuracy, %", *(f"{count:,} labels" for count in next(iter(methods.values())))]
    show_table(header, [[name, *cells.values()] for name, cells in methods.items()])
    print(f"\n{summary['verdict']}")
