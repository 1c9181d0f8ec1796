"""Finding the items of a folder: searched recursively, with `images/` beside `masks/`, or laid out as VOC is."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from lapdae.data.annotations import read_boxes
from lapdae.data.axes import Expected
from lapdae.data.decoding import UnusableItemError
from lapdae.data.files import FAMILIES, FileSource, suffix_of
from lapdae.errors import LapdaeError

T = TypeVar("T")

LONE_MASK = "is a mask with no image of the same name"

# Companions of a data set that nobody means as items. Anything else that is not read gets named.
_OUR_SUFFIXES = {".safetensors", ".checkpoint", ".jsonl", ".html"}
_SIDE_SUFFIXES = {".txt", ".md", ".markdown", ".json", ".xml", ".xmp", ".ini", ".db", ".log", *_OUR_SUFFIXES}
_PAIRED = re.compile(r"((?:.*/)?)(images|masks)/(.*?)(\.[^./]*)?", re.IGNORECASE | re.DOTALL)
_VOC_HOMES = ("", "VOC*/", "VOCdevkit/VOC*/")


def open_folder(path: Path, axes: str | None, expected: Expected | None) -> FileSource:
    """Names are paths relative to the folder; labels are the names of its first-level sub-folders."""
    if not path.is_dir():
        return FileSource(str(path), path.parent, {path.name: None}, {}, axes, expected)
    unusable: dict[str, str] = {}
    names = _visible_files(path, unusable)
    masks = _pair_masks(names, unusable)
    labels = {name: _label(name, bool(masks)) for name in names if name not in unusable}
    for mask in masks.values():
        labels.pop(mask, None)
    source = FileSource(str(path), path, labels, unusable, axes, expected)
    source.masks = {row: path / masks[name] for row, name in enumerate(source.names) if name in masks}
    return source


def voc_home(folder: Path) -> Path | None:
    homes = sorted(found.parent for home in _VOC_HOMES for found in folder.glob(f"{home}JPEGImages/"))
    if len(homes) > 1:
        raise LapdaeError(f"{folder} holds several sets in the VOC layout: give one, such as {homes[0]}.")
    return homes[0] if homes else None


def open_voc(folder: Path, home: Path, split: str, expected: Expected | None, *, labelled: bool) -> FileSource:
    """The images of `split`, or all of them. One that shows a single class has that as its label."""
    unusable: dict[str, str] = {}
    prefix = (home / "JPEGImages").relative_to(folder).as_posix()
    found = _visible_files(home / "JPEGImages", unusable)
    images = {name.rpartition(".")[0]: f"{prefix}/{name}" for name in found if suffix_of(name) in FAMILIES}
    stems = _split(home, split) if split else list(images)
    unusable |= {stem: f"is in the split {split}, but not in {prefix}" for stem in stems if stem not in images}
    for notes in (home / "Annotations").glob("*.xml") if labelled and not split else ():
        if notes.stem not in images and not notes.name.startswith("."):
            unusable[notes.relative_to(folder).as_posix()] = "is an annotation with no image of the same name"
    names = [images[stem] for stem in stems if stem in images] if split else [f"{prefix}/{name}" for name in found]
    source = FileSource(f"{folder}:{split}".rstrip(":"), folder, dict.fromkeys(names), unusable, None, expected)
    labels = list(source.labels)
    for row, name in enumerate(source.names if labelled else ()):
        stem = name.removeprefix(f"{prefix}/").rpartition(".")[0]
        if (mask := home / "SegmentationClass" / f"{stem}.png").is_file():
            source.masks[row] = mask
        if (boxes := home / "Annotations" / f"{stem}.xml").is_file():
            source.boxes[row] = boxes
            with suppress(UnusableItemError):  # `inspect` says what is wrong with it
                present = {box.label for box in read_boxes(boxes) if not box.difficult}
                labels[row] = present.pop() if len(present) == 1 else None
    source.labels, source.why_unlabelled = labels, "does not show exactly one class"
    return source


def with_masks(data: T) -> T | str:
    """VOC lists the images that have masks apart, under the same names of splits. Other DATA is passed through."""
    if not isinstance(data, str | Path):
        return data
    folder, _, split = str(data).rpartition(":")
    home = voc_home(Path(folder).expanduser()) if folder else None
    if home and (home / f"ImageSets/Segmentation/{split}.txt").is_file():
        return f"{folder}:Segmentation/{split}"
    return data


def _split(home: Path, split: str) -> list[str]:
    sets = home / "ImageSets"
    for file in (sets / within / f"{split}.txt" for within in ("Main", "Segmentation", "")):
        if file.is_file():
            lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
            # A class's own list marks the images without it by -1.
            stems = [re.sub(r"\s+[01]$", "", line.strip()) for line in lines if not re.search(r"\s-1\s*$", line)]
            return list(dict.fromkeys(filter(None, stems)))
    known = sorted({file.stem for file in sets.glob("*/*.txt") if "_" not in file.stem})
    raise LapdaeError(f"{home} has no split '{split}' in ImageSets: choose from {', '.join(known) or 'none'}.")


def _label(name: str, paired: bool) -> str | None:
    folder, inside, _ = name.partition("/")
    return unicodedata.normalize("NFC", folder) if inside and not (paired and folder.lower() == "images") else None


def _pair_masks(names: list[str], unusable: dict[str, str]) -> dict[str, str]:
    """Each image's mask, matched by stem. A `masks/` folder with no `images/` beside it is a class like any other."""
    stems: dict[str, dict[tuple[str, str], list[str]]] = {"images": {}, "masks": {}}
    for name in names:
        if found := _PAIRED.fullmatch(name):
            stems[found[2].lower()].setdefault((found[1], found[3]), []).append(name)
    homes, pairs = {home for home, _ in stems["images"]}, dict[str, str]()
    for key, masks in stems["masks"].items():
        if key in stems["images"]:
            pairs |= dict.fromkeys(stems["images"][key], masks[0])
            unusable |= dict.fromkeys(masks[1:], f"is a second mask beside {masks[0]}")
        elif key[0] in homes:
            unusable |= dict.fromkeys(masks, LONE_MASK)
    return pairs


def _visible_files(folder: Path, unusable: dict[str, str]) -> list[str]:
    return sorted(name for name in _walk(folder, "", frozenset(), unusable) if suffix_of(name) not in _SIDE_SUFFIXES)


def _walk(folder: Path, prefix: str, above: frozenset[Path], unusable: dict[str, str]) -> Iterator[str]:
    """Every visible file. Links are followed, except back into a folder above."""
    real = folder.resolve()
    if real in above:
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        if not prefix:
            raise
        unusable[prefix] = f"cannot be listed: {error.strerror}"
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real}, unusable)
        elif entry.is_file():
            yield prefix + entry.name
        else:
            unusable[prefix + entry.name] = "a broken link, or not a regular file"
