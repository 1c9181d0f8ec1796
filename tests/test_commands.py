import csv
import subprocess
import sys

import numpy as np
import pytest
from conftest import stripes, write_folder
from PIL import Image

import lapdae
from lapdae.cli.app import main

AWKWARD = ["a,b.png", 'q"x.png', "l'église #1 & 2.png", "=1+1.png", "<b>.png", "[red]x.png"]


def read_table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_the_main_job(run, small, tmp_path):
    train, test = write_folder(tmp_path / "train", *stripes(30)), write_folder(tmp_path / "test", *stripes(10, seed=1))
    model, classifier = tmp_path / "model.safetensors", tmp_path / "new" / "classifier.safetensors"
    status, result, _ = run("pretrain", train, "--out", model, "--recipe", small["stack"], "--seed", 1)
    assert (status, result["count"], result["skipped"]) == (0, 30, [])

    assert run("embed", model, test, "--out", tmp_path / "e.npz")[1]["count"] == 10
    saved = np.load(tmp_path / "e.npz")
    assert (saved["embeddings"].dtype, saved["names"][0]) == (np.float32, "across/000.png")
    assert np.array_equal(saved["embeddings"], lapdae.load(model).embed(test))
    assert run("embed", model, test, "--out", tmp_path / "l.npz", "--layer", "stage1")[1]["dimensions"] == 32 * 4

    result = run("probe", model, train, "--test", test, "--labels", 12, "--out", classifier)[1]
    assert (result["accuracy"], result["knn_accuracy"], result["count"]) == (1, 1, 12)
    run("predict", classifier, test, "--out", tmp_path / "p.csv")
    header, *rows = read_table(tmp_path / "p.csv")
    assert header == ["name", "label", "confidence"]
    assert [label for _, label, _ in rows] == ["across"] * 5 + ["down"] * 5


def test_results_read_well_without_json(small, tmp_path, capsys):
    folder, model = write_folder(tmp_path / "train", *stripes(20)), str(tmp_path / "m")
    (folder / "down" / "\x1b[2J.png").touch()
    main(["pretrain", str(folder), "--out", model, "--recipe", str(small["stack"])])
    main(["probe", model, str(folder)])
    out, err = capsys.readouterr()
    assert "copying the input" in out
    assert "4 items held out of TRAIN" in out
    assert "100.00% (95% interval: 51.0% to 100.0%; always guessing the commonest class: 50%)" in out
    assert "across       2       0\ndown         0       2" in out
    assert r"Skipped down/\x1b[2J.png: the file is empty" in err


def test_names_and_labels_stay_text(run, model, tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    x, y = stripes(6)
    for name, pixels in zip(AWKWARD, x, strict=True):
        Image.fromarray(pixels).save(folder / name)
    lapdae.probe(model, (x, np.array(["=SUM(A1)", "-1"])[y]), out=tmp_path / "m")
    for command, out in [("embed", "e.npz"), ("embed", "e.csv"), ("predict", "p.csv")]:
        run(command, tmp_path / "m", folder, "--out", tmp_path / out)
    saved, rows = np.load(tmp_path / "e.npz"), read_table(tmp_path / "e.csv")[1:]
    assert saved["names"].tolist() == sorted(AWKWARD)
    assert [row[0] for row in rows] == [name.replace("=", "./=") for name in sorted(AWKWARD)]
    assert np.array_equal(np.array([row[1:] for row in rows], np.float32), saved["embeddings"])
    assert {row[1] for row in read_table(tmp_path / "p.csv")[1:]} == {"'=SUM(A1)", "-1"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pretrain missing --out m", "missing does not exist"),
        ("pretrain empty --out m", "Nothing to read in empty"),
        ("pretrain broken --out m", "a.png: the file is empty"),
        ("pretrain mnist:valid --out m", "mnist:train or mnist:test"),
        ("pretrain x.npz", "--out"),
        ("pretrain x.npz --out m --sed 1", "--sed"),
        ("pretrain x.npz --out m --minutes 0", "above 0"),
        ("pretrain x.npz --out m --recipe stak", "Did you mean 'stack'"),
        (
            "pretrain x.npz --out m --recipe key.toml",
            "Unknown key 'learning_rat' in key.toml. Did you mean 'learning_rate'",
        ),
        ("pretrain x.npz --out m --recipe inner.toml", "Did you mean 'filters'"),
        ("pretrain x.npz --out m --recipe value.toml", "Bad value for batch"),
        ("pretrain x.npz --out m --recipe x.npz", "not a UTF-8 TOML file"),
        ("pretrain x.npz --out key.toml", "--force"),
        ("pretrain x.npz --out x.npz --force", "never written to"),
        ("pretrain broken --out broken/a.png --force", "never written to"),
        ("pretrain x.npz --out x.npz/m", "not a writable folder"),
        ("pretrain x.npz --out empty", "is a folder"),
        ("embed x.npz x.npz --out e.npz", "x.npz is not a lapdae model"),
        ("embed missing x.npz --out e.npz", "The model missing does not exist"),
        ("embed model x.npz --out e.txt", ".npz or .csv"),
        ("embed model x.npz --out e.npz --layer top", "stage1, stage2"),
        ("embed model other.npz --out e.npz", "no array named x (it has images)"),
        ("probe model x.npz", "no labels"),
        ("predict model x.npz --out p.csv", "no classes"),
        ("pretrain x.npz --out m --tile 3", "at least 8"),
        ("inspect broken", "a.png: the file is empty"),
        ("inspect empty:train", "no JPEGImages folder"),
        ("inspect broken --out broken/a.png --force", "never written to"),
        ("pretrian x.npz", "pretrain"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(run, model_file, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "a.png").touch()
    (tmp_path / "model").symlink_to(model_file)
    np.savez("x.npz", x=stripes(4)[0])
    np.savez("other.npz", images=stripes(4)[0])
    (tmp_path / "key.toml").write_text("\ufefflearning_rat = 0.1\r\n", encoding="utf-8")
    (tmp_path / "inner.toml").write_text("[[stages]]\nfilter = 8")
    (tmp_path / "value.toml").write_text("batch = 0")
    before = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
    status, result, err = run(*command.split())
    assert (status, err.count("\n")) == (2, 1)
    assert message in err
    assert message in result["error"]
    assert {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()} == before


def test_force_replaces_an_output(run, model_file, tmp_path):
    np.save(tmp_path / "x.npy", stripes(3)[0])
    (tmp_path / "e.npz").write_text("old")
    assert run("embed", model_file, tmp_path / "x.npy", "--out", tmp_path / "e.npz", "--force")[0] == 0
    assert np.load(tmp_path / "e.npz")["names"].tolist() == ["0", "1", "2"]


def test_help_does_not_import_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "lapdae", "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert "pretrain" in done.stdout
    assert "torch" not in done.stderr


def test_the_demo_beats_raw_pixels_and_leaves_a_picture(run, tmp_path):
    result = run("demo", "--out", tmp_path)[1]
    assert result["accuracy"] > max(0.9, result["accuracies"]["Raw pixels"] + 0.1)
    with Image.open(result["picture"]) as picture:
        assert np.asarray(picture.convert("L")).std() > 30
    assert "Unseen digits" in (tmp_path / "report.html").read_text("utf-8")
    assert lapdae.load(result["model"]).description.preprocessing.size == (28, 28)
