import re
from pathlib import Path

from conftest import stripes, write_folder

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
    (tmp_path / "r.toml").write_text(blocks("docs/recipes.md", "toml")[0])
    recipe = lapdae.load_recipe(tmp_path / "r.toml")
    assert (recipe.steps, [noise.kind for noise in recipe.noise]) == ((500,), ["gaussian", "spike"])
