"""Signs that features have collapsed."""

from typing import NamedTuple

import torch
from torch import Tensor

_SAMPLED_ROWS = 4096
_SAME = 0.999


class Sign(NamedTuple):
    name: str
    value: float
    shown: str
    alarming: bool
    meaning: str


def signs_of_collapse(embeddings: Tensor, nearest_cosines: Tensor, dead_share: float) -> list[Sign]:
    """`nearest_cosines` is `(items, neighbours)`; `dead_share` is the share of the last layer that never varies."""
    rows = embeddings[:: len(embeddings) // _SAMPLED_ROWS + 1]
    strengths = torch.linalg.svdvals(rows - rows.mean(0)).square()
    directions = float(torch.special.entr(strengths / strengths.sum()).sum().exp()) if strengths.sum() > 1e-8 else 0.0
    possible = min(len(rows) - 1, rows.shape[1])
    alike = float((nearest_cosines[:, :1] > _SAME).sum()) / len(embeddings)
    return [
        Sign(
            "Dead channels",
            dead_share,
            f"{dead_share:.0%}",
            dead_share > 0.5,
            "Channels of the last layer that never vary on this data. Over half is a collapse.",
        ),
        Sign(
            "Directions in use",
            directions,
            f"{directions:.0f} of {possible}",
            possible > 0 and directions < min(possible / 2, max(2, possible / 50)),
            "The effective rank of the embeddings. Under a fiftieth of those possible, or under two, is a collapse.",
        ),
        Sign(
            "Items with a twin",
            alike,
            f"{alike:.0%}",
            alike > 0.5,
            "Items that the model cannot tell from another. Over half means blank or repeated data, or a collapse.",
        ),
    ]
