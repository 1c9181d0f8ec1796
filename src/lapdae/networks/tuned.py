"""The network that `finetune` trains: a copy of the encoder, new layers, and a head for the task."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lapdae.config import Tuning
from lapdae.networks.encoder import Encoder
from lapdae.networks.layers import CONVOLUTION, Dropout, stretched
from lapdae.networks.trunk import Stem, TopDown, Trunk
from lapdae.ops.pooling import gaussian_pool

_FLAT_GRID = 6  # AlexNet's, below fc6
_MOST_FLAT = 2**16
_HIDDEN = {"linear": (), "masci": (300,), "fc6-8": (4096, 4096)}
_PYRAMID_WIDTH = {"segment": 48, "detect": 64}


class Classifier(nn.Module):
    """Its logits count `weights[1]` times, beside the probe's `weights[0]` times, and `offsets` are added."""

    weights: Tensor
    offsets: Tensor

    def __init__(self, trunk: Trunk, tuning: Tuning, classes: int) -> None:
        super().__init__()
        self.trunk = trunk
        whole = tuning.head == "linear" and trunk.channels[-1] * math.prod(trunk.last_size) <= _MOST_FLAT
        grid = [length if whole else min(_FLAT_GRID, length) for length in trunk.last_size]
        self._grid = None if tuning.head == "deep" else grid
        inputs = trunk.channels[-1] * math.prod(self._grid or ())
        # Standardised, or an encoder would be judged by the mere size of its activations.
        layers: list[nn.Module] = [nn.BatchNorm1d(inputs, affine=False)] if self._grid else []
        for width in _HIDDEN.get(tuning.head, ()):
            layers += [nn.Linear(inputs, width), nn.ReLU(), Dropout(0.5 if tuning.head == "fc6-8" else 0)]
            inputs = width
        last = nn.Linear(inputs, classes)
        nn.init.zeros_(last.weight)
        self.head = nn.Sequential(*layers, last)
        self.register_buffer("weights", torch.tensor([0.0, 1.0]))
        self.register_buffer("offsets", torch.zeros(classes))

    def forward(self, x: Tensor) -> Tensor:
        last = self.trunk(x)[-1]
        pooled = gaussian_pool(last, self._grid).flatten(1) if self._grid else last.flatten(2).amax(2)
        logits: Tensor = self.head(pooled).float()
        return logits


class Segmenter(nn.Module):
    """A fully convolutional network: class scores from the finest map of the pyramid, stretched to the input."""

    def __init__(self, pyramid: TopDown, rank: int, classes: int) -> None:
        super().__init__()
        self.pyramid, self.scores = pyramid, CONVOLUTION[rank](pyramid.out_channels, classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        return stretched(self.scores(next(iter(self.pyramid(x).values()))).float(), x.shape[2:])


def stem_for(encoder: Encoder, tuning: Tuning) -> Stem:
    return Stem(encoder, whole=tuning.head != "deep", padded=tuning.is_dense, frozen=tuning.frozen)


def tuned_network(encoder: Encoder, tuning: Tuning, channels: int, classes: int) -> nn.Module:
    rank = len(tuning.window)
    trunk = Trunk(stem_for(encoder, tuning), (channels, *tuning.window), tuning.widths, dense=tuning.is_dense)
    if not tuning.is_dense:
        return Classifier(trunk, tuning, classes)
    pyramid = TopDown(trunk, rank, _PYRAMID_WIDTH[tuning.task], tuning.finest)
    if tuning.task == "segment":
        return Segmenter(pyramid, rank, classes)
    from lapdae.networks.detector import detector  # torchvision takes seconds to import

    return detector(pyramid, classes)


def trunk_of(network: nn.Module) -> Trunk:
    return next(module for module in network.modules() if isinstance(module, Trunk))


def padded(x: Tensor, size: Sequence[int], value: float = 0.5) -> Tensor:
    """At the far end of each of the last axes, up to `size`."""
    ends = [end for have, want in zip(x.shape[::-1], size[::-1], strict=False) for end in (0, max(0, want - have))]
    return F.pad(x, ends, value=value)
