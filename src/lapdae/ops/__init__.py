"""Pure tensor functions on `(batch, channels, *axes)`, usable in anyone's training loop."""

from lapdae.ops.corruptions import Corruption, GaussianNoise, InPyramid, LaplacianNoise, Masking, SpikeNoise
from lapdae.ops.pyramid import collapse, decompose, expand, level_sizes, reduce
from lapdae.ops.warps import random_homographies, warp

__all__ = [
    "Corruption",
    "GaussianNoise",
    "InPyramid",
    "LaplacianNoise",
    "Masking",
    "SpikeNoise",
    "collapse",
    "decompose",
    "expand",
    "level_sizes",
    "random_homographies",
    "reduce",
    "warp",
]
