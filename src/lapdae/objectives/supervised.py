"""What fine-tuning minimises, for each task."""

from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Generator, Tensor, nn

from lapdae.data.examples import IGNORED
from lapdae.networks.layers import Dropout

_SMOOTHING = 0.1


@dataclass(frozen=True)
class Examples:
    x: Tensor
    targets: Any

    def __len__(self) -> int:
        return len(self.x)


class Supervised(nn.Module):
    """`weights` say how much each class of a mask counts."""

    def __init__(self, network: nn.Module, task: str, weights: Tensor | None = None) -> None:
        super().__init__()
        self.network, self._task, self._weights = network, task, weights

    def forward(self, batch: Examples, generator: Generator) -> dict[str, Tensor]:
        Dropout.draw_from(generator, self)
        if self._task == "detect":
            losses: dict[str, Tensor] = self.network(batch.x, batch.targets)
            return {"loss": sum(losses.values(), batch.x.new_zeros(())), **losses}
        logits, targets = self.network(batch.x), batch.targets
        if self._task == "classify":
            return {"loss": F.cross_entropy(logits, targets, label_smoothing=_SMOOTHING)}
        counted = targets != IGNORED
        if self._task == "multilabel":
            total = F.binary_cross_entropy_with_logits(logits, targets.clamp(min=0).float(), counted, reduction="sum")
        else:
            total = F.cross_entropy(logits, targets, self._weights, ignore_index=IGNORED, reduction="sum")
        return {"loss": total / counted.sum().clamp(min=1)}
