"""Parts of each item in a batch `(batch, channels, *axes)`."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

LEAST_CROP = 0.7

Slices = tuple[slice, ...]


def random_windows(x: Tensor, size: Sequence[int], each: int, generator: Generator | None) -> Tensor:
    """`each` windows of every item, as `(batch * each, channels, *size)`."""
    items = torch.arange(len(x), device=x.device).repeat_interleave(each)
    starts = []
    for axis, length in enumerate(size, 2):
        starts.append(torch.randint(x.shape[axis] - length + 1, items.shape, generator=generator, device=x.device))
        x = x.unfold(axis, length, 1)
    return x.movedim(1, 1 + len(size))[(items, *starts)]


def random_shift(x: Tensor, share: float, generator: Generator | None) -> Tensor:
    """Move each item by up to `share` of each axis. The border is repeated."""
    margins = [round(share * length) for length in reversed(x.shape[2:]) for _ in range(2)]
    return random_windows(F.pad(x, margins, "replicate"), x.shape[2:], 1, generator)


def random_zoom(x: Tensor, least: float, generator: Generator | None) -> Tensor:
    """Along each axis, stretch a random part of each item, at least the share `least` of it, to the whole length."""
    draws = [torch.rand((2, len(x), 1), generator=generator, device=x.device) for _ in x.shape[2:]]
    return _zoomed(x, least, draws)


def fixed_crops(x: Tensor, count: int) -> list[Tensor]:
    """The whole, or `count` zooms that were drawn once, so that an item's answer never depends on chance."""
    draws = np.random.RandomState(0).random_sample((count, x.ndim - 2, 2, 1, 1)).tolist()  # a stream that is frozen
    return [x] if count == 1 else [_zoomed(x, LEAST_CROP, list(x.new_tensor(drawn))) for drawn in draws]


def overlapping(size: Sequence[int], side: int, margin: int) -> Iterator[tuple[Slices, Slices, Slices]]:
    """Each window to work on, its core, and where that belongs. Margins beyond a network's reach leave no seams."""
    for corner in product(*(range(0, length, side) for length in size)):
        starts = [max(0, at - margin) for at in corner]
        yield (
            tuple(slice(start, at + side + margin) for start, at in zip(starts, corner, strict=True)),
            tuple(slice(at - start, at - start + side) for start, at in zip(starts, corner, strict=True)),
            tuple(slice(at, at + side) for at in corner),
        )


def _zoomed(x: Tensor, least: float, draws: Sequence[Tensor]) -> Tensor:
    for axis, (share, start) in enumerate(draws, 2):
        length, share = x.shape[axis], least + (1 - least) * share
        places = share * torch.arange(length, device=x.device) + (1 - share) * start * (length - 1)
        places = places.view(-1, *[length if other == axis else 1 for other in range(1, x.ndim)])
        below = places.long()
        neighbours = (x.gather(axis, index.clamp(max=length - 1).expand_as(x)) for index in (below, below + 1))
        x = torch.lerp(next(neighbours), next(neighbours), places - below)
    return x
