"""A segmenter's or a detector's answer for one item, at the item's own size."""

import math

import torch
from torch import Tensor, nn

from lapdae.config import Tuning
from lapdae.data.examples import Example, mask_at
from lapdae.evaluation.metrics import Found
from lapdae.networks.layers import stretched
from lapdae.networks.tuned import padded, trunk_of
from lapdae.ops.windows import overlapping

_CORE = {2: 1024, 3: 96}  # the side of the part of a large item that is segmented at once
_MARGIN = {2: 192, 3: 32}
_MOST_SCORES = 2**28


@torch.no_grad()
def segmented(network: nn.Module, tuning: Tuning, example: Example) -> Tensor:
    """Class numbers."""
    size, rank = example.x.shape[1:], len(example.size)
    if size != example.size and len(tuning.mask_values) * math.prod(example.size) <= _MOST_SCORES:
        return _best(stretched(_scores(network, tuning, example.x), example.size))
    mask = torch.empty(size, dtype=torch.uint8)
    for window, core, place in overlapping(size, _CORE[rank], _MARGIN[rank]):
        mask[place] = _best(_scores(network, tuning, example.x[:, *window]))[core]
    return mask_at(mask, example.size).long()


@torch.no_grad()
def detected(network: nn.Module, tuning: Tuning, example: Example) -> Found:
    """Surest first."""
    found = network(_fitted(network, tuning, example.x))[0]
    own, working = (torch.tensor(tuple(size)[::-1] * 2) for size in (example.size, example.x.shape[1:]))
    corners = (found["boxes"].cpu() * own / working).minimum(own)
    real = (corners[:, 2:] - corners[:, :2]).amin(1) >= 1
    return Found(corners[real], found["labels"].cpu()[real], found["scores"].cpu()[real])


def _scores(network: nn.Module, tuning: Tuning, x: Tensor) -> Tensor:
    scores: Tensor = network(_fitted(network, tuning, x))
    return scores[:, :, *map(slice, x.shape[1:])]


def _best(scores: Tensor) -> Tensor:
    return scores[0].max(0).indices.cpu()


def _fitted(network: nn.Module, tuning: Tuning, x: Tensor) -> Tensor:
    stride = trunk_of(network).strides[-1]
    size = [max(least, length + -length % stride) for least, length in zip(tuning.window, x.shape[1:], strict=True)]
    return padded(x[None].to(next(network.parameters()).device), size)
