"""The exact SVM's solve in blocks, and its start from cells, against LIBSVM."""

import math

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC, SVR

import reference
from kernmill.core.threads import use_threads
from kernmill.data.summary import training_rows
from kernmill.data.synthetic import checkerboard, sphere
from kernmill.kernels.radial import Rbf
from kernmill.learner.sampling import TrainingSet
from kernmill.svm.exact import fit_exact
from kernmill.svm.options import SvmParams
from kernmill.svm.regression import SIDES, both_sides
from support import SMALL_BLOCKS, blocks_of, counted_calls, solved_by


@pytest.fixture
def calls(monkeypatch):
    return counted_calls(monkeypatch)


def fitted(X, y, parts=3, weights=None, **options):
    return solved_by(fit_exact, blocks_of(X, y, parts, weights), SMALL_BLOCKS, **options)


def objective_of(peer):
    kernel = {"metric": peer.kernel, "gamma": peer.gamma, "degree": peer.degree, "coef0": peer.coef0}
    gram = pairwise_kernels(peer.support_vectors_, filter_params=True, **kernel)
    return reference.dual_objective(peer.dual_coef_[0], gram)


@pytest.mark.parametrize(
    "setting",
    [
        {"C": 1, "gamma": 0.1},  # every block feels every other
        {"C": 30, "gamma": 8},
        {"C": 1, "gamma": 0.5, "kernel": "poly", "coef0": 1},
    ],
)
def test_blocks_reach_libsvms_objective_on_any_partitioning_and_any_cores(calls, setting):
    X, y = sphere(3000, 4, noise=0.3)
    peer = SVC(tol=1e-5, **setting).fit(X, y)
    scores = []
    for parts, threads in ((1, 1), (7, 1), (7, 2), (7, 16)):
        with use_threads(threads):
            model = fitted(X, y, parts, **setting)
        assert model.details["converged"] and model.details["duality_gap"] < 1e-3
        assert model.details["dual_objective"] == pytest.approx(objective_of(peer), rel=1e-5)
        scores.append(model.rule.decisions(X)[:, 0])
        np.testing.assert_allclose(scores[-1], peer.decision_function(X), atol=0.01)
    assert calls["rounds"] > 3 and calls["starts"] == (0 if "kernel" in setting else 4)
    assert np.array_equal(scores[1], scores[2]) and np.array_equal(scores[1], scores[3])


def test_groups_that_share_only_the_bias_agree_on_it(calls):
    """No kernel value links the groups, and each alone would want another bias."""
    random = np.random.default_rng(0)
    groups = random.integers(0, 12, 3000)
    X = sparse.csr_array(np.hstack([random.random((3000, 2)), np.eye(12)[groups]]))
    y, weights = np.where(random.random(3000) < (groups + 1) / 13, 1, -1), random.integers(1, 4, 3000).astype(float)
    model, peer = (
        fitted(X, y, weights=weights, C=2, gamma=40),
        SVC(C=2, gamma=40, tol=1e-5).fit(X.toarray(), y, weights),
    )
    assert model.details["converged"] and calls["rounds"] and calls["starts"]
    assert model.details["dual_objective"] == pytest.approx(objective_of(peer), rel=1e-5)
    assert model.rule.bias[0] == pytest.approx(peer.intercept_[0], abs=2e-3)


def test_many_classes_of_which_one_is_rare_and_apart(calls):
    X, y = checkerboard(3000, 10)
    y = np.where(X[:, 0] > np.median(X[:, 0]), y + 5, y)
    X, y = np.vstack([X, X[:30] + 10]), np.append(y, [9] * 30)
    with use_threads(2):
        model = fitted(X, y, C=3, gamma=30)
    peer = SVC(C=3, gamma=30, tol=1e-5, decision_function_shape="ovo").fit(X, y)
    assert model.details["converged"] and calls["rounds"] and calls["starts"]
    np.testing.assert_allclose(-model.rule.decisions(X), peer.decision_function(X), atol=0.01)


def test_regression(calls):
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 3))
    y = 4 * np.sin(2 * X[:, 0]) + random.normal(size=1500)
    sides = blocks_of(X, [0] * 1500, 3).map(lambda block: both_sides(block, y[block.rows], epsilon=0.1))
    data = TrainingSet.counted(*training_rows(sides), SIDES)
    model = fit_exact(data, Rbf(1), SvmParams(C=2), math.inf, SMALL_BLOCKS)
    assert model.details["converged"] and calls["rounds"] and calls["starts"]
    expected = SVR(C=2, gamma=1, tol=1e-5).fit(X, y).predict(X)
    np.testing.assert_allclose(model.rule.decisions(X)[:, 0], expected, atol=0.01)


def test_cells_that_are_over_the_budget_are_not_gathered(calls):
    X, y = sphere(3000, 4, noise=0.3)
    model = fitted(X, y, C=1, gamma=1, max_support_vectors=400)
    assert "--max-support-vectors" in model.shortfall and calls["starts"] == 0 and len(model.rule) <= 400
