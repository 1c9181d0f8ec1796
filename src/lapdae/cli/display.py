"""Progress on standard error, and results on standard output. Users' text is never read as markup."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from lapdae.outputs import printable
from lapdae.progress import listening

_LOG_SECONDS = 15
_LISTED_SKIPS = 20


def is_leader() -> bool:
    """Under torchrun, one process speaks for all."""
    return os.environ.get("RANK", "0") == "0" or "LOCAL_RANK" not in os.environ


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def show(summary: Mapping[str, Any], lines: Mapping[str, str], *, as_json: bool, every_skip: bool = False) -> None:
    """The whole `summary` as JSON, or else `lines` as a table. Skipped items are named either way."""
    skipped = summary.get("skipped", []) if is_leader() else []
    listed = len(skipped) if every_skip else _LISTED_SKIPS
    for item in skipped[:listed]:
        say(f"Skipped {item['name']}: {item['reason']}")
    if len(skipped) > listed:
        say(f"Skipped {len(skipped) - listed:,} more; --json lists them all.")
    if as_json:
        print(json.dumps(summary))
        return
    width = max(map(len, lines))
    for name, value in lines.items():
        print(printable(f"{name:<{width}}  {value}"))


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [
        header,
        *([f"{cell:.3f}" if isinstance(cell, float) else printable(str(cell)) for cell in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print()
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@contextmanager
def showing_progress() -> Iterator[None]:
    """A bar with the time remaining on a terminal; an occasional line in a log."""
    news = logging.getLogger("lapdae")
    news.handlers, news.propagate = [_News()], False
    news.setLevel(logging.INFO)
    if not (sys.stderr.isatty() and is_leader()):
        with listening(_Log() if is_leader() else None):
            yield
        return
    from rich import progress
    from rich.console import Console

    columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
    remaining = progress.TaskProgressColumn(), progress.TimeRemainingColumn(), progress.TextColumn("left of this part")
    with progress.Progress(*columns, *remaining, console=Console(stderr=True), transient=True) as bars:
        bar = bars.add_task("Starting", total=None)

        def update(task: str, done: int, total: int) -> None:
            if task != bars.tasks[0].description or done < bars.tasks[0].completed:
                bars.reset(bar, description=task, total=total)
            bars.update(bar, completed=done, total=total)

        with listening(update):
            yield


class _News(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


class _Log:
    def __init__(self) -> None:
        self._task = ""
        self._started = self._spoke = time.monotonic()

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        if task != self._task or done == 0:
            self._task, self._started = task, now
        elif now - self._spoke > _LOG_SECONDS and done < total:
            self._spoke = now
            say(f"{task}: {done / total:.0%}, {(now - self._started) * (total - done) / done:.0f} s left of this part")
