"""A run's progress, kept in one safetensors file so that it can go on after any interruption.

Randomness depends only on the seed and the place of use. So whatever is not kept here is computed again alike.
"""

import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor

from lapdae.errors import LapdaeError
from lapdae.outputs import replacing
from lapdae.training.team import LostProcessError, team

_VERSION = 2  # raise it when a run would no longer go on as it began
_SECONDS = 60


class Part(NamedTuple):
    facts: Any  # JSON
    tensors: Mapping[str, Tensor]


class Checkpoint:
    """Named parts. Without a `path`, as on every process but the leader, nothing is written."""

    def __init__(self, path: Path | None = None, before_writing: Callable[["Checkpoint"], None] | None = None) -> None:
        self.path, self._before_writing = path, before_writing
        self._parts: dict[str, Part] = {}
        self._written = time.monotonic()
        self._unwritten = self._postponing = self._asked_to_stop = False
        try:
            self._interval = float(os.environ.get("LAPDAE_CHECKPOINT_SECONDS") or _SECONDS)
        except ValueError as error:
            raise LapdaeError("LAPDAE_CHECKPOINT_SECONDS must be a number, such as 60.") from error

    def recall(self, name: str) -> Part | None:
        return self._parts.get(name)

    def keep(self, name: str, facts: Any = None, tensors: Mapping[str, Tensor] | None = None) -> None:
        """For the next time that the file is written."""
        if self.path is not None:
            copies = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in (tensors or {}).items()}
            self._parts[name], self._unwritten = Part(facts, copies), True

    def offer(self, name: str, part: Callable[[], Part]) -> None:
        """A moment from which the run could go on. It is written if that is due, and a request to stop is met."""
        stopping = team().any(self._asked_to_stop)
        if self.path is not None and (stopping or time.monotonic() - self._written >= self._interval):
            self.keep(name, *part())
            self.write()
        if stopping:
            raise KeyboardInterrupt

    def write(self) -> None:
        if self.path is None or not self._unwritten:
            return
        if self._before_writing:
            self._before_writing(self)
        facts = {"version": _VERSION, "parts": {name: part.facts for name, part in self._parts.items()}}
        tensors = {f"{name}/{key}": value for name, part in self._parts.items() for key, value in part.tensors.items()}
        with replacing(self.path) as scratch:
            scratch.write_bytes(safetensors.torch.save(tensors, {"lapdae-checkpoint": json.dumps(facts)}))
        self._written, self._unwritten = time.monotonic(), False

    def read(self) -> None:
        """The leader's file, if there is one, for every process."""
        facts, tensors = _read(self.path) if self.path is not None and self.path.exists() else ({}, {})
        (facts, keys), values = team().gather((facts, list(tensors)), list(tensors.values()))[0]
        for name in facts:
            own = (pair for pair in zip(keys, values, strict=True) if pair[0].startswith(f"{name}/"))
            self._parts[name] = Part(facts[name], {key.removeprefix(f"{name}/"): value for key, value in own})

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Ctrl-C, SIGTERM and the loss of another process write what is kept before they end the block."""

        def stop(*_: object) -> None:
            insists, self._asked_to_stop = self._asked_to_stop, True
            if insists or not self._postponing:
                raise KeyboardInterrupt

        in_charge = (self.path or team().size > 1) and threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM) if in_charge}
        try:
            yield
        except (KeyboardInterrupt, LostProcessError) as error:
            for number in before:  # torchrun follows a death with a SIGTERM to the others
                signal.signal(number, signal.SIG_IGN)
            self.write()
            if self.path is not None and self.path.exists() and isinstance(error, KeyboardInterrupt):
                raise KeyboardInterrupt(
                    f"The work so far is in {self.path}: repeat the command with --resume."
                ) from None
            raise
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def postponing(self) -> Iterator[None]:
        """Around a loop of offers: a first request to stop waits for the next one."""
        self._postponing = True
        try:
            yield
        finally:
            self._postponing = False
        if self._asked_to_stop:
            raise KeyboardInterrupt


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            facts = json.loads((file.metadata() or {})["lapdae-checkpoint"])
            if facts["version"] != _VERSION:
                raise LapdaeError(
                    f"{path} is from another version of lapdae: resume with that one, or delete the file."
                )
            return dict(facts["parts"]), {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise LapdaeError(f"{path} is not a lapdae checkpoint, or is damaged: delete it to start again.") from error
