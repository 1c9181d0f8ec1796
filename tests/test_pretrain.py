import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import SMALL, same_weights, stripes
from torch.utils.data import TensorDataset

import lapdae
from lapdae import LapdaeError
from lapdae.config import recipe_names
from lapdae.methods.budget import scaled

every_recipe = pytest.mark.parametrize("name", SMALL)


@pytest.mark.parametrize("name", sorted(set(recipe_names()) - set(SMALL)))
def test_the_other_shipped_recipes_train(name):
    recipe = lapdae.load_recipe(name).changed(steps=2, size=24, compact={"items": 8, "dimensions": 4})
    model = lapdae.pretrain(x := stripes(8, (33, 47))[0], recipe=recipe)
    assert not same_weights(model, lapdae.pretrain(x, recipe=recipe.changed(steps=0)))
    assert np.isfinite(model.embed(x)).all()


@every_recipe
@pytest.mark.parametrize(
    ("size", "channels", "axes"), [((33, 47), 3, None), ((60,), 2, None), ((9, 12, 10), 1, None), ((3, 5), 5, "NHWC")]
)
def test_recipes_adapt_to_rank_size_and_channels(small, name, size, channels, axes):
    x, y = stripes(48, size, channels)
    model = lapdae.pretrain(x[:32], recipe=small[name], axes=axes)
    assert model.summary["shape"] == [channels, *size]
    np.testing.assert_allclose(np.linalg.norm(model.embed(x, axes=axes), axis=1), 1, atol=1e-5)
    if min(size) > 5 and name != "denoiser":  # whose maps are signed, and pool to little
        assert lapdae.probe(model, (x[:32], y[:32]), test=(x[32:], y[32:])).summary["accuracy"] >= 0.9
    batch = torch.rand((2, channels, *size))
    assert model.networks.restore(batch).shape == batch.shape


@every_recipe
def test_training_lowers_the_error_of_every_part(small, name):
    recipe, x = lapdae.load_recipe(small[name]), stripes(32)[0]

    def errors(steps):
        stack = {"stages": [stage.changed(steps=steps) for stage in recipe.stages]} if name == "stack" else None
        changed = recipe.changed(**stack or {"steps": steps, "epochs": steps, "learning_rate": 0.01})
        return lapdae.pretrain(x, recipe=changed).summary["training"]

    for early, late in zip(errors(1), errors(80), strict=True):
        assert late["error"] / late["mean_error"] < 0.9 * early["error"] / early["mean_error"]


@every_recipe
def test_the_seed_alone_decides_the_weights(small, name):
    x, y = stripes(24)
    first = lapdae.pretrain(x, recipe=small[name], seed=3)
    torch.manual_seed(99)
    state = torch.get_rng_state()
    assert same_weights(first, lapdae.pretrain((x, y), recipe=small[name], seed=3))  # labels change nothing
    assert torch.equal(state, torch.get_rng_state())
    assert not same_weights(first, lapdae.pretrain(x, recipe=small[name], seed=4))


def test_a_fresh_process_writes_the_same_file(small, model_file, tmp_path):
    np.save(tmp_path / "x.npy", stripes(64)[0])
    command = ["pretrain", tmp_path / "x.npy", "--recipe", small["stack"], "--out", tmp_path / "m.safetensors"]
    subprocess.run([sys.executable, "-m", "lapdae", *command], check=True)
    assert (tmp_path / "m.safetensors").read_bytes() == model_file.read_bytes()


@every_recipe
def test_a_timed_run_is_repeated_exactly_from_its_model_file(small, name, tmp_path):
    x, out = stripes(80)[0], tmp_path / "timed.safetensors"
    timed = lapdae.pretrain(x, recipe=small[name], minutes=0.02, out=out)
    assert timed.recipe != lapdae.load_recipe(small[name])
    assert same_weights(timed, lapdae.pretrain(x, recipe=out))


def test_a_recipe_file_changes_every_kind_unless_it_names_one(tmp_path):
    (tmp_path / "r.toml").write_text("batch = 7\n[series]\nbatch = 9\ncompact = { items = 11 }")
    image, sound, series = (lapdae.load_recipe(tmp_path / "r.toml", kind) for kind in ("image", "sound", "series"))
    assert (image.batch, sound.batch, series.batch) == (7, 7, 9)
    usual = lapdae.load_recipe("stack", "series")
    assert (series.stages, series.compact) == (usual.stages, usual.compact.changed(items=11))
    assert usual.stages != image.stages


def test_more_effort_means_a_wider_stack_fitted_on_more_items():
    less, usual, more = (scaled(lapdae.load_recipe(), effort) for effort in (1 / 8, 1, 8))
    assert usual == lapdae.load_recipe()
    assert [recipe.stages[1].filters for recipe in (less, usual, more)] == [1024, 2048, 4096]
    assert more.items == 4 * usual.items == 16 * less.items


@every_recipe
def test_several_corruptions_at_once(small, name):
    noise = [{"kind": "gaussian"}, {"kind": "spike", "strength": 0.2}, {"kind": "masking", "levels": 1}]
    recipe, x = lapdae.load_recipe(small[name]), stripes(16)[0]
    one, three = (lapdae.pretrain(x, recipe=recipe.changed(noise=noise[:count])) for count in (1, 3))
    assert not same_weights(one, three)
    assert np.isfinite(three.embed(x)).all()


@pytest.mark.parametrize("name", ["stack", "lapdae"])
def test_bfloat16_learns_the_same_thing(small, name, monkeypatch):
    x, y = stripes(48)
    monkeypatch.setenv("LAPDAE_BFLOAT16", "0")
    exact = lapdae.pretrain(x[:32], recipe=small[name])
    monkeypatch.setenv("LAPDAE_BFLOAT16", "1")
    fast = lapdae.pretrain(x[:32], recipe=small[name])
    assert not same_weights(exact, fast)
    assert fast.summary["training"][0]["error"] == pytest.approx(exact.summary["training"][0]["error"], rel=0.05)
    assert lapdae.probe(fast, (x[:32], y[:32]), test=(x[32:], y[32:])).summary["accuracy"] >= 0.9


def test_arrays_tensors_and_datasets_give_the_same_model(small, model):
    x, y = stripes(64)
    tensor = torch.from_numpy(x).permute(0, 3, 1, 2)
    for data in (tensor, TensorDataset(tensor, torch.from_numpy(y))):
        similarity = lapdae.pretrain(data, recipe=small["stack"]).embed(x)
        np.testing.assert_allclose(similarity @ similarity.T, model.embed(x) @ model.embed(x).T, atol=1e-3)


@pytest.mark.parametrize("units", [lambda x: x * 15.7 - 1000, lambda x: x * 4e-9, lambda x: x + 1e9])
def test_the_units_of_the_data_do_not_matter(small, model, units):
    x = stripes(64)[0]
    rescaled = units(x.astype(np.float64))
    other = lapdae.pretrain(rescaled, recipe=small["stack"])
    torch.testing.assert_close(other.reader(rescaled).read(range(64)).x, model.reader(x).read(range(64)).x)
    assert other.summary["training"][1]["error"] == pytest.approx(model.summary["training"][1]["error"], rel=0.1)


@every_recipe
@pytest.mark.parametrize("count", [2, 5, 17])
def test_a_handful_of_items_trains(small, name, count):
    rows = lapdae.pretrain(stripes(count)[0], recipe=small[name]).embed(stripes(4, seed=1)[0])
    assert (rows @ rows.T)[np.triu_indices(4, 1)].max() < 0.9999


def test_the_items_of_a_small_set_stay_near_their_like(small, monkeypatch):
    x, y = stripes(120)
    recipe = lapdae.load_recipe(small["stack"]).changed(compact={"dimensions": 128, "items": 120})

    def share_of_like_neighbours():
        rows = lapdae.pretrain(x, recipe=recipe).embed(x)
        return np.mean(y[np.argsort(-rows @ rows.T)[:, 1:4]] == y[:, None])

    tapered = share_of_like_neighbours()
    monkeypatch.setattr("lapdae.methods.compact._FEW_ITEMS", 0)
    assert tapered > share_of_like_neighbours()


def test_one_item_is_refused_with_the_reason(small):
    with pytest.raises(LapdaeError, match="only one usable item"):
        lapdae.pretrain(stripes(1)[0], recipe=small["stack"])


@every_recipe
def test_gaps_constant_channels_and_blank_tiles_give_finite_results(small, name):
    x = stripes(24)[0].astype(np.float32)
    x[..., 1], x[:6] = 7, 0
    x[7, 3, 3], x[8], x[9, 0, 0], x[10, 1, 1] = np.nan, np.nan, np.inf, -3e38
    rows = lapdae.pretrain(x, recipe=small[name]).embed(x)
    assert np.isfinite(rows).all()
    assert rows[12] @ rows[13] < 0.99


def test_dead_units_are_reported_as_collapse(small):
    recipe = lapdae.load_recipe(small["lapdae"]).changed(widths=(4, 2, 2, 2), learning_rate=10, steps=20)
    with pytest.raises(LapdaeError, match="collapsed"):
        lapdae.pretrain(stripes(16)[0], recipe=recipe)


def test_identical_items_are_reported_and_not_saved(tmp_path):
    with pytest.raises(LapdaeError, match="alike"):
        lapdae.pretrain(np.zeros((12, 20, 20)), out=tmp_path / "m")
    assert not list(tmp_path.iterdir())


@every_recipe
def test_a_huge_learning_rate_stops_with_nothing_saved(small, name, tmp_path):
    recipe = lapdae.load_recipe(small[name]).changed(learning_rate=1e30)
    with pytest.raises(LapdaeError, match="learning_rate"):
        lapdae.pretrain(stripes(16)[0], recipe=recipe, out=tmp_path / "m")
    assert {file.name for file in tmp_path.iterdir()} <= {"m.jsonl"}
