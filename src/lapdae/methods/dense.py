"""Training examples for masks and boxes: random windows of the items, at random scales and brightness."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from lapdae.config import Tuning
from lapdae.data.examples import IGNORED, Boxes, Example, box_target, each_example, mask_at, mask_target, shrunk
from lapdae.data.preprocessing import Preprocessing
from lapdae.data.shelf import Place, Shelf
from lapdae.data.source import Source
from lapdae.networks.layers import stretched
from lapdae.objectives.supervised import Examples
from lapdae.outputs import check_room

SIDE = 256
_WINDOW_SIDE = {2: 224, 3: 96}
_WINDOW_SHARE = 0.85
_ZOOMS = (0.8, 1.3)
_BRIGHTNESS = 0.2
_SMALL_BOX = 12  # pixels
_LEAST_VISIBLE = 0.3  # of a box that a window cuts
_RARITY = 0.35  # a class's weight is its share of the positions to the power of minus this


class Windows:
    """Each item is decoded once, at its working size."""

    def __init__(
        self,
        source: Source,
        rows: Sequence[int],
        preprocessing: Preprocessing,
        tuning: Tuning,
        classes: Sequence[str],
        mirror: bool,
    ) -> None:
        self._shelf, self._mirror, self._is_mask = Shelf(), mirror, tuning.task == "segment"
        self._positions = torch.zeros(len(classes))

        def keep(example: Example) -> tuple[int, tuple[Place, Any]]:
            size = example.x.shape[1:]
            if not self._shelf.size:
                check_room(len(rows) * (example.x.nbytes + 2 * example.x[0].numel()), "Fine-tuning")
            if self._is_mask:
                mask = mask_at(mask_target(source, example, tuning.mask_values), size)
                self._positions += mask[mask != IGNORED].bincount(minlength=len(classes))
                return example.row, (self._shelf.put(example.x.numpy()), self._shelf.put(mask.numpy()))
            boxes = box_target(source, example, classes)
            scale = torch.tensor([size[1] / example.size[1], size[0] / example.size[0]] * 2)
            return example.row, (self._shelf.put(example.x.numpy()), boxes._replace(corners=boxes.corners * scale))

        self._items = dict(each_example(source, rows, preprocessing, tuning.side, "Reading", keep))
        if not self._items:
            raise source.nothing_usable()
        self.rows = list(self._items)
        sizes = [place.shape[1:] for place, _ in self._items.values()]
        usual = [round(_WINDOW_SHARE * median(lengths)) for lengths in zip(*sizes, strict=True)]
        self.size = shrunk(usual, _WINDOW_SIDE[len(usual)])

    def finest(self) -> int:
        """A box with no point of a map inside it could never be learned."""
        if self._is_mask:
            return 2
        return 8 if small_side([boxes.corners for _, boxes in self._items.values()]) >= _SMALL_BOX else 4

    def weights(self) -> Tensor | None:
        """So that rare classes of a mask are not drowned. Their mean over the positions is 1."""
        shares = self._positions.clamp(min=1) / self._positions.sum().clamp(min=1)
        weights = shares.clamp(min=1e-4) ** -_RARITY
        return weights / (weights @ shares) if self._is_mask else None

    def __call__(self, rows: Sequence[int], _: Sequence[int], generator: Generator) -> Examples:
        device, rank = generator.device, len(self.size)
        draws = torch.rand((len(rows), 4 + rank), generator=generator, device=device).tolist()
        windows, targets = zip(*map(self._window, rows, draws), strict=True)
        self._shelf.release()
        x = torch.stack(windows).to(device)
        if self._is_mask:
            return Examples(x, torch.stack(targets).to(device).long())
        return Examples(x, [{"boxes": t.corners.to(device), "labels": t.classes.to(device)} for t in targets])

    def _window(self, row: int, draws: list[float]) -> tuple[Tensor, Any]:
        (place, target), (zoom, gain, level, flip, *where) = self._items[row], draws
        zoom = _ZOOMS[0] * (_ZOOMS[1] / _ZOOMS[0]) ** zoom
        lengths = [max(1, round(length / zoom)) for length in self.size]
        # A window may reach a little beyond the item, or the borders would seldom be seen.
        starts = [
            round((have - want) * min(1, max(0, 1.4 * at - 0.2)))
            for have, want, at in zip(place.shape[1:], lengths, where, strict=True)
        ]
        x = stretched(self._cut(place, starts, lengths, 0.5)[None], self.size)[0]
        x = (x - 0.5) * math.exp(_BRIGHTNESS * (2 * gain - 1)) + 0.5 + _BRIGHTNESS * (level - 0.5)
        flipped = self._mirror and flip < 0.5
        if self._is_mask:
            mask = mask_at(self._cut(target, starts, lengths, IGNORED), self.size)
            return (x.flip(-1), mask.flip(-1)) if flipped else (x, mask)
        ends = torch.tensor(self.size[::-1] * 2)
        corners = (target.corners - torch.tensor(starts[::-1] * 2)) * ends / torch.tensor(lengths[::-1] * 2)
        inside = corners.clamp(min=0).minimum(ends)
        seen = (_sides(inside).prod(1) > _LEAST_VISIBLE * _sides(corners).prod(1)) & (_sides(inside).amin(1) > 1)
        if flipped:
            x, inside[:, ::2] = x.flip(-1), ends[0] - inside[:, ::2].flip(1)
        return x, Boxes(inside[seen], target.classes[seen], target.difficult[seen])

    def _cut(self, place: Place, starts: Sequence[int], lengths: Sequence[int], outside: float) -> Tensor:
        cut = [slice(max(0, start), start + length) for start, length in zip(starts, lengths, strict=True)]
        part = torch.from_numpy(
            np.array(self._shelf.view(place)[(*[slice(None)] * (len(place.shape) - len(cut)), *cut)])
        )
        sides = zip(starts[::-1], lengths[::-1], part.shape[::-1], strict=False)
        ends = [end for start, want, have in sides for end in (max(0, -start), want - have - max(0, -start))]
        return F.pad(part, ends, value=outside)


def side_for_boxes(source: Source, rows: Sequence[int], preprocessing: Preprocessing, classes: Sequence[str]) -> int:
    """The usual side, or more if small boxes would shrink to a few pixels. Large ones must still fit a window."""

    def relative(example: Example) -> Tensor:
        return box_target(source, example, classes).corners / math.sqrt(math.prod(example.size))

    corners = list(each_example(source, rows[:64], preprocessing, 8, "Measuring boxes", relative))
    longest = max((float(_sides(own).max()) for own in corners if len(own)), default=1)
    return max(SIDE, min(2048, round(_SMALL_BOX / small_side(corners)), round(1.5 * _WINDOW_SIDE[2] / longest)))


def small_side(corners: Sequence[Tensor]) -> float:
    """The shorter side that nine boxes in ten exceed."""
    sides = _sides(torch.cat([torch.zeros((0, 4)), *corners])).amin(1)
    return float(sides.quantile(0.1)) if len(sides) else math.inf


def _sides(corners: Tensor) -> Tensor:
    return corners[:, 2:] - corners[:, :2]
