"""Principal components of centred rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from lapdae.ops.products import gram, linear

_NEGLIGIBLE = 1e-6  # of the largest variance: rounding error in float32


class Components(NamedTuple):
    variances: Tensor  # (count,), largest first
    directions: Tensor  # (dimensions, count); orthonormal, or zero where the rows span too few dimensions

    def whitening(self, floor: float) -> Tensor:
        """The matrix that evens out the variances, except those far below `floor` times their mean."""
        softened = self.variances + floor * self.variances.mean()
        return self.directions * softened.rsqrt().nan_to_num(posinf=0)


def principal_components(rows: Tensor, count: int) -> Components:
    """The top `count` components of `rows` (items, dimensions), by way of the smaller of its two Gram matrices."""
    items, dimensions = rows.shape
    if dimensions <= items:
        return components_of(gram(rows.T) / items, count)
    variances, mixtures = components_of(gram(rows) / items, count)
    return Components(variances, linear((mixtures * (variances * items).rsqrt().nan_to_num(posinf=0)).T, rows.T).T)


def components_of(covariance: Tensor, count: int) -> Components:
    values, vectors = torch.linalg.eigh(covariance.cpu())  # Apple GPUs have no eigensolver
    values, vectors = values.flip(0)[:count].to(covariance.device), vectors.flip(1)[:, :count].to(covariance.device)
    real = values > _NEGLIGIBLE * values[0]
    missing = count - len(values)
    return Components(
        torch.nn.functional.pad(values * real, (0, missing)), torch.nn.functional.pad(vectors * real, (0, missing))
    )


def spread_of(rows: Tensor) -> Tensor:
    """Each column's standard deviation, raised a little so that nearly dead columns are not blown up."""
    deviations = (rows - rows.mean(0)).square_().mean(0).sqrt()
    return deviations + 0.05 * deviations.mean() + 1e-6
