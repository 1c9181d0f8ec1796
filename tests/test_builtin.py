import gzip
import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from lapdae import LapdaeError
from lapdae.data import builtin

DIGITS = np.arange(3 * 28 * 28).astype(np.uint8).reshape(3, 1, 28, 28)
PHOTO = np.arange(3 * 32 * 32).astype(np.uint8).reshape(3, 32, 32)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder of tiny sets, served on loopback in place of their homes."""
    home = tmp_path / "home"
    home.mkdir()
    (home / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + DIGITS.tobytes()))
    (home / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + bytes([7, 2, 1])))
    with tarfile.open(home / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name, content in {"test_batch.bin": b"\1" + PHOTO.tobytes(), "batches.meta.txt": b"cat\ndog\n\n"}.items():
            entry = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=home)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        sums = {file.name: hashlib.md5(file.read_bytes()).hexdigest() for file in home.iterdir()}
        for name in builtin.HOMES:
            monkeypatch.setitem(builtin.HOMES, name, builtin.Home(f"http://127.0.0.1:{server.server_port}/", sums))
        monkeypatch.setenv("LAPDAE_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield home
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "x", "y"),
    [("mnist", DIGITS, [7, 2, 1]), ("fashion-mnist", DIGITS, [7, 2, 1]), ("cifar10", [PHOTO], ["dog"])],
)
def test_a_set_is_downloaded_once(served, name, x, y):
    for _ in range(2):
        items, labels = builtin.load_builtin(name, "test")
        assert np.array_equal(items, x)
        assert labels.tolist() == y
        for file in served.iterdir():
            file.unlink()


def test_a_wrong_download_is_not_kept(served, tmp_path):
    (served / "t10k-labels-idx1-ubyte.gz").write_bytes(b"other")
    with pytest.raises(LapdaeError, match="checksum"):
        builtin.load_builtin("mnist", "test")
    assert not list((tmp_path / "data" / "mnist").iterdir())


def test_a_failed_download_and_a_damaged_copy_are_explained(served, tmp_path):
    with pytest.raises(LapdaeError, match="Cannot download"):
        builtin.load_builtin("mnist", "train")
    (tmp_path / "data" / "mnist" / "t10k-labels-idx1-ubyte.gz").write_bytes(b"cut")
    with pytest.raises(LapdaeError, match="damaged"):
        builtin.load_builtin("mnist", "test")
