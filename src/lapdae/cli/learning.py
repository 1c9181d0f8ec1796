"""The commands that make and judge models. Each is a thin call of one public function."""

from pathlib import Path
from typing import Any, Literal

import lapdae
from lapdae.cli.display import show, showing_progress
from lapdae.cli.options import (
    Axes,
    Data,
    Flag,
    Force,
    Json,
    Labels,
    ModelFile,
    Resume,
    Seed,
    Tensorboard,
    Test,
    Tile,
    app,
)
from lapdae.cli.scores import score_lines, show_classes, show_comparison, split_lines
from lapdae.outputs import temporary_picture


@app.command(sort_key=0)
def demo(*, out: Path = Path("lapdae-demo"), force: Force = False, json: Json = False) -> None:
    """Pretrain on digits, classify them from a few labels, and draw the result. Downloads nothing.

    Parameters
    ----------
    out
        The folder for the model, the picture and the report.
    """
    with showing_progress():
        summary = lapdae.demo(out, force=force)
    lines = {name: f"{score:.1%}" for name, score in summary["accuracies"].items()}
    heading = {"Accuracy": f"on {summary['test_count']:,} unseen digits, from {summary['labels']} labels"}
    files = {name.title(): summary[name] for name in ("model", "picture", "report")}
    show(summary, heading | lines | files, as_json=json)


@app.command(sort_key=2)
def pretrain(
    data: Data,
    /,
    *,
    out: Path,
    recipe: str = "stack",
    minutes: float | None = None,
    tile: Tile = None,
    seed: Seed = 0,
    resume: Resume = False,
    monitor: str | None = None,
    tensorboard: Tensorboard = None,
    axes: Axes = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Learn features from unlabelled data.

    Parameters
    ----------
    out
        The model file to write, such as model.safetensors.
    recipe
        stack, lapdae, dae, lapdae-trans, dae-trans, cae or denoiser; a TOML file; or a model file to repeat.
    minutes
        Size the model and its training to take this long on this machine.
    monitor
        Labelled data whose kNN accuracy shows on the way whether the features improve. The model never learns from it.
    """
    with showing_progress():
        summary = lapdae.pretrain(
            data,
            out=out,
            recipe=recipe,
            seed=seed,
            minutes=minutes,
            tile=tile,
            resume=resume,
            monitor=monitor,
            tensorboard=tensorboard,
            axes=axes,
            force=force,
        ).summary
    unit = "Tiles" if summary["tile"] else "Items"
    lines = {unit: f"{summary['count']:,} ({summary['kind']}), as {' x '.join(map(str, summary['shape']))}"}
    for part in summary["training"]:
        if "transformation" in part:
            lines["Transformation"] = f"error {part['transformation']:.3g} (predicting the mean: 1)"
        if "error" in part:
            baselines = f"copying the input: {part['copy_error']:.3g}; predicting the mean: {part['mean_error']:.3g}"
            lines[part["part"]] = f"error {part['error']:.3g} after {part['steps']:,} steps ({baselines})"
    if summary["dead_share"] > 0.5:
        lines["Partial collapse"] = f"{summary['dead_share']:.0%} of the last layer's channels never vary"
    _show_run(summary, lines, out, json)


@app.command(sort_key=4)
def probe(
    model: ModelFile,
    train: Data,
    /,
    *,
    test: Test = None,
    labels: Labels = None,
    out: Path | None = None,
    layers: Flag = False,
    seed: Seed = 0,
    axes: Axes = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Fit a linear classifier on the frozen features, and score it beside a kNN.

    Parameters
    ----------
    out
        Save the classifier as a model file.
    layers
        Also probe each layer by itself, at about 9,000 features.
    """
    with showing_progress():
        summary = lapdae.probe(
            model, train, test=test, labels=labels, out=out, layers=layers, seed=seed, axes=axes, force=force
        ).summary
    show(summary, score_lines(summary) | ({"Classifier": str(out)} if out else {}), as_json=json)
    if not json:
        show_classes(summary)


@app.command(sort_key=5)
def finetune(
    model: ModelFile,
    train: Data,
    /,
    *,
    out: Path,
    test: Test = None,
    labels: Labels = None,
    task: Literal["classify", "multilabel", "segment", "detect"] | None = None,
    encoder: Literal["frozen", "trained"] | None = None,
    head: Literal["deep", "linear", "masci", "fc6-8"] = "deep",
    from_scratch: Flag = False,
    balanced: Flag = False,
    mirror: Flag = False,
    size: int | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: Seed = 0,
    resume: Resume = False,
    tensorboard: Tensorboard = None,
    axes: Axes = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Train a classifier, a segmenter or a detector from a model, and score it.

    Parameters
    ----------
    out
        The model file to write.
    task
        By default, the one that the labels are for.
    encoder
        By default the stack is frozen, and any other encoder is trained.
    head
        For labels: new convolutional layers, or one of the papers' heads.
    from_scratch
        Start from random weights, to see what pretraining was worth.
    balanced
        Decide as if all classes were equally common, which finds more of the rare ones.
    mirror
        Also learn from mirror images. For one label an item, the probe decides this instead.
    size
        Shrink items with masks or boxes to about this many pixels a side.
    minutes
        Train until this long after the start.
    steps
        Train for this many steps.
    """
    with showing_progress():
        summary = lapdae.finetune(
            model,
            train,
            test=test,
            labels=labels,
            out=out,
            task=task,
            encoder=encoder,
            head=head,
            from_scratch=from_scratch,
            balanced=balanced,
            mirror=mirror,
            size=size,
            minutes=minutes,
            steps=steps,
            seed=seed,
            resume=resume,
            tensorboard=tensorboard,
            axes=axes,
            force=force,
        ).summary
    lines = {
        "Task": f"{summary['task']}, {summary['steps']:,} steps with the encoder {summary['encoder']}",
        **score_lines(summary),
    }
    if summary.get("weights", {}).get("network") == 0:
        lines["Kept"] = "the probe: on these labels the trained layers were not clearly better"
    _show_run(summary, lines, out, json)
    if not json:
        show_classes(summary)


@app.command(sort_key=7)
def compare(
    model: ModelFile,
    train: Data,
    /,
    *,
    test: Test = None,
    labels: int | None = None,
    seeds: int = 3,
    timm: str | None = None,
    minutes: float = 9,
    out: Path | None = None,
    seed: Seed = 0,
    axes: Axes = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Say whether pretraining helped: beside raw pixels, the untrained encoder and training from scratch.

    Parameters
    ----------
    labels
        The most labels to try, by default 1,000. A fifth and a twenty-fifth as many are tried too.
    seeds
        How often each number of labels is drawn.
    timm
        Also try this timm model, such as resnet18, whose published weights are downloaded.
    minutes
        The most that training from scratch may take in all.
    out
        A .png file for the plot. Without it, the plot goes to a temporary folder.
    """
    with showing_progress():
        summary = lapdae.compare(
            model,
            train,
            test=test,
            labels=labels,
            seeds=seeds,
            timm=timm,
            minutes=minutes,
            out=out or temporary_picture("plot"),
            seed=seed,
            axes=axes,
            force=force,
        )
    equal = f"pretraining on plenty of data and probing take about {summary['equal_seconds']:.0f} s"
    times = f"{summary['scratch_seconds']:.0f} s a run; {equal}"
    show(summary, split_lines(summary) | {"From scratch": times, "Plot": summary["plot"]}, as_json=json)
    if not json:
        show_comparison(summary)


@app.command(sort_key=12)
def reproduce(
    name: str | None = None,
    /,
    *,
    out: Path | None = None,
    scale: Literal["small", "full"] = "small",
    data: Path | None = None,
    seeds: int = 3,
    force: Force = False,
    json: Json = False,
) -> None:
    """Make a figure or a table of the papers, beside their own numbers. Without NAME, list them.

    Parameters
    ----------
    name
        A figure or a table, such as stacked-table-1.
    out
        The folder for the results. Runs that have ended are kept there, so an interrupted reproduction goes on.
    scale
        small suits two cores, and has stand-ins for ImageNet, Places and VOC.
    data
        The folder that holds those sets. By default, that of the built-in ones.
    seeds
        How often each run is repeated.
    """
    with showing_progress():
        summary = lapdae.reproduce(name, out=out, scale=scale, data=data, seeds=seeds, force=force)
    show(summary, summary.get("targets") or {"Page": summary["page"]}, as_json=json)
    if name and not json:
        print(f"\n{Path(summary['page']).read_text(encoding='utf-8')}")


def _show_run(summary: dict[str, Any], lines: dict[str, str], out: Path, json: bool) -> None:
    files = {"Model": f"{out}, in {summary['seconds']:.0f} s", "Log": f"{out}.jsonl"}
    show({**summary, "out": str(out)}, lines | files, as_json=json)
