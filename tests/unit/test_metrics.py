from functools import reduce

import numpy as np
import pytest
from sklearn import metrics

import reference
from kernmill.data.labels import Vocabulary
from kernmill.data.predictions import Predictions
from kernmill.metrics.histogram import ScoreHistogram
from kernmill.targets.classes import Classes
from kernmill.targets.label_sets import LabelSets
from support import as_sets, labels_of


def measured(labels, y, chosen, scores, parts=3):
    truth, vocabulary = labels_of(y), Vocabulary(tuple(labels))
    pieces = np.array_split(np.arange(len(chosen)), parts)
    target = (LabelSets if chosen.ndim == 2 else Classes).of(vocabulary)
    each = [
        target.evaluation(truth.take(i), np.ones(len(i), int), Predictions(chosen[i], scores[i], scores[i]))
        for i in pieces
    ]
    return reduce(type(each[0]).merge, each).metrics()


def test_label_sets_equal_plain_loops_and_scikit_learn_with_ties():
    random = np.random.default_rng(0)
    truth, chosen = random.random((2, 300, 7)) < 0.3
    truth[0], truth[1] = False, True
    scores = random.integers(4, size=(300, 7)) + 1.0 * truth
    result = measured(range(7), as_sets(truth), chosen, scores)
    ranked = truth.any(axis=1) & ~truth.all(axis=1)
    expected = {
        "hamming_loss": metrics.hamming_loss(truth, chosen),
        "micro_precision": metrics.precision_score(truth, chosen, average="micro"),
        "micro_recall": metrics.recall_score(truth, chosen, average="micro"),
        "micro_f1": metrics.f1_score(truth, chosen, average="micro"),
        "macro_f1": metrics.f1_score(truth, chosen, average="macro"),
        "subset_accuracy": metrics.accuracy_score(truth, chosen),
        "coverage": metrics.coverage_error(truth[ranked], scores[ranked]) - 1,
        "ranking_loss": metrics.label_ranking_loss(truth[ranked], scores[ranked]),
        "average_precision": metrics.label_ranking_average_precision_score(truth[ranked], scores[ranked]),
    }
    assert result == pytest.approx(reference.ranking_metrics(scores, as_sets(truth)) | expected)
    assert result == pytest.approx(expected | reference.ranking_metrics(scores, as_sets(truth)))


def test_two_classes_equal_scikit_learn():
    random = np.random.default_rng(1)
    y = random.integers(2, size=500)
    scores = (y - 0.5 + random.normal(size=500)).round(1)
    chosen = (scores >= 0).astype(int)
    assert measured([2, 4], 2 + 2 * y, chosen, scores) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, chosen),
            "auc": metrics.roc_auc_score(y, scores),
            "precision": metrics.precision_score(y, chosen),
            "recall": metrics.recall_score(y, chosen),
            "pr_auc": metrics.average_precision_score(y, scores),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, chosen),
            "f1": metrics.f1_score(y, chosen),
            "macro_f1": metrics.f1_score(y, chosen, average="macro"),
        }
    )


def test_an_unknown_class_is_an_error_and_a_class_of_its_own():
    random = np.random.default_rng(2)
    y, chosen = random.integers(4, size=200), random.integers(3, size=200)
    expected = {"accuracy": metrics.accuracy_score(y, chosen), "macro_f1": metrics.f1_score(y, chosen, average="macro")}
    expected["balanced_accuracy"] = metrics.balanced_accuracy_score(y, chosen)
    assert measured(range(3), y, chosen, np.eye(3)[chosen]) == pytest.approx(expected)


def test_an_unknown_label_in_a_set_is_missed_and_ranks_last():
    result = measured([0, 1], [{0, 9}], np.array([[True, False]]), np.array([[2.0, 1.0]]), parts=1)
    expected = reference.ranking_metrics([[2, 1, 0]], [{0, 2}]) | {"hamming_loss": 1 / 3, "subset_accuracy": 0}
    expected |= {"precision_at_3": 1 / 3, "precision_at_5": 1 / 5}  # it is never among the top labels
    assert {name: result[name] for name in expected} == pytest.approx(expected)


def test_undefined_metrics_are_none():
    result = measured([0, 1], [0, 0], np.zeros(2, int), -np.ones(2), parts=1)
    assert [result[name] for name in ("accuracy", "auc", "precision", "recall")] == [1, None, None, None]


def test_auc_stays_close_in_bounded_memory_and_ignores_the_split():
    random = np.random.default_rng(3)
    y = random.random(400_000) < 0.3
    scores = y + random.normal(size=len(y))
    merged = reduce(
        ScoreHistogram.merge, map(ScoreHistogram.of, np.split(scores, 8), np.split(y, 8), np.ones((8, len(y) // 8)))
    )
    assert len(merged.keys) <= 2**17
    assert (
        merged.auc()
        == ScoreHistogram.of(scores, y, np.ones(len(y))).auc()
        == pytest.approx(metrics.roc_auc_score(y, scores), abs=1e-6)
    )


def test_a_merge_changes_neither_side_and_judges_probabilities_only_if_both_have_them():
    target, scores = Classes.of(Vocabulary((0, 1))), np.array([-1.0, 1.0])
    predictions = target.predictions(scores[:, None], np.ones(2))
    calibrated, plain, unknown = (
        target.evaluation(labels_of(y), np.ones(2, int), predictions, is_calibrated)
        for y, is_calibrated in [([0, 1], True), ([1, 0], False), ([7, 7], True)]
    )
    assert calibrated.merge(calibrated).metrics()["log_loss"] == pytest.approx(np.log1p(np.exp(-1)))
    for merged in (calibrated.merge(plain), plain.merge(calibrated)):
        assert "log_loss" not in merged.metrics() and merged.metrics()["accuracy"] == 0.5
    assert unknown.merge(calibrated).metrics()["auc"] == calibrated.merge(unknown).metrics()["auc"] == 1
    assert (calibrated.rows, calibrated.unknown_labels) == (2, set())
