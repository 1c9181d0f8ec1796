"""The papers' protocol for judging each layer: about 9,000 features of it, and a linear classifier on them."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from lapdae.evaluation.probing import described, joined, pilot_items
from lapdae.evaluation.ridge import Pilot, solve
from lapdae.evaluation.splits import Labelled
from lapdae.evaluation.spool import spooling
from lapdae.networks.encoder import Encoder
from lapdae.outputs import check_room

_FEATURES = 9216


def layer_features(encoder: Encoder, x: Tensor) -> list[Tensor]:
    """For each layer. The grids are 12, 7, 5, 6 and 6 for AlexNet at 227 pixels."""

    def pooled(found: Tensor) -> Tensor:
        rank = found.ndim - 2
        grid = [min(length, max(1, round((_FEATURES / found.shape[1]) ** (1 / rank)))) for length in found.shape[2:]]
        return torch.flatten(getattr(F, f"adaptive_avg_pool{rank}d")(found.float(), grid), 1)

    return [
        torch.cat(parts) for parts in zip(*(map(pooled, encoder.maps(part)) for part in encoder.chunks(x)), strict=True)
    ]


def layer_scores(
    encoder: Encoder, train: Labelled, scored: Labelled, classes: Sequence[str], crop: int | None = None
) -> dict[str, dict[str, float]]:
    """From one pass over each set. With `crop`, only the centre of each item is looked at."""
    device = next(encoder.parameters()).device

    def features(x: Tensor) -> list[Tensor]:
        if crop:
            for axis, length in enumerate(x.shape[2:], 2):
                x = x.narrow(axis, max(0, length - crop) // 2, min(length, crop))
        return layer_features(encoder, x.to(device))

    first, rest = pilot_items(train)
    start = joined(described(first, classes, features, device, "Layers: settings"))
    pilots, truths = [Pilot(rows, start.targets, len(classes)) for rows in start.features], []
    check_room(2 * len(train.rows) * sum(len(pilot.mean) for pilot in pilots), "Probing the layers")
    with ExitStack() as files:
        spools = [files.enter_context(spooling(len(pilot.mean), len(train.rows))) for pilot in pilots]
        for _, layers, truth in chain([start], described(rest, classes, features, device, "Layers: training items")):
            truths.append(truth)
            for spool, pilot, rows in zip(spools, pilots, layers, strict=True):
                spool.append(pilot.standardised(rows))
        heads = [solve(spool, torch.cat(truths), pilot) for spool, pilot in zip(spools, pilots, strict=True)]
    right = torch.cat(
        [
            torch.stack([head(rows).argmax(1) == truth for head, rows in zip(heads, layers, strict=True)], 1)
            for _, layers, truth in described(scored, classes, features, device, "Layers: scoring")
        ]
    )
    scores = zip(encoder.layers, right.float().mean(0).tolist(), heads, strict=True)
    return {name: {"accuracy": accuracy, "features": len(head.mean)} for name, accuracy, head in scores}
