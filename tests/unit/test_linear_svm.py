"""The linear solver, against LIBSVM on small problems and LIBLINEAR on large ones."""

import numpy as np
import pytest
from libsvm import svmutil
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.svm import SVC, LinearSVC

import kernmill
from kernmill import sklearn as ours
from kernmill.data.matrix import as_matrix
from kernmill.svm.linear.fit import fit_linear
from support import blocks_of, solved_by


def narrow(rows=2400, classes=2):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=rows)
    return random.normal(size=(rows, 6)) * [1, 1, 2, 0.3, 1, 1] + np.eye(6)[y] * 2 + 3, y


def wide(rows=2400, terms=5000):
    random, chances = np.random.default_rng(0), 1 / np.arange(1, terms + 1)
    words = random.choice(terms, rows * 20, p=chances / chances.sum())
    X = normalize(sparse.csr_matrix((np.ones(len(words)), (np.arange(rows).repeat(20), words)), (rows, terms)))
    scores = X @ random.normal(size=terms) + 0.2 * random.normal(size=rows)
    return X, (scores > np.quantile(scores, 0.7)).astype(int)


def with_copies():
    X, y = narrow()
    return X.round(), y


DATA = {"narrow": narrow, "wide": wide, "copies": with_copies, "three classes": lambda: narrow(3300, 3)}


@pytest.mark.parametrize("name", DATA)
def test_it_gives_libsvms_decision_values_on_the_driver_and_in_passes(name, tmp_path):
    X, y = DATA[name]()
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    expected = SVC(kernel="linear", C=2, tol=1e-5).fit(X, y, weights)
    model = ours.KernelSVC(kernel="linear", C=2, max_support_vectors=10).fit(X, y, weights)
    np.testing.assert_allclose(model.decision_function(X), expected.decision_function(X), atol=5e-3)
    model.save(tmp_path / "m")
    loaded = kernmill.load(tmp_path / "m")
    np.testing.assert_allclose(loaded.decision_function(X), model.decision_function(X))
    assert not len(loaded.explain(X[:1])["neighbours"][0])  # a weight vector is no training row

    driver_bytes = 250_000 if name == "wide" else 30_000
    in_passes = solved_by(fit_linear, blocks_of(X, y, 3, weights), driver_bytes, kernel="linear", C=2)
    by_pair = expected.set_params(decision_function_shape="ovo").decision_function(X)
    decisions = in_passes.rule.decisions(as_matrix(X))
    np.testing.assert_allclose(-decisions if name == "three classes" else decisions[:, 0], by_pair, atol=5e-3)
    for details in (model.details_, in_passes.details):
        assert details["converged"] and details["duality_gap"] < 1e-3
        if name != "copies":
            assert details["support_vectors"] == pytest.approx(len(expected.support_), rel=0.02)
        if name != "three classes":
            w = sparse.csr_array(expected.coef_).data
            assert details["dual_objective"] == pytest.approx(abs(expected.dual_coef_).sum() - w @ w / 2, rel=1e-5)


@pytest.mark.parametrize("name", ["wide", "three classes"])
def test_the_drop_in_svc_uses_it_and_keeps_its_support_vectors(name):
    X, y = DATA[name]()
    expected, model = SVC(kernel="linear", tol=1e-5).fit(X, y), ours.SVC(kernel="linear").fit(X, y)
    assert abs(model.coef_ - expected.coef_).max() < 5e-3
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=5e-3)
    assert len(np.setxor1d(model.support_, expected.support_)) < 0.02 * len(expected.support_)


@pytest.mark.parametrize("data", [lambda: wide(70_000, 100_000), lambda: narrow(70_000)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_its_objective_is_as_good_as_liblinears(data):
    X, y = data()
    width = X.shape[1]
    units = sparse.vstack([sparse.csr_matrix((1, width)), sparse.identity(width)], format="csr")

    def objective(model):
        bias, *values = model.decision_function(units)
        w = np.array(values) - bias
        return w @ w / 2 + (1 - (2 * y - 1) * (X @ w + bias)).clip(min=0).sum()

    model = ours.KernelSVC(kernel="linear", C=1).fit(X, y)
    assert objective(model) <= objective(LinearSVC(loss="hinge", random_state=0).fit(X, y))


def test_raw_scales_do_not_stall_it():
    X, y = narrow()
    model = ours.KernelSVC(kernel="linear", C=1).fit(X * [1, 1000, 1, 100, 1, 0.01] + 1e5, y)
    assert model.details_["converged"] and model.details_["duality_gap"] < 1e-4


def test_a_fit_that_is_cut_short_says_so():
    fit = solved_by(fit_linear, blocks_of(*narrow()), 8000, kernel="linear", C=1, max_passes=1)
    assert "--max-passes 1 was reached" in fit.shortfall
    assert not fit.details["converged"] and fit.details["duality_gap"] > 1e-6


def test_probabilities_with_classes_of_one_row():
    X, y = narrow(8000)
    y[:2] = 2, 3
    model = ours.KernelSVC(kernel="linear", C=1, probability=True).fit(X, y)
    chances = model.predict_proba(X)
    assert abs(chances.max(axis=1).mean() - model.score(X, y)) < 0.03


def test_libsvm_reads_its_export(cli, tmp_path):
    X, y = narrow(3300, 3)
    model = ours.KernelSVC(kernel="linear", C=1).fit(X, y)
    model.save(tmp_path / "m")
    cli("export", "--to", "libsvm", "--model", tmp_path / "m", "--output", tmp_path / "m.txt")
    labels = svmutil.svm_predict([], X, svmutil.svm_load_model(str(tmp_path / "m.txt")), "-q")[0]
    assert (labels == model.predict(X)).all()
