"""The two sizes of a reproduction: the papers' own data and settings, and stand-ins that two cores can manage."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lapdae.errors import LapdaeError

Splits = tuple[str, str]  # the training and the test DATA


@dataclass(frozen=True)
class Scale:
    name: str
    data: Mapping[str, Splits]  # by what the papers use it for
    recipes: Mapping[str, Mapping[str, Any]]  # changes to the papers' recipes
    steps: Mapping[str, int]  # of fine-tuning
    most_labels: int | None  # for a layer-wise probe
    most_items: int  # to map, to search or to restore
    few_labels: tuple[int, ...] = (1000, 10_000, 50_000)
    classes: Mapping[str, int] = field(default_factory=dict)  # that a set must have
    voc_size: int | None = None


def scale_named(name: str, root: Path) -> Scale:
    def folders(folder: str, test: str = "val") -> Splits:
        return str(root / folder / "train"), str(root / folder / test)

    def voc(folder: str, *splits: str) -> Splits:
        return f"{root / folder}:{splits[0]}", f"{root / folder}:{splits[1]}"

    built_in = {key: (f"{key}:train", f"{key}:test") for key in ("mnist", "cifar10")}
    if name == "full":
        transfer = dict.fromkeys(("multilabel", "detect"), voc("VOC2007", "trainval", "test"))
        transfer["segment"] = voc("VOC2012", "Segmentation/train", "Segmentation/val")
        data = {**built_in, "ImageNet": folders("imagenet"), "Places": folders("places205"), **transfer}
        steps = {
            "supervised": 600_000,
            "multilabel": 40_000,
            "detect": 70_000,
            "segment": 50_000,
            "Pooling": 10_000,
            "No pooling": 10_000,
            "masci": 20_000,
        }
        return Scale(name, data, {}, steps, None, 10_000, classes={"ImageNet": 1000, "Places": 205}, voc_size=448)
    if name != "small":
        raise LapdaeError(f"Unknown scale '{name}': choose small or full.")
    transfer = {
        "multilabel": voc("voc", "train", "val"),
        "detect": voc("bccd", "trainval", "test"),
        "segment": folders("camvid", "test"),
    }
    data = {**built_in, "ImageNet": folders("imagenette"), "Places": folders("places20"), **transfer}
    # The paper's rate and batch need many epochs. Its noise and its networks are kept.
    quick = {"batch": 32, "learning_rate": 0.001, "decay": True, "tenfold_cut_every": None}
    recipes: dict[str, dict[str, Any]] = {
        "paper-lapdae": {**quick, "steps": 600},
        "paper-alexnet": {**quick, "steps": 1000, "size": 76, "crop": 67},
        "paper-cae": {"steps": 600},
        "paper-masci": {"steps": 200},
    }
    steps = {"supervised": 150, "multilabel": 40, "detect": 60, "segment": 60, "masci": 200}
    steps |= {"Pooling": 1000, "No pooling": 250}  # which take about as long
    return Scale(name, data, recipes, steps, 4000, 2000)
