import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tifffile
from conftest import stripes, write_folder
from PIL import Image

import lapdae
from lapdae.cli.app import main


def shades(path):
    """The share of the sheet that is neither paper nor ink."""
    with Image.open(path) as sheet:
        grey = np.asarray(sheet.convert("L"))
    return np.mean((grey > 30) & (grey < 225))


def test_every_file_is_counted_or_named_as_pretrain_does(run, small, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    x, y = stripes(7)
    folder = write_folder(tmp_path / "data", x, y)
    Image.fromarray(x[0]).resize((1200, 800)).convert("L").save(folder / "$large$\n.jpg")
    Image.fromarray(x[0]).save(folder / "down" / "copy.bmp")
    shutil.copy(folder / "down" / "001.png", folder / "down" / "twin.png")
    tifffile.imwrite(folder / "bands.tif", np.zeros((5, 20, 20), np.uint8))
    (folder / "empty.png").touch()
    (folder / "scan.dcm").write_text("x")
    status, summary, _ = run("inspect", folder)
    assert (status, summary["count"], summary["kind"], summary["shape"]) == (0, 10, "image", [3, 20, 20])
    assert summary["skipped"] == lapdae.pretrain(folder, recipe=small["stack"]).summary["skipped"]
    assert [item["name"] for item in summary["skipped"]] == ["bands.tif", "empty.png", "scan.dcm"]
    assert (summary["formats"], summary["channels"]) == ({".bmp": 1, ".jpg": 1, ".png": 8}, {"1": 1, "3": 9})
    assert summary["sizes"] == {"smallest": [20, 20], "median": [20, 20], "largest": [800, 1200]}
    assert summary["ranges"] == {"uint8": [x.min(), x.max()]}
    assert (summary["classes"], summary["unlabelled"]) == ({"across": 4, "down": 5}, 1)
    assert summary["duplicates"] == [["across/000.png", "down/copy.bmp"], ["down/001.png", "down/twin.png"]]
    assert Path(summary["sheet"]).parent.parent == tmp_path


@pytest.mark.parametrize("stored", [lambda x: x.astype(np.uint16) * 14 + 300, lambda x: x.astype(np.float32) / 255])
def test_deep_images_are_visible_on_the_sheet(tmp_path, stored):
    for index, pixels in enumerate(stripes(8, channels=1)[0]):
        tifffile.imwrite(tmp_path / f"{index}.tif", stored(pixels[..., 0]))
    assert shades(lapdae.inspect(tmp_path, out=tmp_path / "sheet.png")["sheet"]) > 0.3


@pytest.mark.parametrize(("size", "axes", "kind"), [((60,), None, "series"), ((6, 12, 10), "NTHWC", "video")])
def test_arrays_of_other_kinds_are_described_and_drawn(tmp_path, size, axes, kind):
    x = stripes(6, size, 2)[0].astype(float)
    x[0, 1] = np.nan
    summary = lapdae.inspect(x, axes=axes, out=tmp_path / "sheet.png")
    assert (summary["kind"], summary["shape"], summary["with_gaps"]) == (kind, [2, *size], 1)
    assert summary["ranges"] == {"float64": [np.nanmin(x), np.nanmax(x)]}
    assert shades(summary["sheet"]) > 0.03


@pytest.mark.parametrize("tile", [0, 10])
def test_a_marker_for_no_data_is_a_gap_and_not_the_least_value(tmp_path, tile):
    x = stripes(6)[0].astype(np.float32)
    least, x[0, 3, 3] = x[1:].min(), -9999
    summary = lapdae.inspect(x, tile=tile, out=tmp_path / "sheet.png")
    assert (summary["with_gaps"], 0 <= summary["ranges"]["float32"][0] <= least) == (1, True)


def test_sound_is_described_in_seconds_and_reads_well(tmp_path, capsys):
    for rate, seconds in [(8000, 0.5), (16000, 1), (16000, 2)]:
        soundfile.write(tmp_path / f"{seconds}.wav", np.sin(np.arange(int(rate * seconds))) / 2, rate)
    main(["inspect", str(tmp_path), "--out", str(tmp_path / "sheet.png")])
    out = " ".join(capsys.readouterr().out.split())
    assert "Seconds shortest 0.5, median 1, longest 2 Sample rates 8000 (1), 16000 (2)" in out
    assert "Duplicates none" in out
