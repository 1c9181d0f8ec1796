"""Choosing which labelled items to train on and which to hold out. `labels` maps a row to its class name."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from lapdae.data.labels import one_spelling
from lapdae.data.reader import Reader
from lapdae.errors import LapdaeError
from lapdae.training.randomness import generator_for, shuffled
from lapdae.training.team import team

HELD_OUT_SHARE = 0.2
MOST_HELD_OUT = 5000
MOST_CLASSES = 5000


class Labelled(NamedTuple):
    reader: Reader
    labels: Mapping[int, str]  # by row
    rows: Sequence[int]


class Split(NamedTuple):
    train: Labelled  # in random order
    scored: Labelled
    held: list[int]  # the scored rows that were taken from the drawn labels
    is_test: bool
    copies: list[str]  # test items that are also among the training items
    digest: Callable[[int], int]

    def summary(self) -> dict[str, Any]:
        sources = [self.train.reader.source, *([self.scored.reader.source] if self.is_test else [])]
        return {
            "scored_on": "test" if self.is_test else "held-out",
            "copies_of_training_items": self.copies,
            "skipped": [vars(item) for source in sources for item in source.skipped],
        }


def labelled(reader: Reader, known: Collection[str] = ()) -> Labelled:
    source = reader.source
    texts = one_spelling(source.labels, known) if known else source.labels
    labels = {row: label for row, label in enumerate(texts) if label is not None}
    if not labels:
        raise LapdaeError(
            f"There are no labels in {source.title}: give a folder with a sub-folder for each class, "
            "a table with a label column, or a .npz file with x and y."
        )
    for row in range(len(source)):
        if row not in labels:
            source.skip(row, source.why_unlabelled)
    return Labelled(reader, labels, list(labels))


def classes_of(items: Labelled, more_rows: Sequence[int] = ()) -> tuple[str, ...]:
    classes = tuple(sorted({items.labels[row] for rows in (items.rows, more_rows) for row in rows}))
    if not 2 <= len(classes) <= MOST_CLASSES:
        found = f"only the class '{classes[0]}'" if len(classes) == 1 else f"{len(classes):,} classes"
        raise LapdaeError(f"{items.reader.source.title} has {found}: a classifier needs 2 to {MOST_CLASSES:,}.")
    return classes


def labelled_sets(readers: Sequence[Reader], count: int | None) -> tuple[Labelled, Labelled | None]:
    """The training items and, from a second reader, the test items: checked to suit a classifier of `count` labels."""
    pool = labelled(readers[0])
    test = labelled(readers[1], pool.labels.values()) if len(readers) > 1 else None
    classes, title = classes_of(pool), pool.reader.source.title
    if count is not None and not len(classes) <= count <= len(pool.rows):
        raise LapdaeError(
            f"--labels must be from {len(classes)}, one for each class, to {len(pool.rows)}, all of {title}."
        )
    if test is not None and set(classes).isdisjoint(test.labels.values()):
        raise LapdaeError(
            f"No class of {test.reader.source.title} (such as '{test.labels[test.rows[0]]}') is in {title} "
            f"(such as '{classes[0]}'): classes are matched by name."
        )
    return pool, test


def split(pool: Labelled, test: Labelled | None, count: int | None, seed: int) -> Split:
    """Draw `count` items, or all. Without `test`, score on those left over or else on a part of those drawn.

    Copies of an item, and its tiles, are never on both sides of a split that is made here.
    """
    chosen, spare = _draw(pool, count, seed)
    digest = functools.cache(pool.reader.source.digest)
    drawn, train = set(map(digest, chosen)), pool._replace(rows=chosen)
    if test is not None:
        source = test.reader.source
        copies = [source.names[row] for row in test.rows if source.digest(row) in drawn]
        return Split(train, test, [], True, copies, digest)
    looked_at = len(spare) if pool.reader.source.tile else MOST_HELD_OUT  # copies are rare, but every tile has kin
    unseen = [row for row in spare[:looked_at] if digest(row) not in drawn]
    if unseen and _represents([*unseen, *spare[looked_at:]], pool):
        return Split(train, pool._replace(rows=unseen[:MOST_HELD_OUT]), [], False, [], digest)
    fitted, held = hold_out(chosen, pool.labels, digest)
    return Split(pool._replace(rows=fitted), pool._replace(rows=held), held, False, [], digest)


def classes_in_turn(rows: Sequence[int], labels: Mapping[int, str]) -> list[int]:
    """Reorder `rows` so that any first few are balanced, as far as the classes' sizes allow."""
    seen: Counter[str] = Counter()
    turns = []
    for row in rows:
        turns.append(seen[labels[row]])
        seen[labels[row]] += 1
    return [rows[index] for index in sorted(range(len(rows)), key=turns.__getitem__)]


def hold_out(
    rows: Sequence[int], labels: Mapping[int, str], group: Callable[[int], int] = int, most: int = MOST_HELD_OUT
) -> tuple[list[int], list[int]]:
    """Split `rows` into those to train on and a stratified part to score. Every class keeps an item to train on.

    Rows of one `group` stay together.
    """
    share = min(HELD_OUT_SHARE, most / len(rows))
    wholes = {group(row): labels[row] for row in rows}
    wanted = {label: min(size - 1, max(1, round(share * size))) for label, size in Counter(wholes.values()).items()}
    held = set()
    for whole, label in wholes.items():
        if wanted[label] > 0:
            held.add(whole)
        wanted[label] -= 1
    return [row for row in rows if group(row) not in held], [row for row in rows if group(row) in held]


def _represents(rows: list[int], pool: Labelled) -> bool:
    """Whether `rows` keep a fair part of every class. A balanced draw can use up a rare one."""
    left = Counter(pool.labels[row] for row in rows)
    return all(left[label] >= HELD_OUT_SHARE * size for label, size in Counter(pool.labels.values()).items())


def _draw(pool: Labelled, count: int | None, seed: int) -> tuple[list[int], list[int]]:
    """The readable rows to train on, and the rest, both in random order."""
    source = pool.reader.source
    rows = shuffled(pool.rows, generator_for(seed, "labels"))
    checked: set[int] = set()
    while True:
        chosen = set(rows if count is None else classes_in_turn(rows, pool.labels)[:count])
        # Files are tried first, so that a bad one is replaced and a class of bad ones is not taken for a class.
        if chosen <= checked:
            return [row for row in rows if row in chosen], [row for row in rows if row not in chosen]
        pool.reader.check(team().share(sorted(chosen - checked)))
        team().pool_skips(source)
        checked |= chosen
        rows = list(filter(source.is_usable, rows))
        if not rows:
            raise source.nothing_usable()
