import signal
import subprocess
import time

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import reference
from kernmill.core.errors import InputError, KernmillWarning
from kernmill.data.synthetic import sphere
from kernmill.learner.task import CLASSES
from kernmill.svm.exact import fit_exact
from kernmill.svm.fit import SvmTrainer
from kernmill.svm.options import SvmParams
from kernmill.svm.pairs import votes
from kernmill.svm.solver import Sizes
from support import BIN, blocks_of, solved_by, write_libsvm


def fitted(X, y, parts=3, weights=None, **options):
    return SvmTrainer(blocks_of(X, y, parts, weights), SvmParams(**options), CLASSES).finish()


SMALL_BATCHES = Sizes(start_rows=20, batch_rows=60)  # small problems then need several passes


def solved(X, y, sizes=SMALL_BATCHES, parts=3, weights=None, **options):
    return solved_by(fit_exact, blocks_of(X, y, parts, weights), sizes, **options)


def signs(fit, X):
    return np.sign(fit.rule.decisions(X)[:, 0])


@settings(max_examples=80)
@given(
    seed=st.integers(0, 10**6),
    kernel=st.sampled_from(["rbf", "poly", "linear"]),
    C=st.sampled_from([0.3, 3, 30]),
    weighted=st.booleans(),
    copies=st.booleans(),
    is_sparse=st.booleans(),
    offset=st.sampled_from([0, 100, 10_000]),
    in_passes=st.booleans(),
)
def test_decision_values_match_svc(seed, kernel, C, weighted, copies, is_sparse, offset, in_passes):
    random = np.random.default_rng(seed)
    X = random.normal(size=(190, 6)) * (random.random((190, 6)) < (0.4 if is_sparse else 1))
    X, Z = X[:150], X[150:]
    y = np.where(X[:, 0] + X[:, 1] * X[:, 2] + 0.5 * random.normal(size=150) > 0, 1, -1)
    if copies:
        X[100:], y[100:140] = X[:50], y[:40]
    weights = random.uniform(0.2, 3, 150) if weighted else None
    shapes = {"rbf": {"gamma": 0.3}, "poly": {"gamma": 0.3, "degree": 2, "coef0": 1}, "linear": {}}
    options = {"kernel": kernel, "C": C, "tol": 1e-6, **shapes[kernel]}
    # A shift changes neither an RBF nor a linear SVM, and SVC is only accurate without one.
    offset = {"rbf": offset, "linear": min(offset, 100), "poly": 0}[kernel]
    store = sparse.csr_array if is_sparse else np.asarray
    peer = SVC(**options).fit(X, y, sample_weight=weights)
    assume(peer.n_iter_[0] < 1_000_000)  # a degenerate draw takes any SMO to its limit at this tolerance
    if in_passes:
        model = solved(store(X + offset), y, Sizes(start_rows=10, batch_rows=30), weights=weights, **options)
        scores = model.rule.decisions(store(Z + offset))[:, 0]
    else:
        model = fitted(store(X + offset), y, weights=weights, **options)
        scores = model.scorer()(store(Z + offset)).scores
    assert model.details["converged"] and model.details["duality_gap"] < 1e-4
    np.testing.assert_allclose(scores, peer.decision_function(Z), atol=5e-3)


def test_the_certificate_is_true():
    X, y = sphere(1500, 4)
    model, svc = solved(X, y, C=5, gamma=1), SVC(C=5, gamma=1, tol=1e-6).fit(X, y)
    optimum = reference.dual_objective(svc.dual_coef_[0], rbf_kernel(svc.support_vectors_, gamma=1))
    details, rule = model.details, model.rule
    assert details["converged"] and details["passes"] == len(details["history"]) > 2
    assert details["dual_objective"] == pytest.approx(optimum, rel=1e-5)
    signed = rule.multipliers[:, 0] * (2 * rule.support.classes - 1)
    f = rbf_kernel(X, rule.support.X, gamma=1) @ signed + rule.bias
    primal = signed @ rbf_kernel(rule.support.X, gamma=1) @ signed / 2 + 5 * np.maximum(0, 1 - y * f).sum()
    assert details["duality_gap"] == pytest.approx((primal - details["dual_objective"]) / primal, abs=1e-6)


def test_copies_in_different_blocks_become_one_support_vector():
    X, y = sphere(200, 2)
    model = solved(np.tile(X, (5, 1)), np.tile(y, 5), parts=7, C=1, gamma=1)
    svc = SVC(C=5, gamma=1).fit(X, y)
    assert abs(len(model.rule) - len(svc.support_)) <= 2
    np.testing.assert_allclose(model.rule.decisions(X)[:, 0], svc.decision_function(X), atol=5e-3)


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 4.0, 3: 0.5}])
@pytest.mark.parametrize("sizes", [[150, 60, 100, 30], [900, 700, 60, 40]])
def test_many_classes_match_svc(sizes, class_weight):
    X, y = make_blobs(sizes, n_features=3, cluster_std=4, random_state=0)
    options = {"C": 2, "gamma": 0.05, "tol": 1e-5, "class_weight": class_weight}
    predictions, svc = fitted(X, y, **options).scorer()(X), SVC(**options).fit(X, y)
    np.testing.assert_array_equal(predictions.chosen, svc.predict(X))
    np.testing.assert_allclose(predictions.scores, svc.decision_function(X), atol=2e-3)
    in_passes = solved(X, y, **options).rule
    svc.set_params(decision_function_shape="ovo")
    np.testing.assert_array_equal(votes(in_passes.pairs, in_passes.decisions(X)).argmax(axis=1), svc.predict(X))
    np.testing.assert_allclose(-in_passes.decisions(X), svc.decision_function(X), atol=2e-3)


@pytest.mark.parametrize(
    "options", [{"method": "kmdr"}, {"method": "ss-kmdr"}, {"method": "ss-kmdr", "candidates": "pooled"}]
)
def test_the_sampling_methods_take_many_classes(options):
    X, y = load_digits(return_X_y=True)
    model = fitted(X[:1300], y[:1300], C=10, gamma=0.001, sample_size=400, samples=5, **options)
    assert np.mean(model.scorer()(X[1300:]).chosen == y[1300:]) > 0.94


def test_one_label_against_the_rest():
    X, y = make_blobs(300, centers=3, cluster_std=3, random_state=0)
    names = np.array(["ant", "bee", "cat"])[y]
    model = fitted(X, names, C=1, gamma=0.1, positive_label="bee")
    assert model.vocabulary.labels == (-1, 1)
    np.testing.assert_allclose(model.scorer()(X).scores, SVC(gamma=0.1).fit(X, y == 1).decision_function(X), atol=5e-3)
    with pytest.raises(InputError, match="'ant', 'bee', 'cat'"):
        fitted(X, names, positive_label="dog")


@pytest.mark.parametrize("classes", [2, 5])
def test_probabilities_are_calibrated_and_agree_with_the_label(classes):
    X, y = make_blobs(4000, centers=classes, cluster_std=2.5, random_state=0)
    (X, Z), (y, truth) = np.split(X, [1000]), np.split(y, [1000])
    plain, predictions = (fitted(X, y, C=10, gamma=0.1, probability=on).scorer()(Z) for on in (False, True))
    chances = predictions.probabilities
    np.testing.assert_array_equal(predictions.scores, plain.scores)
    np.testing.assert_array_equal(chances.argmax(axis=1), predictions.chosen)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert abs(chances.max(axis=1).mean() - np.mean(predictions.chosen == truth)) < 0.04
    assert log_loss(truth, chances) < 0.75 * np.log(classes)


def test_a_model_that_memorises_noise_is_not_confident():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(400, 10)), random.integers(2, size=400)
    predictions = fitted(X, y, C=100, gamma=0.5, probability=True).scorer()(X)
    assert (predictions.chosen == y).all() and predictions.probabilities.max() < 0.75


def test_tuning_finds_a_scale_and_is_as_good_as_a_grid_search():
    (X, y), (Z, truth) = sphere(1500, 4), sphere(3000, 4, seed=1)
    peer = GridSearchCV(SVC(), {"C": [1, 10], "gamma": [0.1, 0.5, 2]}, cv=3).fit(X, y).score(Z, truth)
    units = np.array([1, 1e4, 1e-3, 50])
    model = fitted(X * units + 7, y)
    assert model.params["scale"] == "standard"
    assert np.mean(2 * model.scorer()(Z * units + 7).chosen - 1 == truth) > peer - 0.01


def test_lists_are_searched_and_a_gamma_turns_scaling_off():
    params = fitted(*sphere(600, 3), C="0.0001,5", gamma=[1e-5, 1, 1e4]).params
    assert (params["C"], params["gamma"], params["scale"]) == (5, 1, "none")


@pytest.mark.parametrize(
    ("budget", "named"),
    [
        ({"max_passes": 1}, "--max-passes"),
        ({"time_limit": 1e-3}, "--time-limit"),
        ({"max_support_vectors": 400}, "--max-sup"),
    ],
)
def test_a_run_cut_short_says_so(budget, named):
    (X, y), (Z, truth) = sphere(20_000, 3), sphere(3000, 3, seed=1)
    with pytest.warns(KernmillWarning, match=named):
        model = fitted(X, y, C=1, gamma=1, **budget)
    assert not model.details["converged"] and model.details["duality_gap"] > 1e-3
    assert model.details["support_vectors"] <= budget.get("max_support_vectors", 2000)
    assert np.mean(2 * model.scorer()(Z).chosen - 1 == truth) > 0.92


def test_more_passes_never_return_a_worse_model():
    X, y = sphere(1200, 3, noise=0.3)
    fits = [solved(X, y, C=30, gamma=2, max_passes=passes) for passes in range(1, 6)]
    assert all("--max-passes" in fit.shortfall for fit in fits)
    errors = [np.sum(signs(fit, X) != y) for fit in fits]
    assert errors == sorted(errors, reverse=True)


def test_a_pass_that_only_memorises_its_rows_is_not_returned():
    (X, y), (Z, truth) = sphere(2400, 20, seed=2, noise=0.1), sphere(10_000, 20, seed=99, noise=0.1)
    fits = [solved(X, y, Sizes(start_rows=150, batch_rows=600), C=100, gamma=1, max_passes=most) for most in (1, 2)]
    assert all(fit.shortfall for fit in fits)
    first, second = (np.mean(signs(fit, Z) == truth) for fit in fits)
    assert second >= first - 0.005


def test_a_high_degree_on_unscaled_data_ends_with_advice():
    X, y = sphere(300, 3)
    with pytest.raises(ValueError, match="--scale standard"):
        fitted(100 * X + 500, y, kernel="poly", degree=7, C=1, gamma=1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.long
def test_a_signal_stops_a_fit(tmp_path, number):
    data = write_libsvm(tmp_path / "data.svm", *sphere(40_000, 5, noise=1))
    command = [BIN / "kernmill", "train", data, "--model", tmp_path / "m", "--C", "1e5", "--gamma", "1"]
    command += ["--method", "kmdr", "--sample-size", "30000", "--threads", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("Training subsamples" in line for line in process.stderr)
        time.sleep(1.5)
        process.send_signal(number)
        try:
            assert process.wait(30) == 128 + number  # left alone, this fit takes hours
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read() and not (tmp_path / "m").exists()


@pytest.mark.parametrize("method", ["svm", "kmdr", "ss-kmdr"])
def test_one_row_a_class_trains_with_no_options(method):
    assert fitted(np.eye(3), [5, 6, 7], parts=1, method=method).scorer()(np.eye(3)).chosen.tolist() == [0, 1, 2]


def test_hundreds_of_tiny_classes_give_libsvms_scores():
    random, y = np.random.default_rng(0), np.arange(140).repeat(6)
    X = random.normal(size=(140, 5))[y] + random.normal(size=(len(y), 5)) / 2
    expected = SVC(C=3, gamma=0.2, tol=1e-6, decision_function_shape="ovo").fit(X, y)
    model = fitted(X, y, parts=2, method="svm", C=3, gamma=0.2, tol=1e-6)
    assert model.details["converged"] and model.details["duality_gap"] < 1e-5
    np.testing.assert_allclose(model.terms["rows"].values(X[::9]), -expected.decision_function(X[::9]), atol=1e-4)
    assert (model.scorer()(X).chosen == expected.predict(X)).mean() > 0.995
    in_bands = solved(X, y, Sizes(one_gram_up_to=100), C=3, gamma=0.2, tol=1e-6)
    assert in_bands.details["converged"] and in_bands.details["duality_gap"] < 1e-5
    np.testing.assert_allclose(in_bands.rule.decisions(X[::9]), -expected.decision_function(X[::9]), atol=1e-4)
