"""AlexNet with batch normalisation, as AET has it, and the Laplacian paper's decoder of three up-convolutions."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from lapdae.errors import LapdaeError
from lapdae.networks.autoencoders import Centre, Decoder
from lapdae.networks.encoder import Encoder, Stage
from lapdae.networks.layers import Convolution, UpConvolution, cropped, stretched

_LAYERS = ((11, 4, False), (5, 1, True), (3, 1, True), (3, 1, False), (3, 1, False))  # kernel, stride, pooled first
_LEAST_SIDE = 7


class Enlarging(nn.Module):
    """Unpadded, so that 13 positions become 27, 55 and 227."""

    def __init__(self, inputs: int, outputs: int, *, last: bool) -> None:
        super().__init__()
        self.up, self._last = UpConvolution(inputs, outputs, *((11, 4) if last else (3, 2))), last

    def forward(self, x: Tensor, size: Sequence[int]) -> Tensor:
        x = self.up(x)
        return stretched(cropped(x, size), size) if self._last else x.relu_()


def alexnet(widths: Sequence[int], grid: int, channels: int, size: tuple[int, ...]) -> tuple[Encoder, Decoder]:
    """Each stage ends with its rectifier, where the layer-wise probes look; pooling starts the next."""
    if len(size) != 2 or min(size) < _LEAST_SIDE:
        raise LapdaeError(f"AlexNet takes pictures of at least {_LEAST_SIDE} pixels a side: choose another network.")
    stages, inputs = list[Stage](), channels
    for width, (kernel, stride, pooled) in zip(widths, _LAYERS, strict=True):
        first: list[nn.Module] = [] if stages else [Centre()]
        if pooled and min(size) >= 3:
            first, size = [nn.MaxPool2d(3, 2)], tuple((length - 1) // 2 for length in size)
        convolution = Convolution(inputs, width, kernel, stride, min(2, kernel // 2), bias=False)
        size, inputs = size if stages else tuple((length - 3) // 4 for length in size), width
        module = nn.Sequential(*first, convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True))
        stages.append(Stage(f"conv{len(stages) + 1}", module, width, size, width * math.prod(size) // 4))
    ends = (channels, widths[0], widths[1], widths[-1])
    return Encoder(stages, grid), Decoder([Enlarging(ends[at + 1], ends[at], last=at == 0) for at in range(3)])
