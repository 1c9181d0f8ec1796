import csv
import os

import numpy as np
import pytest
import torch
from conftest import stripes, write_folder
from PIL import Image
from sklearn.neighbors import NearestNeighbors

import lapdae
from lapdae import LapdaeError
from lapdae.model import cache


def test_the_nearest_items_are_scikit_learns(model):
    x, queries = stripes(30)[0], stripes(2, seed=1)[0]
    distances, rows = NearestNeighbors(metric="cosine").fit(model.embed(x)).kneighbors(model.embed(queries), 4)
    matches = lapdae.Index(model, x).search(queries, 4)
    assert [(match.query, int(match.name)) for match in matches] == [(q, row) for q in "01" for row in rows[int(q)]]
    np.testing.assert_allclose([match.similarity for match in matches], 1 - distances.ravel(), atol=1e-4)
    assert len(lapdae.search(model, x[:3], queries[:1], k=50).matches) == 3


def test_the_command_gives_a_table_and_a_sheet_in_which_names_stay_text(run, model_file, tmp_path):
    names = ["a,b.png", 'q"x.png', "l'église #1 & 2.png", "=1+1.png", "<b>$x^$.png"]
    (folder := tmp_path / "data").mkdir()
    for name, pixels in zip(names, stripes(5)[0], strict=True):
        Image.fromarray(pixels).save(folder / name)
    status, result, _ = run("search", model_file, folder, "--query", folder / "=1+1.png", "--out", tmp_path / "t.csv")
    assert (status, result["count"]) == (0, 5)
    assert result["results"][0] == {"query": "=1+1.png", "name": "=1+1.png", "similarity": 1}
    assert {match["name"] for match in result["results"]} == set(names)
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file))[:2] == [["query", "name", "similarity"], ["./=1+1.png", "./=1+1.png", "1.0"]]
    with Image.open(result["sheet"]) as sheet:
        assert np.asarray(sheet.convert("L")).std() > 30
    replacing_an_item = run("search", model_file, folder, "--unusual", "--sheet", folder / "a,b.png", "--force")
    assert "never written to" in replacing_an_item[1]["error"]


def test_only_what_changed_is_embedded_again(model, small, tmp_path):
    x, y = stripes(8)
    folder = write_folder(tmp_path / "data", x[:6], y[:6])
    (folder / "empty.png").touch()

    def embedded(model):
        index = lapdae.Index(model, folder)
        fresh = lapdae.embed(model, folder)
        assert (index.names, index.skipped) == (fresh.names, fresh.skipped)
        np.testing.assert_allclose(index.embeddings, fresh.embeddings, atol=2e-5)
        return index.embedded

    assert (embedded(model), embedded(model)) == (6, 0)
    changed = folder / "across" / "000.png"
    before = changed.stat()
    Image.fromarray(x[7]).save(changed)
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    Image.fromarray(x[6]).save(folder / "new.png")
    (folder / "down" / "001.png").unlink()
    assert embedded(model) == 2
    assert embedded(lapdae.pretrain(x, recipe=small["stack"])) == 6
    for file in cache.cache_file().parent.iterdir():
        file.write_bytes(file.read_bytes()[:200])
    assert embedded(model) == 6


def test_a_collection_with_nothing_usable_is_refused(model, tmp_path):
    (tmp_path / "empty.png").touch()
    with pytest.raises(LapdaeError, match=r"empty\.png: the file is empty"):
        lapdae.Index(model, tmp_path)


def test_rows_of_an_array_file_are_refreshed_by_content(model, tmp_path):
    x = stripes(6)[0]
    np.save(tmp_path / "x.npy", x[:5])
    assert lapdae.Index(model, tmp_path / "x.npy").embedded == 5
    np.save(tmp_path / "x.npy", x[::-1])
    index = lapdae.Index(model, tmp_path / "x.npy")
    assert index.embedded == 1
    np.testing.assert_allclose(index.embeddings, model.embed(x[::-1]), atol=2e-5)


def test_tiles_are_searched_and_refreshed_with_their_file(small, tmp_path):
    x = stripes(3, (32, 32))[0]
    folder = write_folder(tmp_path, x[:2], [0, 1])
    model = lapdae.pretrain(folder, recipe=small["stack"], tile=16)
    assert lapdae.search(model, folder, x[1:2, 16:, :16], k=1).matches[0].name == "down/001.png#y=16,x=0"
    Image.fromarray(x[2]).save(folder / "down" / "001.png")
    assert lapdae.Index(model, folder).embedded == 4


def test_a_single_array_is_a_query_and_a_wild_row_is_found_and_drawn(small, tmp_path, monkeypatch):
    x = stripes(60, (40,), 1)[0][..., 0].astype(float)
    model = lapdae.pretrain(x, recipe=small["stack"])
    np.save(tmp_path / "query.npy", x[3])
    monkeypatch.setenv("HOME", str(tmp_path))
    for query in (x[3], tmp_path / "query.npy", "~/query.npy"):
        assert lapdae.search(model, x, query, k=1).matches[0].name == "3"
    x[9] *= 1000
    assert lapdae.search(model, x, unusual=True, k=1, sheet=tmp_path / "s.png").matches[0].query == "9"


def test_the_cache_keeps_to_its_size(model, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 1)
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", stripes(4)[0])
        lapdae.Index(model, tmp_path / f"{name}.npy")
    assert len(list(cache.cache_file().parent.iterdir())) == 1
    assert lapdae.Index(model, tmp_path / "b.npy").embedded == 0


def test_near_copies_and_strangers_are_found(small):
    random = np.random.default_rng(0)
    x = torch.nn.functional.interpolate(torch.from_numpy(random.random((60, 3, 6, 6))), 24, mode="bilinear").numpy()
    recipe = lapdae.load_recipe(small["stack"])
    model = lapdae.pretrain(x, recipe=recipe.changed(compact={"dimensions": 64, "items": 240}))
    x[41] = x[7] + random.normal(0, 0.002, x[7].shape)
    assert [match[:2] for match in lapdae.search(model, x, duplicates=True).matches] == [("7", "41")]
    groups = x[:6].repeat(10, 0) + random.normal(0, 0.01, (60, 3, 24, 24))
    groups[33] = x[50]
    assert lapdae.search(model, groups, unusual=True, k=1).matches[0].query == "33"
    x[20] = 0.5
    assert lapdae.search(model, x, unusual=True, k=1).matches[0].query == "20"
    assert lapdae.Index(model, x[:1]).unusual() == lapdae.Index(model, x[:1]).duplicates() == []


@pytest.mark.parametrize(("options", "message"), [({}, "one of --query"), ({"unusual": True, "k": 0}, "at least 1")])
def test_an_empty_question_is_refused(model, options, message):
    with pytest.raises(LapdaeError, match=message):
        lapdae.search(model, stripes(3)[0], **options)
