"""Writing results without losing anything: checked before the work, and replaced in one step after it."""

import csv
import hashlib
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lapdae.errors import LapdaeError

PathLike = str | os.PathLike[str]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_output(path: PathLike, *, force: bool, suffixes: Sequence[str] = (), inputs: Iterable[object] = ()) -> Path:
    """Refuse now what could not be written after minutes of work."""
    out = Path(path).expanduser()
    if suffixes and out.suffix.lower() not in suffixes:
        raise LapdaeError(f"Cannot write {out}: give a name that ends in {' or '.join(suffixes)}.")
    if out.is_dir():
        raise LapdaeError(f"{out} is a folder: give the name of a file to write.")
    refuse_inputs([out], (Path(given).expanduser() for given in inputs if isinstance(given, str | os.PathLike)))
    if out.exists() and not force:
        raise LapdaeError(f"{out} already exists: choose another name, or replace it with --force (force=True).")
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise LapdaeError(f"Cannot write {out}: {folder} is not a writable folder. Choose another place.")
    return out


def check_outputs(paths: list[Path], inputs: Iterable[Path], *, force: bool) -> list[Path]:
    refuse_inputs(paths, inputs)
    if len(set(paths)) < len(paths):
        raise LapdaeError("Two of the items would be written under one name: give them separately.")
    return [check_output(path, force=force) for path in paths]


def inside(name: str) -> Path:
    """A listing may name files above or outside its own folder. What is made of them still goes under the output."""
    path = Path(name)
    return Path(*(part for part in path.parts if part not in ("..", path.anchor)))


def refuse_inputs(outputs: Iterable[PathLike], inputs: Iterable[Path]) -> None:
    def identity(path: Path) -> tuple[int, int]:
        return (status := path.stat()).st_dev, status.st_ino

    existing = {identity(out): out for out in (Path(path).expanduser() for path in outputs) if out.exists()}
    for given in filter(Path.exists, inputs if existing else ()):
        if out := existing.get(identity(given)):
            raise LapdaeError(f"{out} is also an input, and inputs are never written to: choose another name.")


def temporary_picture(stem: str = "sheet") -> Path:
    """Where a picture goes that the user gave no name: a new folder that only they can read."""
    return Path(tempfile.mkdtemp(prefix="lapdae-"), f"{stem}.png")


def scratch_folder() -> str:
    """For large temporary files. /tmp is often held in memory."""
    return "/var/tmp" if not os.environ.get("TMPDIR") and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()


def scratch_room() -> float:
    """The free bytes there, shared among the processes that torchrun has started on this machine."""
    return shutil.disk_usage(scratch_folder()).free / int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def check_room(needed: float, work: str) -> None:
    if needed > max(2**26, scratch_room()):
        raise LapdaeError(
            f"{work} needs {needed / 1e9:.1f} GB of scratch space, more than {scratch_folder()} has: "
            "set TMPDIR to a larger disk, or use fewer --labels."
        )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it there only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Named after its file, so that what a killed process left is cleared by the next.
    stem = f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}-"
    for left in path.parent.glob(f"{stem}*") if path.suffix in (".checkpoint", ".safetensors") else ():
        left.unlink(missing_ok=True)
    scratch = path.with_name(f"{stem}{secrets.token_hex(4)}{path.suffix.lower()}")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        table = csv.writer(file)
        table.writerow(header)
        table.writerows(rows)


def printable(text: str) -> str:
    """File names may hold line breaks, terminal escapes or bytes that are not text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def name_cell(name: str) -> str:
    """A relative path that no spreadsheet runs as a formula, and that still names the same file."""
    return f"./{name}" if name.startswith(_FORMULA_STARTS) else name


def label_cell(label: str) -> str:
    """A label that no spreadsheet runs as a formula. Signed numbers such as -1 are harmless as they are."""
    is_formula = label.startswith(_FORMULA_STARTS) and not re.fullmatch(r"[+-][0-9.]+", label)
    return f"'{label}" if is_formula else label
