"""Each task's way from a pretrained model and a split of labelled items to a fine-tuned model."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lapdae.config import Tuning
from lapdae.data.examples import IGNORED, presence
from lapdae.evaluation import metrics
from lapdae.evaluation.calibration import blend, fitted_weights
from lapdae.evaluation.probing import class_numbers, probing
from lapdae.evaluation.splits import Labelled, Split, hold_out
from lapdae.methods.dense import SIDE, Windows, side_for_boxes
from lapdae.methods.tuning import ExamplesOf, batch_for, default_steps, tune, whole_items, with_repeats, with_widths
from lapdae.model.model import Model
from lapdae.model.scoring import boxes_found
from lapdae.networks.heads import Affine
from lapdae.networks.layers import placed
from lapdae.networks.tuned import Classifier, trunk_of, tuned_network
from lapdae.objectives.supervised import Supervised
from lapdae.progress import tell
from lapdae.training.loop import Outcome, Trainer
from lapdae.training.randomness import seeded
from lapdae.training.team import team

_MOST_VALIDATION = 2000
_NEGLIGIBLE_SHARE = 0.05  # of the labels: not worth solving the probe again for
_THRESHOLD_ITEMS = 100


@dataclass
class Teacher:
    """`tuning.steps` of 0 leaves their number to the data, or to the `deadline`."""

    pretrained: Model
    tuning: Tuning
    classes: tuple[str, ...]
    trainer: Trainer
    deadline: float | None = None
    mirror: bool = False
    outcome: Outcome | None = None

    def __post_init__(self) -> None:
        description, self.networks = self.pretrained.description, copy.deepcopy(self.pretrained.networks)
        self._start, self._probe_error = self.networks.encoder, 1.0
        if self.tuning.from_scratch:
            self._start = Model.untrained(description.bare(seed=self.trainer.seed)).networks.encoder
        self.networks.head = self.networks.tuned = None
        self.preprocessing = description.preprocessing

    def model(self) -> Model:
        description = self.pretrained.description.bare(classes=self.classes, mirror=self.mirror, tuning=self.tuning)
        return Model(description, self.networks)

    def classify(self, parts: Split, balanced: bool) -> None:
        """Some labels are kept from the network, to weigh it against the probe and to calibrate the two."""
        items = parts.train
        taught, kept = hold_out(items.rows, items.labels, parts.digest, _MOST_VALIDATION)
        probe = self._probe(items, kept) if self.tuning.with_probe else None
        counts = class_numbers(items, items.rows, self.classes).bincount(minlength=len(self.classes))
        log_shares, truth = (counts.clamp(min=1) / counts.max()).log(), class_numbers(items, kept, self.classes)
        if kept and probe is not None:
            self._probe_error = float((probe.argmax(1) != truth).float().mean())
        network = self.teach_labels(items._replace(rows=taught))
        weights = torch.tensor([0.0, 1, 0] if probe is None else [1.0, 0, 0])
        if kept and probe is not None:
            weights = blend(probe, self.votes(items, kept), log_shares, truth)
        elif kept:
            votes = self.votes(items, kept)
            evidence = torch.stack([votes, log_shares.expand_as(votes)], 2)
            weights[1:] = fitted_weights(evidence, truth, weights[1:])
        network.weights.copy_(weights[:2])
        network.offsets.copy_((weights[2] - int(balanced)) * log_shares)
        team().follow(network.buffers())

    def teach_labels(self, items: Labelled) -> Classifier:
        targets = torch.zeros(len(items.reader.source), dtype=torch.long)
        targets[list(items.rows)] = class_numbers(items, items.rows, self.classes)
        return self._whole(items, with_repeats(items.rows, items.labels), targets)

    def multilabel(self, parts: Split) -> None:
        items = parts.train
        taught, kept = hold_out(items.rows, items.labels, parts.digest, min(_MOST_VALIDATION, len(items.rows) // 10))
        targets = torch.zeros((len(items.reader.source), len(self.classes)), dtype=torch.long)
        targets[list(items.rows)] = presence(items.reader.source, items.rows, self.classes)
        network = self._whole(items, with_repeats(taught, items.labels), targets)
        if kept:  # each label is a choice between absent, at 0, and present
            counted = targets[kept] != IGNORED
            votes = self.votes(items, kept)[counted]
            evidence = torch.stack([votes, torch.ones_like(votes)], 1)[:, None] * torch.tensor([[0.0], [1.0]])
            scale, shift = fitted_weights(evidence, targets[kept][counted], torch.tensor([1.0, 0.0])).tolist()
            network.weights[1], network.offsets[:] = max(scale, 0.01), shift
            team().follow(network.buffers())

    def dense(self, items: Labelled, side: int | None) -> None:
        source, is_mask = items.reader.source, self.tuning.task == "segment"
        if side is None and is_mask:  # what was learned in tiles is too fine to be shrunk
            side = None if self.preprocessing.tile else SIDE
        elif side is None:
            side = side_for_boxes(source, items.rows, self.preprocessing, self.classes)
        self.tuning = self.tuning.changed(side=side)
        windows = Windows(source, items.rows, self.preprocessing, self.tuning, self.classes, self.mirror)
        multiple = 32 if max(windows.size) > 64 else 8
        network = self._built(
            window=[max(1, round(n / multiple)) * multiple for n in windows.size], finest=windows.finest()
        )
        stride = trunk_of(network).strides[-1]
        windows.size = tuple(length + -length % stride for length in self.tuning.window)
        self.tuning, weights = self.tuning.changed(window=windows.size), windows.weights()
        self._settle_steps(len(windows.rows))
        self._train(windows.rows, windows, None if weights is None else weights.to(self.trainer.hardware.device))
        if not is_mask:
            pictures = boxes_found(self.model(), source, windows.rows[:_THRESHOLD_ITEMS], "Choosing a threshold")
            threshold = metrics.best_threshold(metrics.box_rankings(pictures, len(self.classes)))
            self.tuning = self.tuning.changed(threshold=round(threshold, 3))

    def _probe(self, items: Labelled, kept: Sequence[int]) -> Tensor:
        """Fits the very probe that `probe` would. Returns logits for `kept` from one that has not seen them."""
        checkpoint, hardware = self.trainer.checkpoint, self.trainer.hardware
        if done := checkpoint.recall("Probe"):
            self.mirror, tensors = done.facts, dict(done.tensors)
            logits, self.networks.head = tensors.pop("logits"), Affine(*tensors["matrix"].shape).to(hardware.device)
            self.networks.head.load_state_dict(tensors)
            return logits
        with probing(self.networks, items, self.classes, len(items.rows), hardware) as learner:
            head = learner.head(without=kept)
            logits, self.mirror = learner.logits(head, kept).cpu(), learner.mirror
            self.networks.head = learner.head() if len(kept) > _NEGLIGIBLE_SHARE * len(items.rows) else head
        checkpoint.keep("Probe", self.mirror, {"logits": logits, **self.networks.head.state_dict()})
        return logits

    def _whole(self, items: Labelled, rows: Sequence[int], targets: Tensor) -> Classifier:
        network, count = self._built(window=self.preprocessing.size), len(set(rows))
        self._settle_steps(count)
        epochs = self.tuning.steps * batch_for(self.tuning, count) / count
        self._train(rows, whole_items(items.reader, targets, self.tuning, self.mirror, epochs))
        assert isinstance(network, Classifier)
        return network

    def _built(self, **settings: Any) -> nn.Module:
        encoder, channels = self._start, self.preprocessing.channels
        self.tuning = with_widths(self.tuning.changed(**settings), encoder, channels)
        with seeded(self.trainer.seed, "new layers"):
            network = tuned_network(encoder, self.tuning, channels, len(self.classes))
        self.networks.tuned = placed(network, self.trainer.hardware.device)
        return network

    def _settle_steps(self, items: int) -> None:
        assert self.networks.tuned is not None
        if not self.tuning.steps:
            steps = default_steps(
                self.networks.tuned, self.tuning, self.preprocessing.channels, items, self._probe_error
            )
            self.tuning = self.tuning.changed(steps=steps)

    def _train(self, rows: Sequence[int], examples_of: ExamplesOf, weights: Tensor | None = None) -> None:
        assert self.networks.tuned is not None
        objective = Supervised(self.networks.tuned, self.tuning.task, weights)
        if self.deadline is not None and time.perf_counter() > self.deadline:
            tell("Reading and probing have used up --minutes, so the new layers get next to no training.")
        self.outcome = tune(objective, self.tuning, rows, examples_of, self.trainer, self.deadline)
        self.tuning = self.tuning.changed(steps=self.outcome.steps)

    def votes(self, items: Labelled, rows: Sequence[int]) -> Tensor:
        def votes(x: Tensor) -> Tensor:
            return self.networks.votes(x, self.mirror, self.tuning.crops)

        return torch.from_numpy(self.pretrained.for_each(items.reader, votes, "Judging", rows)[1])
