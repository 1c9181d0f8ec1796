"""From items as they are stored to what a network sees: one size, one set of channels, values spanning 0 to 1."""

import math
from collections import Counter
from statistics import median
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator
from torch import Generator, Tensor

from lapdae.data.axes import Expected
from lapdae.data.source import Source, UnusableItemError

_SURVEYED_ITEMS = 512
_SURVEYED_VALUES = 1024  # of each channel of each item
_TAIL = 0.001  # a few hot pixels must not set the scale
_FULL_SCALE = {torch.uint8: 255, torch.uint16: 65535}
_LUMA = (0.299, 0.587, 0.114)
_FAR = 50  # values this many times outside the fitted range are in other units
_NO_DATA = (-999.0, -9999.0, -32767.0, -32768.0, -99999.0)
_LARGEST = 1e4  # in fitted ranges; keeps a wild value from overflowing


class Preprocessing(BaseModel):
    """Fitted once on the training data and stored in the model."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    size: tuple[PositiveInt, ...]
    low: tuple[float, ...]  # for each channel, the value that becomes 0
    span: tuple[float, ...]  # and how far above it the value that becomes 1 is
    number_types: tuple[str, ...]
    no_data: tuple[float, ...] = ()  # values that mark a gap

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 1 <= len(self.size) <= 3 or len(self.low) != len(self.span) or min(self.span) <= 0:
            raise ValueError("sizes and ranges do not fit together")
        return self

    @property
    def channels(self) -> int:
        return len(self.low)

    @property
    def expected(self) -> Expected:
        return Expected(len(self.size), self.channels)

    def __call__(self, raw: Tensor) -> Tensor:
        """`(items, channels, *axes)` of any size and number type -> float32 at the working size."""
        if raw.ndim - 2 != len(self.size):
            raise UnusableItemError(f"has {raw.ndim - 2} axes, but the model takes {len(self.size)}")
        x = _with_channels(_as_numbers(raw), self.channels)
        low, span = (x.new_tensor(ends).view(-1, *[1] * len(self.size)) for ends in (self.low, self.span))
        scaled = (x - low).div_(span).float()
        for marker in self.no_data:
            scaled.masked_fill_(x == marker, torch.nan)
        if raw.is_floating_point() or self.no_data:
            scaled = _fill_gaps(scaled)
        self._check_units(scaled, raw)
        return resize(scaled.clamp_(-_LARGEST, _LARGEST), self.size)

    def _check_units(self, x: Tensor, raw: Tensor) -> None:
        """Floats in 0..255 given to a model of 8-bit files, or the reverse, would give nonsense without a sign."""
        spread = float((x.amax(tuple(range(2, x.ndim))) - x.amin(tuple(range(2, x.ndim)))).max())
        too_large = max(x.max(), -x.min()) > _FAR and (x.abs() > _FAR).float().mean() > 0.05
        # A faint item of the usual type is only faint.
        least = 1 / _FAR if raw.is_floating_point() else 1 / 12
        if too_large or (_type_name(raw) not in self.number_types and 0 < spread < least):
            raise UnusableItemError(
                f"is {_type_name(raw)} on another scale than the model's {' and '.join(self.number_types)} data, which "
                f"spanned {self.low[0]:.3g} to {self.low[0] + self.span[0]:.3g} (uint8 and uint16 count as fractions "
                "of their full range): convert it to the same type and units"
            )


class _Survey(NamedTuple):
    size: tuple[int, ...]
    values: Tensor  # (items, channels, positions)
    number_type: str


def fit_preprocessing(source: Source, side: int, generator: Generator) -> Preprocessing:
    """Choose the working size (about `side` ** 2 positions at most), the channels and the intensity range."""
    surveys: list[_Survey] = []
    for rows in torch.randperm(len(source), generator=generator).split(_SURVEYED_ITEMS):
        if surveys := source.read(rows.sort().values.tolist(), _survey, side)[1]:
            break
    else:
        raise source.nothing_usable()
    rank = Counter(len(survey.size) for survey in surveys).most_common(1)[0][0]
    surveys = [survey for survey in surveys if len(survey.size) == rank]
    counts = Counter(survey.values.shape[1] for survey in surveys)
    channels = counts.most_common(1)[0][0]
    if channels == 1 and 3 in counts:  # grey can be shown as colour, but colour would be lost as grey
        channels = 3
    surveys = [survey for survey in surveys if survey.values.shape[1] in (channels, 1 if channels == 3 else 0)]
    values = torch.cat([survey.values.expand(-1, channels, -1).transpose(0, 1).flatten(1) for survey in surveys], 1)
    # A customary marker counts as one only if no real values come near it.
    no_data = [
        mark
        for mark in _NO_DATA
        if (values == mark).any() and values[(values - mark).abs() < -mark / 4].std(correction=0) == 0
    ]
    values[torch.isin(values, values.new_tensor(no_data))] = torch.nan
    low, span = zip(*map(_intensity_range, values), strict=True)
    size = [median(survey.size[axis] for survey in surveys) for axis in range(rank)]
    shrink = min(1.0, (side**2 * (8 if rank == 3 else 1) / math.prod(size)) ** (1 / rank))
    return Preprocessing(
        size=tuple(max(1, round(length * shrink)) for length in size),
        low=low,
        span=tuple(width or max(span) or 1.0 for width in span),
        number_types=tuple(sorted({survey.number_type for survey in surveys})),
        no_data=tuple(no_data),
    )


def resize(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Linear resampling without aliasing, for any number of axes."""
    if x.shape[2:] == size:
        return x
    if len(size) == 2:
        return F.interpolate(x, size, mode="bilinear", antialias=True)
    for axis, length in enumerate(size, 2):  # torch filters only pictures, so treat each line as one
        lines = x.movedim(axis, -1)
        x = resize(lines.reshape(1, 1, -1, x.shape[axis]), (lines[..., 0].numel(), length))
        x = x.view(*lines.shape[:-1], length).movedim(-1, axis)
    return x


def _survey(raw: Tensor) -> _Survey:
    flat = raw.flatten(2)
    # Scattered rather than evenly spaced, which could fall on a single column.
    places = (torch.arange(min(flat.shape[2], _SURVEYED_VALUES)) * 2_654_435_761) % flat.shape[2]
    values = _as_numbers(torch.from_numpy(flat.numpy()[:, :, places.numpy()]))
    return _Survey(tuple(raw.shape[2:]), values.double(), _type_name(raw))


def _intensity_range(values: Tensor) -> tuple[float, float]:
    ordered = values[values.abs() < 1e30].sort().values  # leaves out NaN and no-data markers
    if len(ordered) == 0:
        return 0.0, 0.0
    tail = int(_TAIL * len(ordered))
    if ordered[tail] == ordered[-1 - tail]:  # nearly blank: the tails are all there is
        tail = 0
    return float(ordered[tail]), float(ordered[-1 - tail] - ordered[tail])


def _as_numbers(raw: Tensor) -> Tensor:
    """8- and 16-bit values become fractions of their full range, so that both can share a folder."""
    if raw.dtype in _FULL_SCALE:
        return raw.float() / _FULL_SCALE[raw.dtype]
    return raw.double() if raw.itemsize > (4 if raw.is_floating_point() else 2) else raw.float()


def _with_channels(x: Tensor, channels: int) -> Tensor:
    if x.shape[1] == channels or (x.shape[1], channels, x.ndim) == (1, 3, 4):
        return x.expand(-1, channels, *x.shape[2:])
    if (x.shape[1], channels, x.ndim) == (3, 1, 4):
        return (x * x.new_tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    raise UnusableItemError(f"has {x.shape[1]} channels, but the model takes {channels}")


def _fill_gaps(x: Tensor) -> Tensor:
    """NaN and infinite values become the mean of the rest of their item's channel."""
    known = x.abs() < 1e30
    if known.all():
        return x
    means = x.where(known, torch.nan).nanmean(tuple(range(2, x.ndim)), keepdim=True)
    return x.where(known, means.nan_to_num())


def _type_name(raw: Tensor) -> str:
    return "float" if raw.is_floating_point() else str(raw.dtype).removeprefix("torch.")
