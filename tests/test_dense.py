import csv

import cv2
import numpy as np
import pytest
import tifffile
import torch
from conftest import SMALL, shapes, stripes, write_boxes, write_masks
from PIL import Image
from sklearn.metrics import jaccard_score
from torchvision.ops import box_iou

import lapdae
from lapdae import LapdaeError
from lapdae.config import Tuning
from lapdae.methods.dense import Windows
from lapdae.model import dense

COLOURS = np.array([[0, 0, 0], [255, 255, 255], [0, 0, 255]], np.uint8)


@pytest.fixture(scope="module")
def segmenter(model, tmp_path_factory):
    root = tmp_path_factory.mktemp("masks")
    return lapdae.finetune(model, write_masks(root / "train", shapes(12)), steps=40, out=root / "m"), root / "m"


def reasons(summary):
    return {item["name"]: item["reason"] for item in summary["skipped"]}


def test_masks_come_at_each_inputs_own_size_with_overlays(segmenter, run, tmp_path):
    items = [*shapes(2, seed=1), *shapes(2, (75, 61), seed=2)]
    status, summary, _ = run("predict", segmenter[1], write_masks(tmp_path / "new", items), "--out", tmp_path / "out")
    assert (status, summary["count"], segmenter[0].summary["task"]) == (0, 4, "segment")
    for at, (pixels, mask, _) in enumerate(items):
        assert (np.asarray(Image.open(tmp_path / "out" / "masks" / f"{at:02}.png")) == mask).mean() > 0.95
        assert np.asarray(Image.open(tmp_path / "out" / "overlays" / f"{at:02}.jpg")).shape == pixels.shape
    assert "already exists" in run("predict", segmenter[1], tmp_path / "new", "--out", tmp_path / "out")[2]
    assert "also an input" in run("predict", segmenter[1], tmp_path / "new", "--out", tmp_path / "new", "--force")[2]


def test_mean_iou_is_over_the_whole_set_at_its_own_size_and_ignores_255(model, tmp_path):
    items = list(shapes(5, (70, 90), seed=1))
    for _, mask, _ in items:
        mask[:20] = 255
    train, test = write_masks(tmp_path / "train", shapes(8, (70, 90))), write_masks(tmp_path / "test", items)
    tuned = lapdae.finetune(model, train, test=test, steps=30, size=48)
    truth, said = np.stack([mask for _, mask, _ in items]), np.stack(tuned.predict(test).masks)
    assert tuned.summary["miou"] == pytest.approx(jaccard_score(truth[truth < 255], said[truth < 255], average="macro"))
    assert tuned.summary["miou"] > 0.7


def test_a_large_picture_in_windows_gets_the_mask_of_the_whole(segmenter, monkeypatch):
    x = next(shapes(1, (200, 130)))[0][None]
    whole = segmenter[0].predict(x).masks[0]
    monkeypatch.setattr(dense, "_CORE", {2: 64})
    monkeypatch.setattr(dense, "_MARGIN", {2: 64})
    assert (segmenter[0].predict(x).masks[0] == whole).mean() > 0.999


@pytest.mark.parametrize(
    ("stored", "classes"),
    [
        (lambda mask: (mask > 0).astype(np.uint8) * 255, ["0", "255"]),
        (lambda mask: mask > 0, ["0", "1"]),
        (lambda mask: mask.astype(np.uint16) * 500, ["0", "500", "1000"]),
        (lambda mask: np.array([0, 128, 255], np.uint8)[mask], ["0", "128", "255"]),
        (lambda mask: COLOURS[mask], ["0", "255", "#0000ff"]),
    ],
)
def test_masks_come_back_as_they_were_saved(model, stored, classes, tmp_path):
    tuned = lapdae.finetune(model, write_masks(tmp_path, shapes(8), stored), test=tmp_path, steps=20)
    assert (tuned.summary["classes"], tuned.summary["unknown_classes"]) == (classes, [])
    assert (tuned.predict(tmp_path).masks[1] == stored(list(shapes(2))[1][1])).mean() > 0.85


def test_volumes_are_segmented(small, tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / "in" / folder).mkdir(parents=True)
    for at, (pixels, mask, _) in enumerate(shapes(5, (24, 28))):
        volume, mask = (np.repeat(values[None], 12, 0) for values in (pixels[..., 0], (mask == 1).astype(np.uint8)))
        tifffile.imwrite(tmp_path / "in" / "images" / f"{at}.tif", volume, imagej=True, metadata={"axes": "ZYX"})
        np.save(tmp_path / "in" / "masks" / f"{at}.npy", mask)
    tuned = lapdae.finetune(lapdae.pretrain(tmp_path / "in", recipe=small["stack"]), tmp_path / "in", steps=20)
    lapdae.predict(tuned, tmp_path / "in", out=tmp_path / "out")
    assert (tifffile.imread(tmp_path / "out" / "masks" / "4.tif") == mask).mean() > 0.9


@pytest.mark.parametrize("name", [name for name in SMALL if name != "stack"])
@pytest.mark.parametrize("write", [write_masks, write_boxes])
def test_every_recipe_serves_for_masks_and_boxes(small, name, write, tmp_path):
    data = write(tmp_path / "data", shapes(4, (33, 47)))
    tuned = lapdae.finetune(lapdae.pretrain(data, recipe=small[name]), data, steps=2, out=tmp_path / "m")
    assert lapdae.load(tmp_path / "m").digest() == tuned.digest()
    assert len(tuned.predict(next(shapes(1, (17, 150)))[0][None]).names) == 1


def test_boxes_come_in_the_inputs_own_pixels(model_file, run, tmp_path):
    items = list(shapes(4, (120, 168), seed=1))
    train, test = write_boxes(tmp_path / "train", shapes(16, (120, 168))), write_boxes(tmp_path / "test", items)
    summary = run("finetune", model_file, train, "--test", test, "--steps", 70, "--size", 56, "--out", tmp_path / "m")[
        1
    ]
    assert (summary["task"], summary["map"] > 0.9, summary["classes"]) == ("detect", True, ["blue", "red"])
    run("predict", tmp_path / "m", test, "--out", tmp_path / "out")
    with (tmp_path / "out" / "boxes.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["name", "label", "confidence", "xmin", "ymin", "xmax", "ymax"]
    found = {(int(name[-6:-4]), label): list(map(int, box)) for name, label, _, *box in rows[::-1]}
    for at, (*_, boxes) in enumerate(items):
        for label, *box in boxes:
            assert box_iou(torch.tensor([found[at, label]]), torch.tensor([box])) > 0.6
    assert Image.open(tmp_path / "out" / "overlays" / "00.jpg").size == (168, 120)
    assert "cannot be exported" in run("export", tmp_path / "m", "--out", tmp_path / "m.pt2")[2]


def test_boxes_and_masks_follow_their_windows(model, tmp_path):
    for task, write in {"detect": write_boxes, "segment": write_masks}.items():
        source = model.reader(write(tmp_path / task, shapes(1, (80, 112))), tile=0, labelled=True).source
        tuning = Tuning(task=task, frozen=True, side=60, mask_values=(0, 1))
        windows = Windows(source, [0], model.description.preprocessing, tuning, ["red", "other"], True)
        batch = windows([0] * 30, [], torch.Generator().manual_seed(0))
        for x, target in zip(batch.x, batch.targets, strict=True):
            red = x[0] - x[1] > 0.28
            if task == "detect":
                target, boxes = torch.zeros(red.shape), target["boxes"].round().int().tolist()
                for left, top, right, bottom in boxes:
                    target[top:bottom, left:right] = 1
            assert (red != (target == 1)).float().mean() < 0.035


def test_a_mask_of_the_wrong_size_and_missing_partners_are_named(model, tmp_path):
    write_masks(tmp_path, shapes(8))
    Image.new("L", (9, 9)).save(tmp_path / "masks" / "01.png")
    (tmp_path / "images" / "02.png").unlink()
    (tmp_path / "masks" / "03.png").unlink()
    assert reasons(lapdae.finetune(model, tmp_path, steps=1).summary) == {
        "images/01.png": "is of size (40, 56), but its mask of (9, 9)",
        "masks/02.png": "is a mask with no image of the same name",
        "images/03.png": "has no mask",
    }


def test_a_box_outside_its_image_and_missing_partners_are_named(model, tmp_path):
    items = list(shapes(8))
    items[1][2].append(("red", 50, 5, 70, 20))
    items[4][2].clear()  # a picture of nothing is a fair example
    write_boxes(tmp_path, items)
    (tmp_path / "JPEGImages" / "02.jpg").unlink()
    (tmp_path / "Annotations" / "03.xml").unlink()
    assert reasons(lapdae.finetune(model, tmp_path, steps=1).summary) == {
        "JPEGImages/01.jpg": "has a box of 'red' that is not inside the image",
        "Annotations/02.xml": "is an annotation with no image of the same name",
        "JPEGImages/03.jpg": "has no annotation",
    }


def test_data_for_several_tasks_needs_one_chosen(model, tmp_path):
    write_boxes(tmp_path, shapes(4))
    (write_masks(tmp_path, shapes(4)) / "masks").rename(tmp_path / "SegmentationClass")
    with pytest.raises(LapdaeError, match="multilabel, segment or detect"):
        lapdae.finetune(model, tmp_path)
    for folder, stems in {"Main": "00\n01\n02\n03", "Segmentation": "01\n02\n03"}.items():
        (tmp_path / "ImageSets" / folder).mkdir(parents=True)
        (tmp_path / "ImageSets" / folder / "val.txt").write_text(stems)
    for test in (f"{tmp_path}:val", tmp_path.with_name(f"{tmp_path.name}:val")):
        summary = lapdae.finetune(model, tmp_path, test=test, task="segment", steps=1, labels=2).summary
        assert (summary["count"], summary["test_count"], summary["skipped"]) == (2, 3, [])


def test_masks_under_other_names_are_explained(model, tmp_path):
    for mask in (write_masks(tmp_path, shapes(3)) / "masks").glob("??.png"):
        mask.rename(mask.with_stem(f"{mask.stem}_mask"))
    with pytest.raises(LapdaeError, match="name each mask as its image"):
        lapdae.finetune(model, tmp_path)


def test_unusable_test_data_is_found_before_the_training(model, tmp_path):
    wrong = write_masks(tmp_path / "test", shapes(2), lambda mask: mask[1:])
    x, y = stripes(8)
    for train, test in [(write_masks(tmp_path / "train", shapes(3)), wrong), ((x, y), (x * 1.0, y))]:
        with pytest.raises(LapdaeError, match=r"its mask of|another scale"):
            lapdae.finetune(model, train, test=test, steps=10**9)


def test_the_detector_trains_in_bfloat16(model, tmp_path, monkeypatch):
    monkeypatch.setenv("LAPDAE_BFLOAT16", "1")
    assert 0 < lapdae.finetune(model, write_boxes(tmp_path, shapes(3)), steps=1).summary["loss"] < 10


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (np.zeros_like, "two classes"),
        (lambda mask: np.indices(mask.shape).prod(0).astype(np.uint16), "whole number"),
        (lambda mask: cv2.GaussianBlur((mask > 0).astype(np.uint8) * 255, (3, 5), 0), "no smoothing"),
    ],
)
def test_masks_without_classes_are_explained(model, stored, message, tmp_path):
    with pytest.raises(LapdaeError, match=message):
        lapdae.finetune(model, write_masks(tmp_path, shapes(3), stored))
