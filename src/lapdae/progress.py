"""Long work announces itself here; whoever listens decides how to show it. The library never prints."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Listener = Callable[[str, int, int], None]  # task, parts done, parts in all

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_began: ContextVar[float | None] = ContextVar("began", default=None)

tell = logging.getLogger("lapdae").info  # for news that should stay on the screen


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the progress of everything inside the block to `listener(task, done, total)`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def timing() -> Iterator[None]:
    """Jobs inside the block count their minutes from its start, so that a command's include importing torch."""
    token = _began.set(time.perf_counter())
    try:
        yield
    finally:
        _began.reset(token)


def beginning() -> float:
    return _began.get() or time.perf_counter()


def report(task: str, done: int, total: int) -> None:
    if listener := _listener.get():
        listener(task, done, total)


def track(parts: Sequence[T], task: str) -> Iterator[T]:
    for done, part in enumerate(parts):
        report(task, done, len(parts))
        yield part
    report(task, len(parts), len(parts))
