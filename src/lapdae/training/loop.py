"""The one training loop. It knows nothing of what it minimises."""

import time
from collections import deque
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field

import torch
from torch import Generator, Tensor, nn

from lapdae.errors import LapdaeError
from lapdae.progress import report
from lapdae.training.checkpoint import Checkpoint, Part
from lapdae.training.hardware import Hardware
from lapdae.training.log import Log
from lapdae.training.optimisers import Adam, Optimiser
from lapdae.training.randomness import generator_for
from lapdae.training.team import team

_RECENT_STEPS = 20


@dataclass(frozen=True)
class Schedule:
    """The rate rises over `warm_up` steps, holds for the first half, then falls to zero if `decay`.

    With a `deadline` on `time.perf_counter`, the number of steps is twice those that fit in half the time. Nothing
    before that point depends on the number, so a run of that many `steps` repeats the timed run exactly.
    """

    learning_rate: float
    steps: int
    deadline: float | None = None
    decay: bool = True
    warm_up: int = 0
    tenfold_cut_every: int | None = None  # steps

    def rate(self, step: int, steps: int | None) -> float:
        falling = min(1, 2 * (1 - step / steps)) if steps and self.decay else 1
        cuts = step // self.tenfold_cut_every if self.tenfold_cut_every else 0
        return self.learning_rate * falling * min(1, (step + 1) / (self.warm_up + 1)) * 0.1**cuts


@dataclass(frozen=True)
class Outcome:
    task: str
    steps: int
    losses: dict[str, float]  # means over the last steps


@dataclass
class Trainer:
    """What all the parts of one run share."""

    hardware: Hardware
    seed: int
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    log: Log = field(default_factory=Log)

    def generator(self, *place: str | int) -> Generator:
        return generator_for(self.seed, *place, device=self.hardware.device)

    def train(
        self,
        task: str,
        objective: nn.Module,
        batch_at: Callable[[int, Generator], Sized],
        schedule: Schedule,
        optimiser: Optimiser | None = None,
    ) -> Outcome:
        """Minimise `objective(batch, generator)["loss"]`. `batch_at` gives this process's share of a step's batch."""
        parameters = [weights for weights in objective.parameters() if weights.requires_grad]
        optimiser, crew = optimiser or Adam(parameters), team()
        weights = list(objective.state_dict().values())
        state = [*weights, *optimiser.state()]
        crew.follow(weights)
        recent: deque[dict[str, Tensor]] = deque(maxlen=_RECENT_STEPS)
        steps = schedule.steps if schedule.deadline is None else None
        step, start = 0, time.perf_counter()
        allowed = 0.0 if schedule.deadline is None else schedule.deadline - start
        if kept := self.checkpoint.recall(task):
            step, steps, spent, allowed, past = kept.facts
            start -= spent
            recent.extend(
                {name: torch.tensor(loss).to(state[0].device) for name, loss in seen.items()} for seen in past
            )
            for at, values in kept.tensors.items():
                state[int(at)].copy_(values)

        def progress(tensors: Sequence[Tensor] = state) -> Part:
            past = [{name: float(loss) for name, loss in seen.items()} for seen in recent]
            facts = step, steps, time.perf_counter() - start, allowed, past
            return Part(facts, {str(at): tensor for at, tensor in enumerate(tensors)})

        objective.train()
        with self.checkpoint.postponing():
            while steps is None or step < steps:
                generator = self.generator(task, step, *([crew.rank] if crew.rank else []))
                batch = batch_at(step, generator)
                if len(batch):  # every file of a batch may turn out to be unreadable
                    with self.hardware.learning(objective):
                        losses = objective(batch, generator)
                    losses["loss"].backward()
                    recent.append({name: loss.detach().float() for name, loss in losses.items()})
                if _share_gradients(parameters, len(batch)):
                    optimiser.step(schedule.rate(step, steps))
                step += 1
                if step % _RECENT_STEPS == 0 or step == steps:  # not every step: reading a value stalls a GPU
                    _check_finite(parameters, task, step)
                    self.log.write(task, step, _means(recent))
                    self.log.look(task, step)
                expected = steps
                if steps is None:
                    expected = crew.agreed(int(step * allowed / (time.perf_counter() - start)))
                    steps = 2 * step if expected <= 2 * step else None
                report(task, step, steps or expected or step)
                self.checkpoint.offer(task, progress)
            crew.follow(weights)  # each process has had its own statistics in batch normalisation
            self.checkpoint.keep(task, *progress(weights))
        objective.eval()
        return Outcome(task, step, _means(recent))


def _share_gradients(parameters: Sequence[Tensor], items: int) -> bool:
    """Make each gradient the mean over the items of all processes, in one exchange. Returns whether there were any."""
    if team().size == 1:
        return items > 0
    gradients = [torch.zeros_like(weights) if weights.grad is None else weights.grad for weights in parameters]
    flat = torch.cat([*(gradient.flatten() for gradient in gradients), gradients[0].new_ones(1)]).mul_(items)
    team().add_up(flat)
    *means, _ = (flat / flat[-1]).split([*(weights.numel() for weights in parameters), 1])
    any_items = bool(flat[-1])
    for weights, gradient, mean in zip(parameters, gradients, means, strict=True):
        weights.grad = gradient.copy_(mean.view(weights.shape)) if any_items else None
    return any_items


def _means(recent: Sequence[dict[str, Tensor]]) -> dict[str, float]:
    return {name: float(torch.stack([seen[name] for seen in recent]).mean()) for name in (recent[0] if recent else ())}


def _check_finite(parameters: Sequence[Tensor], task: str, step: int) -> None:
    if not all(weights.square().sum().isfinite() for weights in parameters):
        raise LapdaeError(
            f"{task} diverged by step {step}, so nothing was saved. "
            "Try another --seed or, when pretraining, a lower learning_rate in the recipe."
        )
