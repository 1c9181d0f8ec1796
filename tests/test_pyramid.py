import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import convolve1d

from lapdae.ops import collapse, decompose, expand, level_sizes, reduce

sizes = st.lists(st.integers(1, 19), min_size=1, max_size=3).map(tuple)
TAPS = np.array([1, 4, 6, 4, 1]) / 16


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("size", [(28, 28), (32, 32), (33, 47), (7, 10), (227, 227), (2, 3), (1, 9)])
def test_every_band_agrees_with_opencv(size):
    x = noise(2, 3, *size)
    bands = decompose(x)
    for item in range(2):
        fine = x[item].permute(1, 2, 0).numpy().copy()
        for band in bands[:-1]:
            coarse = cv2.pyrDown(fine)
            expected = fine - cv2.pyrUp(coarse)[: fine.shape[0], : fine.shape[1]]
            np.testing.assert_allclose(band[item].permute(1, 2, 0), expected, atol=1e-5, rtol=0)
            fine = coarse
        np.testing.assert_allclose(bands[-1][item].permute(1, 2, 0), fine, atol=1e-5, rtol=0)


@given(sizes)
def test_reduce_and_expand_agree_with_scipy_in_every_rank(size):
    x = noise(2, 2, *size)
    coarse = x.numpy()
    for axis in range(2, x.ndim):
        coarse = convolve1d(coarse, TAPS, axis, mode="mirror").take(range(0, x.shape[axis], 2), axis)
    np.testing.assert_allclose(reduce(x), coarse, atol=1e-6)

    fine = np.zeros((2, 2, *(2 * length for length in coarse.shape[2:])))
    fine[(..., *[slice(None, None, 2)] * len(size))] = coarse
    for axis in range(2, x.ndim):
        fine = convolve1d(fine, 2 * TAPS, axis, mode="mirror")
    np.testing.assert_allclose(expand(torch.from_numpy(coarse), size), fine[(..., *map(slice, size))], atol=1e-6)


@given(sizes, st.integers(1, 8))
def test_collapse_undoes_decompose(size, levels):
    x = noise(2, 2, *size)
    bands = decompose(x, levels)
    assert [tuple(band.shape[2:]) for band in bands] == level_sizes(size, levels)
    torch.testing.assert_close(collapse(bands), x)


@given(sizes)
def test_a_constant_lives_in_the_residual_alone(size):
    *details, residual = decompose(torch.full((1, 1, *size), 0.7))
    assert all(band.abs().max() < 1e-6 for band in details)
    assert residual.item() == pytest.approx(0.7)


def test_levels_stop_at_one_point():
    assert [size[0] for size in level_sizes((28, 28), 8)] == [28, 14, 7, 4, 2, 1]
    assert len(level_sizes((227, 227), 8)) == 8


def test_autocast_leaves_the_pyramid_in_float32():
    x = noise(1, 1, 16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        bands = decompose(x)
    assert all(torch.equal(ours, plain) for ours, plain in zip(bands, decompose(x), strict=True))


def test_gradients_are_right():
    assert torch.autograd.gradcheck(lambda x: tuple(decompose(x)), noise(1, 1, 5, 6).double().requires_grad_())


def test_stays_on_the_device_of_its_input():
    assert collapse(decompose(torch.empty((2, 3, 9, 8), device="meta"))).device.type == "meta"
