"""From a model and a collection to one page that shows what the model makes of it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lapdae.config import Kind
from lapdae.data.files import FileSource
from lapdae.data.opening import Data
from lapdae.data.playback import excerpt
from lapdae.data.sound import frame_seconds
from lapdae.data.tiles import TiledSource
from lapdae.evaluation.health import signs_of_collapse
from lapdae.evaluation.neighbours import nearest
from lapdae.figures import page
from lapdae.figures.map import landmarks_of, lay_out
from lapdae.figures.pictures import thumbnails
from lapdae.model.index import Index, Match
from lapdae.model.model import Model
from lapdae.objectives.denoising import corruption_for
from lapdae.outputs import PathLike, check_output, printable
from lapdae.progress import track
from lapdae.training.randomness import generator_for, shuffled

MOST_ITEMS = 50_000
_LISTED = 24
_LISTED_SKIPS = 1000
_EXAMPLES = 8
_MEASURED_ITEMS = 64
_SOUND_BYTES = 9_000_000
_LONGEST_NAME = 60  # letters on average, which keeps the page within its size


@torch.no_grad()
def report(
    model: Model | PathLike,
    data: Data,
    *,
    out: PathLike,
    title: str | None = None,
    axes: str | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Write the `.html` file `out`. Labels, if `data` has any, only colour the map."""
    path = check_output(out, force=force, suffixes=(".html", ".htm"), inputs=[model, data])
    index = Index(model, data, axes=axes, labelled=True, most=MOST_ITEMS)
    model, source = index.model, index.reader.source
    x = index.reader.read(sorted(shuffled(index.rows, generator_for(0, "examples"))[:_MEASURED_ITEMS])).x
    examples, errors = _restorations(model, x)
    signs = signs_of_collapse(index.embeddings, index.neighbours[0], model.networks.encoder.dead_share(model.placed(x)))
    duplicates, unusual = index.duplicates(), index.unusual(_LISTED)
    summary = {
        "count": source.count,
        "mapped": len(index.rows),
        "skipped": [asdict(item) for item in source.skipped],
        "errors": errors,
        "collapsed": any(sign.alarming for sign in signs),
        "signs": {sign.name.lower().replace(" ", "_"): sign.value for sign in signs},
        "near_duplicates": len(duplicates),
        "out": str(path),
    }
    fields = {
        "title": printable(title or Path(source.title).absolute().name),
        "kind": index.reader.kind,
        "shape": " \N{MULTIPLICATION SIGN} ".join(map(str, index.reader.shape)),
        "method": model.recipe.method,
        "dimensions": model.dimensions(),
        "summary": summary,
        "signs": signs,
        "examples": examples,
        "filters": _pictures(model.networks.first_filters(), index.reader.kind, 48),
        "threshold": index.duplicate_cosine,
        "skipped": [(printable(item.name), printable(item.reason)) for item in source.skipped[:_LISTED_SKIPS]],
        "items": _items(index) | {"duplicates": _pairs(index, duplicates), "unusual": _pairs(index, unusual)},
    }
    page.write_page(path, fields)
    return summary


def _items(index: Index) -> dict[str, Any]:
    """What the page's script draws."""
    reader, generator = index.reader, generator_for(0, "map")
    side = page.thumbnail_side(len(index.rows), max(reader.shape[1:]))
    pictures, done = torch.empty((len(index.rows), side, side, 3), dtype=torch.uint8), 0
    for batch in reader.batches("Drawing thumbnails", index.rows):
        pictures[done : (done := done + len(batch.rows))] = thumbnails(batch.x, reader.kind, side)
    landmarks = landmarks_of(len(index.rows), generator)
    places = lay_out(
        index.embeddings, landmarks, nearest(index.embeddings, index.embeddings[landmarks], 6)[1], generator
    )
    sounds = _sounds(index) if reader.kind == "sound" else {}

    labels = [reader.source.labels[row] for row in index.rows]
    classes = {name: number for number, name in enumerate(sorted(set(filter(None, labels))))}
    letters = max(_LONGEST_NAME, _LONGEST_NAME * MOST_ITEMS // len(labels))
    return {
        "names": [
            printable(name if len(name) <= letters else f"\N{HORIZONTAL ELLIPSIS}{name[-letters:]}")
            for name in index.names
        ],
        "classes": list(map(printable, classes)),
        "labels": page.packed_numbers(torch.tensor([classes.get(label or "", len(classes)) for label in labels])),
        "places": page.packed_numbers(places.clamp(0, 1) * 65535),
        "neighbours": page.packed_numbers(index.neighbours[1]),
        "cosines": page.packed_numbers((index.neighbours[0].clamp(-1, 1) * 1000 + 1000).round()),
        "atlas": page.atlases(pictures, page.ATLAS_BYTES - (_SOUND_BYTES if sounds else 0)),
        "sounds": sounds,
    }


def _sounds(index: Index) -> dict[int, str]:
    """As many as there is room for, drawn at random."""
    source, rate = index.reader.source, index.model.description.preprocessing.sample_rate
    files = source.whole if isinstance(source, TiledSource) else source
    assert isinstance(files, FileSource) and rate is not None
    sounds, room = {}, _SOUND_BYTES
    for item in track(shuffled(range(len(index.rows)), generator_for(0, "sounds")), "Encoding sound"):
        row, corner = source.place(index.rows[item]) if isinstance(source, TiledSource) else (index.rows[item], (0, 0))
        clip = excerpt(
            files.path(row), corner[1] * frame_seconds(rate), source.tile and source.tile * frame_seconds(rate)
        )
        if (room := room - len(clip)) < 0:
            break
        sounds[item] = page.data_address("audio/mpeg", clip)
    return sounds


def _restorations(model: Model, x: Tensor) -> tuple[dict[str, list[str]], dict[str, float]]:
    """Pictures of a few items, and mean squared errors over all, under the model's first corruption."""
    corrupted = corruption_for(model.recipe.noise[0])(x, generator_for(0, "corruption"))
    restored = model.networks.restore(model.placed(corrupted)).cpu()
    guesses = {"model": restored, "copying_the_input": corrupted, "predicting_the_mean": x.mean(0)}
    versions = {"Clean": x, "Corrupted": corrupted, "Reconstructed": restored}
    kind, step = model.description.preprocessing.kind, -(-len(x) // _EXAMPLES)
    return (
        {name: _pictures(version[::step], kind, 112) for name, version in versions.items()},
        {name: float((guess - x).square().mean()) for name, guess in guesses.items()},
    )


def _pictures(x: Tensor, kind: Kind, side: int) -> list[str]:
    return list(map(page.picture_address, thumbnails(x, kind, side)))


def _pairs(index: Index, matches: list[Match]) -> list[tuple[int, int, float]]:
    return [(index.names.index(match.query), index.names.index(match.name), match[2]) for match in matches[:_LISTED]]
