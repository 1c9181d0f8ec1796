"""The one training loop. It knows nothing of what it minimises."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from lapdae.errors import LapdaeError
from lapdae.progress import report
from lapdae.training.hardware import Hardware
from lapdae.training.optimisers import Adam, Muon
from lapdae.training.randomness import generator_for

_RECENT_STEPS = 20


@dataclass(frozen=True)
class Schedule:
    """The rate holds for the first half of the steps, then falls to zero if `decay`.

    With a `deadline` on `time.perf_counter`, the number of steps is twice those that fit in half the time. Nothing
    before that point depends on the number, so a run of that many `steps` repeats the timed run exactly.
    """

    learning_rate: float
    steps: int
    deadline: float | None = None
    decay: bool = True
    optimiser: type[Adam | Muon] = Adam

    def rate(self, step: int, steps: int | None) -> float:
        return self.learning_rate * (min(1, 2 * (1 - step / steps)) if steps and self.decay else 1)


@dataclass(frozen=True)
class Outcome:
    task: str
    steps: int
    losses: dict[str, float]  # means over the last steps


def train(
    objective: nn.Module,
    batch_at: Callable[[int, Generator], Tensor],
    schedule: Schedule,
    hardware: Hardware,
    seed: int,
    task: str,
) -> Outcome:
    """Minimise `objective(batch, generator)["loss"]`."""
    optimiser = schedule.optimiser(objective.parameters())
    objective.train()
    recent: deque[dict[str, Tensor]] = deque(maxlen=_RECENT_STEPS)
    steps = schedule.steps if schedule.deadline is None else None
    step, start = 0, time.perf_counter()
    while steps is None or step < steps:
        generator = generator_for(seed, task, step, device=hardware.device)
        batch = batch_at(step, generator)
        if len(batch):  # every file of a batch may turn out to be unreadable
            with torch.enable_grad(), hardware.autocast():
                losses = objective(batch, generator)
            losses["loss"].backward()
            optimiser.step(schedule.rate(step, steps))
            recent.append({name: loss.detach() for name, loss in losses.items()})
        step += 1
        if step % _RECENT_STEPS == 0 or step == steps:  # not every step: reading a value stalls a GPU
            _check_finite(objective, task, step)
        expected = steps
        if steps is None and schedule.deadline is not None:
            expected = int(step * (schedule.deadline - start) / (time.perf_counter() - start))
            steps = 2 * step if expected <= 2 * step else None
        report(task, step, steps or expected or step)
    objective.eval()
    names = recent[0] if recent else {}
    return Outcome(task, step, {name: float(torch.stack([seen[name] for seen in recent]).mean()) for name in names})


def _check_finite(objective: nn.Module, task: str, step: int) -> None:
    if not all(parameter.square().sum().isfinite() for parameter in objective.parameters()):
        raise LapdaeError(f"{task} diverged by step {step}, so nothing was saved: lower the recipe's learning_rate.")
