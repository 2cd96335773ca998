import numpy as np
import onnxruntime
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

import kernmill
from kernmill.kernels.radial import Laplace, squared_gradients
from kernmill.sklearn import KernelSVC, SMLClassifier
from support import indicator, label_sets, write_libsvm


def values(Z, X, gamma):
    return np.exp(-gamma * cdist(Z, X))


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(("rows", "classes"), [(300, 2), (400, 3), (5000, 2)])
def test_decision_values_match_svc_on_the_precomputed_kernel(store, rows, classes):
    X, y = make_classification(rows + 100, 8, n_informative=5, n_classes=classes, random_state=0)
    Z, X, y = X[:200], X[100:], y[100:]  # half of Z are training rows, at the kernel's peak
    peer = SVC(kernel="precomputed", C=2, tol=1e-6).fit(values(X, X, 0.3), y)
    ours = KernelSVC(kernel="laplace", C=2, gamma=0.3, tol=1e-6).fit(store(X), y)
    np.testing.assert_allclose(ours.decision_function(store(Z)), peer.decision_function(values(Z, X, 0.3)), atol=2e-3)


@pytest.mark.parametrize("gamma", [3, 900])  # at 900 every value underflows in float32
def test_sml_gives_the_shares_of_its_similarities(gamma):
    (X, sets), (Z, _) = label_sets(200), label_sets(30, seed=1)
    distances = cdist(normalize(Z), normalize(X))
    similarities = np.exp(-gamma * (distances - distances.min(axis=1, keepdims=True)))
    expected = similarities @ indicator(sets, 4) / similarities.sum(axis=1, keepdims=True)
    model = SMLClassifier(method="sml", kernel="laplace", gamma=gamma).fit(X, sets)
    np.testing.assert_allclose(model.predict_proba(Z), expected, atol=2e-3)


def test_its_gradient_matches_finite_differences():
    random = np.random.default_rng(0)
    X, Z, weights = random.normal(size=(20, 3)), random.normal(size=(10, 3)), random.normal(size=(20, 1))
    slopes = [(values(Z + step, X, 0.7) - values(Z - step, X, 0.7)) @ weights / 2e-6 for step in 1e-6 * np.eye(3)]
    expected = [np.mean(own**2) for own in slopes]
    np.testing.assert_allclose(squared_gradients(Laplace(0.7), X, weights, Z, 3), expected, rtol=1e-5)


@pytest.mark.parametrize("method", ["svm", "logistic", "sml", "sml-ridge"])
def test_it_is_tuned_stored_and_exported(cli, tmp_path, method):
    X, y = make_classification(300, 6, random_state=0)
    X = X.astype(np.float32)
    data, model = write_libsvm(tmp_path / "data.svm", X[:200], y[:200]), tmp_path / "m"
    cli("train", data, "--model", model, "--method", method, "--kernel", "laplace")
    assert np.mean(kernmill.load(model).predict(X[200:]) == y[200:]) > 0.85
    cli("export", "--model", model, "--to", "onnx", "--output", tmp_path / "m.onnx")
    (scores,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["score"], {"X": X[200:]})
    np.testing.assert_allclose(scores, kernmill.load(model).decision_function(X[200:]), atol=1e-3)
    if method == "svm":
        refusal = cli("export", "--model", model, "--to", "libsvm", "--output", tmp_path / "m.txt", check=False)
        refusal.refused("LIBSVM has no laplace kernel")
