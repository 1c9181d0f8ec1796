"""Choosing which labelled items to train on and which to hold out. `labels` maps a row to its class name."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

HELD_OUT_SHARE = 0.2
MOST_HELD_OUT = 5000


def classes_in_turn(rows: Sequence[int], labels: Mapping[int, str]) -> list[int]:
    """Reorder `rows` so that any first few are balanced, as far as the classes' sizes allow."""
    seen: Counter[str] = Counter()
    turns = []
    for row in rows:
        turns.append(seen[labels[row]])
        seen[labels[row]] += 1
    return [rows[index] for index in sorted(range(len(rows)), key=turns.__getitem__)]


def hold_out(
    rows: Sequence[int], labels: Mapping[int, str], origin: Callable[[int], int] = int
) -> tuple[list[int], list[int]]:
    """Split `rows` into those to train on and a stratified part to score. Every class keeps an item to train on.

    Rows of one `origin` stay together.
    """
    share = min(HELD_OUT_SHARE, MOST_HELD_OUT / len(rows))
    wholes = {origin(row): labels[row] for row in rows}
    wanted = {label: min(size - 1, max(1, round(share * size))) for label, size in Counter(wholes.values()).items()}
    held = set()
    for whole, label in wholes.items():
        if wanted[label] > 0:
            held.add(whole)
        wanted[label] -= 1
    return [row for row in rows if origin(row) not in held], [row for row in rows if origin(row) in held]
