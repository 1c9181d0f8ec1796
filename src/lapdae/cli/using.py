"""The commands that look at data or put a model to work. Each is a thin call of one public function."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import lapdae
from lapdae.cli.display import show, show_table, showing_progress
from lapdae.cli.inspection import counts_of, inspection_lines
from lapdae.cli.options import (
    Axes,
    Data,
    Flag,
    Force,
    Json,
    ModelFile,
    Tile,
    app,
)
from lapdae.outputs import temporary_picture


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


@app.command(sort_key=6)
def predict(
    model: ModelFile,
    data: Data,
    /,
    *,
    out: Path,
    threshold: float | None = None,
    axes: Axes = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Give new items their labels, masks or boxes, with a model from `probe` or `finetune`.

    Parameters
    ----------
    out
        A .csv file for labels, or a folder for masks or boxes and their overlays.
    threshold
        The least confidence of a box, or of one label among several. By default, the model's own.
    """
    with showing_progress():
        result = lapdae.predict(model, data, out=out, threshold=threshold, axes=axes, force=force)
    summary = {"count": len(set(result.names)), "skipped": list(map(asdict, result.skipped)), "out": str(out)}
    lines = {"Predictions": f"for {summary['count']:,} items, in {out}"}
    if labels := Counter(filter(None, getattr(result, "labels", ()))):
        lines["Labels"] = counts_of(dict(labels.most_common()))
    show(summary, lines, as_json=json)


@app.command(sort_key=8)
def search(
    model: ModelFile,
    data: Data,
    /,
    *,
    query: str | None = None,
    k: Annotated[int, Parameter(name=("-k", "--k"))] = 10,
    duplicates: Flag = False,
    unusual: Flag = False,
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
    sheet = sheet or temporary_picture()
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
    lines = {"Searched": f"{found.count:,} items, of which {found.embedded:,} had to be embedded"}
    show(summary, lines | ({"Contact sheet": str(sheet)} if found.matches else {"Found": "nothing"}), as_json=json)
    if not json and found.matches:
        show_table(["Item" if query is None else "Query", "Nearest", "Similarity"], found.matches)


@app.command(sort_key=9)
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


@app.command(sort_key=10)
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


@app.command(sort_key=11)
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
