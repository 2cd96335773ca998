"""Years, timestamps and sentinels among the features: right results or a refusal, never noise."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from kernmill.core.errors import InputError, KernmillWarning
from kernmill.sklearn import KernelSVC, SMLClassifier
from support import write_libsvm

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(700, 4))
Y = (X[:, 0] > 0).astype(int)


def accuracy(model, rows):
    return model.fit(rows[:500], Y[:500]).score(rows[500:], Y[500:])


@pytest.mark.parametrize("method", ["svm", "kmdr"])
def test_a_gamma_that_float64_cannot_follow_is_refused(method):
    rows = np.c_[1.7e9 * (np.arange(700) % 2), X]
    with pytest.raises(InputError, match='scale="standard"'):
        accuracy(KernelSVC(method=method, C=1, gamma=0.25), rows)
    assert accuracy(KernelSVC(method=method), rows) > 0.9


@pytest.mark.parametrize("method", ["sml", "sml-ridge"])
def test_a_column_of_years(method):
    assert accuracy(SMLClassifier(method=method), np.c_[2020 + np.arange(700) % 5, X]) > 0.9


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_nearly_equal_unit_rows_under_a_large_gamma(store):
    rows, labels = np.c_[np.full(700, 1e4), X], np.c_[Y, 1 - Y]
    rows[0] = 0
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1)
    expected = np.exp(-1e8 * cdist(units[500:], units[1:500], "sqeuclidean")) @ labels[1:500]
    model = SMLClassifier(method="sml", gamma=1e8).fit(store(rows[:500]), labels[:500])
    np.testing.assert_allclose(model.decision_function(store(rows[500:])), expected, rtol=1e-3)
    assert not model.decision_function(store(rows[:1])).any()  # all-zero rows are far from each other too


@pytest.mark.parametrize("sentinel", [999, 99_999])
def test_one_far_row_does_not_spoil_the_search(sentinel):
    rows = X.copy()
    rows[300] = sentinel
    assert accuracy(KernelSVC(), rows) > 0.9


def test_a_search_that_finds_nothing_says_so():
    with pytest.warns(KernmillWarning, match="commonest label"):
        KernelSVC().fit(X, np.arange(700) % 7 == 0)


def test_labels_that_do_not_mean_the_same_are_noticed(cli, tmp_path):
    data, fit = write_libsvm(tmp_path / "a.svm", X, np.where(Y, "spam", "ham")), ("--C", 1, "--gamma", 1)
    test = write_libsvm(tmp_path / "b.svm", X, np.where(Y, "junk", "ham"))
    options = ("--model", tmp_path / "m", "--positive-label", "spam", "--degree", 2)
    unused, absent = cli("train", data, "--test", test, *options, *fit).report["warnings"]
    assert "--kernel poly" in unused and "positive label 'spam'" in absent
    for label in ("ham", "spam"):
        cli("cv", data, "--folds", 2, "--positive-label", label, *fit, "--report", tmp_path / f"{label}.json")
    cli("compare", tmp_path / "ham.json", tmp_path / "spam.json", check=False).refused("--positive-label")
