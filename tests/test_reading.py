import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from conftest import stripes, write_folder
from PIL import Image, ImageOps

import lapdae
from lapdae import LapdaeError
from lapdae.data import decoding, preprocessing
from lapdae.data.axes import Expected, resolve_axes
from lapdae.data.opening import open_data
from lapdae.data.preprocessing import resize
from lapdae.data.reader import Reader
from lapdae.data.survey import fit_preprocessing

PICTURE = stripes(1, (12, 18))[0][0]


def pixels_of(path):
    return open_data(path).item(0, 64).movedim(0, -1).numpy()


def test_items_are_found_and_every_other_file_is_accounted_for(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ["a.png", "B.JPG", "sub/c.png", "._a.png"]:
        Image.fromarray(PICTURE).save(tmp_path / name)
    for name in [".DS_Store", "Thumbs.db", "notes.txt", "scan.dcm"]:
        (tmp_path / name).write_text("x")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.png").symlink_to("nowhere")
    source = open_data(tmp_path, labelled=True)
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
    read = pixels_of(tmp_path / name)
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
    assert np.array_equal(pixels_of(tmp_path / f"a.{suffix}"), PICTURE)


def test_a_black_drawing_on_a_clear_background_stays_visible(tmp_path):
    Image.fromarray(np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8)).save(tmp_path / "a.png")
    assert pixels_of(tmp_path / "a.png")[0, :, 0].tolist() == [0, 128]


def test_an_oversized_image_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MOST_BYTES", 100)
    tifffile.imwrite(tmp_path / "a.tif", PICTURE)
    with pytest.raises(LapdaeError, match="limit"):
        pixels_of(tmp_path / "a.tif")


def test_other_number_types_agree_or_are_refused(model, small):
    x = stripes(8)[0]
    for same in (
        x / 255,
        x.astype(np.uint16) * 257,
        np.rint(x * (4096 / 255)).astype(np.uint16),
        x.astype(">f4") / 255,
    ):
        np.testing.assert_allclose(model.embed(same), model.embed(x), atol=2e-3)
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
        ((9, 12, 1000), None, "NCT"),
        ((9, 1000, 12), None, "NTC"),
        ((9, 16, 32, 32), None, "NDHW"),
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
        ((9, 128, 1000), None, None),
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


def test_labels_of_bytes_that_are_not_utf8_stay_apart():
    y = np.array([b"\xe9t\xe9", b"\xe8t\xe9"])
    assert open_data((np.zeros((2, 8, 8)), y), labelled=True).labels == [r"\xe9t\xe9", r"\xe8t\xe9"]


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
        assert np.array_equal(pixels_of(tmp_path / name), x)


def test_a_deep_stack_is_not_turned_on_its_side(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((20, 8, 10), np.uint8), imagej=True, metadata={"axes": "ZYX"})
    assert open_data(tmp_path / "a.tif").item(0, 64).shape == (1, 20, 8, 10)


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
        lapdae.pretrain(x / 255, recipe=small["stack"]).embed(x.astype(np.uint16) * 12 + 300)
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


def test_heif_files_keep_their_ten_bits(tmp_path):
    ramp = np.linspace(0, 65535, 64 * 64).reshape(64, 64, 1).repeat(3, 2).astype(np.uint16)
    pillow_heif.from_bytes("RGB;16", (64, 64), ramp.tobytes()).save(tmp_path / "a.HEIC", quality=-1)
    read = pixels_of(tmp_path / "a.HEIC")
    assert len(np.unique(read[..., 1])) > 512
    np.testing.assert_allclose(read, ramp, atol=200)


def test_a_sixteen_bit_copy_is_seen_as_its_original(small, tmp_path):
    x = stripes(16)[0]
    for index, pixels in enumerate(x):
        tifffile.imwrite(tmp_path / f"{index:02}.tif", pixels.astype(np.uint16) * 12 + 300)
    original, copy = (lapdae.pretrain(data, recipe=small["stack"]).reader(data) for data in (x, tmp_path))
    torch.testing.assert_close(copy.read(range(16)).x, original.read(range(16)).x)


def test_eight_bit_twelve_bit_and_float_files_share_a_folder(small, tmp_path):
    x = stripes(12, channels=1)[0][..., 0]
    for index, pixels in enumerate(x):
        stored = [pixels, pixels, pixels.astype(np.uint16) * 15 + 300, pixels.astype(np.float32)][index % 4]
        tifffile.imwrite(tmp_path / f"{index:02}.tif", stored)
    model = lapdae.pretrain(tmp_path, recipe=small["stack"])
    spreads = model.reader(tmp_path).read(range(12)).x.flatten(1).std(1)
    assert len(spreads) == 12
    assert spreads.min() > 0.8 * spreads.max()


@pytest.mark.parametrize("channels", [5, 13])
@pytest.mark.parametrize("axis", [0, 2])
def test_tiffs_that_differ_only_in_their_last_channel_get_different_rows(small, tmp_path, channels, axis):
    x = stripes(12, channels=channels)[0]
    x[..., :-1] = x[0, ..., :-1]
    for index, pixels in enumerate(x):
        tifffile.imwrite(tmp_path / f"{index:02}.tif", np.moveaxis(pixels, 2, axis))
    model = lapdae.pretrain(tmp_path, recipe=small["stack"])
    rows = model.embed(tmp_path)
    assert model.summary["shape"] == [channels, 20, 20]
    assert (rows @ rows.T)[np.triu_indices(12, 1)].max() < 0.999


@pytest.mark.parametrize("size", [(90, 70), (40, 30, 20)])
def test_a_huge_item_is_shrunk_in_slabs_to_the_same_result(monkeypatch, size):
    x = stripes(2, size)[0]
    source = open_data(x)
    prepare, raw = fit_preprocessing(source, 8, torch.Generator()), torch.from_numpy(x).movedim(-1, 1)
    whole = prepare(raw)
    monkeypatch.setattr(preprocessing, "_VALUES_AT_ONCE", 2000)
    torch.testing.assert_close(prepare(raw), whole)


def test_a_folder_is_of_its_commonest_kind_and_the_rest_is_named(model, tmp_path):
    write_folder(tmp_path, *stripes(3))
    for name in ("clip.mp4", "a.csv", "b.csv", "c.csv", "d.csv"):
        (tmp_path / name).write_text("1,2")
    source = open_data(tmp_path)
    assert (source.form.kind, source.count, len(source.skipped)) == ("image", 3, 5)
    with pytest.raises(LapdaeError, match="holds video, but the model learned from image data"):
        model.embed(tmp_path / "clip.mp4")


def test_each_npy_file_in_a_folder_is_an_item(model, tmp_path):
    x = stripes(4)[0]
    for index, pixels in enumerate(x):
        np.save(tmp_path / f"{index}.npy", pixels)
    assert open_data(tmp_path).form.kind == "image"
    np.testing.assert_allclose(model.embed(tmp_path), model.embed(x), atol=2e-5)


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("size", [(40, 24), (150, 100), (700, 420), (297, 297)])
def test_a_jpeg_that_is_shrunk_as_it_is_decoded_looks_as_its_pixels_do(tmp_path, size, orientation):
    coarse = np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(coarse).resize(size, Image.BICUBIC).save(tmp_path / "a.jpg", quality=95, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg"))
    upright.save(tmp_path / "b.png")
    source = open_data(tmp_path)
    jpeg, png = Reader(source, fit_preprocessing(source, 24, torch.Generator())).read([0, 1]).x
    assert (jpeg - png).abs().mean() < 0.008
    assert source.stored[0].size == upright.size[::-1]


@pytest.mark.parametrize("size", [(24, 1), (1, 24), (1, 1), (7, 9)])
def test_pictures_are_resized_as_pillow_does(size):
    x = np.random.default_rng(0).random((100, 50), np.float32)
    theirs = Image.fromarray(x).resize(size[::-1], Image.BILINEAR)
    np.testing.assert_allclose(resize(torch.from_numpy(x)[None, None], size)[0, 0], theirs, atol=1e-5)


def test_bytes_scaled_by_the_batch_are_as_each_scaled_alone(tmp_path):
    for number, side in enumerate([12, 12, 20, 12, 12]):
        pixels = np.random.default_rng(number).integers(30, 200, (side, side, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    source = open_data(tmp_path)
    reader = Reader(source, fit_preprocessing(source, 64, torch.Generator()))
    torch.testing.assert_close(reader.read(range(5)).x, torch.cat([reader.alone(row) for row in range(5)]))
