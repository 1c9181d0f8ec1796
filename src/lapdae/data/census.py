"""What a source holds, from one pass over all of it."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from lapdae.data.annotations import mask_name, of_size, read_boxes, read_mask, within
from lapdae.data.decoding import Stored, UnusableItemError
from lapdae.data.gaps import LARGEST_KNOWN, without_padding
from lapdae.data.preprocessing import Preprocessing
from lapdae.data.source import Source
from lapdae.data.tiles import TiledSource
from lapdae.progress import track

_ITEMS_AT_ONCE = 256


class Facts(NamedTuple):
    stored: Stored
    number_type: str
    gaps: int
    digest: bytes


def gather_facts(source: Source, preprocessing: Preprocessing, side: int) -> dict[int, Facts]:
    """By row, and for tiles of the items that they are cut from."""
    if isinstance(source, TiledSource):
        found = ((row, _facts(item.numpy(), preprocessing.no_data)) for row, item in source.whole_items("Reading"))
        return {row: _as_stored(facts, source.whole.stored.get(row)) for row, facts in found}
    return {row: _as_stored(facts, source.stored.get(row)) for row, facts in _read_facts(source, preprocessing, side)}


def describe_items(source: Source, facts: Mapping[int, Facts]) -> dict[str, Any]:
    stored = [item.stored for item in facts.values()]
    rank = Counter(len(item.size) for item in stored).most_common(1)[0][0]
    sizes = sorted((item.size for item in stored if len(item.size) == rank), key=math.prod)
    seconds = [item.seconds for item in stored if item.seconds is not None]
    ranges: dict[str, list[float]] = {}
    copies = defaultdict(list)
    for row, item in facts.items():
        copies[item.digest].append(source.names[row])
        if item.stored.extremes:
            both = [*ranges.get(item.number_type, []), *item.stored.extremes]
            ranges[item.number_type] = [min(both), max(both)]
    return {
        "sizes": {"smallest": list(sizes[0]), "median": list(sizes[len(sizes) // 2]), "largest": list(sizes[-1])},
        "seconds": {"shortest": min(seconds), "median": median_low(seconds), "longest": max(seconds)}
        if seconds
        else {},
        "sample_rates": tally(item.sample_rate for item in stored if item.sample_rate),
        "channels": tally(item.channels for item in stored),
        "ranges": ranges,
        "with_gaps": sum(item.gaps > 0 for item in facts.values()),
        "duplicates": [names for names in copies.values() if len(names) > 1],
    }


def describe_labels(source: Source, facts: Mapping[int, Facts]) -> dict[str, Any]:
    """`classes` counts the items that show each class, by their boxes or else their label."""
    classes: list[str] = []
    mask_values: list[Any] = []
    faults = [{"name": source.title, "reason": f"has unusable labels. {source.label_fault}"}] * bool(source.label_fault)
    boxes = unlabelled = 0
    for row in track(list(facts), "Checking labels"):
        size, present = facts[row].stored.size, {source.labels[row]}
        try:
            if row in source.boxes:
                found = read_boxes(source.boxes[row])
                boxes, present = boxes + len(found), {box.label for box in found}
                within(found, size)
            if row in source.masks:
                mask = read_mask(source.masks[row])
                mask_values += np.unique(mask).tolist()
                of_size(mask, size)
            elif source.masks and not source.boxes:
                raise UnusableItemError("is missing its mask")
        except UnusableItemError as error:
            faults.append({"name": source.names[row], "reason": str(error)})
        classes += filter(None, present)
        unlabelled += present == {None} and row not in source.masks
    return {
        "classes": tally(classes),
        "unlabelled": unlabelled,
        "boxes": boxes,
        "masks": sum(row in source.masks for row in facts),
        "mask_values": {mask_name(value): count for value, count in sorted(Counter(mask_values).items())},
        "label_faults": faults,
    }


def tally(values: Iterable[Any]) -> dict[str, int]:
    return {str(value): count for value, count in sorted(Counter(values).items())}


def _read_facts(source: Source, preprocessing: Preprocessing, side: int) -> Iterator[tuple[int, Facts]]:
    def facts(raw: Tensor) -> list[Facts]:
        preprocessing(raw)  # the items that it refuses are skipped, as in any other command
        return [_facts(item, preprocessing.no_data) for item in raw.numpy()]

    for start in track(range(0, len(source), _ITEMS_AT_ONCE), "Reading"):
        rows, batches = source.read(range(len(source))[start : start + _ITEMS_AT_ONCE], facts, side)
        yield from zip(rows, (item for batch in batches for item in batch), strict=True)


def _as_stored(facts: Facts, stored: Stored | None) -> Facts:
    """A decoder that gave less than the file holds has said what that is."""
    if stored is None:
        return facts
    return facts._replace(stored=stored._replace(extremes=stored.extremes or facts.stored.extremes))


def _facts(item: Any, no_data: tuple[float, ...]) -> Facts:
    digest = hashlib.blake2b(repr((item.shape, item.dtype)).encode(), digest_size=16)
    digest.update(np.ascontiguousarray(item).data)
    item = without_padding(item) if item.ndim == 2 else item
    known = item[np.abs(item) < LARGEST_KNOWN] if item.dtype.kind == "f" else item
    known = known[~np.isin(known, no_data)] if no_data else known
    extremes = (float(known.min()), float(known.max())) if known.size else None
    stored = Stored(item.shape[1:], len(item), extremes=extremes)
    return Facts(stored, str(item.dtype), item.size - known.size, digest.digest())
