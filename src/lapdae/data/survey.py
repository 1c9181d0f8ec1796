"""Fitting the preprocessing to a sample of the items."""

from collections import Counter
from collections.abc import Sequence
from statistics import median, median_low
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from lapdae.data.axes import positions_for, shrunk_to
from lapdae.data.gaps import is_known, without_padding
from lapdae.data.preprocessing import Preprocessing, as_numbers, type_name
from lapdae.data.source import Source
from lapdae.errors import LapdaeError

_SURVEYED_ITEMS = 512
_SURVEYED_VALUES = 2**19  # of each channel, over all those items
_TAIL = 0.001  # a few hot pixels must not set the scale
_NO_DATA = (-999.0, -9999.0, -32767.0, -32768.0, -99999.0)
_OTHER_SCALE = 6  # a number type whose values reach this many times further, or less far, is in other units
_LEVELS = 0.5  # the most that the means of series may spread, beside the spread within one
_FRAMES = 32
_FADING = 0.9  # or the scene and the clothes would count for more than what happens
_LARGEST_TILE = 2**18  # positions


class _Sample(NamedTuple):
    size: tuple[int, ...]
    values: Tensor  # (items, channels, positions)
    number_type: str


def fit_preprocessing(source: Source, side: int, generator: Generator) -> Preprocessing:
    """Choose the working size (about `side` ** 2 positions at most), the channels and the intensity range."""
    samples = _samples(source, side, generator)
    rank = Counter(len(sample.size) for sample in samples).most_common(1)[0][0]
    if rank == 2 and source.form.kind == "volume":
        raise LapdaeError(f"{source.title} holds flat pictures, not volumes: leave out --axes.")
    samples = [sample for sample in samples if len(sample.size) == rank]
    counts = Counter(sample.values.shape[1] for sample in samples)
    channels = counts.most_common(1)[0][0]
    if channels == 1 and 3 in counts and rank > 1:  # grey can be shown as colour, but colour would be lost as grey
        channels = 3
    usable = (channels, 1) if channels == 3 and rank > 1 else (channels,)
    samples = [sample for sample in samples if sample.values.shape[1] in usable]

    no_data = _no_data(torch.cat([sample.values.flatten() for sample in samples]))
    for sample in samples:
        sample.values[torch.isin(sample.values, torch.tensor(no_data)) | ~is_known(sample.values)] = torch.nan
    gains = _gains(samples)
    parts = [sample.values.expand(-1, channels, -1) * gains.get(sample.number_type, 1) for sample in samples]
    centring = _centring(parts) if rank == 1 else torch.zeros(channels)
    if centring.any():
        parts = [part - centring[:, None] * part.nanmean(2, keepdim=True) for part in parts]
    low, span = zip(
        *map(_intensity_range, torch.cat([part.transpose(0, 1).flatten(1) for part in parts], 1)), strict=True
    )
    return Preprocessing(
        **source.form._asdict(),
        tile=source.tile,
        size=_working_size([median(sample.size[axis] for sample in samples) for axis in range(rank)], side, source),
        low=low,
        span=tuple(width or max(span) or 1.0 for width in span),
        number_types=tuple(sorted({sample.number_type for sample in samples})),
        gains=gains,
        fading=_FADING if source.form.kind == "video" else 0,
        no_data=no_data,
        centring=tuple(centring.tolist()) if centring.any() else (),
    )


def _samples(source: Source, side: int, generator: Generator) -> list[_Sample]:
    def sample(raw: Tensor) -> _Sample:
        flat = raw.flatten(2)
        # Scattered rather than evenly spaced, which could fall on a single column.
        count = min(flat.shape[2], _SURVEYED_VALUES // min(max(len(source), 32), _SURVEYED_ITEMS))
        places = (torch.arange(count) * 2_654_435_761) % flat.shape[2]
        values = as_numbers(torch.from_numpy(flat.numpy()[:, :, places.numpy()]))
        lengths = [without_padding(item).shape[1] for item in raw.numpy()] if raw.ndim == 3 else []
        return _Sample((median_low(lengths),) if lengths else tuple(raw.shape[2:]), values.double(), type_name(raw))

    for rows in torch.randperm(len(source), generator=generator).split(_SURVEYED_ITEMS):
        if samples := source.read(rows.sort().values.tolist(), sample, side)[1]:
            return samples
    raise source.nothing_usable()


def _working_size(size: Sequence[float], side: int, source: Source) -> tuple[int, ...]:
    positions = positions_for(side, len(size))
    if source.form.kind == "video":
        return shrunk_to(size[:1], 8 * _FRAMES if source.tile else _FRAMES) + shrunk_to(size[1:], positions / _FRAMES)
    positions = _LARGEST_TILE if source.tile else positions
    if source.form.kind == "sound":  # every band of pitch is kept
        return (round(size[0]), *shrunk_to(size[1:], positions / size[0]))
    return shrunk_to(size, positions)


def _no_data(values: Tensor) -> tuple[float, ...]:
    """A customary marker counts as one only if no real values come near it."""
    present = (mark for mark in _NO_DATA if (values == mark).any())
    return tuple(mark for mark in present if values[(values - mark).abs() < -mark / 4].std(correction=0) == 0)


def _gains(samples: Sequence[_Sample]) -> dict[str, float]:
    """Beside 8-bit files, 12-bit ones would be nearly black, and floats from 0 to 255 far too bright."""
    types = [name for name, _ in Counter(sample.number_type for sample in samples).most_common()]
    reaches = {}
    for name in types if len(types) > 1 else ():
        values = torch.cat([sample.values.flatten() for sample in samples if sample.number_type == name])
        reaches[name] = sum(_intensity_range(values.abs()))
    ratios = {name: reaches[types[0]] / reach for name, reach in reaches.items() if reach and reaches[types[0]]}
    return {name: ratio for name, ratio in ratios.items() if max(ratio, 1 / ratio) > _OTHER_SCALE}


def _centring(parts: Sequence[Tensor]) -> Tensor:
    """Where series differ much in level, the levels are drawn together, or they would drown the shapes."""
    means = torch.cat([part.nanmean(2) for part in parts])  # (items, channels)
    within = torch.cat([(part - part.nanmean(2, keepdim=True)).square().nanmean(2) for part in parts]).nanmean(0)
    between = (means - means.nanmean(0)).square().nanmean(0)
    return (1 - _LEVELS * (within / between).sqrt()).where(within > 0, 0).nan_to_num(0, 0, 0).clamp(min=0)


def _intensity_range(values: Tensor) -> tuple[float, float]:
    ordered = values[~values.isnan()].numpy()
    if len(ordered) == 0:
        return 0.0, 0.0
    ordered.sort()
    tail = int(_TAIL * len(ordered))
    if ordered[tail] == ordered[-1 - tail]:  # nearly blank: the tails are all there is
        tail = 0
    return float(ordered[tail]), float(ordered[-1 - tail] - ordered[tail])
