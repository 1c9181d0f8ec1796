import re
from pathlib import Path

import numpy as np
from conftest import read_all, stripes, write_folder
from PIL import Image

import lapdae
from lapdae.jobs.pretrain import pretrain

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_python_examples_run(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(pretrain.__wrapped__.__kwdefaults__, "recipe", small["stack"])
    for seed, folder in enumerate(["scans", "labelled", "new"]):
        write_folder(tmp_path / folder, *stripes(20, seed=seed))
    names = {}
    exec("\n".join(blocks("docs/python.md", "python")), names)
    assert names["predictions"].labels == ["across"] * 10 + ["down"] * 10


def test_the_example_recipe_loads(tmp_path):
    (tmp_path / "r.toml").write_text(blocks("docs/recipes.md", "toml")[1])
    recipe = lapdae.load_recipe(tmp_path / "r.toml")
    assert (recipe.steps, [noise.kind for noise in recipe.noise]) == ((500,), ["gaussian", "spike"])


def test_the_example_tables_read_as_described(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in ("a", "b"):
        Image.fromarray(stripes(1)[0][0]).save(tmp_path / "scans" / f"{name}.tif")
    reads = []
    for text in blocks("docs/tables.md", "csv"):
        (tmp_path / "table.csv").write_text(text)
        reads.append(read_all(tmp_path / "table.csv"))
    listing, rows, recording = reads
    assert (listing.names, listing.labels) == (["scans/a.tif", "scans/b.tif"], ["healthy", "cracked"])
    assert (rows.labels, rows.values[1].shape) == (["1", "2"], (1, 6))
    np.testing.assert_array_equal(recording.values, [[[1.5, 1.7, np.nan, 1.6], [980, np.nan, np.nan, 978]]])
