"""Decoding one sound file into a log-mel picture: pitch down the rows, time along them."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lapdae.data.decoding import Decoded, Stored, UnusableItemError, check_size

SUFFIXES = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff"}

_WINDOW_SECONDS = 0.025
_WINDOW_SAMPLES = (128, 1200)  # infrasound and ultrasound are looked at on their own time scales
_MELS_A_BAND = 54
_LEAST_BANDS = 32
_DEPTH = 7  # powers of ten below the loudest point; lower down lie only dither and the noise of codecs
_BLOCK_SECONDS = 5


class _Analysis(NamedTuple):
    window: Tensor
    hop: int
    bands: Tensor  # (frequencies, bands)


def sample_rate_of(path: Path) -> int:
    import soundfile

    with path.open("rb") as file:
        return int(soundfile.info(file).samplerate)


def frame_seconds(sample_rate: int) -> float:
    return _analysis(sample_rate).hop / sample_rate


def read_sound(path: Path, sample_rate: int) -> Decoded:
    """`(1, bands, frames)`, in powers of ten from the loudest point. Only a block of the waveform is held at a time."""
    import soundfile
    import soxr

    analysis = _analysis(sample_rate)
    with path.open("rb") as file, soundfile.SoundFile(file) as sound:
        rate, channels = sound.samplerate, sound.channels
        check_size(4 * analysis.bands.shape[1] * sound.frames / rate * sample_rate / analysis.hop)
        resampler = None if rate == sample_rate else soxr.ResampleStream(rate, sample_rate, channels)
        waiting = np.empty((0, channels), np.float32)
        parts: list[Tensor] = []
        samples, low, high, last = 0, math.inf, -math.inf, False
        while not last:
            block = np.nan_to_num(sound.read(_BLOCK_SECONDS * rate, "float32", always_2d=True), posinf=0, neginf=0)
            last, samples = len(block) < _BLOCK_SECONDS * rate, samples + len(block)
            low, high = min(low, float(block.min(initial=low))), max(high, float(block.max(initial=high)))
            waiting = np.concatenate([waiting, resampler.resample_chunk(block, last) if resampler else block])
            if last and not parts:  # a click may be shorter than one window
                waiting = np.pad(waiting, ((0, max(0, len(analysis.window) - len(waiting))), (0, 0)))
            if len(waiting) >= len(analysis.window):
                parts.append(_band_power(torch.from_numpy(waiting).T, analysis))
                waiting = waiting[len(parts[-1]) * analysis.hop :]
    if samples == 0:
        raise UnusableItemError("holds no sound: its length is zero")
    picture = _levels(torch.cat(parts)[None])[0].numpy()
    return Decoded(picture, Stored(picture.shape[1:], channels, samples / rate, rate, (low, high)))


def log_mel(waves: Tensor, sample_rate: int) -> Tensor:
    """`(items, channels, samples)` -> `(items, 1, bands, frames)`, as `read_sound` gives each."""
    return _levels(_band_power(waves, _analysis(sample_rate)))


def _band_power(waves: Tensor, analysis: _Analysis) -> Tensor:
    """`(..., channels, samples)` -> `(..., frames, bands)`. Channels add as power, so opposite phases do not cancel."""
    frames = waves.unfold(-1, len(analysis.window), analysis.hop) * analysis.window
    spectra = torch.fft.rfft(F.pad(frames, (0, 2 * len(analysis.bands) - 2 - len(analysis.window))))
    power: Tensor = (spectra.real.square() + spectra.imag.square()).sum(-3)
    return power @ analysis.bands


def _levels(power: Tensor) -> Tensor:
    return (power / power.amax((1, 2), keepdim=True).clamp(min=1e-30)).add_(10**-_DEPTH).log10_().mT[:, None]


@functools.cache
def _analysis(sample_rate: int) -> _Analysis:
    def mels(hertz: Tensor) -> Tensor:
        return 2595 * torch.log10(1 + hertz / 700)

    length = min(max(round(_WINDOW_SECONDS * sample_rate), _WINDOW_SAMPLES[0]), _WINDOW_SAMPLES[1])
    pitches = mels(torch.linspace(0, sample_rate / 2, 2 ** math.ceil(math.log2(length)) + 1))
    # From above the constant part to below where a resampler's filter sets in.
    lowest, highest = mels(torch.tensor([1 / length, 0.46]) * sample_rate).tolist()
    edges = torch.linspace(lowest, highest, max(_LEAST_BANDS, round(float(pitches[-1]) / _MELS_A_BAND)) + 2)
    triangles = (1 - (pitches[:, None] - edges[1:-1]).abs() / (edges[1] - edges[0])).clamp(min=0)
    return _Analysis(torch.hann_window(length), round(0.4 * length), triangles)
