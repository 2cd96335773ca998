"""kernmill.sklearn.SVC against scikit-learn's own."""

import inspect
import pickle
import re
import sys

import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits, make_blobs, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFE
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.model_selection import GridSearchCV

from kernmill.data.synthetic import sphere
from kernmill.sklearn import SVC
from support import ROOT, run_process

pytestmark = pytest.mark.filterwarnings("ignore:The `probability` parameter")


def both(X, y, weights=None, **parameters):
    return [kind(tol=1e-5, **parameters).fit(X, y, sample_weight=weights) for kind in (SVC, svm.SVC)]


def assert_same_scores(ours, theirs, Z):
    np.testing.assert_allclose(ours.decision_function(Z), theirs.decision_function(Z), atol=2e-3)
    assert np.mean(ours.predict(Z) == theirs.predict(Z)) > 0.998
    np.testing.assert_allclose(ours.decision_function(Z[:3]), ours.decision_function(Z)[:3], atol=1e-9)


@pytest.mark.long
def test_scikit_learns_own_tests_pass_with_it_swapped_in(tmp_path):
    modules = ["sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "swap_svc", "-p", "no:cacheprovider", "--pyargs", *modules]
    if sklearn.__version__.startswith("1.6."):  # there, these depend on LIBSVM's last digits
        command += ["-k", "not test_svc_ovr_tie_breaking and not test_unsorted_indices"]
    result = run_process(*command, cwd=tmp_path, PYTHONPATH=str(ROOT / "tests"), OPENBLAS_NUM_THREADS="1")
    assert result.returncode == 0, result.stdout[-4000:]
    assert int(re.search(r"Kernmill solved (\d+)", result.stdout)[1]) > 100


def test_it_has_the_signature_and_attributes():
    assert inspect.signature(SVC) == inspect.signature(svm.SVC)
    ours, theirs = both(*make_blobs(60, random_state=0))
    assert vars(ours).keys() == vars(theirs).keys()
    assert type(pickle.loads(pickle.dumps(ours))) is SVC


@pytest.mark.parametrize("rows", [400, 2500])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"kernel": "poly", "degree": 2, "coef0": 1, "gamma": "auto", "class_weight": "balanced"},
        {"kernel": "linear", "C": 0.1, "class_weight": {1: 3}},
        {"kernel": "sigmoid", "gamma": 0.001},  # a larger gamma has several local optima
        {"kernel": laplacian_kernel},
    ],
)
def test_it_reaches_the_same_optimum(rows, parameters):
    X, y = make_classification(rows + 500, 6, n_informative=4, n_classes=3, weights=(0.6, 0.3), random_state=0)
    weights = np.random.default_rng(0).uniform(0.5, 2, rows)
    ours, theirs = both(X[:rows], y[:rows], weights, decision_function_shape="ovo", **parameters)
    assert_same_scores(ours, theirs, X[rows:])
    assert (ours.n_iter_ > 0).all()
    if parameters.get("kernel") != "linear":  # whose multipliers are not unique
        assert len(np.setxor1d(ours.support_, theirs.support_)) <= 3


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
def test_support_indexes_the_users_rows_where_copies_were_merged(storage):
    X, y = sphere(3000, 4)
    copies = np.random.default_rng(0).integers(3000, size=10_000)
    X, y, weights = X[copies], y[copies], np.random.default_rng(1).integers(0, 3, 10_000)
    ours, theirs = both(storage(X), y, weights, C=2)
    assert_same_scores(ours, theirs, storage(sphere(500, 4, seed=1)[0]))
    vectors, coefficients = (sparse.csr_array(own).toarray() for own in (ours.support_vectors_, ours.dual_coef_))
    assert np.array_equal(vectors, X[ours.support_]) and np.array_equal(np.sign(coefficients[0]), y[ours.support_])
    assert (np.abs(coefficients[0]) <= 2 * weights[ours.support_]).all() and abs(coefficients.sum()) < 1e-6


def test_many_small_classes_match():
    X, y = make_blobs(7600, 5, centers=60, cluster_std=3, random_state=0)
    assert_same_scores(*both(X[:7400], y[:7400], decision_function_shape="ovo"), X[7400:])


def test_ties_are_broken_as_asked():
    X, y = make_blobs(random_state=27)
    grid = np.stack(np.meshgrid(*np.linspace(X.min(axis=0), X.max(axis=0), 80).T), axis=-1).reshape(-1, 2)
    plain, broken = ([own.predict(grid) for own in both(X, y, kernel="linear", break_ties=on)] for on in (False, True))
    assert np.array_equal(*plain) and np.array_equal(*broken) and not np.array_equal(plain[0], broken[0])


def test_a_stop_before_the_optimum_warns():
    with pytest.warns(ConvergenceWarning):
        model = SVC(max_iter=50).fit(*sphere(3000, 4))
    assert model.fit_status_ == 1 and model.n_iter_.tolist() == [50]


def test_a_class_with_no_weight_is_never_predicted():
    X, y = make_blobs(90, cluster_std=3, random_state=0)
    expected = svm.SVC(gamma=0.1).fit(X[y > 0], y[y > 0]).predict(X)
    assert np.array_equal(SVC(gamma=0.1).fit(X, y, sample_weight=y > 0).predict(X), expected)


@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_are_as_good_and_are_coupled_as_in_libsvm(classes):
    X, y = make_blobs(1200, centers=classes, cluster_std=4, random_state=0)
    ours, theirs = both(X[:600], y[:600], probability=True, random_state=0)
    chances = ours.predict_proba(X[600:])
    assert log_loss(y[600:], chances) == pytest.approx(log_loss(y[600:], theirs.predict_proba(X[600:])), abs=0.02)
    np.testing.assert_allclose(chances, svm.SVC._dense_predict_proba(ours, X[600:]), atol=0.01)


def test_meta_estimators_give_the_same_results():
    X, y = load_digits(n_class=4, return_X_y=True)
    kinds = SVC, svm.SVC
    ours, theirs = (RFE(kind(kernel="linear", tol=1e-6), step=8).fit(X, y) for kind in kinds)
    assert np.array_equal(ours.ranking_, theirs.ranking_)
    grid = {"gamma": ["scale", "auto", 1e-3], "C": [0.1, 10]}
    ours, theirs = (GridSearchCV(kind(), grid, cv=3).fit(X, y) for kind in kinds)
    assert ours.best_params_ == theirs.best_params_
    np.testing.assert_allclose(*(own.cv_results_["mean_test_score"] for own in (ours, theirs)), atol=2e-3)
    ours, theirs = (CalibratedClassifierCV(kind(tol=1e-6), cv=3).fit(X, y).predict_proba(X) for kind in kinds)
    np.testing.assert_allclose(ours, theirs, atol=2e-3)
