import numpy as np
import pytest
import scipy.signal
import soundfile
from conftest import SMALL, read_all

import lapdae
from lapdae import LapdaeError
from lapdae.data import decoding, sound


def tone(hertz, rate, seconds=0.5, rise=0):
    time = np.arange(round(rate * seconds)) / rate
    return 0.4 * np.sin(2 * np.pi * hertz * time * (1 + rise * time / max(seconds, 1e-9)))


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Rising and falling whistles in every format, of mixed rates, channels and lengths."""
    folder, random = tmp_path_factory.mktemp("clips"), np.random.default_rng(0)
    for index in range(40):
        label, rate = ("up", "down")[index % 2], (16000, 22050, 44100)[index % 3]
        wave = tone(random.uniform(600, 2000), rate, random.uniform(0.3, 0.7), 0.25 if label == "up" else -0.25)
        wave = (wave + random.normal(0, 0.002, len(wave)))[:, None].repeat(1 + (index % 5 == 0), 1)
        (folder / label).mkdir(exist_ok=True)
        soundfile.write(folder / label / f"{index}.{('wav', 'flac', 'ogg', 'mp3')[index // 2 % 4]}", wave, rate)
    return folder


@pytest.fixture(scope="module")
def listener(clips, tmp_path_factory):
    path = tmp_path_factory.mktemp("listener") / "model.safetensors"
    lapdae.pretrain(clips, out=path)
    return lapdae.load(path)


def test_mixed_formats_rates_channels_and_lengths_are_classified(listener, clips):
    summary = lapdae.probe(listener, clips, labels=20).summary
    assert (summary["accuracy"], summary["test_count"], summary["skipped"]) == (1, 20, [])
    assert listener.description.preprocessing.sample_rate == 16000


@pytest.mark.parametrize("name", SMALL)
def test_every_recipe_learns_from_sound(small, name, clips):
    rows = lapdae.pretrain(clips, recipe=small[name]).embed(clips)
    assert rows.shape == (40, 16)
    assert (rows @ rows.T).min() < 0.5


def test_a_tone_is_the_same_at_any_rate_in_mono_and_stereo(listener, tmp_path):
    for rate in (8000, 16000, 44100):
        wave = tone(440, rate)
        versions = {"mono": wave, "stereo": np.stack([wave, wave], 1), "opposed": np.stack([wave, -wave], 1) / 3}
        for name, version in versions.items():
            soundfile.write(tmp_path / f"{name}{rate}.wav", version, rate)
    soundfile.write(tmp_path / "z.wav", tone(1300, 16000), 16000)
    rows = listener.embed(tmp_path)
    assert (rows[:-1] @ rows[:-1].T).min() > 0.99
    assert (rows[:-1] @ rows[-1]).max() < 0.8


def test_any_length_and_silence_are_finite_or_named(listener, tmp_path):
    for seconds in (0, 0.01, 1, 4):
        soundfile.write(tmp_path / f"{seconds}.wav", tone(440, 8000, seconds), 8000)
    soundfile.write(tmp_path / "silence.wav", np.zeros(8000), 8000)
    soundfile.write(tmp_path / "spoilt.wav", np.array([np.nan, np.inf, 0.1] * 900), 8000, "FLOAT")
    (tmp_path / "text.flac").write_text("not sound")
    result = lapdae.embed(listener, tmp_path)
    assert [item.name for item in result.skipped] == ["0.wav", "text.flac"]
    assert len(result.names) == 5
    assert np.isfinite(result.embeddings).all()


def test_the_picture_is_scipys_spectrogram_in_mel_bands_across_blocks(tmp_path):
    wave = np.random.default_rng(0).normal(0, 0.1, 8000 * 11) * np.linspace(0.1, 1, 8000 * 11)
    soundfile.write(tmp_path / "a.wav", wave, 8000, "FLOAT")
    power = scipy.signal.spectrogram(wave, 8000, "hann", 200, 120, 512, detrend=False)[2]
    mels = 2595 * np.log10(1 + np.array([40, 3680, *np.linspace(0, 4000, 257)]) / 700)
    edges = np.linspace(mels[0], mels[1], 42)
    bands = np.stack([np.interp(mels[2:], edges[at : at + 3], [0, 1, 0]) for at in range(40)]) @ power
    np.testing.assert_allclose(read_all(tmp_path).values[0][0], np.log10(bands / bands.max() + 1e-7), atol=1e-3)


def test_a_recording_past_the_limit_is_refused_from_its_header(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", tone(440, 8000, 2), 8000)
    monkeypatch.setattr(decoding, "MOST_BYTES", 10_000)
    monkeypatch.delattr(sound, "_band_power")
    assert "limit" in read_all(tmp_path).skipped["a.wav"]


def test_arrays_are_not_taken_for_sound(listener):
    with pytest.raises(LapdaeError, match="give sound files"):
        listener.embed(np.zeros((2, 53, 48)))
