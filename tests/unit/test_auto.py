"""The automatic choice of method. Budgets are small here, so that small data counts as large."""

import numpy as np
import pytest
from libsvm import svmutil
from sklearn.metrics import roc_auc_score

import kernmill
from kernmill.data.synthetic import checkerboard, sphere, waves
from kernmill.sklearn import KernelClassifier, KernelSVC, SMLClassifier
from support import label_sets, write_libsvm

SVM_FIELDS = {"support_vectors", "converged", "passes", "dual_objective", "duality_gap", "history"}


@pytest.fixture
def small_budgets(monkeypatch):
    monkeypatch.setattr("kernmill.svm.options.SUPPORT_VECTOR_BUDGET", 2000)
    monkeypatch.setattr("kernmill.learner.problem._LARGE_FROM", 5000)
    monkeypatch.setattr("kernmill.learner.problem._SAMPLE_ROWS", 1200)


@pytest.fixture
def board(tmp_path):
    data = write_libsvm(tmp_path / "train.svm", *checkerboard(25_000, 24))
    return (
        data,
        "--test",
        write_libsvm(tmp_path / "test.svm", *checkerboard(3000, 24, seed=1)),
        "--model",
        tmp_path / "m",
    )


def rare_and_noisy(rows, seed):
    random = np.random.default_rng(seed)
    y = (random.random(rows) < 0.04).astype(int)
    return random.normal(size=(rows, 4)) + 0.7 * y[:, None], y


def exported_labels(cli, model, X):
    file = model.with_name("exported.txt")
    report = cli("export", "--model", model, "--to", "libsvm", "--output", file).report
    if (ranges := model.with_name("exported.txt.range")).exists():
        _, low, high = np.loadtxt(ranges, skiprows=2).T
        X = -1 + 2 * (X - low) / (high - low)
    rows = [dict(enumerate(row, 1)) for row in X.tolist()]
    return np.array(svmutil.svm_predict([0] * len(X), rows, svmutil.svm_load_model(str(file)), "-q")[0]), report


def test_the_svm_stays_where_nothing_is_clearly_better(cli, tmp_path):
    outcome = cli("train", write_libsvm(tmp_path / "d", *checkerboard(1500, 2)), "--model", tmp_path / "m")
    assert outcome.report["params"]["method"] == "svm" and outcome.report["converged"]
    assert [candidate["method"] for candidate in outcome.report["candidates"]] == ["svm", "logistic"]
    assert "Chose svm, because no other method was clearly better" in outcome.out


def test_logistic_is_chosen_for_a_rare_noisy_class(cli, tmp_path):
    (X, y), (Z, truth) = rare_and_noisy(4000, 0), rare_and_noisy(5000, 1)
    data = write_libsvm(tmp_path / "d", X, y)
    svm = cli("train", data, "--model", tmp_path / "svm", "--C", 1, "--gamma", 1).report
    outcome = cli("train", data, "--model", tmp_path / "m")
    assert "Chose logistic, because its AUC" in outcome.out
    assert svm.keys() >= SVM_FIELDS and not outcome.report.keys() & {"duality_gap", "support_vectors"}
    with pytest.raises(ValueError, match="KernelClassifier opens any"):
        KernelSVC.load(tmp_path / "m")
    model = KernelClassifier.load(tmp_path / "m")
    assert roc_auc_score(truth, model.decision_function(Z)) > roc_auc_score(truth, Z.sum(axis=1)) - 0.01
    assert (exported_labels(cli, tmp_path / "m", 2 * Z)[0] == model.predict(2 * Z)).all()


@pytest.mark.parametrize(
    "option", ["--C 1", "--class-weight balanced", "--tol 0.001", "--max-passes 30", "--max-support-vectors 900"]
)
def test_the_options_of_the_svm_ask_for_it(cli, tmp_path, option):
    report = cli(
        "train", write_libsvm(tmp_path / "d", *rare_and_noisy(800, 0)), "--model", tmp_path / "m", *option.split()
    ).report
    assert report["params"]["method"] == "svm" and "candidates" not in report


def test_label_sets_get_a_model_that_can_be_updated(tmp_path):
    X, sets = label_sets(100)
    KernelClassifier(probability=True).fit(X, sets).save(tmp_path / "m")
    assert SMLClassifier.load(tmp_path / "m").partial_fit(X, sets).details_["model_rows"] == 200


@pytest.mark.long
def test_cells_are_chosen_early_for_fine_detail(cli, small_budgets, board):
    outcome = cli("train", *board)
    assert "Chose cells, because the exact SVM would need about" in outcome.out and "passes" not in outcome.report
    assert outcome.report["metrics"]["accuracy"] > 0.93 and outcome.report["warnings"] == []


@pytest.mark.long
def test_an_svm_over_its_budget_gives_way_to_cells_unless_the_budget_was_stated(cli, small_budgets, board):
    report = cli("train", *board, "--C", 10, "--gamma", 3000, "--tol", 0.01).report
    assert report["params"]["tol"] == 0.01
    assert (report["params"]["method"], report["converged"], report["returned"]) == ("cells", False, "cells")
    assert (report["params"]["C"], report["params"]["gamma"], report["params"]["scale"]) == (10, 3000, "none")
    assert "not the exact SVM" in report["assumptions"][0] and report["metrics"]["accuracy"] > 0.9
    report = cli("train", *board, "--C", 10, "--gamma", 3000, "--max-support-vectors", 2000).report
    assert report["params"]["method"] == "svm" and report["support_vectors"] <= 2000


def test_an_svm_within_its_budget_stays_exact(small_budgets):
    model = KernelClassifier(C=10, gamma=1).fit(*sphere(12_000, 2, noise=0.01))
    assert model.params_["method"] == "svm" and model.details_["converged"]


@pytest.mark.long
def test_the_svm_is_tuned_at_the_real_density(small_budgets):
    (X, y), (Z, truth) = checkerboard(20_000, 24), checkerboard(3000, 24, seed=1)
    model = KernelSVC(max_support_vectors=50_000).fit(X, y)
    assert model.details_["converged"] and model.score(Z, truth) > 0.91


@pytest.mark.filterwarnings("ignore:this is not the exact SVM")
@pytest.mark.long
def test_size_alone_does_not_choose_cells(small_budgets):
    (X, y, _), (Z, truth, f) = waves(20_000, 8), waves(10_000, 8, seed=1)
    model = KernelClassifier(cell_size=200, scale="none").fit(X, y)
    assert {candidate["method"] for candidate in model.details_["candidates"]} == {"svm", "logistic", "cells"}
    assert model.params_["method"] != "cells" and model.score(Z, truth) > np.mean((f > 0) == truth) - 0.015


@pytest.mark.long
def test_data_in_map_order_gets_a_warning(cli, small_budgets, tmp_path):
    X, y = checkerboard(25_000, 24)
    order = np.lexsort(np.floor(X * 8).T)
    train = ("train", write_libsvm(tmp_path / "d", X[order], y[order]), "--model", tmp_path / "m", "--cell-size", 300)
    report = cli(*train).report
    assert report["params"]["method"] == "cells" and "--validation runs" in report["warnings"][0]
    assert cli(*train, "--validation", "random").report["warnings"] == []


@pytest.mark.parametrize("options", ["--centres 40", "--kernel linear", "--scale learned --centres 40"])
@pytest.mark.long
def test_logistic_with_many_classes_exports_exactly(cli, tmp_path, options):
    X = sphere(600, 3)[0]
    data = write_libsvm(tmp_path / "d", X, 3 * (X[:, 0] > 0) + (X[:, 1] > 0.3))
    cli("train", data, "--model", tmp_path / "m", "--method", "logistic", *options.split())
    labels = exported_labels(cli, tmp_path / "m", X)[0]
    assert (labels == kernmill.load(tmp_path / "m").predict(X)).all() and len(set(labels)) == 4


def test_a_stated_auto_compares_methods_under_the_stated_weights(cli, tmp_path):
    data = write_libsvm(tmp_path / "d", *rare_and_noisy(800, 0))
    report = cli("train", data, "--model", tmp_path / "m", "--method", "auto", "--class-weight", "balanced").report
    assert len(report["candidates"]) == 2 and report["params"]["class_weight"] == "balanced"
