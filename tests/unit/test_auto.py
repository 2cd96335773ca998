"""The automatic choice of method. Budgets are small here, so that small data counts as large."""

import numpy as np
import pytest
from libsvm import svmutil
from sklearn.metrics import roc_auc_score

import kernmill
from kernmill.core.errors import KernmillWarning
from kernmill.data.synthetic import checkerboard, sphere, waves
from kernmill.learner.task import Sizes, Task
from kernmill.sklearn import KernelClassifier, KernelSVC, SMLClassifier
from kernmill.workflows.fit import fit_model
from kernmill.workflows.request import Request
from support import blocks_of, label_sets, write_libsvm

SVM_FIELDS = {"support_vectors", "converged", "passes", "dual_objective", "duality_gap", "history"}


def fitted_as_large(X, y, **options):
    sizes = Sizes(support_vectors=2000, large_from=5000, sample_rows=1200)
    return fit_model(blocks_of(X, y), Request(**options), Task(sizes=sizes))


def accuracy(model, Z, truth):
    return np.mean(np.array(model.vocabulary.labels)[model.predictor()(Z).chosen] == truth)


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
@pytest.mark.filterwarnings("error")
def test_cells_are_chosen_early_for_fine_detail():
    model = fitted_as_large(*checkerboard(25_000, 24))
    assert "Chose cells, because the exact SVM would need about" in model.details["choice"]
    assert "passes" not in model.details and accuracy(model, *checkerboard(3000, 24, seed=1)) > 0.93


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::kernmill.core.errors.KernmillWarning")
def test_an_svm_over_its_budget_gives_way_to_cells_unless_the_budget_was_stated():
    board = checkerboard(25_000, 24)
    model = fitted_as_large(*board, C=10, gamma=3000, tol=0.01)
    params, details = model.params, model.details
    assert (params["method"], details["converged"], details["returned"]) == ("cells", False, "cells")
    assert (params["C"], params["gamma"], params["scale"], params["tol"]) == (10, 3000, "none", 0.01)
    assert "not the exact SVM" in details["assumptions"][0] and accuracy(model, *checkerboard(3000, 24, seed=1)) > 0.9
    model = fitted_as_large(*board, C=10, gamma=3000, max_support_vectors=2000)
    assert model.params["method"] == "svm" and model.details["support_vectors"] <= 2000


def test_an_svm_within_its_budget_stays_exact():
    model = fitted_as_large(*sphere(12_000, 2, noise=0.01), C=10, gamma=1)
    assert model.params["method"] == "svm" and model.details["converged"]


@pytest.mark.long
def test_the_svm_is_tuned_at_the_real_density():
    model = fitted_as_large(*checkerboard(20_000, 24), max_support_vectors=50_000)
    assert model.details["converged"] and accuracy(model, *checkerboard(3000, 24, seed=1)) > 0.91


@pytest.mark.filterwarnings("ignore:this is not the exact SVM")
@pytest.mark.long
def test_size_alone_does_not_choose_cells():
    (X, y, _), (Z, truth, f) = waves(20_000, 8), waves(10_000, 8, seed=1)
    model = fitted_as_large(X, y, cell_size=200, scale="none")
    assert {candidate["method"] for candidate in model.details["candidates"]} == {"svm", "logistic", "cells"}
    assert model.params["method"] != "cells" and accuracy(model, Z, truth) > np.mean((f > 0) == truth) - 0.015


@pytest.mark.long
@pytest.mark.filterwarnings("error")
def test_data_in_map_order_gets_a_warning():
    X, y = checkerboard(25_000, 24)
    order = np.lexsort(np.floor(X * 8).T)
    with pytest.warns(KernmillWarning, match="--validation runs"):
        assert fitted_as_large(X[order], y[order], cell_size=300).params["method"] == "cells"
    fitted_as_large(X[order], y[order], cell_size=300, validation="random")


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
