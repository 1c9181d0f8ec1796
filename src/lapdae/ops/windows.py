"""Random parts of each item in a batch `(batch, channels, *axes)`."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor


def random_windows(x: Tensor, size: Sequence[int], each: int, generator: Generator | None) -> Tensor:
    """`each` windows of every item, as `(batch * each, channels, *size)`."""
    items = torch.arange(len(x), device=x.device).repeat_interleave(each)
    starts = []
    for axis, length in enumerate(size, 2):
        starts.append(torch.randint(x.shape[axis] - length + 1, items.shape, generator=generator, device=x.device))
        x = x.unfold(axis, length, 1)
    return x.movedim(1, 1 + len(size))[(items, *starts)]


def random_zoom(x: Tensor, least: float, generator: Generator | None) -> Tensor:
    """Along each axis, stretch a random part of each item, at least the share `least` of it, to the whole length."""
    for axis in range(2, x.ndim):
        length = x.shape[axis]
        share, start = torch.rand((2, len(x), 1), generator=generator, device=x.device)
        share = least + (1 - least) * share
        places = share * torch.arange(length, device=x.device) + (1 - share) * start * (length - 1)
        places = places.view(len(x), *[length if other == axis else 1 for other in range(1, x.ndim)])
        below = places.long()
        neighbours = (x.gather(axis, index.clamp(max=length - 1).expand_as(x)) for index in (below, below + 1))
        x = torch.lerp(next(neighbours), next(neighbours), places - below)
    return x
