import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from conftest import stripes, write_folder
from PIL import Image

import lapdae
from lapdae import LapdaeError
from lapdae.data import images
from lapdae.data.axes import Expected, resolve_axes
from lapdae.data.opening import open_data
from lapdae.data.preprocessing import fit_preprocessing, resize

PICTURE = stripes(1, (12, 18))[0][0]


def test_items_are_found_and_every_other_file_is_accounted_for(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ["a.png", "B.JPG", "sub/c.png", "._a.png"]:
        Image.fromarray(PICTURE).save(tmp_path / name)
    for name in [".DS_Store", "Thumbs.db", "notes.txt", "scan.dcm"]:
        (tmp_path / name).write_text("x")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.png").symlink_to("nowhere")
    source = open_data(tmp_path)
    assert (source.names, source.labels) == (["B.JPG", "a.png", "sub/c.png"], [None, None, "sub"])
    assert [item.name for item in source.skipped] == ["gone.png", "scan.dcm"]


def test_bad_files_are_named_and_each_row_equals_its_file_alone(model, small, tmp_path):
    folder = write_folder(tmp_path, *stripes(6))
    whole = (folder / "across" / "000.png").read_bytes()
    bad = {"across/001.png": whole[:300], "across/003.png": b"", "down/002.jpg": b"text", "down/004.tif": b"II*\0"}
    for name, content in bad.items():
        (folder / name).write_bytes(content)
    result = lapdae.embed(model, folder)
    assert [item.name for item in result.skipped] == list(bad)
    assert len(result.names) == 6
    for name, row in zip(result.names, result.embeddings, strict=True):
        np.testing.assert_allclose(model.embed(folder / name), row[None], atol=2e-5)
    with pytest.warns(UserWarning, match="4 skipped"):
        model.embed(folder)
    for name in ("stack", "lapdae"):
        summary = lapdae.pretrain(folder, recipe=small[name]).summary
        assert (summary["count"], [item["name"] for item in summary["skipped"]]) == (6, list(bad))


def test_files_and_arrays_give_the_same_rows_at_any_size(model, tmp_path):
    x = stripes(3, (100, 140))[0]
    np.testing.assert_allclose(model.embed(write_folder(tmp_path, x, [0] * 3)), model.embed(x), atol=2e-5)


def test_mixed_modes_and_sizes_are_all_used(small, tmp_path):
    files = {"L": "png", "P": "gif", "RGB": "webp", "RGBA": "png", "LA": "png", "CMYK": "jpg", "1": "bmp"}
    for index, (mode, suffix) in enumerate(files.items()):
        for ending in (suffix, "tif"):
            Image.fromarray(PICTURE).resize((20 + index, 30 - index)).convert(mode).save(tmp_path / f"{mode}.{ending}")
    model = lapdae.pretrain(tmp_path, recipe=small["stack"])
    assert (model.summary["count"], model.summary["skipped"], model.summary["shape"][0]) == (14, [], 3)
    greys = next(model.reader(tmp_path).batches("")).x.mean(1).flatten(1)
    assert torch.corrcoef(greys).min() > 0.4


@pytest.mark.parametrize(
    ("name", "channels", "write"),
    [
        ("a.png", 1, lambda path, x: Image.fromarray(x[..., 0]).save(path)),
        ("a.pgm", 1, lambda path, x: Image.fromarray(x[..., 0]).save(path)),
        ("a.png", 3, lambda path, x: path.write_bytes(imagecodecs.png_encode(x))),
        ("a.tif", 1, lambda path, x: tifffile.imwrite(path, x[..., 0], byteorder=">", compression="lzw")),
        ("a.tif", 4, tifffile.imwrite),
        ("a.tif", 5, tifffile.imwrite),
        ("a.tif", 5, lambda path, x: tifffile.imwrite(path, np.moveaxis(x, -1, 0))),
        ("a.tif", 13, lambda path, x: tifffile.imwrite(path, x, photometric="minisblack", planarconfig="contig")),
    ],
)
def test_deep_images_keep_every_bit_and_channel(tmp_path, name, channels, write):
    x = np.random.default_rng(0).integers(300, 4000, (12, 18, channels), np.uint16)
    write(tmp_path / name, x)
    read = images.read_image(tmp_path / name, 64)
    assert read.dtype.newbyteorder("=") == np.uint16
    assert np.array_equal(read, x)


def test_twelve_bit_files_are_scaled_to_the_range_that_they_use(tmp_path):
    for index, pixels in enumerate(stripes(8, channels=1)[0]):
        tifffile.imwrite(tmp_path / f"{index}.tif", pixels[..., 0].astype(np.uint16) * 12 + 300)
    source = open_data(tmp_path)
    x = torch.cat(source.read(range(8), fit_preprocessing(source, 64, torch.Generator()), 64)[1])
    assert (x.min(), x.max()) == pytest.approx((0, 1), abs=0.1)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, np.fliplr(PICTURE)),
        (3, np.rot90(PICTURE, 2)),
        (4, np.flipud(PICTURE)),
        (5, PICTURE.swapaxes(0, 1)),
        (6, np.rot90(PICTURE)),
        (7, np.rot90(PICTURE, 2).swapaxes(0, 1)),
        (8, np.rot90(PICTURE, -1)),
    ],
)
def test_pictures_are_turned_the_right_way_up(tmp_path, suffix, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / f"a.{suffix}", exif=exif)
    assert np.array_equal(images.read_image(tmp_path / f"a.{suffix}", 64), PICTURE)


def test_a_black_drawing_on_a_clear_background_stays_visible(tmp_path):
    Image.fromarray(np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8)).save(tmp_path / "a.png")
    assert images.read_image(tmp_path / "a.png", 64)[0, :, 0].tolist() == [0, 128]


def test_an_oversized_image_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MOST_VALUES", 100)
    tifffile.imwrite(tmp_path / "a.tif", PICTURE)
    with pytest.raises(LapdaeError, match="limit"):
        images.read_image(tmp_path / "a.tif", 64)


def test_other_number_types_agree_or_are_refused(model, small):
    x = stripes(8)[0]
    for same in (x / 255, x.astype(np.uint16) * 257, x.astype(">f4") / 255):
        np.testing.assert_allclose(model.embed(same), model.embed(x), atol=1e-4)
    with pytest.raises(LapdaeError, match="another scale"):
        model.embed(x.astype(np.float32))
    with pytest.raises(LapdaeError, match="another scale"):
        lapdae.pretrain(x.astype(np.float32), recipe=small["stack"]).embed(x)


@pytest.mark.parametrize(
    ("shape", "expected", "axes"),
    [
        ((9, 28, 28), None, "NHW"),
        ((9, 32, 32, 3), None, "NHWC"),
        ((9, 3, 32, 32), None, "NCHW"),
        ((9, 140), None, "NT"),
        ((9, 140, 2), None, "NTC"),
        ((9, 1, 8, 8, 8), None, "NCDHW"),
        ((9, 13, 32, 32), Expected(2, 13), "NCHW"),
        ((9, 13, 32, 32), Expected(3, 1), "NDHW"),
    ],
)
def test_axes_are_inferred_where_one_reading_is_plausible(shape, expected, axes):
    assert resolve_axes(shape, None, expected) == axes


@pytest.mark.parametrize(
    ("shape", "axes", "expected"),
    [
        ((9, 13, 32, 32), None, None),
        ((9, 12, 1000), None, None),
        ((9,), None, None),
        ((32, 32, 3), None, Expected(2, 3)),
        ((9, 8, 8), "NCHW", None),
        ((9, 8, 8), "NHH", None),
    ],
)
def test_doubtful_axes_are_asked_for(shape, axes, expected):
    with pytest.raises(LapdaeError, match="--axes"):
        resolve_axes(shape, axes, expected)


def test_axes_can_name_a_single_item(model):
    assert np.array_equal(model.embed(PICTURE, axes="HWC"), model.embed(PICTURE[None]))


def test_labels_of_any_type_become_the_same_names(tmp_path):
    for y in ([1, 2], [1.0, 2.0], ["1", "2"], [b"1", b"2"], [[1], [2]]):
        np.savez(tmp_path / "a.npz", x=np.zeros((2, 8, 8)), y=y)
        assert open_data(tmp_path / "a.npz", labelled=True).labels == ["1", "2"]


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]), allow_pickle=True)
    with pytest.raises(LapdaeError, match="Python objects"):
        open_data(tmp_path / "a.npy")


def test_resizing_a_volume_filters_each_axis_like_a_picture():
    x = torch.rand((2, 1, 1, 12, 20), generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(resize(x.expand(2, 1, 6, 12, 20), (3, 5, 7))[:, :, 1], resize(x[:, :, 0], (5, 7)))


def test_bands_written_one_at_a_time_and_a_measured_fourth_band_are_kept(tmp_path):
    x = np.random.default_rng(0).integers(0, 255, (12, 18, 4), np.uint8)
    tifffile.imwrite(tmp_path / "whole.tif", x)
    for band in range(4):
        tifffile.imwrite(tmp_path / "bands.tif", x[..., band], append=True)
    for name in ("whole.tif", "bands.tif"):
        assert np.array_equal(images.read_image(tmp_path / name, 64), x)


def test_a_deep_stack_is_not_turned_on_its_side(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((20, 8, 10), np.uint8), imagej=True, metadata={"axes": "ZYX"})
    assert images.read_image(tmp_path / "a.tif", 64).shape == (8, 10, 20)


@pytest.mark.parametrize(("marker", "kind"), [(-9999, np.float32), (-32768, np.int16), (-3.4e38, np.float32)])
def test_no_data_markers_do_not_set_the_scale(marker, kind):
    x = stripes(8)[0].astype(kind)
    x[:, :4] = marker
    source = open_data(x)
    seen = source.read(range(8), fit_preprocessing(source, 64, torch.Generator()), 64)[1][0]
    assert (seen.min(), seen.max()) == pytest.approx((0, 1), abs=0.1)


def test_other_units_and_channels_are_refused(model, small):
    x = stripes(8)[0]
    with pytest.raises(LapdaeError, match="another scale"):
        lapdae.pretrain(x / 255, recipe=small["stack"]).embed(x / 1)
    with pytest.raises(LapdaeError, match="another scale"):
        model.embed(x.astype(np.uint16) * 12 + 300)
    with pytest.raises(LapdaeError, match="has 1 channels, but the model takes 2"):
        lapdae.pretrain(x[..., :2], recipe=small["stack"]).embed(x[..., :1])
    with pytest.raises(LapdaeError, match="--axes"):
        model.embed(np.moveaxis(x[0], -1, 0))


def test_a_dataset_gives_class_names_repeats_and_survives_a_bad_file(model):
    class Photos(torch.utils.data.Dataset):
        classes = ("dog", "cat")

        def __len__(self):
            return 3

        def __getitem__(self, row):
            if row == 1:
                raise OSError("truncated")
            return torch.rand((3, 20, 20)), row // 2

    assert open_data(Photos(), labelled=True).labels == ["dog", None, "cat"]
    first, second = lapdae.embed(model, Photos()), lapdae.embed(model, Photos())
    assert (first.names, first.skipped[0].reason) == (["0", "2"], "cannot be read: truncated")
    assert np.array_equal(first.embeddings, second.embeddings)


@pytest.mark.parametrize(("data", "message"), [({"x": 1}, "Cannot read a dict"), (["a.png"], "not an array")])
def test_other_python_objects_are_refused_by_name(model, data, message):
    with pytest.raises(LapdaeError, match=message):
        model.embed(data)
