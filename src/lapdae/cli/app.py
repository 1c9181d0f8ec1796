"""The `lapdae` command. Each sub-command is a thin call of one public function."""

import sys
import time
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Annotated, Literal, NoReturn

from cyclopts import App, CycloptsError, Parameter

import lapdae
from lapdae.cli.display import say, show, show_table, showing_progress
from lapdae.cli.inspection import inspection_lines
from lapdae.outputs import temporary_sheet

app = App(
    name="lapdae",
    help="Learn features from your own unlabelled data in minutes, then put them to work.",
    version=lapdae.__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)

Json = Annotated[bool, Parameter(help="Print one JSON object on standard output.", show_default=False)]
Force = Annotated[bool, Parameter(help="Replace the output if it exists.", show_default=False)]
Axes = Annotated[str | None, Parameter(help="An array's axes, such as NHWC or NCT, where its shape leaves doubt.")]
Seed = Annotated[int, Parameter(help="The same seed gives the same result.")]
ModelFile = Annotated[Path, Parameter(help="A model file.")]
Data = Annotated[str, Parameter(help="A folder, a file, a table, a .npy or .npz array, or a set such as mnist:train.")]
Tile = Annotated[
    int | None, Parameter(help="Cut items into tiles of this many pixels, steps or frames; 0 keeps them whole.")
]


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


@app.command(sort_key=1)
def inspect(
    data: Data,
    /,
    *,
    out: Path | None = None,
    recipe: str = "stack",
    tile: Tile = None,
    axes: Axes = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Say what DATA holds and what is skipped, and draw what the network will see.

    Parameters
    ----------
    out
        A .png file for the contact sheet. Without it, the sheet goes to a temporary folder.
    recipe
        The recipe whose working size to show.
    """
    with showing_progress():
        summary = lapdae.inspect(data, out=out, recipe=recipe, tile=tile, axes=axes, force=force)
    show(summary, inspection_lines(summary), as_json=json, every_skip=True)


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
        stack, lapdae, dae, cae or denoiser; a TOML file; or a model file whose settings are to be repeated.
    minutes
        Size the model and its training to take this long on this machine.
    """
    start = time.perf_counter()
    job = lapdae.pretrain  # importing torch counts against the minutes
    if minutes is not None:
        minutes = max(minutes - (time.perf_counter() - start) / 60, minutes / 10)
    with showing_progress():
        summary = job(
            data, out=out, recipe=recipe, seed=seed, minutes=minutes, tile=tile, axes=axes, force=force
        ).summary
    unit = "Tiles" if summary["tile"] else "Items"
    lines = {unit: f"{summary['count']:,} ({summary['kind']}), as {' x '.join(map(str, summary['shape']))}"}
    for part in summary["training"]:
        if part["steps"]:
            baselines = f"copying the input: {part['copy_error']:.3g}; predicting the mean: {part['mean_error']:.3g}"
            lines[part["part"]] = f"error {part['error']:.3g} after {part['steps']:,} steps ({baselines})"
    if summary["dead_share"] > 0.5:
        lines["Partial collapse"] = f"{summary['dead_share']:.0%} of the last layer's channels never vary"
    show({**summary, "out": str(out)}, {**lines, "Model": f"{out}, in {summary['seconds']:.0f} s"}, as_json=json)


@app.command(sort_key=3)
def embed(
    model: ModelFile,
    data: Data,
    /,
    *,
    out: Path,
    layer: str | None = None,
    tile: Tile = None,
    axes: Axes = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write a row of numbers for each item, suited to cosine search.

    Parameters
    ----------
    out
        A .npz file (embeddings and names) or a .csv file.
    layer
        Give this layer's features, such as stage1 or conv3, instead of the compact embedding.
    """
    with showing_progress():
        result = lapdae.embed(model, data, out=out, layer=layer, tile=tile, axes=axes, force=force)
    count, dimensions = result.embeddings.shape
    summary = {"count": count, "dimensions": dimensions, "skipped": list(map(asdict, result.skipped)), "out": str(out)}
    show(summary, {"Embeddings": f"{count:,} x {dimensions:,} in {out}"}, as_json=json)


@app.command(sort_key=4)
def probe(
    model: ModelFile,
    train: Data,
    /,
    *,
    test: str | None = None,
    labels: int | None = None,
    out: Path | None = None,
    seed: Seed = 0,
    axes: Axes = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Fit a linear classifier on the frozen features, and score it beside a kNN.

    Parameters
    ----------
    test
        Labelled data to score on. Without it, part of TRAIN is held out.
    labels
        Train on this many labelled items in all, balanced over classes.
    out
        Save the classifier as a model file.
    """
    with showing_progress():
        summary = lapdae.probe(
            model, train, test=test, labels=labels, out=out, seed=seed, axes=axes, force=force
        ).summary
    lines = {"Labels": f"{summary['count']:,} in {len(summary['classes']):,} classes"}
    if summary["test_count"]:
        lines["Accuracy"] = f"{summary['accuracy']:.2%} on {summary['test_count']:,} {summary['scored_on']} items"
        lines["kNN accuracy"] = f"{summary['knn_accuracy']:.2%}"
    else:
        lines["Accuracy"] = "not measured: no class has a second item to hold out"
    if summary["unknown_classes"]:
        lines["Never trained on"] = ", ".join(summary["unknown_classes"])
    lines["Mirror images"] = "count as the same" if summary["mirror"] else "count as different"
    show(summary, lines | ({"Classifier": str(out)} if out else {}), as_json=json)


@app.command(sort_key=5)
def predict(
    model: ModelFile, data: Data, /, *, out: Path, axes: Axes = None, force: Force = False, json: Json = False
) -> None:
    """Label new items with a classifier from `probe`.

    Parameters
    ----------
    out
        A .csv file for the columns name, label and confidence.
    """
    with showing_progress():
        result = lapdae.predict(model, data, out=out, axes=axes, force=force)
    summary = {"count": len(result.names), "skipped": list(map(asdict, result.skipped)), "out": str(out)}
    show(summary, {"Predictions": f"{len(result.names):,} in {out}"}, as_json=json)


@app.command(sort_key=6)
def search(
    model: ModelFile,
    data: Data,
    /,
    *,
    query: str | None = None,
    k: Annotated[int, Parameter(name=("-k", "--k"))] = 10,
    duplicates: Annotated[bool, Parameter(show_default=False)] = False,
    unusual: Annotated[bool, Parameter(show_default=False)] = False,
    out: Path | None = None,
    sheet: Path | None = None,
    axes: Axes = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Find the items most like a query, near-duplicates, or the most unusual items.

    Parameters
    ----------
    query
        A file to find the like of, or any DATA for many queries.
    k
        How many items to give for each query, or how many unusual ones.
    duplicates
        List the items that have a near copy.
    unusual
        List the items that are least like any others.
    out
        A .csv file for the columns query, name and similarity.
    sheet
        A .png file for the contact sheet. Without it, the sheet goes to a temporary folder.
    """
    sheet = sheet or temporary_sheet()
    with showing_progress():
        found = lapdae.search(
            model,
            data,
            query,
            k=k,
            duplicates=duplicates,
            unusual=unusual,
            out=out,
            sheet=sheet,
            axes=axes,
            force=force,
        )
    summary = {
        "results": [match._asdict() for match in found.matches],
        "count": found.count,
        "embedded": found.embedded,
        "skipped": list(map(asdict, found.skipped)),
        "sheet": str(sheet) if found.matches else None,
    }
    lines = {"Searched": f"{found.count:,} items, of which {found.embedded:,} were new or changed"}
    show(summary, lines | ({"Contact sheet": str(sheet)} if found.matches else {"Found": "nothing"}), as_json=json)
    if not json and found.matches:
        show_table(["Item" if query is None else "Query", "Nearest", "Similarity"], found.matches)


@app.command(sort_key=7)
def report(
    model: ModelFile, data: Data, /, *, out: Path, axes: Axes = None, force: Force = False, json: Json = False
) -> None:
    """Write one web page: a map of the items, their neighbours, and the model's health.

    Parameters
    ----------
    out
        The .html file to write. It works offline, and holds small pictures of the data.
    """
    with showing_progress():
        summary = lapdae.report(model, data, out=out, axes=axes, force=force)
    lines = {
        "Items": f"{summary['count']:,}",
        "Collapse": "there are signs of it" if summary["collapsed"] else "no sign of it",
        "Near-duplicates": f"{summary['near_duplicates']:,}",
        "Report": str(out),
    }
    show(summary, lines, as_json=json)


@app.command(sort_key=8)
def denoise(
    model: ModelFile, data: Data, /, *, out: Path, axes: Axes = None, force: Force = False, json: Json = False
) -> None:
    """Write restored copies of the items, at their own size and in their own format.

    Parameters
    ----------
    model
        A model of the recipe denoiser. Any other gives its reconstruction.
    out
        The folder for the copies.
    """
    with showing_progress():
        summary = lapdae.denoise(model, data, out=out, axes=axes, force=force)
    show(summary, {"Restored": f"{summary['count']:,} in {out}"}, as_json=json)


@app.command(sort_key=9)
def export(
    model: ModelFile,
    /,
    *,
    out: Path,
    format: Literal["onnx", "torch", "timm"] | None = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write the model for other programs, and print the lines that load it.

    Parameters
    ----------
    out
        A .onnx file, a .pt2 file for torch.export, or a .safetensors state dict for timm.
    format
        By default, the one that fits the ending of --out.
    """
    summary = lapdae.export(model, out=out, format=format, force=force)
    checked = {"Checked": f"differs from the model by {summary['difference']:.1g}"} if "difference" in summary else {}
    classes = {"Classes": ", ".join(summary["classes"])} if summary["classes"] else {}
    show(summary, {"Exported": str(out)} | checked | classes, as_json=json)
    if not json:
        print(f"\n{summary['code']}")


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments

    def fail(message: str, status: int = 2) -> NoReturn:
        say(f"lapdae: {message}")
        if "--json" in arguments:
            print(dumps({"error": message}))
        sys.exit(status)

    try:
        app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        fail(f"{' '.join(str(error).split())} See --help.")
    except lapdae.LapdaeError as error:
        fail(str(error))
    except OSError as error:  # a full disk, a missing permission
        fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    except KeyboardInterrupt:
        fail("Interrupted.", 130)
