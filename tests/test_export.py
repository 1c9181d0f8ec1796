import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
from conftest import stripes

import lapdae
from lapdae import LapdaeError
from lapdae.ops.pooling import gaussian_pool


def run_code(summary, x):
    names = {"x": x}
    exec(summary["code"], names)
    return names


@pytest.mark.parametrize("name", ["stack", "lapdae"])
def test_onnxruntime_without_torch_gives_the_native_answers_at_another_size(run, small, tmp_path, name):
    x, y = stripes(24, (32, 32))
    classifier = lapdae.probe(lapdae.pretrain(x, recipe=small[name]), (x, y))
    classifier.save(tmp_path / "m")
    code = run("export", tmp_path / "m", "--out", tmp_path / "m.onnx")[1]["code"]
    unseen = stripes(7, (100, 140), seed=1)[0]
    np.save(tmp_path / "x.npy", np.moveaxis(unseen, -1, 1))
    script = "import sys, numpy\nsys.modules.update(torch=None, lapdae=None)\nx = numpy.load('x.npy')\n"
    script += code + "\nnumpy.savez('y.npz', embeddings, probabilities)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    embeddings, probabilities = np.load(tmp_path / "y.npz").values()
    native = classifier.predict(unseen)
    np.testing.assert_allclose(embeddings, classifier.embed(unseen), atol=1e-3)
    np.testing.assert_allclose(probabilities.max(1), native.confidence, atol=1e-3)
    assert [classifier.classes[index] for index in probabilities.argmax(1)] == native.labels
    assert b"lapdae/" not in (tmp_path / "m.onnx").read_bytes()


@pytest.mark.parametrize(
    ("size", "stored", "suffix"),
    [((60,), float, "onnx"), ((9, 12, 10), np.uint16, "onnx"), ((20, 20), float, "pt2")],
)
def test_other_ranks_types_and_gaps_are_exported(small, tmp_path, size, stored, suffix):
    x = np.moveaxis(stripes(12, size, 2)[0], -1, 1).astype(stored) * 12 + 300
    if stored is float:
        x += np.arange(12).reshape(12, *[1] * (x.ndim - 1)) * 900 + 100_000 * (len(size) == 1)
        x[0, 0, 3:8] = np.nan
    model = lapdae.pretrain(x, recipe=small["stack"])
    summary = lapdae.export(model, out=tmp_path / f"m.{suffix}")
    for batch in (x[:1], x):
        embeddings = run_code(summary, batch.astype(summary["input_type"]))["embeddings"]
        np.testing.assert_allclose(embeddings, model.embed(batch), atol=1e-3)


def test_a_sound_model_takes_waveforms(small, tmp_path):
    waves = np.random.default_rng(0).normal(0, 0.1, (6, 1, 3000)).astype(np.float32) * np.hanning(3000).astype("f4")
    for index, wave in enumerate(waves):
        soundfile.write(tmp_path / f"{index}.wav", wave[0], 8000, "FLOAT")
    model = lapdae.pretrain(tmp_path, recipe=small["stack"])
    expected = model.embed(tmp_path)
    np.testing.assert_allclose(
        run_code(lapdae.export(model, out=tmp_path / "m.onnx"), waves)["embeddings"], expected, atol=2e-3
    )


def test_an_export_that_disagrees_is_not_written(model, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "lapdae.data.preprocessing._resize_by_taps", lambda x, size: torch.nn.functional.interpolate(x, size)
    )
    with pytest.raises(LapdaeError, match="not written"):
        lapdae.export(model, out=tmp_path / "m.pt2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet", "test_convnext"])
def test_a_timm_backbone_loads_strictly_and_gives_the_same_features(small, tmp_path, backbone):
    x = stripes(8, (64, 64), 1)[0]
    lapdae.pretrain(
        x, recipe=lapdae.load_recipe(small["lapdae"]).changed(backbone=backbone, crop=64), out=tmp_path / "m"
    )
    summary = lapdae.export(tmp_path / "m", out=tmp_path / "timm.safetensors")
    with torch.no_grad():
        last = run_code(summary, torch.from_numpy(x / 255).float().movedim(-1, 1))["maps"][-1]
    model = lapdae.load(tmp_path / "m")
    ours = model.embed(x, layer=model.networks.encoder.stages[-1].name)
    np.testing.assert_allclose(gaussian_pool(last, last.shape[2:]).movedim(1, -1).flatten(1), ours, atol=1e-4)


def test_what_cannot_be_exported_says_what_to_do(model, tmp_path, monkeypatch):
    with pytest.raises(LapdaeError, match="--format onnx"):
        lapdae.export(model, out=tmp_path / "m.safetensors")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(LapdaeError, match=r"pip install 'lapdae\[onnx\]'"):
        lapdae.export(model, out=tmp_path / "m.onnx")
