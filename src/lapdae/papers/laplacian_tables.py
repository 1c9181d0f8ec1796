"""Figure 5 and Tables 1 and 2 of the Laplacian paper: AlexNet, pretrained on ImageNet and put to other work."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from lapdae.evaluation.layers import layer_scores
from lapdae.evaluation.splits import classes_of, labelled_sets, split
from lapdae.figures.plates import draw_plate, strip
from lapdae.model.model import Model, load
from lapdae.networks.tuned import trunk_of
from lapdae.papers.bench import Bench, logged
from lapdae.papers.findings import Findings, Seeds, Table
from lapdae.papers.laplacian_figures import NOISES

_TRANS = {"transformation": 0.1}
_METHODS: dict[str, dict[str, Any]] = {
    "Random": {"steps": 0},
    "DAE": NOISES["DAE"],
    "DAE + Trans": NOISES["DAE"] | _TRANS,
    "LapDAE": NOISES["LapDAE"],
    "LapDAE + Trans": NOISES["LapDAE"] | _TRANS,
}
_ROWS = ("Supervised", *_METHODS)
_LAYERS = [f"conv{number}" for number in range(1, 6)]
_PRINTED_1 = {
    "ImageNet": (
        (19.3, 36.3, 44.2, 48.3, 50.5),
        (11.6, 17.1, 16.9, 16.3, 14.1),
        (12.5, 18.5, 21.8, 20.4, 14.8),
        (17.6, 31.8, 39.2, 37.4, 34.5),
        (18.4, 27.4, 29.9, 27.0, 22.7),
        (19.3, 33.2, 43.2, 41.1, 39.6),
    ),
    "Places": (
        (22.1, 35.1, 40.2, 43.3, 44.6),
        (15.7, 20.3, 19.8, 19.1, 17.5),
        (15.9, 22.6, 24.2, 22.1, 18.1),
        (21.6, 31.7, 35.7, 34.1, 32.8),
        (21.0, 30.9, 31.6, 29.2, 26.1),
        (22.2, 33.8, 38.2, 37.3, 36.1),
    ),
}
_PRINTED_2 = (
    (78.9, 79.9, 56.8, 48.0),
    (None, 53.3, 43.4, 19.8),
    (37.0, 54.6, 43.4, 29.1),
    (66.7, 70.1, 51.0, 36.8),
    (50.6, 59.0, 45.6, 38.3),
    (71.4, 74.2, 55.2, 41.1),
)
_TRANSFERS: dict[str, tuple[str, str, dict[str, str]]] = {
    "Classification, fc6-8": ("multilabel", "map", {"head": "fc6-8", "encoder": "frozen"}),
    "Classification, all": ("multilabel", "map", {"head": "fc6-8"}),
    "Detection": ("detect", "map_11_point", {}),
    "Segmentation": ("segment", "miou", {}),
}


def figure_5(bench: Bench, picture: Path) -> Findings:
    models = {name: load(_alexnet(bench, name, 0)) for name in ("Supervised", "DAE", "LapDAE")}
    draw_plate(picture, [{name: strip(model.networks.first_filters(), 8) for name, model in models.items()}])
    found = Findings(_budget(bench))
    found.for_the_eye("LapDAE's conv1 filters are more like the supervised ones than the DAE's are")
    return found


def table_1(bench: Bench, _: Path) -> Findings:
    found = Findings(_budget(bench))
    for data, printed in _PRINTED_1.items():
        rows = {}
        for name in _ROWS:
            files = [_alexnet(bench, name, seed, data) for seed in bench.seeds]
            settings = bench.scale.data[data], bench.scale.most_labels
            seeds = [bench.kept("layers", partial(_probed, bench, file, data), file.name, *settings) for file in files]
            rows[name] = [[100 * scores[layer]["accuracy"] for scores in seeds] for layer in _LAYERS]
        widths = ", ".join(f"{seeds[0][layer]['features']:,}" for layer in _LAYERS)
        labels = f"at most {bench.scale.most_labels:,}" if bench.scale.most_labels else "all"
        title = f"Here, in the place of {data}, from {labels} labels and {widths} features: accuracy in %"
        found.tables.append(Table(title, _LAYERS, rows))
        found.tables.append(Table(f"In the paper, on {data}", _LAYERS, dict(zip(_ROWS, printed, strict=True))))
        _judge(
            found,
            f"{data}, the mean of the layers",
            {name: list(map(mean, zip(*own, strict=True))) for name, own in rows.items()},
        )
    for name in ("DAE + Trans", "LapDAE + Trans"):
        losses = [logged(_alexnet(bench, name, seed), "transformation")[1][-1] for seed in bench.seeds]
        found.more(f"{name}: predicting the mean warp would err more", [1.0] * len(losses), losses, ".2f")
    return found


def table_2(bench: Bench, _: Path) -> Findings:
    items = {}

    def score(name: str, seed: int, task: str, key: str, options: Mapping[str, Any]) -> float:
        more = {"steps": bench.scale.steps[task], "size": bench.scale.voc_size, "mirror": True, **options}
        summary = bench.tuned(_alexnet(bench, name, seed), task, seed, task=task, **more)
        items[task] = summary["test_count"]
        return 100 * float(summary[key])

    rows = {name: [[score(name, seed, *how) for seed in bench.seeds] for how in _TRANSFERS.values()] for name in _ROWS}
    steps = ", ".join(f"{bench.scale.steps[task]} to {task}" for task in ("multilabel", "detect", "segment"))
    found = Findings(f"{_budget(bench)}; then {steps}")
    found.tables.append(Table("Here, with FCOS as the detector: mAP or mean IoU in %", list(_TRANSFERS), rows))
    found.tables.append(Table("In the paper, on VOC", list(_TRANSFERS), dict(zip(_ROWS, _PRINTED_2, strict=True))))
    for at, title in enumerate(_TRANSFERS):
        _judge(found, title, {name: own[at] for name, own in rows.items()}, items[_TRANSFERS[title][0]])
    return found


def _judge(found: Findings, where: str, scores: Mapping[str, Seeds], items: float = math.inf) -> None:
    pairs: Sequence[tuple[str, str]] = (
        ("LapDAE", "Random"),
        ("LapDAE", "DAE"),
        ("LapDAE + Trans", "LapDAE"),
        ("LapDAE + Trans", "DAE + Trans"),
    )
    for better, worse in pairs:
        ours = " (not in the paper)" * (worse == "Random" and "fc6-8" in where)
        found.more(f"{where}: {better} beats {worse}{ours}", scores[better], scores[worse], items=items)


def _alexnet(bench: Bench, name: str, seed: int, labels: str = "ImageNet") -> Path:
    """The supervised one learns from the `labels` of that set; the others always from ImageNet, without any."""
    if name != "Supervised":
        return bench.file_of("paper-alexnet", "ImageNet", seed, **_METHODS[name])
    random, steps = _alexnet(bench, "Random", seed), bench.scale.steps["supervised"]
    path = bench.part(f"supervised-{labels}-{seed}", ".safetensors", random.name, bench.scale.data[labels], steps)

    def keep_encoder(tuned: Model) -> None:
        assert tuned.networks.tuned is not None
        model = load(random)
        model.networks.encoder.load_state_dict(
            trunk_of(tuned.networks.tuned).stem.get_submodule("layers.encoder").state_dict()
        )
        model.save(path, force=True)

    bench.tuned(random, labels, seed, keep_encoder, head="fc6-8", from_scratch=True, steps=steps, mirror=True)
    return path


def _probed(bench: Bench, file: Path, data: str) -> dict[str, dict[str, float]]:
    model, most = load(file), bench.scale.most_labels
    pool, test = labelled_sets([model.reader(part, labelled=True) for part in bench.scale.data[data]], None)
    parts = split(pool, test, most and min(most, len(pool.rows)), 0)
    return layer_scores(
        model.networks.encoder, parts.train, parts.scored, classes_of(parts.train), model.recipe.model_dump()["crop"]
    )


def _budget(bench: Bench) -> str:
    recipe = load(_alexnet(bench, "DAE", 0)).recipe.model_dump()
    pretraining = f"{recipe['steps'][0]:,} steps of {recipe['batch']} at {recipe['crop']} pixels"
    return f"{pretraining} for each network, and {bench.scale.steps['supervised']} of up to 256 for the supervised one"
