"""Random projective warps, as the Laplacian paper takes them from AET, for a whole batch at once.

Coordinates run from -1 to 1 across an item. A matrix maps a point `(x, y, 1)` of the warped item to its source.
"""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

_CORNERS = ((-1.0, -1.0), (1.0, -1.0), (1.0, 1.0), (-1.0, 1.0))
_SCALES = (0.8, 1.2)
_SHIFT = 2 / 8  # an eighth of the side


def random_homographies(count: int, generator: Generator | None, *, rank: int = 2) -> Tensor:
    """`(count, 3, 3)`: scale the corners, turn them by a random quarter, and move each coordinate a little.

    For one axis, what is left of that is a stretch, a shift and perhaps a reversal.
    """
    device = None if generator is None else generator.device
    draws = torch.rand((count, 10), generator=generator, device=device)
    corners = draws.new_tensor(_CORNERS)
    turned = corners[(torch.arange(4, device=device) + (4 * draws[:, :1]).long()) % 4]  # (count, 4, 2)
    scales = _SCALES[0] + (_SCALES[1] - _SCALES[0]) * draws[:, 1, None, None]
    moved = scales * turned + _SHIFT * (2 * draws[:, 2:].view(-1, 4, 2) - 1)
    if rank == 1:
        moved = torch.stack([moved[:, [0, 2, 2, 0], 0], corners[:, 1].expand(count, -1)], 2)
    return homographies_between(moved, corners.expand_as(moved))


def homographies_between(points: Tensor, images: Tensor) -> Tensor:
    """The matrices, each ending in 1, that take four `points` `(count, 4, 2)` to their `images`."""
    whole = F.pad(points, (0, 1), value=1)
    blank = torch.zeros_like(whole)
    across = torch.cat([whole, blank, -images[..., :1] * points], 2)
    down = torch.cat([blank, whole, -images[..., 1:] * points], 2)
    entries = torch.linalg.solve(torch.cat([across, down], 1), images.mT.flatten(1))
    return F.pad(entries, (0, 1), value=1).view(-1, 3, 3)


def warp(x: Tensor, homographies: Tensor) -> Tensor:
    """Bilinear, with zeros where nothing maps. The slices of a volume and the frames of a video are warped alike."""
    planes = x[:, :, None] if x.ndim == 3 else x.flatten(1, -3)
    rows, columns = ((2 * torch.arange(length, device=x.device) + 1) / length - 1 for length in planes.shape[2:])
    # Sums rather than a matrix product, which autocast would round to bfloat16.
    first, second, third = homographies[..., None, None].unbind(2)  # each (batch, 3, 1, 1)
    sources = (first * columns + third) + second * rows[:, None]
    return F.grid_sample(planes, (sources[:, :2] / sources[:, 2:]).movedim(1, -1), align_corners=False).view(x.shape)
