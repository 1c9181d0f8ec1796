"""The start of a recording, small enough to put in a page."""

import io
from pathlib import Path

import numpy as np
import soundfile
import soxr

_RATE = 16000
_MOST_SECONDS = 5


def excerpt(path: Path, start: float, seconds: float | None) -> bytes:
    """A mono MP3 at full loudness, from `start` seconds on."""
    with path.open("rb") as file, soundfile.SoundFile(file) as sound:
        rate = sound.samplerate
        sound.seek(min(round(start * rate), sound.frames))
        wave = sound.read(round(rate * min(seconds or _MOST_SECONDS, _MOST_SECONDS)), "float32", always_2d=True)
    wave = soxr.resample(np.nan_to_num(wave, posinf=0, neginf=0).mean(1), rate, _RATE)
    buffer = io.BytesIO()
    loud = 0.9 * wave / max(np.abs(wave).max(initial=0), 1e-9)
    soundfile.write(buffer, loud, _RATE, format="MP3", compression_level=0.8, bitrate_mode="VARIABLE")
    return buffer.getvalue()
