"""A model's reconstruction of each item, at the item's own size and in its own units and number type."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from lapdae.data.decoding import UnusableItemError
from lapdae.data.preprocessing import Preprocessing, joined, resize
from lapdae.data.source import Source
from lapdae.model.model import Model
from lapdae.ops.windows import overlapping
from lapdae.progress import track

Likeness = tuple[Preprocessing, torch.Size, torch.dtype]  # what the items of a batch must share

_ITEMS_AT_ONCE, _VALUES_AT_ONCE = 256, 2**17
_POSITIONS = {1: 2**18, 2: 2**9, 3: 2**7}  # the side of a tile's core, by rank
_REACH = 12  # cells of the coarsest map: the farthest that a position's result looks


def each_restored(model: Model, source: Source) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each usable row, and its values `(channels, *axes)`. Gaps stay as they are."""
    for (settled, shape, _), run in groupby(_checked(model, source), lambda item: item[0]):
        while items := list(islice(run, min(_ITEMS_AT_ONCE, max(1, _VALUES_AT_ONCE // shape.numel())))):
            _, rows, raws = zip(*items, strict=True)
            yield from zip(rows, _restored(model, settled, joined(list(raws))).numpy(), strict=True)
    if not source.count:
        raise source.nothing_usable()


def _checked(model: Model, source: Source) -> Iterator[tuple[Likeness, int, Tensor]]:
    for row in track(range(len(source)), "Restoring"):
        for raw in source.read([row], lambda batch: batch, None)[1]:
            settled = model.description.preprocessing.settled_for(raw[0])
            try:
                for part in _parts(settled, raw):
                    settled(part)  # refuses what the model cannot take
            except UnusableItemError as error:
                source.skip(row, str(error))
            else:
                yield (settled, raw.shape, raw.dtype), row, raw


def _parts(preprocessing: Preprocessing, raw: Tensor) -> Sequence[Tensor]:
    """A grey model takes the channels in turn, rather than turn a colour picture grey."""
    return raw.split(1, 1) if preprocessing.channels == 1 and raw.ndim > 3 else [raw]


@torch.no_grad()
def _restored(model: Model, preprocessing: Preprocessing, raw: Tensor) -> Tensor:
    if len(parts := _parts(preprocessing, raw)) > 1:
        return torch.cat([_restored(model, preprocessing, part) for part in parts], 1)
    if not (model.recipe.restores or preprocessing.tile):
        return _changed(model, preprocessing, raw, preprocessing.size)
    result = torch.empty_like(raw)
    margin = _REACH * 2 ** len(model.networks.encoder.stages)
    for window, core, place in overlapping(raw.shape[2:], _POSITIONS[raw.ndim - 2], margin):
        part = raw[:, :, *window]
        size = tuple(map(max, part.shape[2:], (1,) * raw.ndim if model.recipe.restores else preprocessing.size))
        result[:, :, *place] = _changed(model, preprocessing, part, size)[:, :, *core]
    return result


def _changed(model: Model, preprocessing: Preprocessing, raw: Tensor, size: tuple[int, ...]) -> Tensor:
    """The network works at `size`. What it changes is added to the stored values, so nothing else needs undoing."""
    x = preprocessing.faded(preprocessing.scaled(raw))
    output = model.networks.restore(model.placed(resize(x, size))).cpu()
    change = preprocessing.in_units_of(raw, resize(output, tuple(x.shape[2:])) - x)
    values = raw.double()
    values = values.where(torch.isin(values, values.new_tensor(preprocessing.no_data)), values + change)
    if raw.is_floating_point():
        return values.to(raw.dtype)
    low, high = (0, 1) if raw.dtype == torch.bool else (torch.iinfo(raw.dtype).min, torch.iinfo(raw.dtype).max)
    return values.round_().clamp_(low, high).to(raw.dtype)
