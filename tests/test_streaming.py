import threading

import numpy as np
import pytest
import torch
from conftest import same_weights, stripes, write_folder
from PIL import Image

import lapdae
from lapdae.data import images, keeping, reader
from lapdae.evaluation import probing
from lapdae.methods import run
from lapdae.model import cache, index
from lapdae.progress import listening


@pytest.fixture
def decoded(monkeypatch):
    """The names of the pictures that get decoded."""
    names, read = [], images.read_image
    monkeypatch.setattr(images, "read_image", lambda path, side: names.append(path.name) or read(path, side))
    return names


@pytest.mark.parametrize(("gigabytes", "again"), [("", 0), ("0.00005", 10), ("0", 20)])
def test_files_are_decoded_once_as_far_as_the_limit_allows(model, decoded, gigabytes, again, tmp_path, monkeypatch):
    monkeypatch.setenv("LAPDAE_SCRATCH_GB", gigabytes)
    items = model.reader(write_folder(tmp_path, *stripes(20)), cache=True)
    first = torch.cat([items.read(range(start, start + 5)).x for start in range(0, 20, 5)])
    decoded.clear()
    order = [*range(19, -1, -1), 3, 19]
    assert torch.equal(items.read(order).x, first[order])
    assert len(decoded) == again


def test_a_full_scratch_disk_only_costs_time(small, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    usual = lapdae.pretrain(write_folder(tmp_path, *stripes(12)), recipe=small["dae"])
    monkeypatch.setattr(keeping.Shelf, "put", full)
    assert same_weights(usual, lapdae.pretrain(tmp_path, recipe=small["dae"]))


def test_items_kept_on_the_device_give_the_same_model(small, model, monkeypatch):
    monkeypatch.setattr(reader, "keeper_for", lambda source, *place: keeping.OnDevice(len(source), *place))
    assert same_weights(model, lapdae.pretrain(stripes(64)[0], recipe=small["stack"]))


def test_the_next_files_are_decoded_while_the_caller_works(model, tmp_path, monkeypatch):
    items, last, read = model.reader(write_folder(tmp_path, *stripes(4))), threading.Event(), images.read_image
    monkeypatch.setattr(
        images, "read_image", lambda path, side: (path.name == "003.png" and last.set()) or read(path, side)
    )
    items.read([0, 1], [[2, 3]])
    assert last.wait(30)
    assert items.read([1, 2]).rows == [1, 2]  # not what was foretold


def test_a_large_folder_starts_training_before_all_of_it_is_decoded(small, decoded, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_ALL_CHECKED", 50)
    monkeypatch.setattr(run, "_FIRST_CHECKED", 8)
    monkeypatch.setattr(reader, "_VALUES_A_BATCH", 8 * 1200)
    monkeypatch.setattr("lapdae.data.survey._SURVEYED_ITEMS", 8)
    (write_folder(tmp_path, *stripes(100)) / "empty.png").touch()
    counts = []
    with listening(lambda task, *_: task == "Training" and counts.append(len(set(decoded)))):
        summary = lapdae.pretrain(tmp_path, recipe=lapdae.load_recipe(small["dae"]).changed(batch=4)).summary
    assert (counts[0] < 50, summary["count"], len(summary["skipped"])) == (True, 100, 1)


def test_a_collection_searched_in_parts_gives_the_same_answers(model, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", x := stripes(50)[0])
    held = lapdae.search(model, x, x[:3], k=12).matches
    monkeypatch.setattr(index, "_HELD_ITEMS", 0)
    monkeypatch.setattr(cache, "_PART_ITEMS", 7)
    for embedded in (50, 0):
        found = lapdae.search(model, tmp_path / "x.npy", x[:3], k=12)
        assert ([match[:2] for match in found.matches], found.embedded) == ([match[:2] for match in held], embedded)


@pytest.mark.parametrize("tile", [0, 10])
def test_a_search_decodes_only_new_files_and_those_once(small, decoded, tile, tmp_path):
    x, y = stripes(5)
    model = lapdae.pretrain(write_folder(tmp_path, x[:4], y[:4]), recipe=small["stack"], tile=tile)
    lapdae.Index(model, tmp_path)
    Image.fromarray(x[4, :15]).save(tmp_path / "across" / "001.png")
    decoded.clear()
    found = lapdae.Index(model, tmp_path)
    assert decoded == ["001.png"]
    fresh = lapdae.embed(model, tmp_path)
    assert found.names == fresh.names
    np.testing.assert_allclose(found.embeddings, fresh.embeddings, atol=2e-5)
    assert torch.equal(found.reader.read(found.rows).x, model.reader(tmp_path).read(found.rows).x)


def test_the_tiles_of_a_file_that_changes_under_an_index_are_skipped(small, tmp_path):
    x, y = stripes(3)
    model = lapdae.pretrain(write_folder(tmp_path, x, y), recipe=small["stack"], tile=10)
    lapdae.Index(model, tmp_path)
    found = lapdae.Index(model, tmp_path)
    Image.fromarray(x[0, :9]).save(tmp_path / "across" / "000.png")
    (tmp_path / "across" / "002.png").unlink()
    assert found.reader.read(found.rows).rows == [8, 9, 10, 11]
    assert {item.reason for item in found.skipped} == {"has changed since it was cut into tiles"}


def test_inspecting_tiles_decodes_each_file_once(decoded, tmp_path):
    assert lapdae.inspect(write_folder(tmp_path, *stripes(3)), tile=10)["tiles"] == 12
    assert sorted(decoded) == ["000.png", "001.png", "002.png"]


def test_the_knn_of_a_large_probe_keeps_a_part(model, monkeypatch):
    monkeypatch.setattr(probing, "_MOST_VOTERS", 10)
    summary = lapdae.probe(model, stripes(300), test=stripes(20, seed=1)).summary
    assert (summary["count"], summary["accuracy"], summary["knn_accuracy"]) == (300, 1, 1)
