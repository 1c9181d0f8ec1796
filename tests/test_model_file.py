import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import soundfile
from conftest import SMALL, stripes

import lapdae
from lapdae import LapdaeError
from lapdae.model.file import FORMAT_VERSION
from lapdae.outputs import replacing

STORED = Path(__file__).parent / "models"


@pytest.mark.parametrize("name", SMALL)
def test_a_saved_classifier_gives_the_same_answers(small, name, tmp_path):
    x, y = stripes(24, (33, 47))
    classifier = lapdae.probe(lapdae.pretrain(x, recipe=small[name]), (x, y), out=tmp_path / "m")
    loaded = lapdae.load(tmp_path / "m")
    assert loaded.description == classifier.description
    assert np.array_equal(loaded.embed(x), classifier.embed(x))
    assert np.array_equal(loaded.predict(x).confidence, classifier.predict(x).confidence)
    np.testing.assert_allclose(loaded.embed(x[5:6]), loaded.embed(x)[5:6], atol=2e-5)


@pytest.mark.parametrize(
    "name",
    [
        "format1-stack",
        "format1-lapdae",
        "format1-cae",
        "format2-series",
        "format3-classifier",
        "format3-alexnet",
        "format3-tied",
    ],
)
def test_stored_models_of_every_format_still_give_their_answers(name):
    """The files are never rewritten: a change that fails here needs a new format version and a migration."""
    model, expected = lapdae.load(STORED / f"{name}.safetensors"), np.load(STORED / f"{name}.npz")
    np.testing.assert_allclose(model.embed(expected["x"]), expected["embeddings"], atol=1e-3)
    assert model.predict(expected["x"]).labels == expected["labels"].tolist()
    if "confidence" in expected:
        np.testing.assert_allclose(model.predict(expected["x"]).confidence, expected["confidence"], atol=1e-3)


def test_a_stored_sound_model_still_hears_the_same(tmp_path):
    model, expected = lapdae.load(STORED / "format2-sound.safetensors"), np.load(STORED / "format2-sound.npz")
    soundfile.write(tmp_path / "a.wav", expected["wave"], 22050)
    np.testing.assert_allclose(model.embed(tmp_path / "a.wav"), expected["embeddings"], atol=1e-3)


def test_a_stored_denoiser_still_restores_the_same():
    expected = np.load(STORED / "format2-denoiser.npz")
    restored = lapdae.denoise(STORED / "format2-denoiser.safetensors", expected["x"])
    np.testing.assert_allclose(restored, expected["restored"], atol=1e-4)


def test_a_stored_segmenter_and_detector_still_find_the_same():
    expected = np.load(STORED / "format3-dense.npz")
    segmenter, detector = (lapdae.load(STORED / f"format3-{name}.safetensors") for name in ("segmenter", "detector"))
    assert np.mean(segmenter.predict(expected["x"]).masks == expected["masks"]) > 0.999
    np.testing.assert_allclose([box[2:] for box in detector.predict(expected["x"]).boxes], expected["boxes"], atol=0.01)


def test_foreign_cut_and_newer_files_are_told_apart(model_file, tmp_path):
    with safetensors.safe_open(model_file, "pt") as file:
        fields = json.loads(file.metadata()["lapdae"])
    weights = safetensors.torch.load_file(model_file)
    cases = [
        (safetensors.torch.save(weights), "not a lapdae model"),
        (model_file.read_bytes()[:-9], "damaged"),
        (
            safetensors.torch.save(weights, {"lapdae": json.dumps(fields | {"format_version": FORMAT_VERSION + 1})}),
            "upgrade lapdae",
        ),
        (safetensors.torch.save(dict([weights.popitem()]), {"lapdae": json.dumps(fields)}), "weights do not fit"),
    ]
    for content, message in cases:
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(LapdaeError, match=message):
            lapdae.load(tmp_path / "m")


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    (tmp_path / "m").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "m") as scratch:
        scratch.write_text("half of the n")
        raise OSError("the disk is full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
