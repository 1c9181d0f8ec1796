import pytest
import torch
from torch import nn

from lapdae import LapdaeError
from lapdae.objectives.denoising import Denoising
from lapdae.objectives.sparse import WinnersTakeAll
from lapdae.training import hardware, loop
from lapdae.training.optimisers import Adam, Muon
from lapdae.training.randomness import Shuffler

CPU = hardware.Hardware(torch.device("cpu"), bfloat16=False)


class Copy(nn.Module):
    def forward(self, x, size=None):
        return x


class Mean(nn.Module):
    def __init__(self):
        super().__init__()
        self.guess = nn.Parameter(torch.zeros(1))

    def forward(self, batch, generator):
        return {"loss": (batch - self.guess).square().mean()}


def fit_mean(schedule):
    objective = Mean()
    outcome = loop.Trainer(CPU, 0).train(
        "Test", objective, lambda _, random: 3 + torch.randn(64, generator=random), schedule
    )
    return objective.guess.item(), outcome


def test_adam_takes_the_very_steps_of_torchs_optimiser():
    ours, theirs = (nn.Parameter(torch.arange(6.0)) for _ in range(2))
    optimiser, reference = Adam([ours, nn.Parameter(torch.ones(1))]), torch.optim.Adam([theirs], 0.1, fused=True)
    for _ in range(5):
        (ours.sin().sum() + theirs.sin().sum()).backward()
        optimiser.step(0.1)
        reference.step()
        reference.zero_grad()
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("shape", [(4, 3, 3, 3), (12, 5)])
def test_muon_steps_along_the_gradients_singular_vectors_about_equally(shape):
    weights, gradient = nn.Parameter(torch.zeros(shape)), torch.randn(shape, generator=torch.Generator().manual_seed(0))
    weights.grad = 1e-4 * gradient
    Muon([weights]).step(1)
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    along = left.T @ -weights.detach().flatten(1) @ right.T
    torch.testing.assert_close(along, along.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < along.diag().min() < along.diag().max() < 1.3


def test_the_loop_minimises():
    guess, outcome = fit_mean(loop.Schedule(0.2, 200))
    assert guess == pytest.approx(3, abs=0.05)
    assert outcome.losses["loss"] == pytest.approx(1, abs=0.15)


def test_a_timed_run_ends_on_time_and_repeats_from_its_number_of_steps(monkeypatch):
    ticks = iter(range(1000))
    monkeypatch.setattr(loop.time, "perf_counter", lambda: next(ticks))  # a second a step
    guess, outcome = fit_mean(loop.Schedule(0.2, 5, deadline=80))
    monkeypatch.undo()
    assert outcome.steps == 80
    assert fit_mean(loop.Schedule(0.2, 80))[0] == guess


def test_every_item_comes_once_an_epoch_whatever_the_order_of_asking():
    shuffler = Shuffler(17, 8, seed=0)
    batches = [shuffler(step).tolist() for step in range(6)]
    assert sorted(sum(batches[:3], [])) == sorted(sum(batches[3:], [])) == list(range(17))  # noqa: RUF017
    assert batches[:3] != batches[3:]
    assert Shuffler(17, 8, seed=0)(4).tolist() == batches[4]


def test_the_loss_sums_over_corruptions_as_in_equation_1():
    x = torch.tensor([0.0, 1.0]).view(2, 1, 1)
    losses = Denoising(Copy(), Copy(), [lambda x, _: x + 1, lambda x, _: x - 2])(x, None)
    assert {name: loss.item() for name, loss in losses.items()} == {
        "loss": 5,
        "error": 2.5,
        "copy_error": 2.5,
        "mean_error": 0.25,
    }


def test_winners_take_all_equals_its_dense_form():
    random = torch.Generator().manual_seed(0)
    pairs, start = torch.randn((30, 2, 6), generator=random), torch.randn((10, 6), generator=random)
    objective = WinnersTakeAll(start.clone(), 3)
    loss = objective(pairs, random)["loss"]
    loss.backward()

    filters = start.requires_grad_() / start.norm(dim=1, keepdim=True)
    responses = pairs[:, 1] @ filters.T
    code = responses * (responses.abs() >= responses.abs().sort(1).values[:, -3:-2])
    expected = (3**-0.5 * code @ filters - pairs[:, 0]).square().sum(1).mean()
    expected.backward()
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(objective.filters.grad, start.grad)


@pytest.mark.parametrize("native", [False, True])
def test_bfloat16_is_used_only_where_it_is_native(monkeypatch, native):
    monkeypatch.setenv("LAPDAE_DEVICE", "cpu")
    monkeypatch.delenv("LAPDAE_BFLOAT16", raising=False)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert hardware.detect().bfloat16 is native


def test_an_unknown_device_is_named(monkeypatch):
    monkeypatch.setenv("LAPDAE_DEVICE", "abacus")
    with pytest.raises(LapdaeError, match="abacus"):
        hardware.detect()
