"""The stacked paper's figures and table, and the table of Masci et al., whose work it repeats."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from lapdae.config import load_recipe
from lapdae.figures.plates import draw_plate, strip
from lapdae.model.model import Model, load
from lapdae.ops import SpikeNoise
from lapdae.papers.bench import Bench
from lapdae.papers.findings import Claim, Findings, Table
from lapdae.training.randomness import generator_for

_POOLING: dict[str, dict[str, Any]] = {"No pooling": {"network": "unpooled"}, "Pooling": {}}
_TUNED = {"classification layer": "frozen", "full": "trained"}
_PRINTED = ((0.005, 91.1), (0.005, 92.4), (0.0018, 93.0), (0.0018, 98.5))
_MASCI_LABELS = ("1,000", "10,000", "50,000")
_MASCI = {
    "MNIST, pretrained": (7.23, 1.88, 0.71),
    "MNIST, random": (7.63, 2.21, 0.79),
    "CIFAR-10, pretrained": (52.30, 34.35, 21.80),
    "CIFAR-10, random": (55.52, 35.23, 22.50),
}


def figure_1(bench: Bench, picture: Path) -> Findings:
    model = bench.model("paper-cae", "mnist", 0)
    x = bench.test_items(model, "mnist")[0]
    noisy = SpikeNoise(0.5)(x, generator_for(0, "shown", device=x.device))
    activations = model.networks.encoder(noisy[:1]).transpose(0, 1)
    rows = {"Clean": x, "With 50% spikes": noisy, "Reconstructed by three layers": model.networks.restore(noisy)}
    last = {"The last layer, for the first digit": strip(activations / activations.max().clamp(min=1e-9), 16)}
    draw_plate(picture, [*({title: strip(row[:16])} for title, row in rows.items()), last])

    variants: dict[str, dict[str, Any]] = {
        "Three layers": {},
        "Three layers, no pooling": _POOLING["No pooling"],
        "One layer": _one_layer(),
        "One layer, no pooling": _one_layer() | _POOLING["No pooling"],
        "One layer, no pooling, no noise": _one_layer()
        | _POOLING["No pooling"]
        | {"noise": [{"strength": 0, "levels": 1}]},
        "One layer, dense decoder": _one_layer() | {"dense_decoder": 256},
    }
    errors = {}
    for name, changes in variants.items():
        models = [bench.model("paper-cae", "mnist", seed, **changes) for seed in bench.seeds]
        errors[name] = [[_error(each, x, share) for each in models] for share in (0, 0.3)]
    found = Findings(_budget(model))
    found.tables.append(Table("Mean squared error", ["On clean digits", "With 30% spikes"], errors, ".4f"))
    copier, denoiser = errors["One layer, no pooling, no noise"], errors["One layer, no pooling"]
    found.more("Without noise a layer only copies: it errs less on clean digits", denoiser[0], copier[0], ".4f")
    found.more("And more on noisy ones", copier[1], denoiser[1], ".4f")
    found.more("Pooling lowers the error", errors["Three layers, no pooling"][1], errors["Three layers"][1], ".4f")
    return found


def figure_2(bench: Bench, picture: Path) -> Findings:
    variants = _POOLING | {"Pooling and a dense decoder": {"dense_decoder": 256}}
    models = {
        name: bench.model("paper-cae", "mnist", 0, **_one_layer(), **changes) for name, changes in variants.items()
    }
    draw_plate(picture, [{name: strip(model.networks.first_filters(), 4) for name, model in models.items()}])
    found = Findings(_budget(models["Pooling"]))
    found.for_the_eye("Filters look random without pooling, and like feature detectors with it")
    found.for_the_eye("A dense decoder with dropout gives better filters")
    return found


def table_1(bench: Bench, _: Path) -> Findings:
    rows: dict[str, list[Any]] = {}

    def accuracy(files: list[Path], encoder: str, steps: int) -> list[float]:
        runs = (
            bench.tuned(file, "mnist", seed, head="linear", encoder=encoder, steps=steps)
            for seed, file in enumerate(files)
        )
        return [100 * summary["accuracy"] for summary in runs]

    for pooling, changes in _POOLING.items():
        files, untrained = (
            [bench.file_of("paper-cae", "mnist", seed, **changes, **more) for seed in bench.seeds]
            for more in ({}, {"steps": 0})
        )
        x = bench.test_items(load(files[0]), "mnist")[0]
        errors = [1000 * _error(load(file), x, 0.3) for file in files]
        for tuned, encoder in _TUNED.items():
            scores = (accuracy(start, encoder, bench.scale.steps[pooling]) for start in (files, untrained))
            rows[f"{pooling}, {tuned}"] = [errors, *scores]

    steps = " and ".join(f"{bench.scale.steps[pooling]:,} with {pooling.lower()}" for pooling in _POOLING)
    found = Findings(f"{_budget(load(files[0]))}; then, on all the labels, {steps}")
    columns = ["Error x 1,000", "Accuracy %", "From random weights %"]
    printed = {name: (1000 * error, score) for name, (error, score) in zip(rows, _PRINTED, strict=True)}
    found.tables += [Table("Here", columns, rows, ".2f"), Table("In the paper", columns[:2], printed)]
    for name, (_, ours, theirs) in rows.items():
        met = min(ours) >= printed[name][1]
        found.claims.append(
            Claim(f"{name}: reaches {printed[name][1]}%", "held" if met else "failed", f"{min(ours):.2f} at the least")
        )
        found.more(f"{name}: pretraining beats random weights (not in the paper)", ours, theirs, ".2f")
    for tuned in _TUNED:
        found.more(f"Pooling helps, {tuned}", rows[f"Pooling, {tuned}"][1], rows[f"No pooling, {tuned}"][1], ".2f")
    return found


def masci_table(bench: Bench, _: Path) -> Findings:
    steps, counts, rows = bench.scale.steps["masci"], bench.scale.few_labels, {}
    for data, title in {"mnist": "MNIST", "cifar10": "CIFAR-10"}.items():
        for start, changes in {"pretrained": {}, "random": {"steps": 0}}.items():
            files = [bench.file_of("paper-masci", data, seed, **changes) for seed in bench.seeds]
            rows[f"{title}, {start}"] = [
                [
                    100 - 100 * bench.tuned(file, data, seed, head="masci", labels=count, steps=steps)["accuracy"]
                    for seed, file in enumerate(files)
                ]
                for count in counts
            ]
    found = Findings(f"{_budget(bench.model('paper-masci', 'mnist', 0))}, then {steps} with labels")
    found.budget += " (a fifth of them, at most 2,000, is held back; a run of over ten epochs also zooms its items)"
    found.tables.append(
        Table("Here: test error in %, by the number of labels", [f"{count:,}" for count in counts], rows, ".2f")
    )
    found.tables.append(Table("In Masci et al.", _MASCI_LABELS, _MASCI, ".2f"))
    for title in ("MNIST", "CIFAR-10"):
        for count, random, pretrained in zip(
            counts, rows[f"{title}, random"], rows[f"{title}, pretrained"], strict=True
        ):
            found.more(f"{title}, {count:,} labels: random weights err more", random, pretrained, ".2f")
    return found


def _one_layer() -> dict[str, Any]:
    return {"widths": load_recipe("paper-cae").model_dump()["widths"][:1]}


def _error(model: Model, x: torch.Tensor, spikes: float) -> float:
    noisy = SpikeNoise(spikes)(x, generator_for(0, "scored", device=x.device))
    return float(F.mse_loss(model.networks.restore(noisy), x))


def _budget(model: Model) -> str:
    return f"{model.recipe.model_dump()['steps'][0]:,} steps of {model.recipe.batch} for each layer"
