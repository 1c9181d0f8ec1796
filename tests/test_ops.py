from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

from lapdae import LapdaeError
from lapdae.networks.layers import Convolution
from lapdae.ops import GaussianNoise, InPyramid, LaplacianNoise, Masking, SpikeNoise, collapse, decompose, winograd
from lapdae.ops.convolutions import strided
from lapdae.ops.pooling import gaussian_pool
from lapdae.ops.products import gram, linear
from lapdae.ops.whitening import principal_components
from lapdae.ops.windows import random_windows, random_zoom

sizes = st.lists(st.integers(1, 17), min_size=1, max_size=3).map(tuple)
PLAIN = [GaussianNoise(), SpikeNoise(), Masking()]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@example((600,), 9, 8, 0)
@given(sizes, st.integers(1, 9), st.integers(1, 8), st.integers(0, 99))
def test_the_additive_shortcut_equals_algorithm_1(size, items, levels, seed):
    x = torch.rand((items, 2, *size), generator=seeded())
    literal = InPyramid(GaussianNoise(0.3), levels)(x, seeded(seed))
    torch.testing.assert_close(LaplacianNoise(0.3, levels)(x, seeded(seed)), literal)


@given(sizes, st.sampled_from([*PLAIN, *map(InPyramid, PLAIN), LaplacianNoise(), InPyramid(Masking(), 1)]))
def test_corruptions_repeat_and_leave_their_input_alone(size, corrupt):
    x = torch.rand((3, 2, *size), generator=seeded())
    before = x.clone()
    first = corrupt(x, seeded(1))
    assert first.shape == x.shape
    assert torch.equal(first, corrupt(x, seeded(1)))
    assert torch.equal(x, before)


def test_each_item_loses_one_uniformly_drawn_band():
    x = torch.rand((1, 1, 8, 8), generator=seeded())
    bands = decompose(x)
    without = torch.cat([collapse([b * (i != lost) for i, b in enumerate(bands)]) for lost in range(len(bands))])
    dropped = InPyramid(Masking(1))(x.expand(2000, -1, -1, -1), seeded())
    distances, levels = (dropped[:, None] - without).abs().flatten(2).amax(2).min(1)
    assert distances.max() < 1e-6
    np.testing.assert_allclose(levels.bincount() / 2000, [0.25] * 4, atol=0.03)


def test_strengths_mean_what_the_papers_say():
    x = torch.full((50, 3, 32, 32), 0.5)
    assert 255 * GaussianNoise()(x, seeded()).std() == pytest.approx(25, rel=0.01)
    assert GaussianNoise(1)(x, seeded()).max() > 1  # not clipped
    spiked = SpikeNoise()(x, seeded())
    assert [(spiked == value).float().mean() for value in (0, 0.5, 1)] == pytest.approx([0.15, 0.7, 0.15], abs=0.005)
    masked = Masking(0.4)(x, seeded()) == 0
    assert masked.float().mean() == pytest.approx(0.4, abs=0.01)
    assert torch.equal(masked.any(1), masked.all(1))


def test_pooling_is_a_gaussian_mean_about_each_cell():
    x = torch.rand((2, 3, 7, 10), generator=seeded())
    rows, columns = np.indices((7, 10)) + 0.5
    for i, j in np.ndindex(2, 3):
        weights = np.exp(-((rows / 3.5 - i - 0.5) ** 2 + (columns * 0.3 - j - 0.5) ** 2) / (2 * 0.6**2))
        expected = (x.numpy() * weights).sum((2, 3)) / weights.sum()
        np.testing.assert_allclose(gaussian_pool(x, (2, 3), 0.6)[:, :, i, j], expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(200, 12), (12, 200)])
def test_principal_components_agree_with_scikit_learn(shape):
    rows = torch.randn(shape, generator=seeded()) * torch.linspace(1, 4, shape[1])
    rows -= rows.mean(0)
    ours, theirs = principal_components(rows, 5), PCA(5, svd_solver="full").fit(rows.numpy())
    np.testing.assert_allclose(ours.variances * shape[0] / (shape[0] - 1), theirs.explained_variance_, rtol=1e-4)
    np.testing.assert_allclose(np.abs(theirs.components_ @ ours.directions.numpy()), np.eye(5), atol=1e-3)
    np.testing.assert_allclose(torch.cov((rows @ ours.whitening(0)).T, correction=0), np.eye(5), atol=1e-4)


def test_components_beyond_the_rank_are_zero():
    rows = torch.tensor([[1.0, 2, 0, 1], [-1, -2, 0, -1]])
    assert principal_components(rows, 3).whitening(0).abs().sum(0).bool().tolist() == [True, False, False]


def test_windows_are_parts_of_their_own_item_and_reach_every_place():
    x = torch.arange(2 * 3 * 4 * 5.0).view(2, 3, 4, 5)
    corners = set()
    for index, window in enumerate(random_windows(x, (2, 3), 100, seeded())):
        item, _, top, left = np.unravel_index(int(window[0, 0, 0]), x.shape)
        assert item == index // 100
        assert torch.equal(window, x[item, :, top : top + 2, left : left + 3])
        corners.add((top, left))
    assert len(corners) == 9


def test_zooming_a_ramp_gives_a_shallower_ramp():
    slopes = random_zoom(torch.arange(20.0).expand(200, 1, 20), 0.6, seeded()).diff()
    torch.testing.assert_close(slopes, slopes[..., :1].expand_as(slopes), atol=1e-4, rtol=0)
    assert 0.6 <= slopes.min() < 0.62
    assert 0.98 < slopes.max() <= 1


class NoisyPictures(torch.utils.data.Dataset):
    transform = LaplacianNoise(0.2)

    def __len__(self):
        return 64

    def __getitem__(self, row):
        return self.transform(torch.zeros(3, 16, 16))


def test_laplacian_noise_is_a_transform_of_single_pictures():
    picture = torch.rand(3, 17, 20)
    alone, in_batch = (LaplacianNoise()(x, torch.Generator().manual_seed(1)) for x in (picture, picture[None]))
    assert torch.equal(alone, in_batch[0])
    torch.manual_seed(0)
    noise = torch.cat(list(torch.utils.data.DataLoader(NoisyPictures(), 16, generator=torch.Generator())))
    down, across = (noise.diff(dim=axis).square().mean().item() for axis in (2, 3))
    assert down == pytest.approx(across, rel=0.1)
    with pytest.raises(LapdaeError, match="ToTensor"):
        LaplacianNoise()(torch.zeros((3, 8, 8), dtype=torch.uint8))


@given(st.lists(st.tuples(st.integers(2, 5), st.integers(0, 9), st.integers(0, 2)), min_size=2, max_size=2))
def test_winograd_gives_the_values_and_gradients_of_a_convolution(axes):
    taps, spare, padding = zip(*axes, strict=True)
    size = [max(1, side + more - 2 * pad) for side, more, pad in zip(taps, spare, padding, strict=True)]
    x, filters = (torch.randn(shape, generator=seeded()).requires_grad_() for shape in [(2, 3, *size), (4, 3, *taps)])
    ours, theirs = winograd.convolve(x, filters, padding), torch.nn.functional.conv2d(x, filters, padding=padding)
    pull = torch.randn(theirs.shape, generator=seeded(1))
    torch.testing.assert_close(
        *([y, *torch.autograd.grad(y, (x, filters), pull)] for y in (ours, theirs)), atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("avx512", [False, True])
def test_only_training_in_float32_without_avx512_takes_winograds_way(monkeypatch, avx512):
    monkeypatch.setattr(winograd, "AVX512", avx512)
    layer, x = Convolution(128, 128, 3, padding=1), torch.randn((16, 128, 8, 8), generator=seeded())

    def exact():
        return torch.nn.functional.conv2d(x, layer.weight, layer.bias, padding=1)

    assert torch.equal(layer(x), exact()) == avx512
    assert (layer(x) - exact()).abs().max() < 1e-4
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(layer(x), exact())
    assert torch.equal(layer.eval()(x), exact())


@given(st.data(), st.sampled_from([1, 3, 5, 64]), st.integers(1, 5), st.integers(1, 4), st.booleans(), st.booleans())
def test_strided_convolutions_give_torchs_values_and_gradients(data, channels, side, stride, up, bfloat16):
    padding, extra = data.draw(st.integers(0, (side - 1) // 2)), data.draw(st.integers(0, stride - 1))
    size = data.draw(st.lists(st.integers(1 if up else side, 9), min_size=2, max_size=2))
    shapes = [(2, 6 if up else channels, *size), (6, channels, side, side), (channels if up else 6,)]
    tensors = [torch.randn(shape, generator=seeded()).bfloat16().float().requires_grad_() for shape in shapes]
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        ours = strided(*tensors, stride, padding, extra if up else None).relu_()
    convolve = partial(torch.conv_transpose2d, output_padding=extra) if up else torch.conv2d
    theirs = convolve(*tensors, stride, padding) * (ours > 0)
    pull = torch.randn(theirs.shape, generator=seeded(1))
    for got, wanted in zip(*([y, *torch.autograd.grad(y.float(), tensors, pull)] for y in (ours, theirs)), strict=True):
        rounding = bfloat16 * 0.03 * (1 + wanted.abs().max().item())
        torch.testing.assert_close(got.float(), wanted, atol=1e-4 + rounding, rtol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_a_large_product_is_the_same_by_either_library(monkeypatch):
    monkeypatch.setattr("lapdae.ops.products.AVX512", True)
    x, weights = (torch.randn(shape, generator=seeded()) for shape in [(300, 4, 50), (300, 200)])
    x, weights = x.movedim(0, -1), weights.T  # neither is contiguous
    bias = torch.arange(400.0)[::2]
    exact = (x.double() @ weights.double().T + bias).float()
    torch.testing.assert_close(linear(x, weights, bias), exact, atol=1e-3, rtol=0)
    assert torch.autograd.grad(linear(x, weights, bias.requires_grad_()).sum(), bias)[0].tolist() == [200] * 200
    assert torch.autograd.grad(linear(x, weights.requires_grad_()).sum(), weights)[0].shape == weights.shape


def test_onednn_gets_no_weights_with_gaps_for_which_it_has_only_a_slow_kernel(monkeypatch):
    dense = []

    def spy(x, weights, *_):
        dense.append(weights.is_contiguous() or weights.T.is_contiguous())
        return x @ weights.T

    monkeypatch.setattr("lapdae.ops.products.AVX512", True)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", spy, raising=False)
    gram(torch.ones((500, 300)).T)
    assert dense == [True] * 3


def test_a_gram_matrix_from_its_halves_is_the_whole_product():
    rows = torch.randn((601, 5), generator=seeded())
    torch.testing.assert_close(gram(rows), rows @ rows.T)
