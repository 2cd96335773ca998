from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from kernmill.core.errors import InputError
from kernmill.data.synthetic import waves
from kernmill.learner.task import CLASSES, LABEL_SETS, Sizes
from kernmill.workflows.fit import fit_model
from kernmill.workflows.request import Request
from support import blocks_of, indicator, label_sets


def fitted(X, y, parts=3, weights=None, task=CLASSES, route=None, **options):
    task = replace(task, sizes=Sizes(feature_values=300_000)) if route == "passes" else task  # 300 rows
    return fit_model(blocks_of(X, y, parts, weights), Request(method="logistic", **options), task)


def peer(C):
    return LogisticRegression(C=C, tol=1e-10, max_iter=10_000, solver="newton-cg")


def same_features(model, X):
    """scikit-learn's Nyström map over the model's own centres."""
    centres = sparse.csr_array(model.terms["rows"].centres).toarray()
    return Nystroem(gamma=model.params["gamma"], n_components=len(centres), random_state=0).fit(centres).transform(X)


@pytest.fixture(params=["all rows on the driver", "passes"])
def route(request):
    return request.param


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 4])
def test_it_matches_scikit_learn_on_the_same_features(route, classes, store):
    X, y = make_classification(2000, 8, n_informative=5, n_classes=classes, flip_y=0.1, random_state=0)
    weights = np.random.default_rng(0).uniform(0.5, 2, 2000)
    model = fitted(store(X), y, weights=weights, C=3, gamma=0.1, centres=60, route=route)
    features = same_features(model, X)
    expected = peer(3).fit(features, y, weights).predict_proba(features)
    assert model.details["converged"] and (model.details["passes"] > 2) == (route == "passes")
    np.testing.assert_allclose(model.scorer()(store(X)).probabilities, expected, atol=5e-3)


def test_each_label_of_a_set_is_a_regression_of_its_own(route):
    X, sets = label_sets(1500)
    model = fitted(X, sets, task=LABEL_SETS, C=2, gamma=0.1, centres=50, route=route)
    features, predictions = same_features(model, X), model.scorer()(X)
    expected = np.array([peer(2).fit(features, own).predict_proba(features)[:, 1] for own in indicator(sets, 4).T]).T
    np.testing.assert_allclose(predictions.probabilities, expected, atol=5e-3)
    assert (predictions.chosen == (predictions.probabilities >= 0.5)).all()


@pytest.mark.parametrize("width", [30, 50_000])
def test_the_linear_kernel_is_plain_logistic_regression(route, width):
    random = np.random.default_rng(0)
    X = sparse.random_array((1500, width), density=min(0.3, 20 / width), format="csr", random_state=random)
    y = (X @ random.normal(size=width) + 0.3 * random.normal(size=1500) > 0).astype(int)
    model = fitted(X, y, kernel="linear", C=2, route=route)
    assert model.details["model_rows"] == 1
    np.testing.assert_allclose(model.scorer()(X).scores, peer(2).fit(X, y).decision_function(X), atol=2e-2)


def test_tuned_probabilities_are_close_to_the_true_ones():
    (X, y, _), (Z, truth, f) = waves(6000, 3), waves(5000, 3, seed=1)
    chances, true_chances = fitted(X, y).scorer()(Z).probabilities[:, 1], 1 / (1 + np.exp(-f))
    assert log_loss(truth, chances) < log_loss(truth, true_chances) + 0.01
    assert np.abs(chances - true_chances).mean() < 0.03


def test_class_weights_move_the_decision_and_not_the_probabilities():
    X, y = make_classification(6000, 5, weights=[0.95], flip_y=0.05, random_state=0)
    model = fitted(X, y, C=1, gamma=0.05, centres=40, class_weight="balanced")
    features, predictions = same_features(model, X), model.scorer()(X)
    expected = peer(1).fit(features, y, compute_sample_weight("balanced", y)).decision_function(features)
    np.testing.assert_allclose(predictions.scores, expected, atol=2e-2)
    assert predictions.chosen.mean() > 1.5 * y.mean()
    assert predictions.probabilities[:, 1].mean() == pytest.approx(y.mean(), abs=0.015)


def test_one_seed_gives_one_model_on_any_partitioning(route):
    X, y, _ = waves(2500, 4)
    first, *others = (fitted(X, y, parts, centres=80, route=route) for parts in (1, 4, 9))
    for other in others:
        assert other.params == first.params
        np.testing.assert_array_equal(other.terms["rows"].centres, first.terms["rows"].centres)
        np.testing.assert_allclose(other.scorer()(X).scores, first.scorer()(X).scores, atol=1e-3)
    assert not np.array_equal(
        fitted(X, y, centres=80, seed=1, route=route).terms["rows"].centres, first.terms["rows"].centres
    )


def test_copies_and_a_class_of_three_rows():
    random = np.random.default_rng(0)
    X = np.vstack([np.zeros((3000, 2)), random.normal(3, 0.5, (200, 2)), random.normal(-4, 0.1, (3, 2))])
    y = np.repeat([0, 1, 2], [3000, 200, 3])
    assert fitted(X, y, centres=30).scorer()(X).chosen.tolist() == y.tolist()
    constant = fitted(np.ones((40, 2)), np.arange(40) % 4 == 0).scorer()(np.ones((1, 2)))
    assert constant.probabilities[0, 1] == pytest.approx(0.25, abs=0.01)


def test_options_for_one_label_a_row_are_refused_on_label_sets():
    with pytest.raises(InputError, match="one label a row"):
        fitted(*label_sets(50), task=LABEL_SETS, class_weight="balanced")
