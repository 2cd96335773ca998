"""ε-SVR and the one-class SVM, against scikit-learn's and LIBSVM's."""

import inspect
import pickle

import numpy as np
import pytest
from libsvm import svmutil
from scipy import sparse
from sklearn import svm
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

import kernmill
from kernmill.core.errors import KernmillWarning
from kernmill.sklearn import SVR, KernelRegressor, OneClassSVM


def curve(rows, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.2 * random.normal(size=rows)


Z = curve(300, 1)[0]


def dual_objective(model, y):
    """yᵀβ − ε·Σ|β| − ½·βᵀKβ."""
    beta = model.dual_coef_[0]
    gram = rbf_kernel(model.support_vectors_, gamma=model._gamma)
    return y[model.support_] @ beta - model.epsilon * np.abs(beta).sum() - beta @ gram @ beta / 2


@pytest.mark.parametrize(("ours", "theirs"), [(SVR, svm.SVR), (OneClassSVM, svm.OneClassSVM)])
def test_they_have_the_signatures_and_attributes(ours, theirs):
    X, y = curve(60)
    assert inspect.signature(ours) == inspect.signature(theirs)
    assert vars(ours().fit(X, y)).keys() == vars(theirs().fit(X, y)).keys()
    assert type(pickle.loads(pickle.dumps(ours().fit(X, y)))) is ours


@pytest.mark.parametrize("rows", [300, 1500, pytest.param(6000, marks=pytest.mark.long)])
@pytest.mark.parametrize(("C", "epsilon", "unit", "offset"), [(1, 0.1, 1, 0), (3, 0, 1, 0), (200, 30, 100, 1e6)])
def test_svr_reaches_the_same_optimum(rows, C, epsilon, unit, offset):
    X, y = curve(rows)
    y = y * unit + offset
    ours, theirs = (own(C=C, epsilon=epsilon).fit(X, y) for own in (SVR, svm.SVR))
    assert dual_objective(ours, y) == pytest.approx(dual_objective(theirs, y), rel=1e-5)
    np.testing.assert_allclose(ours.predict(Z), theirs.predict(Z), atol=5e-3 * unit)
    assert abs(ours.dual_coef_.sum()) < 1e-6 * C and np.abs(ours.dual_coef_).max() <= C * (1 + 1e-9)


@pytest.mark.parametrize("rows", [300, 1000])
@pytest.mark.parametrize(
    "parameters", [{"kernel": "linear", "C": 0.1}, {"kernel": "poly", "degree": 2}, {"kernel": laplacian_kernel}]
)
def test_svr_takes_kernels_weights_and_copies(rows, parameters):
    X, y = curve(rows)
    X[1::7], y[1::14] = X[0], y[0]
    weights = np.random.default_rng(0).uniform(0.2, 2, rows)
    ours, theirs = (own(**parameters).fit(X, y, weights) for own in (SVR, svm.SVR))
    np.testing.assert_allclose(ours.predict(Z), theirs.predict(Z), atol=0.01)


@pytest.mark.parametrize("rows", [300, 3000])
@pytest.mark.parametrize("nu", [0.02, 0.5])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_the_one_class_svm_reaches_the_same_optimum(rows, nu, form):
    X, weights = curve(rows)[0], np.random.default_rng(0).uniform(0.5, 2, rows)
    ours, theirs = (own(nu=nu).fit(form(X), sample_weight=weights) for own in (OneClassSVM, svm.OneClassSVM))

    def objective(model):
        alpha = sparse.csr_array(model.dual_coef_).toarray()[0]
        return alpha @ rbf_kernel(X[model.support_], gamma=model._gamma) @ alpha / 2

    assert objective(ours) == pytest.approx(objective(theirs), rel=1e-4)
    expected = theirs.decision_function(form(Z))
    np.testing.assert_allclose(ours.decision_function(form(Z)), expected, atol=5e-3)
    np.testing.assert_allclose(ours.score_samples(form(Z)), theirs.score_samples(form(Z)), atol=5e-3)
    assert (ours.predict(form(Z)) == theirs.predict(form(Z)))[np.abs(expected) > 5e-3].all()


@pytest.mark.parametrize("rows", [400, pytest.param(7000, marks=pytest.mark.long)])
def test_the_command_gives_libsvms_model_its_certificate_and_its_file(cli, tmp_path, rows):
    X, y = curve(rows)
    y = 50 * y + 300
    dump_svmlight_file(X, y, str(tmp_path / "d.svm"), zero_based=False)
    options = ("--C", 40, "--gamma", 0.3, "--epsilon", 8)
    report = cli("train", tmp_path / "d.svm", "--model", tmp_path / "m", *options).report
    theirs = svm.SVR(C=40, gamma=0.3, epsilon=8).fit(X, y)
    assert report["params"]["task"] == "regression" and report["converged"] and report["duality_gap"] < 1e-3
    assert report["dual_objective"] == pytest.approx(dual_objective(theirs, y), rel=1e-5)
    assert (report["passes"] > 1) == (rows > 4000)
    predicted = kernmill.load(tmp_path / "m").predict(Z)
    np.testing.assert_allclose(predicted, theirs.predict(Z), atol=0.15)

    cli("export", "--model", tmp_path / "m", "--to", "libsvm", "--output", tmp_path / "m.txt")
    exported = svmutil.svm_predict([], Z, svmutil.svm_load_model(str(tmp_path / "m.txt")), "-q")[0]
    np.testing.assert_allclose(exported, predicted, atol=0.01)


def test_tuning_follows_the_units_of_the_label():
    (X, y), (Z, truth) = curve(500), curve(500, 1)
    small, large = (KernelRegressor(method="svm").fit(X, y * unit) for unit in (1, 1e6))
    assert small.score(Z, truth) > 0.8
    np.testing.assert_allclose(large.predict(Z) / 1e6, small.predict(Z), atol=0.02)


@pytest.mark.long
def test_an_svr_over_its_budget_says_so_and_stays_within_it():
    X, y = curve(9000)
    with pytest.warns(KernmillWarning, match="not the exact SVM"):
        model = KernelRegressor(method="svm", C=1, gamma=0.3, epsilon=0.01, max_support_vectors=2500).fit(X, y)
    assert model.details_["support_vectors"] <= 2500 and not model.details_["converged"]
    assert model.score(*curve(500, 1)) > 0.75
