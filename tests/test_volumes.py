import av
import numpy as np
import pytest
import tifffile
from conftest import read_all, stripes

import lapdae
from lapdae.data import decoding

VOLUME = np.random.default_rng(0).integers(300, 4000, (18, 12, 10), np.uint16)


def write_pages(path, x):
    for page in x:
        tifffile.imwrite(path, page, append=True)


def write_video(path, frames, rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 25, width=frames.shape[2], height=frames.shape[1], bit_rate=4_000_000)
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def drifting(frames, direction, seed, size=(32, 48)):
    """A texture that slides up or down: no single frame tells which."""
    texture = np.random.default_rng(seed).integers(0, 255, (size[0] // 4, size[1] // 4, 3), np.uint8)
    return np.stack([np.roll(texture.repeat(4, 0).repeat(4, 1), direction * at, 0) for at in range(frames)])


@pytest.mark.parametrize(
    "write",
    [
        tifffile.imwrite,
        write_pages,
        lambda path, x: tifffile.imwrite(path, x, metadata=None, compression="zlib"),
        lambda path, x: tifffile.imwrite(path, x, imagej=True, metadata={"axes": "ZYX"}),
        lambda path, x: tifffile.imwrite(path, x, ome=True, metadata={"axes": "TYX"}),
        lambda path, x: tifffile.imwrite(path, ~x, photometric="miniswhite"),
    ],
)
def test_the_pages_of_a_tiff_are_a_volume(tmp_path, write):
    x = np.tile(VOLUME, (1, 2, 2))
    write(tmp_path / "a.tif", x)
    assert np.array_equal(read_all(tmp_path).values[0], x[None])


def test_a_volume_keeps_its_channels(tmp_path):
    x = np.stack([VOLUME, VOLUME + 1, VOLUME + 2])
    tifffile.imwrite(tmp_path / "a.tif", x.swapaxes(0, 1), imagej=True, metadata={"axes": "ZCYX"})
    tifffile.imwrite(tmp_path / "b.tif", np.moveaxis(x, 0, -1), photometric="rgb")
    tifffile.imwrite(tmp_path / "c.tif", np.stack([VOLUME] * 2), imagej=True, metadata={"axes": "TZYX"})
    read = read_all(tmp_path)
    assert np.array_equal(read.values, [x, x])
    assert "each time point" in read.skipped["c.tif"]


@pytest.mark.parametrize(
    ("depths", "axes", "shape"),
    [((6, 6), None, (6, 12, 10)), ((6, 7), None, (1, 6, 12, 10)), ((6, 6), "DHW", (1, 6, 12, 10))],
)
def test_a_few_pages_are_channels_unless_their_number_varies(tmp_path, depths, axes, shape):
    for index, depth in enumerate(depths):
        write_pages(tmp_path / f"{index}.tif", VOLUME[:depth])
    assert read_all(tmp_path, axes).values[0].shape == shape


def test_volumes_are_classified_alike_from_files_and_arrays(tmp_path):
    x, y = stripes(16, (16, 20, 20), 1)
    for index, (volume, label) in enumerate(zip(x[..., 0], y, strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / str(label) / f"{index:02}.tif", volume)
    model = lapdae.pretrain(tmp_path)
    assert (model.summary["kind"], model.summary["shape"]) == ("volume", [1, 16, 20, 20])
    assert lapdae.probe(model, tmp_path, labels=4).summary["accuracy"] == 1
    np.testing.assert_allclose(model.embed(tmp_path / "0"), model.embed(x[::2, ..., 0]), atol=1e-4)


def test_videos_are_classified_by_their_motion(tmp_path):
    for index in range(16):
        (folder := tmp_path / ("up", "down")[index % 2]).mkdir(exist_ok=True)
        write_video(
            folder / f"{index}.{('mp4', 'avi')[index // 2 % 2]}", drifting(12 + index, index % 2 * 2 - 1, index)
        )
    (tmp_path / "up" / "cut.mp4").write_bytes((tmp_path / "up" / "0.mp4").read_bytes()[:900])
    model = lapdae.pretrain(tmp_path)
    summary = lapdae.probe(model, tmp_path, labels=8).summary
    assert (model.summary["kind"], [item["name"] for item in model.summary["skipped"]]) == ("video", ["up/cut.mp4"])
    assert (summary["accuracy"], summary["test_count"]) == (1, 8)


def test_a_long_video_is_thinned_evenly_unless_it_is_tiled(tmp_path, monkeypatch):
    fade = np.linspace(20, 230, 300).astype(np.uint8)[:, None, None, None] + np.zeros((16, 16, 3), np.uint8)
    write_video(tmp_path / "a.mp4", fade)
    thinned = lapdae.data.opening.open_data(tmp_path).item(0, 64)
    np.testing.assert_allclose(thinned.float().mean((0, 2, 3)), fade[::4, 0, 0, 0], atol=5)
    assert read_all(tmp_path).values[0].shape == (3, 300, 16, 16)
    monkeypatch.setattr(decoding, "MOST_BYTES", 100_000)
    assert "limit" in read_all(tmp_path).skipped["a.mp4"]


def test_a_video_is_turned_as_a_player_would(tmp_path):
    frames = np.zeros((3, 32, 48, 3), np.uint8)
    frames[:, :, 32:] = 255
    write_video(tmp_path / "a.mp4", frames, rotation=90)  # anticlockwise, so the right side goes up
    shown = read_all(tmp_path).values[0][0, 0]
    assert shown.shape == (48, 32)
    assert shown[:14].min() > 200 > 50 > shown[18:].max()


def test_a_playlist_posing_as_a_video_is_not_followed(tmp_path):
    write_video(tmp_path / "real.avi", drifting(4, 1, 0))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.avi\n")
    assert list(read_all(tmp_path).skipped) == ["list.mp4"]
