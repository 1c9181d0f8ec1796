import imagecodecs
import numpy as np
import pytest
import soundfile
import tifffile
from conftest import SMALL, read_all, stripes
from PIL import Image

import lapdae
from lapdae import LapdaeError
from lapdae.model import restoring


def waves(count, size, seed=0):
    """Smooth patterns from 0.1 to 0.9."""
    random, places = np.random.default_rng(seed), np.indices(size)
    phases = [
        np.tensordot(random.uniform(-0.3, 0.3, len(size)), places, 1) + random.uniform(0, 6) for _ in range(count)
    ]
    return 0.5 + 0.4 * np.sin(phases)


def trained(x, steps=150):
    recipe = lapdae.load_recipe("denoiser").changed(widths=(8, 8), crop=24, steps=steps)
    return lapdae.pretrain(x, recipe=recipe.changed(compact={"dimensions": 4, "items": 8}))


def noisy(x):
    return x + np.random.default_rng(1).normal(0, 0.07, x.shape)


@pytest.fixture(scope="module")
def denoiser():
    return trained(waves(40, (48, 48)))


@pytest.mark.parametrize("size", [(28, 28), (33, 47), (128, 128), (1, 300)])
def test_noise_is_removed_at_any_size(denoiser, size):
    clean = waves(2, size, seed=2)
    result = lapdae.denoise(denoiser, noisy(clean), axes="NHW")
    assert result.shape == clean.shape
    assert np.std(result - clean) < 0.07 * (0.6 if min(size) > 1 else 1.5)


def test_an_item_is_restored_among_others_as_it_is_alone(tmp_path):
    model, x = trained(np.uint8(255 * waves(8, (24, 24))), 20), noisy(waves(7, (24, 24))).clip(0, 1)
    items = [np.uint16(4095 * x[0]), np.uint16(65535 * x[1]), np.uint16(65535 * x[2]), np.float32(9999 * x[3])]
    items += [np.float32(x[4]), np.float32(x[5]), np.float32(x[6, :20])]
    for number, item in enumerate(items):
        tifffile.imwrite(tmp_path / f"{number}.tif", item)
    with pytest.warns(UserWarning, match="1 skipped, such as 3.tif"):
        together = lapdae.denoise(model, tmp_path)
    assert len(together) == 6
    for name, values in together.items():
        [alone] = lapdae.denoise(model, tmp_path / name).values()
        np.testing.assert_allclose(values, alone, atol=1 if values.dtype == np.uint16 else 1e-5, rtol=0)


def test_tiles_leave_no_seams(denoiser, monkeypatch):
    x = noisy(waves(1, (301, 267)))
    whole = lapdae.denoise(denoiser, x)
    monkeypatch.setitem(restoring._POSITIONS, 2, 64)
    np.testing.assert_allclose(lapdae.denoise(denoiser, x), whole, atol=1e-6)


@pytest.mark.parametrize("units", [lambda x: x * 4000 - 1000, lambda x: x * 1e-6])
def test_results_are_in_the_inputs_units_and_gaps_stay(units):
    clean, x = waves(4, (60,), seed=2), noisy(waves(4, (60,), seed=2))
    x[0, 5] = np.nan
    result = lapdae.denoise(trained(units(waves(40, (60,)))), units(x))
    assert np.array_equal(np.isnan(result), np.isnan(x))
    assert np.nanstd(result - units(clean)) < 0.7 * np.nanstd(units(x) - units(clean))


def test_files_come_back_in_their_own_format_and_depth(run, denoiser, tmp_path):
    clean = np.moveaxis(waves(3, (40, 50), seed=2), 0, -1)
    x, folder = noisy(clean).clip(0, 1), tmp_path / "in"
    (folder / "sub").mkdir(parents=True)
    eight, sixteen = np.rint(x * 255).astype(np.uint8), np.rint(x * 65535).astype(np.uint16)
    for name in ("a.png", "sub/b.JPG", "c.bmp", "d.webp"):
        Image.fromarray(eight).save(folder / name, quality=98, subsampling=0)
    (folder / "e.png").write_bytes(imagecodecs.png_encode(sixteen))
    tifffile.imwrite(folder / "f.tif", sixteen[..., 0], resolution=(300, 300))
    tifffile.imwrite(folder / "g.tif", np.moveaxis(x, -1, 0).astype(np.float32), photometric="minisblack")
    (folder / "bad.png").touch()
    denoiser.save(tmp_path / "m")
    result = run("denoise", tmp_path / "m", folder, "--out", tmp_path / "out")[1]
    before, after = read_all(folder), read_all(tmp_path / "out")
    assert (result["count"], result["skipped"][0]["name"], after.names) == (7, "bad.png", before.names)
    for name, old, new in zip(after.names, before.values, after.values, strict=True):
        full = np.iinfo(old.dtype).max if old.dtype.kind == "u" else 1
        assert (new.shape, new.dtype) == (old.shape, old.dtype)
        assert np.std(new / full - np.moveaxis(clean, -1, 0)[: len(new)]) < 0.045, name
    with Image.open(tmp_path / "out" / "sub" / "b.JPG") as jpeg, tifffile.TiffFile(tmp_path / "out" / "f.tif") as tiff:
        assert (jpeg.format, tiff.pages.first.resolution) == ("JPEG", (300, 300))
    assert "--force" in run("denoise", tmp_path / "m", folder, "--out", tmp_path / "out")[1]["error"]
    assert "never written to" in run("denoise", tmp_path / "m", folder, "--out", folder, "--force")[1]["error"]


def test_a_listing_never_writes_outside_the_folder(denoiser, tmp_path):
    (tmp_path / "lists").mkdir()
    np.save(tmp_path / "a.npy", noisy(waves(1, (20, 30))[0]))
    (tmp_path / "lists" / "l.csv").write_text("path\n../a.npy\n")
    lapdae.denoise(denoiser, tmp_path / "lists" / "l.csv", out=tmp_path / "out")
    assert np.load(tmp_path / "out" / "a.npy").shape == (20, 30)


def test_tables_and_arrays_of_series_are_written_back(tmp_path):
    x = noisy(waves(6, (60,)))
    model = trained(x, steps=5)
    np.savetxt(tmp_path / "a.tsv", np.c_[np.arange(6) % 2, x], delimiter="\t")
    np.save(tmp_path / "a.npy", x)
    for name in ("a.tsv", "a.npy"):
        lapdae.denoise(model, tmp_path / name, out=tmp_path / "out")
        np.testing.assert_allclose(read_all(tmp_path / "out" / name).values, lapdae.denoise(model, x)[:, None])
    assert read_all(tmp_path / "out" / "a.tsv").labels == ["0", "1"] * 3


def test_a_table_keeps_every_cell_but_its_values(tmp_path):
    x = noisy(waves(6, (60,)))
    model = trained(x, steps=5)
    expected = lapdae.denoise(model, x)

    def restored(rows, name):
        (path := tmp_path / "in" / name).parent.mkdir(exist_ok=True)
        path.write_text("\n".join(";".join(map(str, row)).replace(".", ",") for row in rows))
        lapdae.denoise(model, path if name == "rows.csv" else path.parent, out=tmp_path / "out")
        return [line.replace(",", ".").split(";") for line in (tmp_path / "out" / name).read_text().splitlines()]

    moments = [["time", "pressure", "note"], *([step, x[0, step], "=ok"] for step in reversed(range(60)))]
    header, *rows = restored(moments, "recording.csv")
    assert (header, rows[0][::2]) == (moments[0], ["59", "'=ok"])
    np.testing.assert_allclose([float(row[1]) for row in rows], expected[0, ::-1])

    series = [["id", *(f"{400 + at}nm" for at in range(60))], *([f"s{at}", *row] for at, row in enumerate(x))]
    series[2][5] = "spoilt"
    header, *rows = restored(series, "rows.csv")
    assert (header, rows.pop(1), rows[-1][0]) == (series[0], list(map(str, series[2])), "s5")
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), np.delete(expected, 1, 0))


def test_a_stack_keeps_its_axes_and_calibration_and_an_animation_is_named(denoiser, tmp_path):
    stack, calibration = noisy(waves(20, (20, 20))).astype(np.float32), {"unit": "um", "spacing": 2.5}
    (folder := tmp_path / "in").mkdir()
    tifffile.imwrite(folder / "a.tif", stack, imagej=True, metadata={"axes": "ZYX", **calibration})
    first, second = (Image.fromarray(picture) for picture in stripes(2)[0])
    first.save(folder / "b.gif", save_all=True, append_images=[second])
    assert "animation" in lapdae.denoise(denoiser, folder, out=tmp_path / "out")["skipped"][0]["reason"]
    with tifffile.TiffFile(tmp_path / "out" / "a.tif") as file:
        assert (file.series[0].axes, calibration.items() <= file.imagej_metadata.items()) == ("ZYX", True)
        np.testing.assert_allclose(file.asarray(), lapdae.denoise(denoiser, stack), atol=1e-6)


def test_one_bright_spot_sets_the_depth_of_the_whole_picture(monkeypatch):
    model = trained((255 * waves(8, (48, 48))).astype(np.uint8), steps=20)
    x = (3000 * noisy(waves(1, (300, 300)))).clip(0, 4000).astype(np.uint16)
    x[0, 0, 0] = 60000
    whole = lapdae.denoise(model, x)
    monkeypatch.setitem(restoring._POSITIONS, 2, 64)
    np.testing.assert_allclose(lapdae.denoise(model, x).astype(int), whole, atol=1)


def test_rows_that_are_left_as_they_were_are_warned_of(denoiser):
    x = noisy(waves(3, (20, 20)))
    x[1] *= 255
    with pytest.warns(UserWarning, match="1 skipped"):
        assert np.array_equal(lapdae.denoise(denoiser, x)[1], x[1])


@pytest.mark.parametrize("name", SMALL)
def test_any_model_gives_its_reconstruction(small, name):
    x = stripes(8)[0]
    model = lapdae.pretrain(x, recipe=small[name])
    settings = model.description.preprocessing
    direct = model.networks.restore(model.reader(x).read(range(8)).x).movedim(1, -1).detach().numpy()
    expected = (255 * (direct * settings.span + settings.low)).clip(0, 255)
    np.testing.assert_allclose(lapdae.denoise(model, x), expected, atol=0.51)
    assert lapdae.denoise(model, stripes(1, (33, 47))[0]).shape == (1, 33, 47, 3)


def test_sound_is_refused_with_the_reason(small, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 30000), 8000)
    with pytest.raises(LapdaeError, match="as arrays"):
        lapdae.denoise(lapdae.pretrain(tmp_path, recipe=small["stack"]), tmp_path, out=tmp_path / "out")
