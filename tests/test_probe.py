from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import stripes, write_folder
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import lapdae
from lapdae import LapdaeError
from lapdae.evaluation import probing, ridge
from lapdae.evaluation.neighbours import NeighbourVote, nearest
from lapdae.evaluation.splits import classes_in_turn, hold_out


def blobs(count, dimensions, classes=4):
    random = torch.Generator().manual_seed(0)
    labels = torch.randint(classes, (count,), generator=random)
    centres = torch.randn((classes, dimensions), generator=random) * 2 / dimensions**0.5
    mixing = torch.randn((dimensions, dimensions), generator=random) / torch.arange(1, dimensions + 1)[:, None] ** 0.5
    return 5 + (centres[labels] + torch.randn((count, dimensions), generator=random)) @ mixing, labels


@pytest.mark.parametrize(("count", "dimensions"), [(60, 200), (900, 150)])
def test_the_probe_agrees_with_scikit_learns_ridge(count, dimensions, monkeypatch):
    monkeypatch.setattr(ridge, "PILOT_ITEMS", 100)
    monkeypatch.setattr(ridge, "_PRECONDITIONED", 40)
    monkeypatch.setattr(ridge, "_TOLERANCE", 1e-3)
    x, y = blobs(count, dimensions)
    pilot = ridge.Pilot(x[:100], y[:100], 4)
    rows = pilot.standardised(x).double().numpy()
    expected = Ridge(pilot.penalty).fit(rows, F.one_hot(y).numpy()).predict(rows)
    np.testing.assert_allclose(ridge.fit_ridge(x, y, 4)(x) / pilot.sharpness, expected, atol=0.01)


def test_the_pilots_loss_is_that_of_really_leaving_each_item_out():
    x, y = blobs(80, 40)
    pilot = ridge.Pilot(x, y, 4)

    def loss(penalty):
        rows, targets = pilot.standardised(x).double().numpy(), F.one_hot(y).numpy()
        scores = torch.from_numpy(cross_val_predict(Ridge(penalty), rows, targets, cv=LeaveOneOut()))
        return float(F.cross_entropy(pilot.sharpness * scores, y, label_smoothing=1 / 81))

    assert pilot.loss == pytest.approx(loss(pilot.penalty), rel=1e-3)
    assert pilot.loss < loss(pilot.penalty * 10)


def test_confidence_is_about_the_chance_of_being_right():
    x, y = blobs(3000, 30)
    confidence, guesses = ridge.fit_ridge(x[:1000], y[:1000], 4)(x[1000:]).softmax(1).max(1)
    accuracy = (guesses == y[1000:]).float().mean()
    assert 0.5 < accuracy < 0.95
    assert confidence.mean() == pytest.approx(float(accuracy), abs=0.04)


def test_the_knn_agrees_with_scikit_learn():
    x, y = blobs(500, 10)
    x = F.normalize(x - x.mean(0), dim=1)
    vote = NeighbourVote(x[:400], y[:400], 4)
    theirs = KNeighborsClassifier(vote.k, metric="cosine", weights=lambda distance: np.exp(-distance / 0.1))
    assert vote.k > 1  # an item's own vote would make 1 perfect
    assert vote(x[400:]).tolist() == theirs.fit(x[:400], y[:400]).predict(x[400:]).tolist()


def test_asking_for_more_neighbours_than_items_gives_them_all():
    assert nearest(torch.tensor([[0.6, 0.8]]), torch.eye(2), 10)[1].tolist() == [[1, 0]]


def test_splits_are_balanced_and_stratified():
    labels = dict(enumerate("a" * 50 + "b" * 10 + "c"))
    assert Counter(labels[row] for row in classes_in_turn(list(labels), labels)[:9]) == {"a": 4, "b": 4, "c": 1}
    kept, held = hold_out(list(labels), labels)
    assert sorted(kept + held) == list(labels)
    assert Counter(labels[row] for row in held) == {"a": 10, "b": 2}


def test_the_test_set_changes_nothing_but_the_score(model):
    (x, y), train = stripes(20, seed=2), stripes(40, seed=1)
    right, wrong = lapdae.probe(model, train, test=(x, y)), lapdae.probe(model, train, test=(x, 1 - y))
    assert (right.summary["accuracy"], wrong.summary["accuracy"]) == (1, 0)
    assert (right.summary["knn_accuracy"], wrong.summary["knn_accuracy"]) == (1, 0)
    assert torch.equal(right.networks.head.matrix, wrong.networks.head.matrix)


def test_held_out_scores_do_not_leak(model):
    x = stripes(300)[0]
    summary = lapdae.probe(model, (x, np.random.default_rng(0).integers(0, 4, 300))).summary
    assert (summary["scored_on"], summary["count"], summary["test_count"]) == ("held-out", 300, 60)
    assert summary["accuracy"] < 0.45
    assert summary["knn_accuracy"] < 0.45


def test_items_beyond_the_pilot_are_learned_and_predict_gives_the_same_score(model, monkeypatch):
    monkeypatch.setattr(probing, "PILOT_ITEMS", 16)
    (x, y), (unseen, truth) = stripes(300), stripes(50, seed=1)
    truth[:5] = 1 - truth[:5]
    classifier = lapdae.probe(model, (x, y), test=(unseen, truth))
    assert classifier.summary["count"] == 300
    assert np.mean(np.array(classifier.predict(unseen).labels) == truth.astype(str)) == 0.9
    assert classifier.summary["accuracy"] == 0.9


def test_probing_leaves_the_model_alone(model):
    data = stripes(30)
    before = model.embed(data[0])
    first, second = lapdae.probe(model, data, labels=10), lapdae.probe(model, data, labels=10)
    assert torch.equal(first.networks.head.matrix, second.networks.head.matrix)
    assert np.array_equal(before, model.embed(data[0]))
    assert not model.classes


def test_mirroring_is_refused_when_it_would_merge_classes(small):
    random = np.random.default_rng(0)
    y = np.arange(80) % 2
    slants = [np.sin(np.add.outer(np.arange(20), np.arange(20)) + random.uniform(0, 6.3)) for _ in y]
    x = np.stack([slant[:, ::-1] if label else slant for slant, label in zip(slants, y, strict=True)])
    x += random.normal(0, 0.2, x.shape)
    summary = lapdae.probe(lapdae.pretrain(x, recipe=small["stack"]), (x, y)).summary
    assert (summary["mirror"], summary["accuracy"], summary["knn_accuracy"]) == (False, 1, 1)


def test_mirroring_is_chosen_when_it_helps(model):
    random = np.random.default_rng(0)
    y = np.arange(24) // 2
    x = random.integers(0, 255, (12, 5, 5, 3)).repeat(4, 1).repeat(4, 2).astype(np.uint8)[y]
    x[::2] = x[::2, :, ::-1]
    classifier = lapdae.probe(model, (x, y), test=(x, y))
    assert classifier.summary["mirror"]
    np.testing.assert_allclose(classifier.embed(x[::2]), classifier.embed(x[1::2]), atol=1e-5)


def test_classes_are_matched_by_name(model, tmp_path):
    x, y = stripes(40)
    train = write_folder(tmp_path / "train", x[:30], y[:30])
    test = write_folder(tmp_path / "test", x[31::2], y[31::2])  # only the second class
    assert lapdae.probe(model, train, test=test).summary["accuracy"] == 1
    write_folder(test, x[30::2], y[30::2], classes=["a new one"])
    summary = lapdae.probe(model, train, test=test).summary
    assert (summary["accuracy"], summary["unknown_classes"]) == (0.5, ["a new one"])


def test_bad_files_do_not_use_up_labels(model, tmp_path):
    train = write_folder(tmp_path, *stripes(12))
    for index in range(12):
        (train / "down" / f"empty{index}.png").touch()
    (train / "loose.png").write_bytes((train / "down" / "001.png").read_bytes())
    summary = lapdae.probe(model, train, labels=10).summary
    assert summary["count"] == 10
    assert {"name": "loose.png", "reason": "has no label"} in summary["skipped"]


def test_one_label_a_class_still_gives_a_classifier(model):
    x, y = stripes(2)
    classifier = lapdae.probe(model, (x, y))
    assert classifier.summary["accuracy"] is None
    assert classifier.predict(x).labels == ["0", "1"]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (None, {}, "no labels"),
        ([0] * 6, {}, "only the class '0'"),
        ([0, 1] * 3, {"labels": 1}, "from 2"),
        ([0, 1] * 3, {"labels": 7}, "to 6"),
        ([0, 1] * 2, {}, "6 items but labels"),
        ([0, 1] * 3, {"test": (stripes(2)[0], ["a", "b"])}, "matched by name"),
    ],
)
def test_unusable_labels_are_explained(model, y, options, message):
    with pytest.raises(LapdaeError, match=message):
        lapdae.probe(model, (stripes(6)[0], y), **options)


def test_a_rare_class_is_scored_even_if_the_labels_use_it_up(model):
    x = stripes(110)[0][::2]  # all alike, so the rare class cannot be told from the other
    summary = lapdae.probe(model, (x, np.arange(55) < 10), labels=20).summary
    assert (summary["count"], summary["test_count"]) == (20, 4)


def test_too_little_scratch_space_is_found_before_the_work():
    with pytest.raises(LapdaeError, match="TMPDIR"), ridge.spooling(10**6, 10**12):
        pass
