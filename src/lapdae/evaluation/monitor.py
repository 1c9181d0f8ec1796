"""Whether features improve while they are learned, by a kNN on a few labelled items."""

import torch
import torch.nn.functional as F

from lapdae.evaluation.neighbours import NeighbourVote
from lapdae.evaluation.probing import class_numbers
from lapdae.evaluation.splits import Labelled, classes_in_turn, classes_of
from lapdae.networks.encoder import Encoder
from lapdae.networks.stack import SparseCoder
from lapdae.ops.whitening import spread_of
from lapdae.training.randomness import generator_for, shuffled

_ITEMS = 1000


class NeighbourMonitor:
    """Half of the items vote on the other half. It changes no weight and draws nothing at random."""

    def __init__(self, encoder: Encoder, items: Labelled, device: torch.device) -> None:
        self._encoder, self._classes = encoder, classes_of(items)
        order = generator_for(0, "monitor")
        rows = shuffled(classes_in_turn(shuffled(items.rows, order), items.labels)[:_ITEMS], order)
        batches = list(items.reader.batches("Reading", rows))
        self._x = torch.cat([batch.x for batch in batches]).to(device)
        self._truth = class_numbers(items, [row for batch in batches for row in batch.rows], self._classes).to(device)

    @torch.no_grad()
    def __call__(self, stages: int | None) -> dict[str, float]:
        """From the last of the first `stages`. A stage of the stack gets its filters only when its steps end."""
        encoder, half = self._encoder, len(self._x) // 2
        if half < 2 or (stages is None and isinstance(encoder.stages[0].module, SparseCoder)):
            return {}
        modes = {module: module.training for module in encoder.modules()}
        rows = encoder.eval().features(self._x, encoder.stages[(stages or 0) - 1].name)
        for module, mode in modes.items():
            module.training = mode
        rows = F.normalize((rows - rows.mean(0)) / spread_of(rows), dim=1)
        guesses = NeighbourVote(rows[:half], self._truth[:half], len(self._classes))(rows[half:])
        return {"knn_accuracy": float((guesses == self._truth[half:]).float().mean())}
