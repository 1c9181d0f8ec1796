"""Which axis of an array counts items, which holds channels, and which the pyramid runs along."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lapdae.config import Kind
from lapdae.errors import LapdaeError

KIND_OF_RANK: dict[int, Kind] = {1: "series", 2: "image", 3: "volume"}
RANK_OF_KIND: dict[Kind, int] = {"series": 1, "image": 2, "sound": 2, "volume": 3, "video": 3}
LEAST_DEPTH = 16  # a third axis this long is depth rather than channels

_FEW = 4  # an axis this short holds channels
_LONGEST_PICTURE = 4  # beyond this aspect ratio an item is as likely a series with many channels
_SPACE = {1: "T", 2: "HW", 3: "DHW"}


class Form(NamedTuple):
    """What the items are, with what must be known to read them all alike."""

    kind: Kind
    sample_rate: int | None = None
    channel_names: tuple[str, ...] = ()


class Expected(NamedTuple):
    """What a trained model takes. It settles shapes that would otherwise be ambiguous."""

    rank: int
    channels: int
    form: Form | None = None


def resolve_axes(shape: Sequence[int], axes: str | None, expected: Expected | None) -> str:
    """One letter for each axis: N counts items, C holds channels, and T, D, H and W are time and space."""
    shown = " x ".join(map(str, shape))
    if axes is not None:
        axes = axes.upper()
        rank = sum(letter in "TDHW" for letter in axes)
        if len(axes) != len(shape) or len(set(axes)) != len(axes) or set(axes) - set("NCTDHW") or rank not in _SPACE:
            raise LapdaeError(
                f"--axes {axes} does not fit an array of {shown}: give each axis its own letter, "
                "N for items, C for channels, and one to three of T, D, H and W."
            )
        return axes
    readings = _plausible(shape[1:]) if expected is None else _fitting(shape, expected)
    if len(readings) != 1:
        choices = (
            " or ".join(f"--axes {reading}" for reading in readings) or "--axes, such as NHWC or, for one item, HWC"
        )
        raise LapdaeError(f"Cannot tell what the axes of an array of {shown} are: pass {choices}.")
    return readings[0]


def resolve_item_axes(shape: Sequence[int], axes: str | None, expected: Expected | None) -> str:
    """For one item, as a batch of one."""
    return resolve_axes((1, *shape), axes and "N" + axes.upper().replace("N", ""), expected)


def kind_of(axes: str) -> Kind:
    rank = sum(letter in "TDHW" for letter in axes)
    return "video" if rank == 3 and "T" in axes else KIND_OF_RANK[rank]


def positions_for(side: int, rank: int) -> int:
    """How many positions an item may keep under a size of `side`."""
    return side**2 * (8 if rank == 3 else 1)


def shrunk_to(size: Sequence[float], positions: float) -> tuple[int, ...]:
    """About that many positions at most, in the same proportions."""
    shrink = min(1, positions / math.prod(size)) ** (1 / len(size))
    return tuple(max(1, round(length * shrink)) for length in size)


def _plausible(item: Sequence[int]) -> list[str]:
    if len(item) == 1:
        return ["NT"]
    if len(item) - 1 not in _SPACE:
        return []
    space = _SPACE[len(item) - 1]
    first, last = f"NC{space}", f"N{space}C"
    if short := [reading for reading, length in ((first, item[0]), (last, item[-1])) if length <= _FEW]:
        return short
    if len(item) == 2 and max(item) <= _LONGEST_PICTURE * min(item):
        return ["NHW"]
    if len(item) == 2 and min(item) < LEAST_DEPTH:
        return [first if item[0] < item[1] else last]
    if len(item) == 3 and min(item) >= LEAST_DEPTH:
        return ["NDHW"]
    return [first, last, *([f"N{_SPACE[len(item)]}"] if len(item) in _SPACE else [])]


def _fitting(shape: Sequence[int], expected: Expected) -> list[str]:
    item, space = shape[1:], _SPACE[expected.rank]
    if len(item) == expected.rank:
        # Height x width x 3 is one colour picture far more often than many pictures three pixels wide.
        one_item = (item[-1] <= _FEW and expected.rank > 1) or (
            expected.channels > 1 and expected.channels in (shape[0], shape[-1])
        )
        return [] if one_item else [f"N{space}"]
    if len(item) != expected.rank + 1:
        return []
    ends = ((f"NC{space}", item[0]), (f"N{space}C", item[-1]))
    exact = [reading for reading, length in ends if length == expected.channels]
    return exact or [reading for reading, length in ends if length <= _FEW]
