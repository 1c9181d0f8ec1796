"""The manual, followed as a reader would: each page's examples run in order, in a folder of tiny data."""

import csv
import inspect
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import read_all, shapes, stripes, write_folder, write_masks
from PIL import Image
from torch.distributed.run import get_args_parser

import lapdae
from lapdae.cli.app import app, main
from lapdae.data.builtin import HOMES

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
RESULTS = sorted(f"docs/reproduced/{page.name}" for page in (ROOT / "docs/reproduced").glob("*.md"))
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
NEW_LABELS = ["across"] * 3 + ["down"] * 3
BRIEFLY = {"compare": ["--minutes", "0.002", "--labels", "2", "--seeds", "2"], "finetune": ["--steps", "12"]}


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return [text for found, text in FENCED.findall(text_of(page)) if found == language]


def lines_of(block):
    return [words for line in block.replace("\\\n", " ").splitlines() if (words := shlex.split(line, comments=True))]


def rows_of(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def is_picture(path):
    with Image.open(path) as picture:
        return np.asarray(picture).std() > 0


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """What the manual's examples name."""
    root = tmp_path_factory.mktemp("examples")
    for seed, (folder, count) in enumerate({"scans": 20, "labelled": 20, "checked": 10, "new": 6}.items()):
        write_folder(root / folder, *stripes(count, seed=seed))
    write_folder(root / "slides", *stripes(2, (64, 96)))
    write_masks(root / "masked", shapes(10, (24, 32)))
    Image.fromarray(stripes(1, seed=9)[0][0]).save(root / "odd-one.tif")
    np.save(root / "bands.npy", stripes(4, channels=13)[0].transpose(0, 3, 1, 2))
    return root


@pytest.fixture
def desk(examples, small, tmp_path, monkeypatch):
    """A working folder of the examples, where recipes are tiny and a published model is a tiny untrained one."""
    import timm

    def tiny(recipe, kind):
        if recipe in small:
            return lapdae.load_recipe(small[recipe], kind)
        asked = lapdae.load_recipe(recipe, kind)
        if asked.method == "stack":
            return asked.changed(stages=tiny("stack", kind).stages, patches=4000)
        return asked.changed(widths=[8] * len(asked.widths), steps=min(6, *asked.steps), compact={"dimensions": 8})

    create = timm.create_model
    monkeypatch.setattr("lapdae.jobs.pretrain.load_recipe", tiny)
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: create("test_resnet", **more))
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "desk"))


def check_result(command, given, result):
    """What a reader would expect of `command`, whose parsed arguments are `given`."""
    out = given.get("out")
    assert not result.get("skipped")
    assert out is None or out.exists()
    match command:
        case "inspect":
            assert result["shape"] == [13 if given.get("axes") else 3, 20, 20]
            assert is_picture(result["sheet"])
        case "pretrain":
            model = lapdae.load(out)
            assert model.description.preprocessing.tile == given.get("tile")
            assert len(np.unique(model.embed(given["data"]), axis=0)) == result["count"] > 2
            if (recipe := given.get("recipe", "")).endswith(".toml"):
                assert model.recipe.noise == lapdae.load_recipe(recipe).noise
        case "probe" | "finetune" if "miou" not in result:
            assert result["accuracy"] == 1
            assert lapdae.load(out).classes == ("across", "down")
        case "finetune":
            assert result["miou"] > 0.5
        case "predict":
            assert [row["label"] for row in rows_of(out)] == NEW_LABELS
        case "compare":
            assert result["accuracy"] == 1
            assert len({row["method"] for row in result["results"]}) == 4 + ("timm" in given)
            assert is_picture(result["plot"])
        case "embed" if out.suffix == ".npz":
            np.testing.assert_allclose(np.linalg.norm(np.load(out)["embeddings"], axis=1), np.ones(20), atol=1e-4)
        case "embed":
            rows = rows_of(out)
            assert (len(rows), len(rows[0]) - 1) == (result["count"], result["dimensions"])
            assert ("#y=0,x=0" in rows[0]["name"]) == (given["data"] == "slides/")
        case "search":
            assert len(result["results"]) == given.get("k", 10)
            assert "query" not in given or result["results"][0]["name"].startswith("across/")
            assert is_picture(result["sheet"])
        case "report":
            assert result["count"] == 20
            assert "across/000.png" in out.read_text(encoding="utf-8")
        case "denoise":
            assert read_all(out).names == read_all(given["data"]).names
        case "export":
            names = {"x": (x := stripes(3)[0]).transpose(0, 3, 1, 2)}
            exec(result["code"], names)
            np.testing.assert_allclose(names["embeddings"].detach(), lapdae.load(given["model"]).embed(x), atol=2e-3)
        case "reproduce":
            assert result["targets"]
        case _:
            pytest.fail(f"Say here what an example of `{command}` should give.")


def check_names(names, block):
    """What a Python example should have left behind. Each must leave one of these, or print."""
    checks = {
        "vectors": lambda vectors: vectors.shape == (20, 16) and vectors.dtype == np.float32,
        "predictions": lambda predictions: predictions.labels == NEW_LABELS,
        "index": lambda index: all(m.query.split("/")[0] == m.name.split("/")[0] for m in index.search("new/", k=1)),
        "warped": lambda warped: warped.shape == names["x"].shape and not torch.equal(names["noisy"], names["x"]),
    }
    made = [name for name in checks if re.search(f"^{name} = ", block, re.MULTILINE)]
    assert made or "print(" in block
    assert [name for name in made if not checks[name](names[name])] == []


def parsed(arguments):
    _, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
    return bound.arguments


def brief(arguments):
    """With the options that make a command short, in place of any that say how long it takes."""
    lengths = [at for at, word in enumerate(arguments) if word in ("--minutes", "--steps", "--labels", "--seeds")]
    kept = [word for at, word in enumerate(arguments) if at not in lengths and at - 1 not in lengths]
    return kept + BRIEFLY.get(arguments[0], [])


def runs_here(words):
    needs_a_set = any(word.partition(":")[0] in HOMES for word in words)
    return words[0] == "lapdae" and not needs_a_set and not (words[1] == "reproduce" and words[2:])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh") or blocks(page, "python")])
def test_the_examples_run(page, desk, model_file, run, capsys):
    if "--out model.safetensors" not in "".join(blocks(page, "sh")):
        shutil.copy(model_file, "model.safetensors")
    names, arguments = {}, []
    for language, block in FENCED.findall(text_of(page)):
        if language == "sh":
            for words in filter(runs_here, lines_of(block)):
                command, given = words[1], parsed(words[1:])
                arguments = brief(words[1:])
                status, result, messages = run(*arguments)
                assert status == 0, f"{shlex.join(words)}: {messages}"
                check_result(command, given, result)
        elif language == "python":
            exec(block, names)
            check_names(names, block)
            printed = capsys.readouterr().out
            assert bool(printed) == ("print(" in block)
            assert "nan" not in printed  # how scikit-learn reports a fold that failed
        elif language == "toml":
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block, encoding="utf-8")
        elif language == "text" and arguments:
            main([*arguments, "--force"])
            shown, printed = (re.findall(r"^(.+?)  ", text, re.MULTILINE) for text in (block, capsys.readouterr().out))
            assert shown == [title for title in printed if title in shown]


def test_the_lines_that_cannot_run_here_are_well_formed():
    lines = [words for page in PAGES for block in blocks(page, "sh") for words in lines_of(block)]
    for words in lines:
        if "lapdae" in words:
            given = parsed(words[words.index("lapdae") + 1 :])
            assert given.get("name") in (None, *lapdae.reproduce()["targets"])
        if words[0] == "torchrun":
            launch = get_args_parser().parse_args(words[1:])
            assert (launch.module, launch.training_script) == (True, "lapdae")
    assert any(words[0] == "torchrun" for words in lines)


def test_the_make_targets_and_extras_exist():
    manual = "\n".join(map(text_of, PAGES))
    assert set(re.findall(r"`make (\w+)", manual)) <= set(re.findall(r"^(\w+):", text_of("Makefile"), re.MULTILINE))
    extras = tomllib.loads(text_of("pyproject.toml"))["project"]["optional-dependencies"]
    assert set(re.findall(r"(?:lapdae|\"\.)\[(\w+)\]", manual)) <= set(extras)


def test_every_option_is_in_the_manual():
    manual = "\n".join(map(text_of, PAGES))
    commands = [app[name].default_command for name in app if not name.startswith("-")]
    options = [each for command in commands for each in inspect.signature(command).parameters.values()]
    flags = {f"-{each.name.replace('_', '-')}" for each in options if each.kind is each.KEYWORD_ONLY}
    assert "-from-scratch" in flags
    assert [flag for flag in flags if not re.search(rf"[-` ]{flag}\b", manual)] == []


def anchors_of(path):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", path.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    found = re.findall(r"\]\(([^)\s]+)\)|src=\"([^\"]+)\"", FENCED.sub("", text_of(page)))
    return [link for link in map("".join, found) if "://" not in link]


@pytest.mark.parametrize("page", PAGES + RESULTS)
def test_links_and_anchors_resolve(page):
    def resolves(link):
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    assert [link for link in links_of(page) if not resolves(link)] == []


def test_the_readme_links_every_page():
    assert set(PAGES) - set(links_of("README.md")) == {"README.md"}


def test_every_reproduction_has_published_results():
    assert {f"reproduced/{name}.md" for name in lapdae.reproduce()["targets"]} <= set(links_of("docs/reproduced.md"))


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
