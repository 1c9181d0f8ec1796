"""What turns an encoder's features into an embedding or a class.

`views` are the features of a batch `(items, dimensions)`: alone, or followed by those of its mirror image.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lapdae.ops.products import linear


class Affine(nn.Module):
    """A linear map that is solved for rather than trained. Centring first keeps float32 accurate."""

    mean: Tensor
    matrix: Tensor
    offset: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("matrix", torch.zeros(inputs, outputs))
        self.register_buffer("offset", torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        return linear(features - self.mean, self.matrix.T, self.offset)


def embedding(projection: Affine, views: Sequence[Tensor]) -> Tensor:
    """Rows of unit length, so that a dot product is a cosine."""
    return F.normalize(projection(views[0] if len(views) == 1 else torch.lerp(views[0], views[1], 0.5)), dim=1)


def unordered(views: Sequence[Tensor]) -> Tensor:
    """The same for an item as for its mirror image. The larger and the smaller value say more than their mean."""
    return views[0] if len(views) == 1 else torch.cat([torch.maximum(*views), torch.minimum(*views)], 1)
