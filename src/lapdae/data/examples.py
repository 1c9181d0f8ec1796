"""What each task is to learn from an item: the classes present, its mask or its boxes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lapdae.config import Task
from lapdae.data.annotations import COLOUR, mask_name, of_size, read_boxes, read_mask, within
from lapdae.data.axes import positions_for, shrunk_to
from lapdae.data.decoding import UnusableItemError
from lapdae.data.folders import LONE_MASK
from lapdae.data.preprocessing import Preprocessing
from lapdae.data.source import Source
from lapdae.errors import LapdaeError
from lapdae.progress import track

IGNORED = -1
MOST_MASK_CLASSES = 256
_VOID = 255


class Boxes(NamedTuple):
    corners: Tensor  # (boxes, 4): left, top, right, bottom, as distances from the top left corner of the picture
    classes: Tensor
    difficult: Tensor


class Example(NamedTuple):
    row: int
    x: Tensor  # (channels, *axes), preprocessed
    raw: Tensor  # as it was decoded

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(self.raw.shape[1:])


def task_of(source: Source, asked: str | None) -> Task:
    """The task that was asked for, if the data has what it needs; or else the one that fits."""
    if not source.masks and (lone := [item.name for item in source.skipped if item.reason == LONE_MASK]):
        raise LapdaeError(f"In {source.title}, {lone[0]} {LONE_MASK}: name each mask as its image is named.")
    needs: dict[Task, tuple[bool, str]] = {
        "classify": (any(source.labels), "a sub-folder for each class, a table with a label column, or x and y"),
        "multilabel": (bool(source.boxes), "a folder laid out as VOC is"),
        "segment": (bool(source.masks), "images/ beside masks/, or a folder laid out as VOC is"),
        "detect": (bool(source.boxes), "a folder laid out as VOC is"),
    }
    for task, (fits, need) in needs.items():
        if task == asked and not fits:
            raise LapdaeError(f"{source.title} has no labels for --task {task}: give {need}.")
        if task == asked:
            return task
    if asked is not None:
        raise LapdaeError(f"Unknown task '{asked}': choose from {', '.join(needs)}.")
    if source.boxes and source.masks:
        raise LapdaeError(f"{source.title} has boxes and masks: choose --task multilabel, segment or detect.")
    return "detect" if source.boxes else "segment" if source.masks else "classify"


def classes_present(source: Source, task: Task) -> dict[int, Counter[Any]]:
    """For each annotated row, how many boxes each class has, or how many positions each value of its mask."""
    files, present = source.masks if task == "segment" else source.boxes, {}
    for row in track(range(len(source)), "Reading labels"):
        try:
            if row not in files:
                raise UnusableItemError(f"has no {'mask' if task == 'segment' else 'annotation'}")
            if task == "segment":
                values, counts = np.unique(read_mask(files[row]), return_counts=True)
                present[row] = Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))
            else:
                present[row] = Counter(box.label for box in read_boxes(files[row]) if not box.difficult)
        except UnusableItemError as error:
            source.skip(row, str(error))
    if not present:
        raise source.nothing_usable()
    return present


def mask_values(positions: Mapping[float, int], source: Source) -> tuple[int, ...]:
    """The values that stand for classes, from how many positions hold each.

    Beside class numbers, 255 means "ignore". Beside black alone, well-spread greys or colours, it is white.
    """
    found, greys = sorted(positions), [value for value in sorted(positions) if 0 <= value < _VOID]
    if any(path.suffix.lower() in (".jpg", ".jpeg") for path in source.masks.values()) and len(found) > 2:
        raise LapdaeError(f"{source.title} has masks saved as JPEG, which changes their values: save them as PNG.")
    blurred = (
        len(greys) > 8 and greys[-1] > 200 and positions.get(_VOID, 0) > max(map(positions.__getitem__, greys[1:]))
    )
    if blurred or len(found) > MOST_MASK_CLASSES or not all(float(value).is_integer() for value in found):
        raise LapdaeError(
            f"The masks of {source.title} hold {len(found):,} values: give each class one whole number or colour, "
            f"with no smoothing at the edges, for at most {MOST_MASK_CLASSES} classes."
        )
    gaps = np.diff(greys)
    spread = len(greys) > 1 and gaps.min() >= 16 and _VOID - greys[-1] <= 2 * gaps.max()
    white = found == [0, _VOID] or spread or found[-1] >= COLOUR
    values = tuple(int(value) for value in found if value >= 0 and (value != _VOID or white))
    if len(values) < 2:
        shown = " and ".join(map(mask_name, found))
        raise LapdaeError(f"The masks of {source.title} hold only {shown}: a segmenter needs two classes.")
    return values


def mask_target(source: Source, example: Example, values: Sequence[int]) -> Tensor:
    """Class numbers at the item's own size. A class that is not among `values` gets the number after the last."""
    found, places = np.unique(of_size(read_mask(source.masks[example.row]), example.size), return_inverse=True)
    numbers = [
        values.index(value) if value in values else IGNORED if value == _VOID or value < 0 else len(values)
        for value in found.tolist()
    ]
    return torch.from_numpy(np.array(numbers, np.int16)[places].reshape(example.size))


def mask_at(mask: Tensor, size: Sequence[int]) -> Tensor:
    for axis, length in enumerate(size):
        mask = mask.index_select(axis, ((torch.arange(length) + 0.5) * (mask.shape[axis] / length)).long())
    return mask


def box_target(source: Source, example: Example, classes: Sequence[str]) -> Boxes:
    """In the item's own pixels. A class that is not among `classes` is left out."""
    boxes = [box for box in within(read_boxes(source.boxes[example.row]), example.size) if box.label in classes]
    corners = torch.tensor([box.corners for box in boxes]).view(-1, 4) - torch.tensor([1, 1, 0, 0])
    numbers = torch.tensor([classes.index(box.label) for box in boxes], dtype=torch.long)
    return Boxes(corners, numbers, torch.tensor([box.difficult for box in boxes], dtype=torch.bool))


def presence(source: Source, rows: Sequence[int], classes: Sequence[str]) -> Tensor:
    """`(rows, classes)`: 1 if present, 0 if not, and ignored if present only as difficult."""
    numbers, targets = {name: at for at, name in enumerate(classes)}, np.zeros((len(rows), len(classes)), np.int64)
    for target, row in zip(targets, rows, strict=True):
        for box in sorted(read_boxes(source.boxes[row]), key=lambda box: not box.difficult):
            if box.label in numbers:
                target[numbers[box.label]] = IGNORED if box.difficult else 1
    return torch.from_numpy(targets)


def rarest_classes(present: Mapping[int, Collection[Any]]) -> dict[int, str]:
    """One label for each item, by which to balance a draw and to stratify a split."""
    items = Counter(name for names in present.values() for name in names)
    return {row: str(min(names, key=lambda name: (items[name], name), default="")) for row, names in present.items()}


def shrunk(size: Sequence[int], side: int | None) -> tuple[int, ...]:
    return tuple(size) if side is None else shrunk_to(size, positions_for(side, len(size)))


def each_example(
    source: Source,
    rows: Sequence[int],
    preprocessing: Preprocessing,
    side: int | None,
    task: str,
    use: Callable[[Example], Any],
) -> Iterator[Any]:
    """`use` of each usable item in its own proportions. An item that it finds unusable is skipped too."""

    def convert(raw: Tensor) -> tuple[Tensor, Tensor]:
        size = tuple(raw.shape[2:])
        working = shrunk(size, side) if len(size) == len(preprocessing.size) else preprocessing.size
        return preprocessing.model_copy(update={"size": working})(raw)[0], raw[0]

    for row in track(rows, task):
        for x, raw in source.read([row], convert, None)[1]:
            try:
                yield use(Example(row, x, raw))
            except UnusableItemError as error:
                source.skip(row, str(error))


def as_stored(mask: Tensor, values: Sequence[int]) -> NDArray[Any]:
    """Class numbers as the training masks held them: values, or colours `(*axes, 3)`."""
    if max(values) < COLOUR:
        return np.array(values, np.min_scalar_type(max(values))).take(mask.numpy())
    colours = [tuple((value - COLOUR).to_bytes(3)) if value >= COLOUR else (value,) * 3 for value in values]
    return np.array(colours, np.uint8).take(mask.numpy(), 0)
