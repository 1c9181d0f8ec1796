"""The files that go with a run that writes a model: its checkpoint and its log, and the rules for resuming."""

import functools
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lapdae.data.source import Source, stamp_of
from lapdae.errors import LapdaeError
from lapdae.model.cache import note_file, recall_note, remember_note
from lapdae.model.file import Description
from lapdae.model.model import Model, load
from lapdae.outputs import PathLike, check_output, refuse_inputs
from lapdae.progress import beginning
from lapdae.training.checkpoint import Checkpoint
from lapdae.training.hardware import detect
from lapdae.training.log import Log, is_log
from lapdae.training.loop import Trainer
from lapdae.training.team import team


class Recording:
    """Made before any work, so that a bad path is found then. Only the leading process has files."""

    def __init__(
        self, out: PathLike | None, inputs: Sequence[object], minutes: float | None, *, resume: bool, force: bool
    ) -> None:
        self.began, self.minutes = beginning(), minutes
        if minutes is not None and not 0 < minutes < float("inf"):
            raise LapdaeError("--minutes must be a number above 0.")
        if resume and out is None:
            raise LapdaeError("A checkpoint is kept beside the model file: to resume, give the same `out`.")
        self.out = None if out is None or not team().leads else check_output(out, force=force or resume, inputs=inputs)
        self._resume, self._force = resume, force
        self._checkpoint_file, self._log_file = (
            None if self.out is None else check_output(f"{self.out}{ending}", force=True, inputs=inputs)
            for ending in (".checkpoint", ".jsonl")
        )
        if self._checkpoint_file and self._checkpoint_file.exists() and not (resume or force):
            raise LapdaeError(f"{self._checkpoint_file} holds an interrupted run: go on with --resume, or use --force.")
        if self._log_file and self._log_file.exists() and not is_log(self._log_file):
            check_output(self._log_file, force=force)
        self._settings: dict[str, Any] = {}
        self._sources: Sequence[Source] = ()

    @property
    def deadline(self) -> float | None:
        return None if self.minutes is None else self.began + 60 * self.minutes

    def finished(self, settings: Mapping[str, Any], sources: Sequence[Source]) -> Model | None:
        """Takes note of what the run depends on. On resuming a run that had already ended, returns its model."""
        hardware = detect()
        machine = {"processes": team().size, "device": hardware.device.type, "bfloat16": hardware.bfloat16}
        self._settings, self._sources = dict(_flat(json.loads(json.dumps({**settings, **machine})))), sources
        if self.out is not None:
            refuse_inputs([f"{self.out}.jsonl"], (file for source in sources for file in source.files()))
        if model := _from_leader(self._ended_model()):
            self._remove_checkpoint()
        return model

    @contextmanager
    def trainer(self, seed: int, tensorboard: PathLike | None) -> Iterator[Trainer]:
        checkpoint = Checkpoint(self._checkpoint_file, lambda kept: self._describe(kept, log))
        length = 0
        if not self._resume:
            self._remove_checkpoint()
        else:
            checkpoint.read()
            if kept := checkpoint.recall("Run"):
                self._check_unchanged(kept.facts["settings"], kept.tensors["marks"])
                self.began, length = self.began - kept.facts["seconds"], kept.facts["log"]
        folder = Path(tensorboard).expanduser() if tensorboard is not None and team().leads else None
        log = Log(self._log_file, folder, length)
        try:
            with checkpoint.guarding():
                yield Trainer(detect(), seed, checkpoint, log)
        finally:
            log.close()

    def finish(self, model: Model, summary: dict[str, Any]) -> Model:
        model.summary = {**summary, "seconds": round(time.perf_counter() - self.began, 2)}
        if self.out is not None:
            remember_note(self._receipt(model), model.summary)
            model.save(self.out, force=self._force)
            self._remove_checkpoint()
        return model

    def _ended_model(self) -> Model | None:
        if self.out is None or not (self._resume and self.out.exists()):
            return None
        with suppress(OSError, ValueError, LapdaeError):
            model = load(self.out)
            model.summary = recall_note(self._receipt(model))
            if model.summary:
                return model
        if not self._force:
            raise LapdaeError(f"{self.out} already exists, from another run: --resume --force will replace it.")
        return None

    def _remove_checkpoint(self) -> None:
        if self._checkpoint_file is not None:
            self._checkpoint_file.unlink(missing_ok=True)

    def _receipt(self, model: Model) -> Path:
        """Shows that this very run wrote the model, for a job that is resumed after its end."""
        marks = np.array(list(self._data_marks), np.uint64).tobytes()
        return note_file("finished", stamp_of(model.digest(), self._settings, content=marks))

    @functools.cached_property
    def _data_marks(self) -> dict[int, str]:
        marks: dict[int, str] = {}
        for at, source in enumerate(self._sources):
            marks |= {mark ^ at: f"item {name} of {source.title}" for mark, name in source.marks().items()}
            marks[stamp_of(at, len(source), source.labels)] = f"the labels or the length of {source.title}"
        return marks

    def _describe(self, checkpoint: Checkpoint, log: Log) -> None:
        facts = {"settings": self._settings, "seconds": time.perf_counter() - self.began, "log": log.length}
        marks = np.array(list(self._data_marks), np.uint64).view(np.int64)
        checkpoint.keep("Run", facts, {"marks": torch.from_numpy(marks)})

    def _check_unchanged(self, settings: Mapping[str, Any], marks: torch.Tensor) -> None:
        changes = [
            f"{key} was {settings.get(key)} and is now {self._settings.get(key)}"
            for key in {**settings, **self._settings}
            if settings.get(key) != self._settings.get(key)
        ]
        if team().leads and not changes:
            before = set(marks.numpy().view(np.uint64).tolist())
            changes = [f"{what} has changed" for mark, what in self._data_marks.items() if mark not in before]
        if changes := team().agreed(changes[:1]):
            raise LapdaeError(
                f"Cannot resume: {changes[0]}. Put that back, or start again with --force and no --resume."
            )


def _from_leader(model: Model | None) -> Model | None:
    """The other processes have no file to read."""
    weights = model.networks.state_dict() if model else {}
    facts = model and (model.description.model_dump(mode="json"), list(weights), model.summary)
    facts, tensors = team().gather(facts, list(weights.values()))[0]
    if facts and not model:
        description, names, summary = facts
        model = Model.untrained(Description.model_validate(description))
        model.networks.load_state_dict(dict(zip(names, tensors, strict=True)))
        model.summary = summary
    return model


def _flat(settings: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(settings, dict | list):
        yield name, settings
        return
    for key, value in settings.items() if isinstance(settings, dict) else enumerate(settings):
        yield from _flat(value, f"{name}.{key}".lstrip("."))
