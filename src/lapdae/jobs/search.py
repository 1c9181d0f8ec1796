"""From a model and a collection to the items like a query, its near-duplicates, or its most unusual items."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import torch

from lapdae.data.opening import Data
from lapdae.data.reader import Reader
from lapdae.data.source import Skipped
from lapdae.errors import LapdaeError
from lapdae.model.index import Index, Match, query_reader
from lapdae.model.model import Model, load
from lapdae.outputs import PathLike, check_output, name_cell, refuse_inputs, write_table


class Found(NamedTuple):
    matches: list[Match]
    count: int  # type: ignore[assignment]
    embedded: int  # the items that were not in the cache
    skipped: list[Skipped]


def search(
    model: Model | PathLike,
    data: Data,
    query: Data | None = None,
    *,
    k: int = 10,
    duplicates: bool = False,
    unusual: bool = False,
    out: PathLike | None = None,
    sheet: PathLike | None = None,
    axes: str | None = None,
    force: bool = False,
) -> Found:
    """Give one of `query`, `duplicates` and `unusual`. `out` is a `.csv` file, and `sheet` a `.png` contact sheet.

    Each call looks for changed items. For many queries in a row, an `Index` saves that.
    """
    if (query is not None) + duplicates + unusual != 1:
        raise LapdaeError("Say what to search for, with one of --query FILE, --duplicates and --unusual.")
    table, picture = (
        None if path is None else check_output(path, force=force, suffixes=(suffix,), inputs=[model, data, query])
        for path, suffix in ((out, ".csv"), (sheet, ".png"))
    )
    model = load(model)
    queries = None if query is None else query_reader(model, query, axes)
    index = Index(model, data, axes=axes)
    readers = [index.reader] if queries is None else [index.reader, queries]
    refuse_inputs(filter(None, (table, picture)), (file for reader in readers for file in reader.source.files()))

    if queries is None:
        matches = index.duplicates() if duplicates else index.unusual(k)
    else:
        matches = index.search_with(queries, k)
    if table is not None:
        rows = ((name_cell(match.query), name_cell(match.name), match.similarity) for match in matches)
        write_table(table, Match._fields, rows)
    if picture is not None and matches:
        title = "Near-duplicates" if duplicates else "The most unusual items" if unusual else "Queries"
        _draw(picture, matches, readers[-1], index.reader, f"{title} (framed), each followed by its nearest")
    return Found(matches, len(index.names), index.embedded, [item for each in readers for item in each.source.skipped])


def _draw(path: Path, matches: Sequence[Match], queries: Reader, items: Reader, title: str) -> None:
    from lapdae.figures.sheet import SHEET_ITEMS, draw_sheet  # matplotlib takes longer to import than a search

    cells: list[tuple[Reader, str, str]] = []
    for query, found in groupby(matches, lambda match: match.query):
        cells += [(queries, query, ""), *((items, match.name, f"{match.similarity:.3f}") for match in found)]
    cells = cells[:SHEET_ITEMS]
    x = torch.cat([reader.alone(reader.source.names.index(name)) for reader, name, _ in cells])
    captions = [f"{name}\n{score}" for _, name, score in cells]
    draw_sheet(path, x, items.kind, captions, title, framed=[at for at, cell in enumerate(cells) if not cell[2]])
