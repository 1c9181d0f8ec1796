import csv
import shutil

import numpy as np
import pytest
import torch
from conftest import SMALL, same_weights, shapes, stripes, write_boxes, write_folder
from PIL import Image

import lapdae
from lapdae import LapdaeError
from lapdae.methods.tuning import with_repeats


def corners(count, seed=0):
    """Whether two marks in opposite corners have the same colour: no sum of local features can tell."""
    random = np.random.default_rng(seed)
    x, marks = random.normal(120, 10, (count, 20, 20, 3)), random.integers(2, size=(count, 2))
    for pixels, (first, second) in zip(x, marks, strict=True):
        pixels[2:7, 2:7, first] += 110
        pixels[13:18, 13:18, second] += 110
    return x.clip(0, 255).astype(np.uint8), (marks[:, 0] == marks[:, 1]).astype(int)


def moved(tuned):
    """Whether the copy of the encoder differs from the pretrained one, statistics included."""
    layers = tuned.networks.tuned.trunk.stem.layers
    original = tuned.networks.encoder.stages[0].module if hasattr(layers, "coder") else tuned.networks.encoder
    pairs = zip(layers.state_dict().values(), original.state_dict().values(), strict=True)
    return not all(torch.equal(*pair) for pair in pairs)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("encoder", ["frozen", "trained"])
def test_every_recipe_is_fine_tuned_and_saved(small, name, encoder, tmp_path):
    pretrained, (x, y) = lapdae.pretrain(stripes(16)[0], recipe=small[name]), stripes(20, seed=2)
    before = pretrained.digest()
    tuned = lapdae.finetune(pretrained, stripes(40), test=(x, y), encoder=encoder, steps=12, out=tmp_path / "m")
    assert moved(tuned) == (encoder == "trained")
    assert pretrained.digest() == before
    predictions = lapdae.load(tmp_path / "m").predict(x)
    assert np.array_equal(predictions.confidence, tuned.predict(x).confidence)
    assert np.mean(np.array(predictions.labels) == y.astype(str)) == tuned.summary["accuracy"]
    assert tuned.summary["accuracy"] >= (0.7 if name == "denoiser" else 0.9)  # whose maps pool to little


@pytest.mark.parametrize(("size", "channels"), [((60,), 2), ((9, 12, 10), 1), ((33, 47), 3)])
def test_the_network_alone_learns_any_rank(small, size, channels):
    x, y = stripes(60, size, channels)
    pretrained = lapdae.pretrain(x[:40], recipe=small["stack"])
    summary = lapdae.finetune(pretrained, (x[:40], y[:40]), test=(x[40:], y[40:]), from_scratch=True, steps=25).summary
    assert (summary["accuracy"] >= 0.9, summary["probe_accuracy"]) == (True, None)


def test_it_learns_what_the_probe_cannot(small):
    pretrained = lapdae.pretrain(corners(64)[0], recipe=lapdae.load_recipe(small["cae"]).changed(widths=(8, 8), grid=1))
    summary = lapdae.finetune(pretrained, corners(200), test=corners(100, 1), steps=120).summary
    assert summary["accuracy"] > 0.95 > summary["probe_accuracy"] + 0.1


def test_where_training_gains_nothing_the_answers_are_the_probes(model):
    x, y = stripes(150)
    y[::5] = 1 - y[::5]
    tuned = lapdae.finetune(model, (x[:100], y[:100]), test=(x[100:], y[100:]), labels=60, steps=2, seed=4)
    probe = lapdae.probe(model, (x[:100], y[:100]), test=(x[100:], y[100:]), labels=60, seed=4)
    assert tuned.summary["weights"] == {"probe": 1, "network": 0}
    np.testing.assert_allclose(tuned.predict(x).confidence, probe.predict(x).confidence, atol=1e-6)


@pytest.mark.parametrize("head", ["linear", "masci"])
def test_the_papers_heads_train_without_a_probe(small, head):
    pretrained = lapdae.pretrain(stripes(16)[0], recipe=small["cae"])
    tuned = lapdae.finetune(pretrained, stripes(60), test=stripes(20, seed=1), head=head, steps=100)
    assert (tuned.summary["accuracy"], tuned.networks.head) == (1, None)


def test_frozen_layers_keep_their_batch_statistics(small):
    recipe = lapdae.load_recipe(small["lapdae"]).changed(backbone="test_resnet", steps=2)
    pretrained = lapdae.pretrain(stripes(8, (32, 32))[0], recipe=recipe)
    assert not moved(lapdae.finetune(pretrained, stripes(20, (32, 32)), encoder="frozen", steps=3))


def test_the_test_set_changes_nothing_but_the_score(model):
    x, y = stripes(20, seed=2)
    right, wrong = (lapdae.finetune(model, stripes(40), test=(x, truth), steps=5) for truth in (y, 1 - y))
    assert same_weights(right, wrong)
    assert (right.summary["confusion"], wrong.summary["confusion"]) == ([[10, 0], [0, 10]], [[0, 10], [10, 0]])


def test_confidence_is_about_the_chance_of_being_right_even_after_learning_by_heart(model):
    (x, y), random = stripes(900), np.random.default_rng(5)
    y = np.where(random.random(900) < 0.25, 1 - y, y)
    tuned = lapdae.finetune(model, (x[:400], y[:400]), test=(x[400:], y[400:]), from_scratch=True, steps=60)
    assert tuned.predict(x[400:]).confidence.mean() == pytest.approx(tuned.summary["accuracy"], abs=0.08)


def test_a_rare_class_is_learned_and_has_its_own_figures(model):
    x, y = stripes(200)
    rows = [*range(0, 200, 2), 1, 3, 5, 7]
    summary = lapdae.finetune(model, (x[rows], y[rows]), test=stripes(30, seed=1), steps=15).summary
    assert summary["per_class"]["1"] == {"count": 15, "precision": 1, "recall": 1, "iou": 1}
    assert with_repeats(range(101), {row: row == 100 for row in range(101)}).count(100) == 10


def test_balanced_finds_a_rare_class_that_is_never_the_likelier(model):
    (x, y), random = stripes(500), np.random.default_rng(5)
    rare = (y == 1) & (random.random(500) < 0.25)
    usual, even = (
        lapdae.finetune(model, (x[:400], rare[:400]), test=(x[400:], rare[400:]), steps=3, balanced=balanced).summary
        for balanced in (False, True)
    )
    assert usual["accuracy"] > even["accuracy"]
    assert even["per_class"]["True"]["recall"] > usual["per_class"]["True"]["recall"] + 0.3


def test_classes_are_matched_by_name_and_a_class_of_one_is_kept(model, tmp_path):
    x, y = stripes(41)
    train = write_folder(tmp_path / "train", x[:30], y[:30])
    write_folder(train, x[40:] // 4, [0], classes=["a lone one"])
    test = write_folder(tmp_path / "test", x[30:40], y[30:40], classes=["never seen", "down"])
    summary = lapdae.finetune(model, train, test=test, steps=3).summary
    assert (summary["accuracy"], summary["unknown_classes"]) == (0.5, ["never seen"])
    assert summary["classes"] == ["a lone one", "across", "down"]


@pytest.mark.parametrize(("job", "options"), [("probe", {}), ("finetune", {"steps": 2})])
class TestCopies:
    def test_in_the_test_set_are_reported(self, model, job, options, tmp_path):
        train, test = (write_folder(tmp_path / str(seed), *stripes(12, seed=seed)) for seed in range(2))
        shutil.copy(train / "down" / "003.png", test / "down" / "again.png")
        summary = getattr(lapdae, job)(model, train, test=test, **options).summary
        assert summary["copies_of_training_items"] == ["down/again.png"]

    @pytest.mark.parametrize("labels", [None, 100])
    def test_stay_on_one_side_of_a_split(self, model, job, options, labels):
        random = np.random.default_rng(0)
        x, y = random.integers(255, size=(60, 20, 20, 3), dtype=np.uint8), random.integers(4, size=60)
        summary = getattr(lapdae, job)(model, (x.repeat(4, 0), y.repeat(4)), labels=labels, **options).summary
        assert (summary["scored_on"], summary["accuracy"] < 0.6) == ("held-out", True)  # a leak would give nearly 1


def test_a_label_for_a_missing_file_is_named(model, tmp_path):
    write_folder(tmp_path, *stripes(10))
    rows = [f"{file.relative_to(tmp_path)},{file.parent.name}" for file in tmp_path.glob("*/*.png")]
    (tmp_path / "list.csv").write_text("\n".join(["path,label", *rows, "down/gone.png,down"]))
    assert [item["name"] for item in lapdae.finetune(model, tmp_path / "list.csv", steps=2).summary["skipped"]] == [
        "down/gone.png"
    ]


def test_several_labels_an_item(model, run, model_file, tmp_path):
    train, test = write_boxes(tmp_path / "train", shapes(40)), write_boxes(tmp_path / "test", shapes(6, seed=1))
    status, summary, _ = run(
        "finetune", model_file, train, "--test", test, "--task", "multilabel", "--steps", 40, "--out", tmp_path / "m"
    )
    assert (status, summary["map"], summary["map_11_point"], summary["per_class"]["blue"]["count"]) == (0, 1, 1, 3)
    assert run("predict", tmp_path / "m", test, "--out", tmp_path / "p.csv")[1]["count"] == 6
    with (tmp_path / "p.csv").open() as file:
        found = {(row["name"][-6:-4], row["label"]) for row in csv.DictReader(file)}
    assert found == {(f"{at:02}", name) for at in range(6) for name in ["red", "blue"][: 1 + at % 2]}


def test_an_exported_classifier_gives_the_fine_tuned_answers(model, tmp_path):
    x, y = stripes(30)
    tuned = lapdae.finetune(model, (x, y), from_scratch=True, steps=5)
    assert np.abs(tuned.embed(x) @ model.embed(x).T).diagonal().min() > 0.5  # the pretrained embedding stays
    lapdae.export(tuned, out=tmp_path / "m.pt2")
    chances = torch.export.load(tmp_path / "m.pt2").module()(torch.from_numpy(x).permute(0, 3, 1, 2))[1]
    np.testing.assert_allclose(chances.amax(1).detach(), tuned.predict(x).confidence, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "segment"}, "no labels for --task segment"),
        ({"task": "sort"}, "Unknown task"),
        ({"steps": 0}, "--steps"),
        ({"encoder": "thawed"}, "frozen or trained"),
        ({"labels": 1}, "from 2"),
        ({"resume": True}, "same `out`"),
    ],
)
def test_mistakes_are_explained(model, options, message):
    with pytest.raises(LapdaeError, match=message):
        lapdae.finetune(model, stripes(8), **options)


def test_the_command_says_what_it_held_out_and_shows_the_confusion(model_file, tmp_path, capsys):
    train = write_folder(tmp_path / "train", *stripes(20))
    lapdae.cli.app.main(["finetune", str(model_file), str(train), "--steps", "2", "--out", str(tmp_path / "m")])
    text = capsys.readouterr().out
    assert "4 items held out of TRAIN" in text
    assert [line.split() for line in text.splitlines()[-2:]] == [["across", "2", "0"], ["down", "0", "2"]]


def test_compare_gives_a_table_a_plot_and_a_verdict(run, model_file, tmp_path):
    train = write_folder(tmp_path / "train", *stripes(100))
    status, summary, _ = run(
        "compare", model_file, train, "--labels", 20, "--seeds", 2, "--minutes", 0.02, "--out", tmp_path / "c.png"
    )
    rows = {(row["method"], row["labels"]): row for row in summary["results"]}
    methods = ["This model", "Raw pixels", "Untrained encoder", "Supervised from scratch"]
    assert (status, list(rows)) == (0, [(method, count) for method in methods for count in (2, 4, 20)])
    assert rows["This model", 20]["accuracy"] == 1 > rows["Raw pixels", 20]["accuracy"] + 0.1
    assert summary["verdict"].startswith("Pretraining")
    assert Image.open(tmp_path / "c.png").width > 500


def test_compare_says_when_pretraining_lost(model):
    blind = lapdae.Model.untrained(model.description)
    blind.networks.encoder.stages[0].module.threshold.fill_(9)  # above every response
    summary = lapdae.compare(blind, stripes(60), test=stripes(80, seed=1), labels=40, minutes=0.01)
    assert (summary["outcome"], summary["verdict"][:17]) == ("lost", "Pretraining lost.")
