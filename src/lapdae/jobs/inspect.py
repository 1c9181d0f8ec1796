"""What DATA holds and what a network would see of it, before any training."""

import math
from dataclasses import asdict
from typing import Any

from lapdae.config import DEFAULT_RECIPE, load_recipe
from lapdae.data.census import describe_items, describe_labels, gather_facts, tally
from lapdae.data.files import FileSource, suffix_of
from lapdae.data.opening import Data, open_data
from lapdae.data.reader import Reader
from lapdae.evaluation.splits import classes_in_turn
from lapdae.figures.sheet import SHEET_ITEMS, draw_sheet
from lapdae.jobs.pretrain import prepared
from lapdae.outputs import PathLike, check_output, temporary_picture
from lapdae.training.randomness import generator_for, shuffled


def inspect(
    data: Data,
    *,
    out: PathLike | None = None,
    recipe: PathLike = DEFAULT_RECIPE,
    tile: int | None = None,
    axes: str | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Read every item as `pretrain` would. The contact sheet goes to `out`, or else to a new temporary folder."""
    sheet = None if out is None else check_output(out, force=force, suffixes=(".png",), inputs=[data])
    whole = open_data(data, axes, labelled="if usable", out=sheet)
    kind, settings = whole.form.kind, load_recipe(recipe, whole.form.kind)
    source, preprocessing = prepared(whole, settings, tile, seed=0)
    facts = gather_facts(source, preprocessing, settings.size)
    if not facts:
        raise whole.nothing_usable()

    rows = shuffled([row for row in range(len(source)) if source.is_usable(row)], generator_for(0, "sheet"))
    labels = {row: source.labels[row] or "" for row in rows}
    reader = Reader(source, preprocessing)
    batch = reader.read(sorted(classes_in_turn(rows, labels)[:SHEET_ITEMS], key=lambda row: (labels[row], row)))
    captions = [f"{labels[row]}\n{source.names[row]}".lstrip("\n") for row in batch.rows]
    sheet = sheet or temporary_picture()
    shape = " x ".join(map(str, reader.shape))
    draw_sheet(sheet, batch.x, kind, captions, f"{len(batch.rows)} of {source.count:,} items, as {shape}")

    items = describe_items(whole, facts)
    shrunk = (math.prod(items["sizes"]["median"]) / math.prod(preprocessing.size)) ** (1 / len(preprocessing.size))
    return {
        "count": whole.count,
        "skipped": [asdict(item) for item in whole.skipped],
        "kind": kind,
        "formats": tally(suffix_of(whole.names[row]) for row in facts) if isinstance(whole, FileSource) else {},
        **items,
        **describe_labels(whole, facts),
        "tiles": source.count if source.tile else None,
        "shape": list(reader.shape),
        "shrunk": 1.0 if source.tile else round(shrunk, 2),
        "preprocessing": preprocessing.model_dump(mode="json"),
        "sheet": str(sheet),
    }
