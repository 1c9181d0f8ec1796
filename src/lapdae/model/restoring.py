"""A model's reconstruction of one item, at the item's own size and in its own units and number type."""

import torch
from torch import Tensor

from lapdae.data.preprocessing import Preprocessing, resize
from lapdae.model.model import Model
from lapdae.ops.windows import overlapping

_POSITIONS = {1: 2**18, 2: 2**9, 3: 2**7}  # the side of a tile's core, by rank
_REACH = 12  # cells of the coarsest map: the farthest that a position's result looks


@torch.no_grad()
def restored(model: Model, raw: Tensor) -> Tensor:
    """`raw` is `(channels, *axes)`. Gaps stay as they are."""
    return _restored(model, model.description.preprocessing.settled_for(raw), raw)


def _restored(model: Model, preprocessing: Preprocessing, raw: Tensor) -> Tensor:
    if preprocessing.channels == 1 < len(raw) and raw.ndim > 2:  # rather than turn a colour picture grey
        return torch.cat([_restored(model, preprocessing, channel) for channel in raw.split(1)])
    preprocessing(raw[None])  # refuses what the model cannot take
    if not (model.recipe.restores or preprocessing.tile):
        return _changed(model, preprocessing, raw, preprocessing.size)
    result = torch.empty_like(raw)
    margin = _REACH * 2 ** len(model.networks.encoder.stages)
    for window, core, place in overlapping(raw.shape[1:], _POSITIONS[raw.ndim - 1], margin):
        part = raw[:, *window]
        size = tuple(map(max, part.shape[1:], (1,) * raw.ndim if model.recipe.restores else preprocessing.size))
        result[:, *place] = _changed(model, preprocessing, part, size)[:, *core]
    return result


def _changed(model: Model, preprocessing: Preprocessing, raw: Tensor, size: tuple[int, ...]) -> Tensor:
    """The network works at `size`. What it changes is added to the stored values, so nothing else needs undoing."""
    x = preprocessing.faded(preprocessing.scaled(raw[None]))
    output = model.networks.restore(model.placed(resize(x, size))).cpu()
    change = preprocessing.in_units_of(raw[None], resize(output, tuple(x.shape[2:])) - x)[0]
    values = raw.double()
    values = values.where(torch.isin(values, values.new_tensor(preprocessing.no_data)), values + change)
    if raw.is_floating_point():
        return values.to(raw.dtype)
    low, high = (0, 1) if raw.dtype == torch.bool else (torch.iinfo(raw.dtype).min, torch.iinfo(raw.dtype).max)
    return values.round_().clamp_(low, high).to(raw.dtype)
