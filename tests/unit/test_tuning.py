"""Validation rows, the metric that is aimed at, and the scalings that tuning chooses or learns."""

import numpy as np
import pytest
from sklearn import metrics

from kernmill.core.errors import InputError, KernmillWarning
from kernmill.data.summary import training_rows
from kernmill.data.synthetic import checkerboard, sphere
from kernmill.kernels.radial import Rbf, squared_gradients
from kernmill.learner.folds import sample_folds
from kernmill.learner.problem import Problem
from kernmill.learner.splitter import Splitter
from kernmill.learner.task import Task
from kernmill.metrics.estimates import BootstrapScorer, ValidationScores
from kernmill.sklearn import KernelClassifier
from kernmill.svm.options import SvmParams
from support import blocks_of, label_sets, write_libsvm

METHODS = ["svm", "kmdr", "ss-kmdr", "cells", "logistic", "auto", "sml", "sml-ridge"]
PEERS = {
    "accuracy": metrics.accuracy_score,
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "f1": metrics.f1_score,
    "macro_f1": lambda *pair, **weights: metrics.f1_score(*pair, average="macro", **weights),
}


def test_estimates_equal_scikit_learn_and_their_errors_the_binomial_one():
    random = np.random.default_rng(0)
    y, weights = random.integers(2, size=4000), random.uniform(0.5, 2, 4000)
    scores = (y + random.normal(size=4000)).round(1)
    validation_scores, bootstrap = (
        ValidationScores((scores > 0.7).astype(int), scores),
        BootstrapScorer(y, 2, weights, np.arange(4000) % 200),
    )
    for name, peer in PEERS.items():
        assert bootstrap.estimate(name, validation_scores).value == pytest.approx(
            peer(y, validation_scores.chosen, sample_weight=weights)
        )
    assert bootstrap.estimate("auc", validation_scores).value == pytest.approx(
        metrics.roc_auc_score(y, scores, sample_weight=weights)
    )
    accuracy = bootstrap.estimate("accuracy", validation_scores)
    assert accuracy.values[1:].std() == pytest.approx(np.sqrt(accuracy.value * (1 - accuracy.value) / 4000), rel=0.25)


def search_of(method):
    """A wide kernel that cannot memorise, and a narrow one that can."""
    if method == "sml":
        return {"method": method, "gamma": [0.3, 10], "norm": "none"}
    return {"method": method, "gamma": [0.05, 10], "C": 3}


def bursts(count=300):
    """Ten near copies in a row, which share one noisy label."""
    random = np.random.default_rng(0)
    X = random.normal(size=(count, 4))
    y = (X[:, 0] + random.normal(size=count) > 0).astype(int)
    return X.repeat(10, axis=0) + 0.01 * random.normal(size=(10 * count, 4)), y.repeat(10)


@pytest.mark.parametrize("method", ["svm", "cells", "logistic", "sml"])
def test_random_rows_reward_memorising_and_runs_do_not(method):
    X, y = bursts(1500 if method == "sml" else 300)  # it measures a fifth of them, once
    options = search_of(method)
    chosen = [KernelClassifier(validation=kind, **options).fit(X, y).params_["gamma"] for kind in ("random", "runs")]
    assert chosen == options["gamma"][::-1]


@pytest.mark.parametrize("method", ["svm", "cells", "logistic", "auto", "sml"])
def test_validation_data_decides(cli, tmp_path, method):
    X, y = bursts()
    fresh = np.random.default_rng(1).normal(size=(1500, 4))
    (tmp_path / "job.toml").write_text("".join(f"{key} = {value!r}\n" for key, value in search_of(method).items()))
    train = ("train", write_libsvm(tmp_path / "d", X, y), "--model", tmp_path / "m", "--config", tmp_path / "job.toml")
    train += ("--validation-data",)
    assert cli(*train, write_libsvm(tmp_path / "v", X[::3], y[::3])).report["params"]["gamma"] == 10
    assert cli(*train, write_libsvm(tmp_path / "v", fresh, 1 * (fresh[:, 0] > 0))).report["params"]["gamma"] < 1


def test_validation_data_is_checked_and_protected(cli, tmp_path):
    X, y = sphere(300, 2)
    train = ("train", write_libsvm(tmp_path / "d", X, y), "--validation-data", tmp_path / "v")
    write_libsvm(tmp_path / "v", X, y + 5)
    cli(*train, "--model", tmp_path / "m", check=False).refused("none of the training data's labels")
    cli(*train, "--model", tmp_path / "v", check=False).refused("overlaps")
    write_libsvm(tmp_path / "v", X, np.ones(300, int))
    cli(*train, "--model", tmp_path / "m", check=False).refused("only one of the classes")
    write_libsvm(tmp_path / "v", X[:20], y[:20])
    assert "only 20 rows" in cli(*train, "--model", tmp_path / "m").report["warnings"][0]
    write_libsvm(tmp_path / "v", X, np.append(y[:-2], [7, 7]))
    assert "(7, 2 times)" in cli(*train, "--model", tmp_path / "m").report["warnings"][0]
    assert KernelClassifier(validation_data=(X[:150], y[:150])).fit(X, y).details_["candidates"][0]["rows"] == 150


@pytest.mark.parametrize("method", ["svm", "cells", "logistic"])
@pytest.mark.long
def test_tuning_aims_at_the_stated_metric(method):
    random = np.random.default_rng(0)
    y = (random.random(4000) < 0.15).astype(int)
    X = random.normal(size=(4000, 3)) + 0.4 * y[:, None]
    options = {"method": method, "gamma": 2, "C": [0.01, 1000]}
    costs = [KernelClassifier(optimize=name, **options).fit(X, y).params_["C"] for name in ("accuracy", "recall")]
    assert costs == [0.01, 1000]


def test_a_metric_of_another_task_is_refused():
    with pytest.raises(InputError, match="no metric of 3 classes"):
        KernelClassifier(optimize="auc").fit(np.eye(3), [0, 1, 2])
    with pytest.raises(InputError, match="no metric of label sets"):
        KernelClassifier(optimize="accuracy").fit(*label_sets(30))


@pytest.mark.parametrize("method", ["sml", "logistic"])
def test_label_sets_are_tuned_for_a_loss_by_lowering_it(method):
    X, sets = label_sets(400)
    assert KernelClassifier(method=method, optimize="hamming_loss", gamma=[1e-9, 1]).fit(X, sets).params_["gamma"] == 1


@pytest.mark.filterwarnings("ignore:on validation rows")
def test_a_rare_class_does_not_hide_the_need_for_scaling():
    random = np.random.default_rng(0)
    y = (random.random(9000) < 0.02).astype(int)
    X = np.column_stack([1000 * random.normal(size=(9000, 2)), random.normal(size=9000) + 1.5 * y])
    model = KernelClassifier(method="svm").fit(X[:6000], y[:6000])
    assert model.params_["scale"] != "none"


def test_gradients_equal_finite_differences():
    random = np.random.default_rng(0)
    centres, weights, Z = random.normal(size=(30, 4)), random.normal(size=(30, 2)), random.normal(size=(20, 4))

    def f(rows):
        return metrics.pairwise.rbf_kernel(rows, centres, gamma=0.3) @ weights

    expected = [(((f(Z + step) - f(Z - step)) / 2e-5) ** 2).sum(axis=1).mean() for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(squared_gradients(Rbf(0.3), centres, weights, Z, 4), expected, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.long
def test_learned_scaling_helps_every_method_among_idle_columns(method):
    (X, y), (Z, truth) = checkerboard(800, 2, idle_features=10), checkerboard(2000, 2, idle_features=10, seed=1)
    options = {"method": method} | ({"samples": 4} if "kmdr" in method else {})
    options |= {"centres": 200} if method in ("auto", "logistic") else {}
    plain, learned = (KernelClassifier(scale=scale, **options).fit(X, y) for scale in ("standard", "learned"))
    assert learned.params_["scale"] == "learned"
    assert 1 - learned.score(Z, truth) < 0.7 * (1 - plain.score(Z, truth))


def test_learned_scaling_is_refused_on_very_wide_data():
    with pytest.raises(InputError, match="sqrt-idf"):
        KernelClassifier(scale="learned").fit(np.eye(4, 5000, 4996), [0, 1, 0, 1])


def test_a_raw_timestamp_does_not_decide_the_cells():
    random = np.random.default_rng(0)
    y = random.integers(2, size=6000)
    X = np.column_stack([random.normal(size=(6000, 2)) + 4 * y[:, None], random.uniform(1.7e9, 1.73e9, 6000)])
    assert KernelClassifier(method="cells", cell_size=200).fit(X[:5000], y[:5000]).score(X[5000:], y[5000:]) > 0.98


def test_logistic_finds_detail_that_a_wide_kernel_cannot_see():
    model = KernelClassifier(method="logistic", centres=300).fit(*checkerboard(1500, 8))
    assert model.score(*checkerboard(2000, 8, seed=1)) > 0.88


@pytest.mark.parametrize("method", ["svm", "cells", "logistic", "auto"])
def test_features_that_say_nothing_get_a_warning(method):
    random = np.random.default_rng(0)
    with pytest.warns(KernmillWarning, match="commonest label"):
        KernelClassifier(method=method).fit(random.normal(size=(800, 3)), random.random(800) < 0.3)


def test_runs_never_take_a_whole_class_of_a_sorted_file():
    random = np.random.default_rng(0)
    y, truth = np.repeat([0, 1], [3920, 80]), np.repeat([0, 1], 500)
    X, Z = (random.normal(size=(len(own), 3)) + 2.5 * own[:, None] for own in (y, truth))
    assert KernelClassifier(method="sml", norm="none", validation="runs").fit(X, y).score(Z, truth) > 0.85


def test_runs_hold_out_the_same_stretch_of_every_class():
    """Otherwise a model is measured on one class where it has seen only the other."""
    random = np.random.default_rng(0)
    rates = np.repeat([0.1, 0.9, 0.9, 0.3], 1000)
    y = (random.random(4000) < rates).astype(int)
    params = SvmParams(validation="runs")
    blocks, summary = training_rows(blocks_of(random.normal(size=(4000, 2)), y))
    splitter = Splitter.plan(blocks, summary, "runs", seed=0, has_classes=True)
    split = sample_folds(Problem.of(blocks.map(splitter.placed), params, Task(splitter=splitter)), params, 6000)
    for fold in split.folds:
        is_measured = np.isin(np.arange(4000), fold.measured)
        assert np.count_nonzero(np.diff(is_measured)) < 60  # with runs for each class apart, there are hundreds
