"""Embeddings laid out on a plane."""

import torch
from sklearn.manifold import TSNE
from torch import Tensor

_LANDMARKS = 3000


def landmarks_of(count: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(count, generator=generator)[:_LANDMARKS]


def lay_out(rows: Tensor, landmarks: Tensor, near: Tensor, generator: torch.Generator) -> Tensor:
    """`(items, 2)` from 0 to 1. t-SNE places the `landmarks`; every other item settles among those `near` it.

    `near` is `(items, few)`: positions in `landmarks`, nearest first.
    """
    # Without a little jitter, t-SNE cannot part identical rows.
    chosen = rows[landmarks] + 1e-4 * torch.randn((len(landmarks), rows.shape[1]), generator=generator)
    if len(chosen) < 4 or rows.shape[1] < 2:
        fixed = torch.rand((len(chosen), 2), generator=generator)
    else:
        tsne = TSNE(perplexity=min(30, (len(chosen) - 1) / 3), max_iter=500, angle=0.7, random_state=0)
        fixed = torch.from_numpy(tsne.fit_transform(chosen.numpy())).float()

    # A mean would fall between clusters, so only the neighbours around the most central one count.
    around = fixed[near]  # (items, few, 2)
    apart = torch.cdist(around, around)
    from_centre = apart[torch.arange(len(rows)), apart.sum(2).argmin(1)]
    spacing = fixed.std() / len(fixed) ** 0.5
    weights = (-from_centre / (6 * spacing)).softmax(1)
    places: Tensor = (weights[..., None] * around).sum(1) + spacing * torch.randn((len(rows), 2), generator=generator)
    places[landmarks] = fixed
    low, high = places.amin(0), places.amax(0)
    return (places - (low + high) / 2) / (high - low).max().clamp(min=1e-9) + 0.5
