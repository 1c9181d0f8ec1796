"""What the decoders of all kinds of file have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from lapdae.errors import LapdaeError

MOST_BYTES = 2**31

# What items will be shrunk to, which lets a decoder save work: that size, about that side, or None for every detail.
Wanted = tuple[int, ...] | int | None


class UnusableItemError(LapdaeError):
    """One item cannot be used. The others go on without it."""


class Stored(NamedTuple):
    """What a file holds, where its decoder may return less."""

    size: tuple[int, ...]
    channels: int
    seconds: float | None = None
    sample_rate: int | None = None
    extremes: tuple[float, float] | None = None


class Decoded(NamedTuple):
    values: NDArray[Any]  # (channels, *axes)
    stored: Stored | None = None


def check_size(decoded_bytes: float) -> None:
    if decoded_bytes > MOST_BYTES:
        raise UnusableItemError(
            f"would take {decoded_bytes / 2**30:,.1f} GiB decoded, over the limit of {MOST_BYTES / 2**30:g}: split it"
        )


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Whatever goes wrong with the file inside this block makes it unusable, with a reason."""
    try:
        if path.stat().st_size == 0:
            raise UnusableItemError("the file is empty")
        yield
    except (UnusableItemError, ImportError):
        raise
    except Exception as error:  # each codec has its own exceptions for a damaged file
        cause = getattr(error, "strerror", None) or getattr(error, "error_string", None) or str(error)
        fault = "cannot be read" if getattr(error, "filename", None) else "is damaged, cut short or in an unknown form"
        raise UnusableItemError(f"{fault} ({' '.join(cause.split()).rstrip('.')})") from error
