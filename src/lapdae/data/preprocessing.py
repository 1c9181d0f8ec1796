"""From items as they are stored to what a network sees: one size, one set of channels, values spanning 0 to 1."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Self

import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator
from torch import Tensor
from torch.compiler import is_exporting

from lapdae.config import Kind
from lapdae.data.axes import KIND_OF_RANK, Expected, Form
from lapdae.data.decoding import UnusableItemError
from lapdae.data.gaps import bridged, filled, without_padding

FULL_SCALE = {torch.uint8: 255, torch.uint16: 65535}
_LUMA = (0.299, 0.587, 0.114)
_FAR = 50  # values this many times outside the fitted range are in other units
_LARGEST = 1e4  # in fitted ranges; keeps a wild value from overflowing
_VALUES_AT_ONCE = 2**24


class Preprocessing(BaseModel):
    """Fitted once on the training data and stored in the model."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Kind
    size: tuple[PositiveInt, ...]
    low: tuple[float, ...]  # for each channel, the value that becomes 0
    span: tuple[float, ...]  # and how far above it the value that becomes 1 is
    number_types: tuple[str, ...]
    gains: dict[str, float] = {}  # for a number type whose files are on another scale than the rest
    no_data: tuple[float, ...] = ()  # values that mark a gap
    centring: tuple[float, ...] = ()  # for each channel of a series, the share of its own mean that is taken off
    fading: float = 0  # how far what stands still in a video is faded to grey
    sample_rate: PositiveInt | None = None
    channel_names: tuple[str, ...] = ()
    tile: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        return {"kind": KIND_OF_RANK.get(len(fields.get("size", ())))} | fields

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 1 <= len(self.size) <= 3 or len(self.low) != len(self.span) or min(self.span) <= 0:
            raise ValueError("sizes and ranges do not fit together")
        if len(self.centring) not in (0, self.channels) or (self.kind == "sound") != bool(self.sample_rate):
            raise ValueError("the settings do not fit the kind")
        return self

    @property
    def channels(self) -> int:
        return len(self.low)

    @property
    def expected(self) -> Expected:
        return Expected(len(self.size), self.channels, Form(self.kind, self.sample_rate, self.channel_names))

    def __call__(self, raw: Tensor) -> Tensor:
        """`(items, channels, *axes)` of any size and number type -> float32 at the working size."""
        if raw.ndim - 2 != len(self.size):
            raise UnusableItemError(f"has {raw.ndim - 2} axes, but the model takes {len(self.size)}")
        if is_exporting():  # a graph cannot branch on its input
            return self.unchecked(raw)
        if raw.ndim == 3 and not raw[..., -1].isfinite().any(1).all():  # some series are padded with gaps
            series = (torch.from_numpy(without_padding(item))[None] for item in raw.numpy())
            x = torch.cat([resize(self.scaled(item), self.size) for item in series])
        elif raw.ndim == 3 or raw[0].numel() <= _VALUES_AT_ONCE:
            x = self.scaled(raw)
        else:
            slabs = raw.split(_VALUES_AT_ONCE // raw[0, :, 0].numel() + 1, 2)  # in floats, the whole would not fit
            settled = self.settled_for(raw[0])  # items this large come one at a time
            x = torch.cat([resize(settled.scaled(slab), (slab.shape[2], *self.size[1:])) for slab in slabs], 2)
        self._check_units(x, raw)
        return self.faded(resize(x, self.size))

    def begun(self, raw: Tensor) -> Tensor:
        """As calling it, but bytes that need nothing but scaling are left to `finished`, which takes a whole batch."""
        ready = raw.dtype == torch.uint8 and raw.ndim > 3 and raw.shape[1:] == (self.channels, *self.size)
        in_units = self.number_types == ("uint8",) and min(self.span) * _FAR > 1 and not self.no_data
        return raw if ready and in_units else self(raw)

    def finished(self, parts: Sequence[Tensor]) -> Tensor:
        runs = [joined(list(run)) for _, run in groupby(parts, lambda part: part.dtype)]
        return joined([self._from_bytes(run) if run.dtype == torch.uint8 else run for run in runs])

    def unchecked(self, raw: Tensor) -> Tensor:
        return self.faded(resize(self.scaled(raw), self.size))

    def settled_for(self, raw: Tensor) -> Self:
        """For the parts of the one item `raw`, which must all get the gain of the whole."""
        return self.model_copy(update={"gains": {type_name(raw): float(self._gain(raw[None]))}})

    def faded(self, x: Tensor) -> Tensor:
        return x - self.fading * (x.mean(2, keepdim=True) - 0.5) if self.fading else x

    def scaled(self, raw: Tensor) -> Tensor:
        """At the items' own size."""
        x = as_numbers(raw)
        for marker in self.no_data:
            x = x.masked_fill(x == marker, torch.nan)
        if self.gains or raw.dtype == torch.uint16:
            x = x * self._gain(raw)
        x = _with_channels(x, self.channels)
        if x.ndim == 3:
            x = bridged(x)
        if self.centring:
            x = x.double()
            x = x - x.new_tensor(self.centring)[:, None] * x.mean(2, keepdim=True)
        low, span = (x.new_tensor(ends).view(-1, *[1] * len(self.size)) for ends in (self.low, self.span))
        scaled = (x - low).div_(span).float()
        if raw.is_floating_point() or self.no_data:
            scaled = filled(scaled)
        return scaled.clamp_(-_LARGEST, _LARGEST)

    def in_units_of(self, raw: Tensor, change: Tensor) -> Tensor:
        """A change to `scaled(raw)` as the change to `raw` that would make it."""
        span = torch.tensor(self.span, dtype=torch.float64).view(-1, *[1] * len(self.size))
        return _with_channels(change * span, raw.shape[1]) * FULL_SCALE.get(raw.dtype, 1) / self._gain(raw)

    def _from_bytes(self, raw: Tensor) -> Tensor:
        """`unchecked`, in two passes over the values where that takes five."""
        ends = raw.new_tensor([0, 255]).view(2, *[1] * (raw.ndim - 1))
        (zero, full), x = self.scaled(ends.expand(-1, self.channels, *ends.shape[2:])), raw.float()
        return self.faded(torch.addcmul(zero, x, full - zero, value=1 / 255, out=x))

    def _gain(self, raw: Tensor) -> Tensor | float:
        if type_name(raw) in self.gains or raw.dtype != torch.uint16 or "uint8" not in self.number_types:
            return self.gains.get(type_name(raw), 1.0)
        # Beside 8-bit files, 12 bits would be black.
        return torch.where(raw.int().amax(tuple(range(1, raw.ndim)), keepdim=True) < 4096, 16.0, 1.0)

    def _check_units(self, x: Tensor, raw: Tensor) -> None:
        """Floats in 0..255 given to a model of 8-bit files, or the reverse, would give nonsense without a sign."""
        spread = float((x.amax(tuple(range(2, x.ndim))) - x.amin(tuple(range(2, x.ndim)))).max())
        too_large = max(x.max(), -x.min()) > _FAR and (x.abs() > _FAR).float().mean() > 0.05
        # A faint item of the usual type is only faint.
        least = 1 / _FAR if raw.is_floating_point() else 1 / 12
        if too_large or (type_name(raw) not in self.number_types and 0 < spread < least):
            raise UnusableItemError(
                f"is {type_name(raw)} on another scale than the model's {' and '.join(self.number_types)} data, which "
                f"spanned {self.low[0]:.3g} to {self.low[0] + self.span[0]:.3g} (uint8 and uint16 count as fractions "
                "of their full range): convert it to the same type and units"
            )


def resize(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Linear resampling without aliasing, for any number of axes."""
    if is_exporting():
        return _resize_by_taps(x, size)
    if x.shape[2:] == size:
        return x
    if len(size) == 2 and size[0] > 1 and size[1] == 1:  # torch's filter gives wrong values for a single column
        return resize(x.mT, size[::-1]).mT
    if len(size) == 2:
        return F.interpolate(x, size, mode="bilinear", antialias=True)
    # torch filters only pictures: series are their rows; volumes are stacks of them, and then their columns.
    if len(size) == 1:
        return resize(x[:, None], (x.shape[1], *size))[:, 0]
    planes = resize(x.flatten(1, 2), size[1:]).reshape(*x.shape[:3], -1)
    return resize(planes, (size[0], planes.shape[3])).reshape(*x.shape[:2], *size)


def _resize_by_taps(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """The same filter written out: slower, but every runtime computes it alike, for an input of any size."""
    for axis, length in enumerate(size, 2):
        lines, given = x.movedim(axis, -1), x.shape[axis]
        count = torch.ones(given).sum()
        reach, centres = (count / length).clamp(min=1), (torch.arange(length)[:, None] + 0.5) * count / length
        taps = (centres - reach).floor() + torch.arange(2 * (given // length) + 4)  # (length, taps)
        inside = (taps >= 0) & (taps < count)
        weights = (1 - (taps + 0.5 - centres).abs() / reach).relu() * inside
        x = (lines[..., (taps * inside).long()] * (weights / weights.sum(1, keepdim=True))).sum(-1).movedim(-1, axis)
    return x


def joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def as_numbers(raw: Tensor) -> Tensor:
    """8- and 16-bit values become fractions of their full range, so that both can share a folder."""
    if raw.dtype in FULL_SCALE:
        return raw.float().div_(FULL_SCALE[raw.dtype])
    return raw.double() if raw.itemsize > (4 if raw.is_floating_point() else 2) else raw.float()


def type_name(raw: Tensor) -> str:
    return "float" if raw.is_floating_point() else str(raw.dtype).removeprefix("torch.")


def _with_channels(x: Tensor, channels: int) -> Tensor:
    if x.shape[1] == channels or ((x.shape[1], channels) == (1, 3) and x.ndim > 3):
        return x.expand(-1, channels, *x.shape[2:])
    if (x.shape[1], channels) == (3, 1) and x.ndim > 3:
        return (x * x.new_tensor(_LUMA).view(3, *[1] * (x.ndim - 2))).sum(1, keepdim=True)
    raise UnusableItemError(f"has {x.shape[1]} channels, but the model takes {channels}")
