import numpy as np
import pytest
import soundfile
import tifffile
from conftest import stripes, write_folder
from PIL import Image

import lapdae
from lapdae import LapdaeError
from lapdae.data import tiles


def test_a_tile_gets_the_row_of_that_crop_and_the_edges_are_covered(model, tmp_path):
    x = stripes(1, (50, 40))[0][0]
    Image.fromarray(x).save(tmp_path / "a.png")
    (tmp_path / "b.png").touch()
    result = lapdae.embed(model, tmp_path, tile=20)
    corners = [(top, left) for top in (0, 20, 30) for left in (0, 20)]
    assert result.names == [f"a.png#y={top},x={left}" for top, left in corners]
    assert [item.name for item in result.skipped] == ["b.png"]
    crops = np.stack([x[top : top + 20, left : left + 20] for top, left in corners])
    np.testing.assert_allclose(result.embeddings, model.embed(crops), atol=2e-5)
    np.testing.assert_allclose(model.embed(x[None], tile=20), model.embed(crops), atol=2e-5)


def test_the_model_remembers_its_tiles(run, small, tmp_path):
    folder, model = write_folder(tmp_path / "slides", *stripes(4, (48, 48))), tmp_path / "m"
    result = run("pretrain", folder, "--out", model, "--recipe", small["stack"], "--tile", 16)[1]
    assert (result["count"], result["shape"]) == (36, [3, 16, 16])
    assert run("embed", model, folder, "--out", tmp_path / "a.npz")[1]["count"] == 36
    assert run("embed", model, folder, "--out", tmp_path / "b.npz", "--tile", 0)[1]["count"] == 4


@pytest.mark.parametrize(
    ("name", "write", "count", "shape", "last"),
    [
        ("a.tif", lambda path, x: tifffile.imwrite(path, x.reshape(256, 384)), 6, [1, 128, 128], "y=128,x=256"),
        ("a.tif", lambda path, x: tifffile.imwrite(path, x.reshape(32, 48, 64)), 4, [1, 32, 32, 32], "z=0,y=16,x=32"),
        ("a.csv", lambda path, x: np.savetxt(path, x[:1024].reshape(-1, 2), delimiter=","), 4, [2, 128], "t=384"),
        ("a.wav", lambda path, x: soundfile.write(path, x[:24120], 8000), 3, [1, 40, 100], "t=200"),
    ],
)
def test_a_lone_item_of_any_kind_is_learned_from_as_tiles(small, tmp_path, name, write, count, shape, last):
    write(tmp_path / name, np.random.default_rng(0).random(98304, np.float32))
    model = lapdae.pretrain(tmp_path / name, recipe=small["stack"])
    assert (model.summary["count"], model.summary["shape"]) == (count, shape)
    assert lapdae.embed(model, tmp_path / name).names[-1] == f"{name}#{last}"


@pytest.mark.parametrize("labels", [None, 40])
def test_tiles_of_one_file_are_never_on_both_sides_of_a_split(small, labels):
    """Each slide is one tile repeated, and labels are random: only a leak could score well."""
    random = np.random.default_rng(0)
    x, y = np.tile(random.integers(0, 255, (80, 12, 12, 3), np.uint8), (1, 2, 2, 1)), random.integers(0, 4, 80)
    summary = lapdae.probe(lapdae.pretrain(x, recipe=small["stack"], tile=12), (x, y), labels=labels).summary
    assert summary["knn_accuracy"] < 0.5
    assert summary["accuracy"] < 0.5


def test_too_many_tiles_are_refused(model, monkeypatch):
    monkeypatch.setattr(tiles, "MOST_TILES", 5)
    with pytest.raises(LapdaeError, match="larger --tile"):
        model.embed(stripes(2)[0], tile=10)
