import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn import metrics as theirs
from torchvision.ops import box_iou

from lapdae.data.examples import IGNORED, Boxes
from lapdae.evaluation import metrics
from lapdae.evaluation.calibration import blend, fitted_weights
from lapdae.evaluation.verdict import interval, reach, verdict


def ranking(right, wanted):
    return metrics.Ranking(-np.arange(len(right), dtype=float), np.array(right, bool), wanted)


def matched(found, truth, difficult=()):
    """For one class, from boxes as VOC writes them, surest first."""
    found, truth = (torch.tensor(boxes).float().view(-1, 4) - torch.tensor([1, 1, 0, 0]) for boxes in (found, truth))
    guess = metrics.Found(found, torch.zeros(len(found)).long(), -torch.arange(len(found)).float())
    hard = torch.tensor([at in difficult for at in range(len(truth))], dtype=torch.bool)
    result = metrics.box_rankings([(guess, Boxes(truth, torch.zeros(len(truth)).long(), hard))], 1)[0]
    return result.right.tolist(), result.wanted


def test_the_three_average_precisions_on_a_worked_example():
    # Precision is 1 at a recall of 1/4, 1/2 at 2/4, and 3/5 at 3/4.
    assert ranking([1, 0, 0, 1, 1, 0], 4).averages() == pytest.approx(
        {"steps": (1 + 0.5 + 0.6) / 4, "envelope": (1 + 0.6 + 0.6) / 4, "eleven_points": (3 + 5 * 0.6) / 11}
    )


def test_a_recall_of_exactly_three_tenths_counts():
    assert ranking([1, 1, 1], 10).averages()["eleven_points"] == pytest.approx(4 / 11)


def test_finding_nothing_scores_zero():
    assert set(ranking([], 3).averages().values()) == {0}


def test_presence_agrees_with_scikit_learn_and_leaves_out_the_difficult():
    random = torch.Generator().manual_seed(0)
    truth = torch.randint(-1, 2, (200, 4), generator=random)
    scores = (truth.abs() + torch.randn(truth.shape, generator=random)).round(decimals=1)  # with ties
    columns = zip(truth.T, scores.T, strict=True)
    expected = [theirs.average_precision_score(true[true != IGNORED], said[true != IGNORED]) for true, said in columns]
    ours = metrics.ranking_scores(metrics.presence_rankings(scores, truth), "abcd", "steps")
    assert [own["ap"] for own in ours["per_class"].values()] == pytest.approx(expected)
    assert ours["map"] == pytest.approx(np.mean(expected))


def test_boxes_include_their_last_pixel_and_half_an_overlap_is_not_enough():
    assert matched([(1, 1, 10, 5)], [(1, 1, 10, 10)]) == ([False], 1)  # 50 of 100 pixels
    assert matched([(1, 1, 2, 2)], [(1, 1, 2, 3)]) == ([True], 1)  # 4 of 6; without the last pixels, 1 of 2


def test_a_repeat_is_false_even_if_it_also_overlaps_a_free_truth():
    assert matched([(1, 1, 10, 10), (1, 1, 10, 10)], [(1, 1, 10, 10), (2, 1, 11, 10)]) == ([True, False], 2)


def test_a_difficult_match_counts_neither_way():
    found = [(1, 1, 10, 10), (1, 1, 10, 10), (50, 50, 60, 60), (21, 1, 30, 10)]
    assert matched(found, [(1, 1, 10, 10), (21, 1, 30, 10)], difficult=[0]) == ([False, True], 1)
    assert matched([], [(1, 1, 2, 2)]) == ([], 1)
    assert matched([(1, 1, 2, 2)], []) == ([False], 0)


def test_detection_agrees_with_torchvision_and_scikit_learn_where_every_truth_is_found_once():
    random = torch.Generator().manual_seed(0)
    truth = torch.arange(30.0)[:, None] * 100 + torch.tensor([0, 0, 20, 30])
    found = torch.cat([truth + torch.randn((30, 4), generator=random), truth + torch.tensor([12, 0, 12, 0])])
    scores = torch.rand(60, generator=random)
    picture = (
        metrics.Found(found, torch.zeros(60).long(), scores),
        Boxes(truth, torch.zeros(30).long(), torch.zeros(30) > 0),
    )
    torch.testing.assert_close(metrics._overlaps(found, truth).float(), box_iou(found, truth))
    expected = theirs.average_precision_score(box_iou(found, truth).amax(1) > 0.5, scores)
    assert metrics.box_rankings([picture], 1)[0].averages()["steps"] == pytest.approx(expected)


def test_the_figures_of_each_class_agree_with_scikit_learn():
    random = torch.Generator().manual_seed(0)
    truth = torch.randint(-1, 3, (20, 30), generator=random)
    said = truth.clamp(min=0).where(torch.rand(truth.shape, generator=random) < 0.6, 1)
    scores = metrics.confusion_scores(metrics.confusion_of(truth, said, 4), "abcd")
    pair = truth[truth != IGNORED], said[truth != IGNORED]
    assert np.array(scores["confusion"])[:3, :3].tolist() == theirs.confusion_matrix(*pair).tolist()
    assert metrics.mean_of(scores["per_class"], "iou") == pytest.approx(theirs.jaccard_score(*pair, average="macro"))
    assert scores["balanced_accuracy"] == pytest.approx(theirs.balanced_accuracy_score(*pair))
    assert scores["per_class"]["b"]["precision"] == pytest.approx(theirs.precision_score(*pair, average=None)[1])
    assert scores["per_class"]["d"] == {"count": 0, "precision": None, "recall": None, "iou": None}


def test_the_threshold_lies_between_the_true_and_the_false():
    assert metrics.best_threshold([ranking([1, 1, 1, 0, 0], 3)]) == -2.5


def test_calibration_finds_the_true_temperature_and_drops_noise():
    random = torch.Generator().manual_seed(0)
    logits, noise = 2 * torch.randn((2, 4000, 5), generator=random)
    truth = torch.multinomial(logits.softmax(1), 1, generator=random)[:, 0]
    weights = fitted_weights(torch.stack([4 * logits, noise], 2), truth, torch.tensor([1.0, 0]))
    assert weights.tolist() == pytest.approx([0.25, 0], abs=0.03)


def test_with_few_items_the_network_votes_only_if_it_is_clearly_better():
    truth = torch.arange(40) % 2
    right = 2 * torch.nn.functional.one_hot(truth).float()

    def wrong_on(count):
        return torch.cat([right[:count].flip(1), right[count:]])

    assert blend(wrong_on(2), right, torch.zeros(2), truth).tolist() == [1, 0, 0]
    assert blend(wrong_on(12), right, torch.zeros(2), truth)[1] > 0.5


def test_intervals_hold_the_truth_about_as_often_as_they_say():
    random = torch.Generator().manual_seed(0)
    chances = (
        0.6 + 0.05 * torch.randn((400, 3, 1), generator=random) + 0.1 * torch.randn((400, 1, 200), generator=random)
    )
    trials = (torch.rand(chances.shape, generator=random) < chances).float()
    assert 0.93 < np.mean([abs(right.mean() - 0.6) < reach(right) for right in trials]) < 0.995


@pytest.mark.parametrize(("right", "count"), [(11, 11), (0, 3), (43, 48), (8660, 10_000)])
def test_no_interval_is_narrower_than_its_count_of_items_allows(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    truth = torch.zeros(count, dtype=torch.long)
    guesses = (torch.arange(count) >= right).long()
    assert metrics.label_scores(truth, guesses, "ab")["accuracy_interval"] == pytest.approx(list(expected), abs=1e-6)
    low, high = interval((guesses == truth).float().expand(3, -1))
    assert low <= expected.low + 1e-6 and expected.high - 1e-6 <= high


@pytest.mark.parametrize(
    ("ours", "word"), [((80, 90), "helped"), ((30, 40), "lost"), ((80, 40), "mixed"), ((60, 71), "unclear")]
)
def test_the_verdict_is_against_the_best_baseline(ours, word):
    def results(*rights):
        return {
            count: (torch.arange(100) < right).float().expand(3, -1)
            for count, right in zip((10, 50), rights, strict=True)
        }

    found, text = verdict(results(*ours), {"Weak": results(10, 10), "Strong": results(60, 70)}, {})
    assert (found, "(strong)" in text, "weak" in text) == (word, True, False)
