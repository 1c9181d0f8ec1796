"""MNIST, Fashion-MNIST and CIFAR-10: kept under `$LAPDAE_DATA`, and downloaded only when missing."""

import gzip
import hashlib
import os
import shutil
import tarfile
import tempfile
import urllib.request
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
from numpy.typing import NDArray

from lapdae.errors import LapdaeError
from lapdae.outputs import replacing
from lapdae.progress import track


class Home(NamedTuple):
    url: str
    md5: dict[str, str]  # the checksums that each set's authors publish


HOMES = {
    "mnist": Home(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",  # the mirror that torchvision uses
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": Home(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar10": Home(
        "https://www.cs.toronto.edu/~kriz/", {"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"}
    ),
}

_CIFAR_FOLDER = "cifar-10-batches-bin"

Labelled = tuple[NDArray[np.uint8], NDArray[Any]]  # (items, channels, height, width) and (items,)


def data_folder() -> Path:
    return Path(os.environ.get("LAPDAE_DATA") or platformdirs.user_cache_dir("lapdae")).expanduser()


def load_builtin(name: str, split: str) -> Labelled:
    if split not in ("train", "test"):
        raise LapdaeError(f"Say which part of {name} to use: {name}:train or {name}:test.")
    folder = data_folder() / name
    try:
        return _load_cifar(folder, split) if name == "cifar10" else _load_idx(name, folder, split)
    except (ValueError, EOFError, IndexError, FileNotFoundError, gzip.BadGzipFile, zlib.error) as error:
        raise LapdaeError(f"The copy of {name} in {folder} is damaged: delete it to download a new one.") from error


def _load_idx(name: str, folder: Path, split: str) -> Labelled:
    def read(kind: str, header: int) -> NDArray[np.uint8]:
        file = folder / f"{'t10k' if split == 'test' else split}-{kind}-ubyte.gz"
        if not file.exists():
            _download(HOMES[name], file)
        return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header)

    labels = read("labels-idx1", 8)
    return read("images-idx3", 16).reshape(len(labels), 1, 28, 28), labels


def _load_cifar(folder: Path, split: str) -> Labelled:
    batches = folder / _CIFAR_FOLDER
    if not batches.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            archive = Path(scratch, "cifar-10-binary.tar.gz")
            _download(HOMES["cifar10"], archive)
            with tarfile.open(archive) as packed:
                packed.extractall(scratch, filter="data")
            Path(scratch, _CIFAR_FOLDER).rename(batches)
    files = ["test_batch.bin"] if split == "test" else [f"data_batch_{number}.bin" for number in range(1, 6)]
    records = np.concatenate([np.fromfile(batches / file, np.uint8).reshape(-1, 1 + 3 * 32 * 32) for file in files])
    classes = np.array((batches / "batches.meta.txt").read_text(encoding="ascii").split())
    return records[:, 1:].reshape(-1, 3, 32, 32), classes[records[:, 0]]


def _download(home: Home, file: Path) -> None:
    for url in track([home.url + file.name], f"Downloading {file.name}"):
        with replacing(file) as scratch, scratch.open("w+b") as copy:
            try:
                with urllib.request.urlopen(url, timeout=30) as response:
                    shutil.copyfileobj(response, copy)
            except OSError as error:
                raise LapdaeError(
                    f"Cannot download {url} ({error}): check the connection, or set LAPDAE_DATA to a copy of the set."
                ) from error
            copy.seek(0)
            if hashlib.file_digest(copy, "md5").hexdigest() != home.md5[file.name]:
                raise LapdaeError(f"{url} does not match its published checksum, so it was discarded: try again.")
