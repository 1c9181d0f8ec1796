"""A run's figures as they come: one JSON object a line, and TensorBoard's events on request."""

import json
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lapdae.errors import missing_extra
from lapdae.progress import tell

_MONITORS_SHARE = 0.1  # of the time, at most


def is_log(path: Path) -> bool:
    with path.open("rb") as file:
        return b'{"part": '.startswith(file.read(9))


class Log:
    """`monitor` gives further figures, at some cost. The file goes on from its first `length` bytes."""

    def __init__(self, path: Path | None = None, tensorboard: Path | None = None, length: int = 0) -> None:
        self.path, self.length = path, length
        self.monitor: Callable[[int | None], Mapping[str, float]] | None = None
        self._next_look = 0.0
        self._events: Any = None
        if tensorboard is not None:
            with missing_extra("tensorboard"):
                from torch.utils.tensorboard import SummaryWriter
            self._events = SummaryWriter(str(tensorboard))

    def write(self, task: str, step: int, figures: Mapping[str, float]) -> None:
        if self.path is not None:
            finite = {name: value if math.isfinite(value) else None for name, value in figures.items()}
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.truncate(kept := min(self.length, file.tell()))
                line = json.dumps({"part": task, "step": step, "time": round(time.time(), 2), **finite})
                self.length = kept + file.write(f"{line}\n".encode())
        for name, value in figures.items() if self._events else ():
            self._events.add_scalar(f"{task}/{name}", value, step)

    def look(self, task: str, step: int, *, stages: int | None = None) -> None:
        """Ask the monitor about the first `stages`; or about those in training, unless it has had its share of time."""
        start = time.monotonic()
        if self.monitor and (stages or start >= self._next_look) and (figures := self.monitor(stages)):
            self.write(task, step, figures)
            tell(f"{task}, step {step:,}: " + ", ".join(f"{name} {value:.3f}" for name, value in figures.items()))
            self._next_look = start + (time.monotonic() - start) / _MONITORS_SHARE

    def close(self) -> None:
        if self._events:
            self._events.close()
