"""Targets, thresholds, probabilities and gates, on a rare class whose label sorts first."""

import pickle

import numpy as np
import pandas as pd
import pytest
from libsvm.svmutil import svm_load_model, svm_predict
from scipy.special import expit
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs
from sklearn.svm import SVC

import kernmill
from kernmill.core.errors import InputError
from kernmill.metrics.estimates import Aim, Curve, right_sets
from kernmill.sklearn import KernelClassifier, KernelSVC, SMLClassifier
from mixed_tables import payments, saved
from support import indicator, label_sets, write_libsvm

FIXED = ("--C", 1, "--gamma", 0.2)
TRAIN, TEST = payments(3000), payments(6000, seed=1)
COLUMNS = ["a", "b", "c"]
IS_FRAUD = (TEST["label"] == "fraud").to_numpy()
SETTINGS = {
    **{method: {"C": 1, "gamma": 0.2} for method in ("svm", "logistic")},
    **{method: {"C": 1, "gamma": 0.2, "samples": 6} for method in ("kmdr", "ss-kmdr")},
    "cells": {"C": 1, "gamma": 0.2, "cell_size": 500},
    "sml": {"gamma": 1, "norm": "none"},
    "sml-ridge": {"gamma": 4},
}


def fitted(method, table=TRAIN, **options):
    return KernelClassifier(method=method, **SETTINGS[method], **options).fit(table[COLUMNS], table["label"])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("payments")
    return saved(TRAIN, folder / "train.csv"), saved(TEST, folder / "test.csv")


@pytest.fixture
def trained(cli, files, tmp_path):
    def run(*flags, check=True):
        inputs = (files[0], "--test", files[1], "--id-col", "id")
        return cli("train", *inputs, "--model", tmp_path / "m", *FIXED, *flags, check=check)

    return run


@pytest.fixture
def predicted(cli, files, tmp_path):
    def run(*flags):
        cli("predict", files[1], "--model", tmp_path / "m", "--output", tmp_path / "p.parquet", *flags)
        return pd.read_parquet(tmp_path / "p.parquet")

    return run


@pytest.fixture(scope="module")
def peer_brier():
    peer = CalibratedClassifierCV(SVC(gamma=0.2, class_weight="balanced")).fit(TRAIN[COLUMNS], TRAIN["label"])
    return metrics.brier_score_loss(IS_FRAUD, peer.predict_proba(TEST[COLUMNS])[:, 0])


@pytest.mark.parametrize(
    ("method", "class_weight"),
    [(method, None) for method in SETTINGS] + [(method, "balanced") for method in SETTINGS if "sml" not in method],
)
def test_probabilities_are_frequencies(peer_brier, method, class_weight):
    model = fitted(
        method, TRAIN[:1200] if method == "sml-ridge" else TRAIN, probability=True, class_weight=class_weight
    )
    chances, flagged = model.predict_proba(TEST[COLUMNS])[:, 0], model.predict(TEST[COLUMNS]) == "fraud"
    assert chances.mean() == pytest.approx(IS_FRAUD.mean(), rel=0.2)
    if method != "sml-ridge":  # its rows lose their lengths, which matter here
        assert metrics.brier_score_loss(IS_FRAUD, chances) < 1.2 * peer_brier
    if class_weight:
        assert chances[flagged].mean() == pytest.approx(IS_FRAUD[flagged].mean(), abs=0.05)


def test_probabilities_of_many_weighted_classes_are_frequencies():
    X, y = make_blobs([3000, 600, 200], centers=[[0, 0], [1.5, 0], [0, 1.5]], random_state=0)
    model = KernelSVC(C=1, gamma=0.3, class_weight="balanced", probability=True).fit(X[::2], y[::2])
    np.testing.assert_allclose(model.predict_proba(X[1::2]).mean(axis=0), np.bincount(y) / len(y), atol=0.02)


def test_the_report_is_about_the_target_and_equals_scikit_learn(trained, predicted):
    outcome = trained("--target-label", "fraud", "--class-weight", "balanced", "--probability")
    report, table = outcome.report, predicted()
    flagged, chances = table["prediction"] == "fraud", table["probability"]
    expected = {
        "precision": metrics.precision_score(IS_FRAUD, flagged),
        "recall": metrics.recall_score(IS_FRAUD, flagged),
        "f1": metrics.f1_score(IS_FRAUD, flagged),
        "auc": metrics.roc_auc_score(IS_FRAUD, table["score"]),
        "pr_auc": metrics.average_precision_score(IS_FRAUD, table["score"]),
        "brier": metrics.brier_score_loss(IS_FRAUD, chances),
        "log_loss": metrics.log_loss(IS_FRAUD, chances),
        "balanced_accuracy": metrics.balanced_accuracy_score(IS_FRAUD, flagged),
    }
    assert {name: report["metrics"][name] for name in expected} == pytest.approx(expected)
    assert expected["auc"] > 0.85 and (flagged == (table["score"] > 0)).all()
    assert report["confusion"] == metrics.confusion_matrix(TEST["label"], table["prediction"]).tolist()
    for label, theirs in metrics.classification_report(TEST["label"], table["prediction"], output_dict=True).items():
        if label in ("fraud", "ok"):
            ours = [report["per_label"][label][name] for name in ("precision", "recall", "f1", "support")]
            assert ours == pytest.approx(list(theirs.values()))
    base_rate = np.full(len(TEST), IS_FRAUD.mean())
    baseline = [report["baseline"][name] for name in ("accuracy", "recall", "brier", "log_loss")]
    losses = [loss(IS_FRAUD, base_rate) for loss in (metrics.brier_score_loss, metrics.log_loss)]
    assert baseline == pytest.approx([1 - IS_FRAUD.mean(), 0, *losses])
    assert (report["target_label"], report["threshold"]) == ("fraud", None) and "of the class 'fraud'" in outcome.out
    assert table["id"].tolist() == TEST["id"].tolist()


def test_losses_of_many_classes_and_of_sets_equal_scikit_learn(cli, tmp_path):
    X, sets = label_sets(300)
    for y in (X[:, :3].argmax(axis=1), sets):
        data = write_libsvm(tmp_path / "d", X, y)
        flags = ("--method", "logistic", *FIXED, "--partitions", 3)
        found = cli("train", data, "--test", data, "--model", tmp_path / "m", *flags).report["metrics"]
        model = kernmill.load(tmp_path / "m")
        truth, chances = y, model.predict_proba(X)
        if y is sets:
            truth, chances, chosen = indicator(sets, 4).ravel(), chances.ravel(), model.predict(X).ravel()
            assert found["micro_precision"] == pytest.approx(metrics.precision_score(truth, chosen))
            assert found["micro_recall"] == pytest.approx(metrics.recall_score(truth, chosen))
        else:
            assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(y, model.predict(X)))
        errors = chances - (truth if y is sets else np.eye(3)[truth])
        assert found["brier"] == pytest.approx(np.square(errors).sum() / len(errors), rel=1e-4)
        assert found["log_loss"] == pytest.approx(metrics.log_loss(truth, chances), rel=1e-4)


def test_a_gate_on_the_majority_by_default_is_refused_and_one_on_the_target_holds(trained):
    gates = ("--require", "precision>=0.9", "--require", "recall>=0.9")
    trained(*gates, check=False).refused("'ok', the common class", "--target-label fraud")
    assert not trained(*gates, "--target-label", "ok").report["warnings"]
    for flags, words in (
        ((*gates, "--target-label", "fraud"), "recall of 'fraud' is 0."),
        (("--require", "recall[fraud]>=0.9"), "recall[fraud] is 0."),
        (("--require", "brier<=0.5"), "train with --probability"),
    ):
        outcome = trained(*flags, check=False)
        assert outcome.status == 3 and words in outcome.err
    assert not trained("--require", "recall[ok] >= 0.9").report["warnings"]


def test_cross_validation_gates_on_a_label(cli, files):
    outcome = cli("cv", files[0], "--id-col", "id", *FIXED, "--folds", 3, "--require", "f1[fraud]>0.9", check=False)
    assert outcome.status == 3 and outcome.report["per_label"]["fraud"]["support"] == (TRAIN["label"] == "fraud").sum()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--target-label", "Fraudulent"), "not among the labels ('fraud', 'ok')"),
        (("--require", "recall[bad]>0"), "none of the model's labels"),
        (("--require", "auc[fraud]>0"), "no metric of one label"),
        (("--threshold", 2, "--probability"), "from 0 to 1"),
        (("--threshold", 0.5, "--min-recall", 0.5), "leave them or --threshold out"),
        (("--min-precision", 90), "below 1"),
    ],
)
def test_mistakes_are_refused(trained, flags, words):
    trained(*flags, check=False).refused(words)


@pytest.mark.parametrize("option", ["threshold", "min_recall", "target_label"])
def test_many_classes_have_no_threshold(option):
    with pytest.raises(InputError, match="3 classes"):
        KernelSVC(**{option: 0.5}).fit(np.eye(3), [0, 1, 2])


@pytest.mark.parametrize(("flags", "column"), [((), "score"), (("--probability",), "probability")])
def test_a_threshold_is_stored_and_can_be_overridden(cli, files, trained, predicted, tmp_path, flags, column):
    report = trained("--target-label", "fraud", "--threshold", 0.2, *flags).report
    assert (report["threshold"], report["threshold_on"]) == (0.2, column)
    table = predicted()
    assert ((table["prediction"] == "fraud") == (table[column] >= 0.2)).all()
    loaded = KernelSVC.load(tmp_path / "m")
    for model in (kernmill.load(tmp_path / "m"), loaded, pickle.loads(pickle.dumps(loaded))):
        assert model.threshold_ == 0.2 and (model.predict(TEST[COLUMNS]) == table["prediction"]).all()
    other = predicted("--threshold", 0.6)
    assert ((other["prediction"] == "fraud") == (table[column] >= 0.6)).all() and not other.equals(table)
    assert (loaded.set_params(threshold=0.6).predict(TEST[COLUMNS]) == other["prediction"]).all()
    assert loaded.threshold_ == 0.6 and loaded.set_params(threshold=None).threshold_ is None
    recall = cli("evaluate", files[1], "--model", tmp_path / "m", "--threshold", 0.6).report["metrics"]["recall"]
    assert recall == pytest.approx(metrics.recall_score(IS_FRAUD, table[column] >= 0.6))
    mirrored = predicted("--target-label", "ok")
    assert mirrored["prediction"].equals(table["prediction"]) and np.allclose(mirrored["score"], -table["score"])


def test_a_threshold_with_no_method_is_a_probability_whatever_is_chosen():
    X, y = make_blobs(300, centers=2, random_state=1)
    model = KernelClassifier(threshold=0.9).fit(X, y)
    assert model.params_["method"] == "gp" and (model.predict(X) == (model.predict_proba(X)[:, 1] >= 0.9)).all()


@pytest.mark.parametrize("target", [0, 1])
@pytest.mark.parametrize("flags", ["--method svm", "--probability --class-weight balanced", "--method logistic"])
def test_an_export_keeps_the_threshold(cli, tmp_path, flags, target):
    X, y = TRAIN[COLUMNS].to_numpy()[:800], (TRAIN["label"] == "fraud").astype(int).to_numpy()[:800]
    options = (*FIXED, *flags.split(), "--threshold", 0.8, "--target-label", target)
    cli("train", write_libsvm(tmp_path / "d", X, y), "--model", tmp_path / "m", *options)
    cli("export", "--model", tmp_path / "m", "--to", "libsvm", "--output", tmp_path / "m.txt")
    model = kernmill.load(tmp_path / "m")
    theirs = svm_predict([], X.tolist(), svm_load_model(str(tmp_path / "m.txt")), "-q")[0]
    assert theirs == model.predict(X).tolist() != (model.decision_function(X) >= 0).tolist()


@pytest.mark.parametrize("metric", ["f1", "accuracy", "balanced_accuracy", "macro_f1"])
def test_the_best_cut_equals_a_search_of_all(metric):
    random = np.random.default_rng(0)
    truth, weights = random.random(120) < 0.3, random.uniform(0.5, 2, 120)
    scores = (truth + random.normal(size=120)).round(1)

    def merit(threshold):
        peer = getattr(metrics, metric.removeprefix("macro_") + "_score")
        average = {"average": "macro"} if metric == "macro_f1" else {}
        return peer(truth, scores >= threshold, sample_weight=weights, **average)

    cut = Curve.of(scores, truth, weights).best(Aim(metric))
    assert merit(cut.threshold) == pytest.approx(max(map(merit, np.unique(scores))))


def test_whole_sets_are_counted_at_every_threshold():
    random = np.random.default_rng(0)
    truth = random.random((80, 3)) < 0.4
    scores = expit(2 * truth + random.normal(size=(80, 3)))

    def right_rows(threshold):
        return ((scores >= threshold) == truth).all(axis=1).sum()

    assert right_sets(scores, truth, np.ones(80), scores.ravel()).tolist() == list(map(right_rows, scores.ravel()))


@pytest.mark.long
def test_a_floor_under_precision_holds_on_new_rows():
    test, precisions = payments(20_000, seed=99, offset=-2), []
    for seed in range(20):
        model = fitted("svm", payments(1500, seed, offset=-2), min_precision=0.9, target_label="fraud")
        precisions.append(metrics.precision_score(test["label"], model.predict(test[COLUMNS]), pos_label="fraud"))
    assert 0.88 <= np.mean(precisions) <= 0.93


@pytest.mark.parametrize("method", SETTINGS)
def test_every_method_keeps_a_floor_under_recall(method):
    model, test = fitted(method, payments(800, offset=-1), min_recall=0.92, target_label="fraud"), payments(4000, 1, -1)
    recall = metrics.recall_score(test["label"], model.predict(test[COLUMNS]), pos_label="fraud")
    assert 0.88 < recall < 0.96


def test_a_threshold_is_not_chosen_on_fitted_rows():
    """This SVM memorises noise, so its own rows would promise any precision."""
    random = np.random.default_rng(0)
    X, y = random.normal(size=(600, 10)), random.random(600) < 0.3
    with pytest.raises(ValueError, match=r"min_precision=0\.95 cannot be reached"):
        KernelSVC(C=100, gamma=0.5, min_precision=0.95).fit(X, y)


def test_validation_data_decides_the_threshold():
    validation = TEST[COLUMNS], TEST["label"]
    model = fitted("svm", min_recall=0.9, target_label="fraud", validation_data=validation)
    assert 0.9 <= metrics.recall_score(IS_FRAUD, model.predict(TEST[COLUMNS]) == "fraud") < 0.92


@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy", "pr_auc", "brier", "log_loss"])
def test_the_choice_of_method_aims_at_a_new_metric(metric):
    model = KernelClassifier(optimize=metric, target_label="fraud", gamma=0.2)
    model.fit(TRAIN[COLUMNS][:1500], TRAIN["label"][:1500])
    flagged, scores = model.predict(TEST[COLUMNS]) == "fraud", -model.decision_function(TEST[COLUMNS])
    if metric in ("brier", "log_loss"):
        peer = metrics.brier_score_loss if metric == "brier" else metrics.log_loss
        on_test = peer(IS_FRAUD, model.predict_proba(TEST[COLUMNS])[:, 0])
    elif metric == "pr_auc":
        on_test = metrics.average_precision_score(IS_FRAUD, scores)
    else:
        on_test = getattr(metrics, f"{metric}_score")(IS_FRAUD, flagged)
    (chosen,) = (own for own in model.details_["candidates"] if own["method"] == model.params_["method"])
    assert chosen[metric] == pytest.approx(on_test, rel=0.25)


def rare_tags(rows, seed):
    """Noisy labels, from common to very rare, for which 0.5 is far too strict."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    return X, (random.random((rows, 4)) < expit(1.2 * X + [-1.5, -2.5, -2.8, -7])).astype(int)


@pytest.mark.parametrize("method", ["sml", "sml-ridge", "logistic"])
def test_thresholds_of_label_sets(method, tmp_path):
    (X, Y), (Z, truth) = rare_tags(900, 0), rare_tags(4000, 1)
    options = {"method": method, "gamma": 0.1 if method == "logistic" else 3} | (
        {"C": 1} if method == "logistic" else {}
    )
    plain, micro, macro = (
        KernelClassifier(optimize=metric, **options).fit(X, Y) for metric in (None, "micro_f1", "macro_f1")
    )
    for tuned, average in ((micro, "micro"), (macro, "macro")):
        before, after = (metrics.f1_score(truth, own.predict(Z), average=average) for own in (plain, tuned))
        assert after > before + 0.08
    floored = KernelClassifier(min_recall=0.7, **options).fit(X, Y)
    np.testing.assert_array_equal(floored.predict(Z), floored.predict_proba(Z) >= floored.threshold_)
    assert metrics.recall_score(truth, floored.predict(Z), average="micro") == pytest.approx(0.7, abs=0.07)
    assert len(set(macro.threshold_.values())) == 4 and macro._model.decision.by_label.keys() == {0, 1, 2}
    macro.save(tmp_path / "m")
    expected = macro.predict_proba(Z) >= list(macro.threshold_.values())
    np.testing.assert_array_equal(kernmill.load(tmp_path / "m").predict(Z), expected)


def test_at_least_one_also_works_at_prediction(cli, tmp_path):
    X, sets = label_sets(300)
    data = write_libsvm(tmp_path / "d", X, sets)

    def lines(*flags):
        return cli("predict", data, "--model", tmp_path / "m", *flags).out.splitlines()

    cli("train", data, "--model", tmp_path / "m", "--gamma", 3)
    free, best = lines(), lines("--top-k", 1)
    forced = [own or first for own, first in zip(free, best, strict=True)]
    assert "" in free and lines("--at-least-one") == forced
    cli("train", data, "--model", tmp_path / "m", "--gamma", 3, "--at-least-one")
    assert lines() == forced and lines("--no-at-least-one") == free


def test_an_update_keeps_the_decision():
    X, sets = label_sets(300)
    model = SMLClassifier(gamma=3, optimize="macro_f1").fit(X, sets)
    before = model.threshold_
    model.partial_fit(X[:20], [{-1}] * 20)
    assert model.threshold_.items() > before.items()
    two = SMLClassifier(gamma=3, threshold=0.3).fit(X, (X[:, 0] > 0).astype(int))
    with pytest.raises(InputError, match="needs two classes"):
        two.partial_fit(X[:5], [2] * 5)


def test_no_threshold_is_tuned_on_sums_that_grow_with_the_rows():
    with pytest.raises(InputError, match="grow with its rows"):
        SMLClassifier(method="sml", kernel="linear", min_precision=0.8).fit(*label_sets(100))
