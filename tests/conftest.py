import json
from collections import namedtuple

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

import lapdae
from lapdae.cli.app import main
from lapdae.data.opening import open_data

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

Read = namedtuple("Read", "names labels values skipped")

SMALL = {
    "stack": """
        batch = 256
        patches = 4000
        compact = { items = 128, dimensions = 16 }
        stages = [
            { channels = 16, patch = 5, components = 24, whitening_floor = 0.002, filters = 16, steps = 20 },
            { channels = 16, components = 24, filters = 32, steps = 20 },
        ]
    """,
    **{
        name: f"""
        base = "{name}"
        widths = {[4, 8, 8] if name in ("cae", "denoiser") else [4, 8, 8, 8]}
        steps = 6
        compact = {{ items = 128, dimensions = 16 }}
        """
        for name in ("lapdae", "dae", "lapdae-trans", "cae", "denoiser")
    },
}


def stripes(count, size=(20, 20), channels=3, seed=0):
    """Noisy waves of random phase along the first axis (class 0) or the last (class 1): no linear rule parts them."""
    random = np.random.default_rng(seed)
    y = np.arange(count) % 2
    places = np.indices(size)
    pitch = 1.3 if len(size) > 1 else 0.5
    waves = [np.sin((places[-1] * 1.3 if label else places[0] * pitch) + random.uniform(0, 6.3)) for label in y]
    x = 128 + 70 * np.stack(waves)[..., None] + random.normal(0, 15, (count, *size, channels))
    return x.clip(0, 255).astype(np.uint8), y


def write_folder(root, x, y, classes=("across", "down")):
    for index, (pixels, label) in enumerate(zip(x, y, strict=True)):
        (root / classes[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / classes[label] / f"{index:03}.png")
    return root


def shapes(count, size=(40, 56), seed=0):
    """Noisy pictures of a red and perhaps a blue rectangle; their masks; and their boxes as VOC counts them."""
    random = np.random.default_rng(seed)
    for index in range(count):
        pixels, mask, boxes = random.normal(110, 12, (*size, 3)), np.zeros(size, np.uint8), []
        for number, name in enumerate(["red", "blue"][: 1 + index % 2]):
            height, width = (random.integers(length // 4, length // 2.4) for length in size)
            top, left = random.integers(size[0] - height), random.integers(size[1] // 2 - width) + number * size[1] // 2
            pixels[top : top + height, left : left + width, 2 * number] += 110
            mask[top : top + height, left : left + width] = number + 1
            boxes.append((name, left + 1, top + 1, left + width, top + height))
        yield pixels.clip(0, 255).astype(np.uint8), mask, boxes


def write_masks(root, items, stored=lambda mask: mask):
    for index, (pixels, mask, _) in enumerate(items):
        for folder, values in {"images": pixels, "masks": stored(mask)}.items():
            (root / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(root / folder / f"{index:02}.png")
    return root


def write_boxes(root, items):
    for folder in ("JPEGImages", "Annotations"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    form = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    for index, (pixels, _, boxes) in enumerate(items):
        Image.fromarray(pixels).save(root / "JPEGImages" / f"{index:02}.jpg", quality=95)
        objects = "".join(form.format(*box) for box in boxes)
        (root / "Annotations" / f"{index:02}.xml").write_text(f"<annotation>{objects}</annotation>")
    return root


def same_weights(first, second):
    first, second = first.networks.state_dict(), second.networks.state_dict()
    return list(first) == list(second) and all(torch.equal(first[name], second[name]) for name in first)


def read_all(data, axes=None):
    """Each usable item's name, label and values as they were decoded, and the reasons for the others."""
    source = open_data(data, axes, labelled=True)
    rows, batches = source.read(range(len(source)), list, None)
    values = [item.numpy() for batch in batches for item in batch]
    names, labels = [source.names[row] for row in rows], [source.labels[row] for row in rows]
    return Read(names, labels, values, {item.name: item.reason for item in source.skipped})


@pytest.fixture(autouse=True)
def own_folders(tmp_path_factory, monkeypatch):
    """Nothing is left in the user's cache or temporary folder."""
    folder = str(tmp_path_factory.mktemp("own"))
    monkeypatch.setenv("LAPDAE_CACHE", folder)
    monkeypatch.setattr("tempfile.tempdir", folder)


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """The path of a small version of each shipped recipe."""
    folder = tmp_path_factory.mktemp("recipes")
    for name, text in SMALL.items():
        (folder / f"{name}.toml").write_text(text)
    return {name: folder / f"{name}.toml" for name in SMALL}


@pytest.fixture(scope="session")
def model(small):
    return lapdae.pretrain(stripes(64)[0], recipe=small["stack"])


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    model.save(path)
    return path


@pytest.fixture
def run(capsys):
    """Run the command with --json. Gives its exit status, its one JSON object and its messages."""

    def run(*arguments):
        status = 0
        try:
            main([*map(str, arguments), "--json"])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return status, json.loads(out), err

    return run
