"""Fine-tuning: choosing the new layers and the number of steps, and training on the one loop."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from lapdae.config import Tuning
from lapdae.data.reader import Reader
from lapdae.networks.encoder import Encoder
from lapdae.networks.trunk import Trunk
from lapdae.networks.tuned import stem_for, trunk_of
from lapdae.objectives.supervised import Examples, Supervised
from lapdae.ops.windows import LEAST_CROP, random_shift, random_zoom
from lapdae.training.loop import Outcome, Schedule, Trainer
from lapdae.training.optimisers import Adam, Muon, Together
from lapdae.training.randomness import Shuffler
from lapdae.training.team import team

TASK = "Fine-tuning"

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_HEAD_RATES = {"deep": 3e-3, "linear": 1e-3, "masci": 1e-3, "fc6-8": 1e-4}  # Adam's
_ENCODER_RATE = 1e-3
_LEAST_STEPS = 100
_LITTLE_ERROR = 0.05  # below it, there is less to gain, and less time is spent
_SHIFT = 1 / 14
_FEW_EPOCHS = 10  # beyond this many, items would be learned by heart without stronger changes

ExamplesOf = Callable[[Sequence[int], Sequence[int], Generator], Examples]  # these rows, the next ones


class Effort(NamedTuple):
    batch: int
    rate: float  # Muon's, for the new convolutions
    epochs: int  # at most
    products: float  # multiplications, at most
    widths: tuple[int, ...]


_EFFORTS = {
    "classify": Effort(256, 0.055, 40, 15e12, (48, 112, 256)),
    "multilabel": Effort(32, 0.055, 60, 15e12, (48, 112, 256)),
    "segment": Effort(8, 0.1, 80, 7e12, (48, 96, 128)),
    "detect": Effort(8, 0.1, 80, 7e12, (48, 96, 128)),
}


def with_widths(tuning: Tuning, encoder: Encoder, channels: int) -> Tuning:
    """New levels halve the map until it is a few cells wide or, for masks and boxes, has a stride of 32."""
    if tuning.head != "deep":
        return tuning
    bare = Trunk(stem_for(encoder, tuning), (channels, *tuning.window), (), dense=tuning.is_dense)
    halvings = max(0, math.ceil(math.log2(max(bare.last_size) / 4)))
    if tuning.is_dense:
        halvings = min(halvings, max(0, 6 - bare.strides[-1].bit_length()))
    widths = _EFFORTS[tuning.task].widths
    first = max(0, len(widths) - 1 - halvings)
    return tuning.changed(widths=[widths[min(first + at, len(widths) - 1)] for at in range(halvings + 1)])


def batch_for(tuning: Tuning, items: int) -> int:
    """Batch normalisation needs two items in each process."""
    most = _EFFORTS[tuning.task].batch
    return max(most if tuning.is_dense else min(most, max(16, items // 16)), 2 * team().size)


def default_steps(network: nn.Module, tuning: Tuning, channels: int, items: int, known_error: float) -> int:
    """Counted in operations and not by a clock, so that a run repeats. `known_error` is that of the probe."""
    effort, products = _EFFORTS[tuning.task], []

    def count(layer: nn.Module, _: object, output: Tensor) -> None:
        weight = layer.get_parameter("weight")
        products.append(output.numel() * weight[0].numel() * (3 if weight.requires_grad else 1))

    layers = (layer for layer in network.modules() if isinstance(layer, (*_CONVOLUTIONS, nn.Linear)))
    hooks = [layer.register_forward_hook(count) for layer in layers]
    network.eval()(torch.zeros((1, channels, *tuning.window), device=next(network.parameters()).device))
    for hook in hooks:
        hook.remove()
    batch, share = batch_for(tuning, items), min(1, max(0.25, known_error / _LITTLE_ERROR))
    return max(
        1, round(min(share * effort.products / sum(products), max(effort.epochs * items, _LEAST_STEPS * batch)) / batch)
    )


def with_repeats(rows: Sequence[int], labels: Mapping[int, str]) -> list[int]:
    """A class a hundredth as common as another comes a tenth as often."""
    counts = Counter(labels[row] for row in rows)
    repeats = {label: round(math.sqrt(max(counts.values()) / count)) for label, count in counts.items()}
    return [row for row in rows for _ in range(repeats[labels[row]])]


def whole_items(reader: Reader, targets: Tensor, tuning: Tuning, mirror: bool, epochs: float) -> ExamplesOf:
    """For the tasks with an answer for the whole item. `targets` has a row for each row of the source."""

    def examples_of(rows: Sequence[int], then: Sequence[int], generator: Generator) -> Examples:
        batch = reader.read(rows, [then])
        x = batch.x.to(generator.device)
        if tuning.crops > 1 or epochs > _FEW_EPOCHS:
            x = random_zoom(x, LEAST_CROP if tuning.crops > 1 else 0.85, generator)
        x = random_shift(x, _SHIFT, generator)
        if mirror:
            x[::2] = x[::2].flip(-1)
        return Examples(x, targets[batch.rows].to(x.device))

    return examples_of


def tune(
    objective: Supervised,
    tuning: Tuning,
    rows: Sequence[int],
    examples_of: ExamplesOf,
    trainer: Trainer,
    deadline: float | None,
) -> Outcome:
    """`rows` are one epoch, in which a row may come more than once."""
    batch = batch_for(tuning, len(set(rows)))
    rows = list(rows) * math.ceil(8 * batch / len(rows))
    shuffler = Shuffler(len(rows), batch, trainer.seed, whole=True)

    def batch_at(step: int, generator: Generator) -> Examples:
        now, then = ([rows[at] for at in team().share(shuffler(when).tolist())] for when in (step, step + 1))
        return examples_of(now, then, generator)

    schedule = Schedule(1, tuning.steps, deadline, warm_up=10)
    return trainer.train(TASK, objective, batch_at, schedule, _optimiser(objective.network, tuning))


def _optimiser(network: nn.Module, tuning: Tuning) -> Together:
    stem = set(trunk_of(network).stem.parameters())
    convolutions = (layer for layer in network.modules() if isinstance(layer, _CONVOLUTIONS))
    normalised = {layer.weight for layer in convolutions if layer.bias is None} - stem
    trained = [weights for weights in network.parameters() if weights.requires_grad]
    head_rate = _HEAD_RATES[tuning.head]
    encoder_rate = max(_ENCODER_RATE, head_rate) if tuning.from_scratch else min(_ENCODER_RATE, head_rate)
    return Together(
        [
            (
                Muon([weights for weights in trained if weights in normalised], 0.8, steady=True),
                _EFFORTS[tuning.task].rate,
            ),
            (Adam([weights for weights in trained if weights in stem]), encoder_rate),
            (Adam([weights for weights in trained if weights not in normalised | stem]), head_rate),
        ]
    )
