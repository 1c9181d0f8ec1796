"""Gradients in bfloat16, beside those in float32."""

import pytest
import torch
from torch import nn

from lapdae.networks.layers import CONVOLUTION, UP_CONVOLUTION, channels_last
from lapdae.training.hardware import Hardware

CPU = torch.device("cpu")
SIZES = [(1,), (2,), (9,), (1, 1), (4, 1), (2, 2), (6, 7), (2, 3, 5), (3, 1, 2), (4, 5, 5), (5, 6, 5)]


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_filters_get_their_true_gradient_on_maps_of_any_size(size):
    torch.manual_seed(0)
    rank, x = len(size), channels_last(torch.randn(5, 32, *size))
    for kind in (CONVOLUTION[rank], UP_CONVOLUTION[rank], getattr(nn, f"Conv{rank}d")):
        for side, stride in [(3, 1), (3, 2), (5, 1), (5, 2)]:
            layer, gradients = kind(32, 32, side, stride, side // 2), []
            for bfloat16 in (False, True):
                with Hardware(CPU, bfloat16).learning(layer):
                    y = layer(x)
                gradients += torch.autograd.grad(y.float().square().sum(), layer.weight)
            assert torch.dist(*gradients) < 0.02 * gradients[0].norm(), layer


def test_only_the_convolutions_at_risk_leave_bfloat16():
    network, x = nn.Sequential(nn.Conv3d(4, 4, 3, padding=1), nn.Conv3d(4, 4, 1)), torch.randn(2, 4, 2, 5, 5)
    hardware = Hardware(CPU, True)
    with hardware.learning(network):
        assert (network[0](x).dtype, network(x).dtype) == (torch.float32, torch.bfloat16)
    with hardware.autocast():
        assert network[0](x).dtype == torch.bfloat16
