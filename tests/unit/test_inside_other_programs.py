"""Kernmill as a guest in a server, a joblib worker or a notebook."""

import inspect
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars
import pytest
import skops.io
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_blobs
from threadpoolctl import threadpool_info, threadpool_limits

import kernmill
from kernmill.core import threads
from kernmill.data.synthetic import sphere
from kernmill.sklearn import KernelClassifier, KernelSVC, SMLClassifier
from mixed_tables import FEATURES, customers
from support import ROOT, indicator, label_sets, run_process, run_with_only, write_libsvm


def test_predicting_from_many_threads_leaves_the_hosts_blas_alone():
    X, y = sphere(300, 3)
    model = KernelSVC(C=1, gamma=1).fit(X, y)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(8) as pool:
        assert all(np.array_equal(own, model.predict(X)) for own in list(pool.map(model.predict, [X] * 300)))
        assert {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"} == {2}


@pytest.mark.parametrize(("share", "stated", "expected"), [("1", None, 1), ("", None, 6), ("1", -1, 6), ("", -2, 5)])
def test_threads_follow_the_hosts_limits(monkeypatch, share, stated, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", share)
    monkeypatch.setattr(threads, "_usable_cores", lambda: 6)
    with threads.use_threads(stated):
        assert threads.thread_budget() == expected


def test_n_jobs_is_threads():
    X, y = sphere(100, 3)
    assert KernelSVC(C=1, gamma=1, n_jobs=-1).fit(X, y).score(X, y) > 0.8
    with pytest.raises(ValueError, match=r"^n_jobs must be a number of threads"):
        KernelSVC(n_jobs=0).fit(X, y)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("rule", ["scale", "auto"])
def test_gamma_follows_scikit_learns_rules(storage, rule):
    X, y = make_blobs(200, 4, centers=2, cluster_std=6, random_state=0)
    X = storage(np.pad(X.clip(min=0), ((0, 0), (0, 1))))
    ours, theirs = KernelSVC(C=1, gamma=rule).fit(X, y), svm.SVC(gamma=rule).fit(X, y)
    assert ours.params_["gamma"] == pytest.approx(theirs._gamma)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=5e-3)


def test_errors_warnings_and_help_name_parameters():
    X, y = sphere(100, 3)
    for estimator, message in [
        (KernelSVC(C=-1), "^C must be"),
        (KernelSVC(gamma="scale", scale="learned"), 'gamma="scale" cannot go with scale="learned"'),
        (KernelClassifier(method="logistic", samples=3), 'samples does not apply to method="logistic"'),
        (SMLClassifier(method="sml", kernel="linear", probability=True), "Leave out probability=True, or use"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.fit(X, y)
    with pytest.warns(UserWarning, match='^label_set="majority" has no effect'):
        SMLClassifier(method="sml", gamma=1, label_set="majority").fit(X, y)
    for kind in (KernelSVC, KernelClassifier, SMLClassifier):
        assert all(f"    {name}: " in kind.__doc__ for name in inspect.signature(kind).parameters)
        assert "--" not in kind.__doc__


def test_sml_owns_its_rows():
    X, y = sphere(100, 3)
    buffer, weights = X[:50].copy(), np.ones(50)
    model = SMLClassifier(method="sml", gamma=1, norm="none").partial_fit(buffer, y[:50], sample_weight=weights)
    buffer[:], weights[:] = X[50:], 2
    model.partial_fit(buffer, y[50:], sample_weight=weights)
    buffer[:] = weights[:] = 0
    whole = SMLClassifier(method="sml", gamma=1, norm="none").fit(X, y, np.repeat([1, 2], 50))
    np.testing.assert_allclose(model.decision_function(X), whole.decision_function(X), atol=1e-5)


def test_heavy_weights_are_as_a_large_cost():
    X, y = sphere(600, 4)
    with warnings.catch_warnings(action="error"):
        weighted = KernelSVC(C=1, gamma=1e-4).fit(X, y, np.full(600, 1e6))
    expected = KernelSVC(C=1e6, gamma=1e-4).fit(X, y).decision_function(X)
    np.testing.assert_allclose(weighted.decision_function(X), expected, atol=5e-3)


@pytest.mark.parametrize("terms", [100, 850, 4000])
def test_long_rows_that_repeat_a_training_row_keep_the_precision(terms):
    X = sparse.random_array((200, 50_000), density=terms / 50_000, format="csr", random_state=0)
    X.data = np.ceil(X.data * 2)
    y, unit = np.arange(200) % 3, X / np.sqrt((X * X).sum(axis=1))[:, None]
    expected = np.exp(-64 * (2 - 2 * (unit @ unit.T).toarray())) @ np.eye(3)[y]
    scores = SMLClassifier(method="sml", gamma=64).fit(X, y).decision_function(X)
    assert np.abs(scores - expected).max() < 1.5e-4


def test_label_columns_keep_their_names():
    X, sets = label_sets(80)
    columns = pd.DataFrame(indicator(sets, 4), columns=["news", "art", "sport", "tech"])
    assert SMLClassifier(gamma=1).fit(X, columns).label_names_.tolist() == list(columns)


def test_a_used_estimator_is_saved_by_skops():
    X, y = sphere(100, 3)
    model = KernelSVC(C=1, gamma=1).fit(X, y)
    expected, saved = model.decision_function(X), skops.io.dumps(model)
    reopened = skops.io.loads(saved, trusted=["kernmill.sklearn.KernelSVC"])
    assert np.array_equal(reopened.decision_function(X), expected)


def test_serving_gives_the_best_labels_and_checks_named_columns(tmp_path):
    X, y = make_blobs(200, 3, centers=5, cluster_std=4, random_state=0)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    KernelClassifier(method="logistic", C=1, gamma=0.1, centres=30).fit(frame, y + 10).save(tmp_path / "m")
    model = kernmill.load(tmp_path / "m")
    expected = 10 + np.argsort(-model.decision_function(X), axis=1)
    assert np.array_equal(model.predict_top_k(polars.from_pandas(frame), 2), expected[:, :2])
    assert np.array_equal(model.predict_top_k(X, 9), expected)
    for other in (X[:, :2], sparse.csr_array(np.hstack([X, X]))):
        with pytest.raises(ValueError, match="and the model 3 features"):
            model.predict(other)


def test_a_label_with_a_line_break_is_printed_on_one_line(cli, tmp_path):
    pd.DataFrame({"a": [0, 5] * 5, "label": ["one\ntwo", "x"] * 5}).to_parquet(data := tmp_path / "t.parquet")
    cli("train", data, "--model", tmp_path / "m", "--C", 1, "--gamma", 1)
    assert cli("predict", data, "--model", tmp_path / "m").out.splitlines() == ["one\\ntwo", "x"] * 5


@pytest.mark.long
def test_each_processor_has_cache_files_of_its_own(tmp_path):
    (tmp_path / "own.py").write_text("from kernmill.core.jit import jit\n@jit\ndef one():\n    return 1\none()\n")
    for processor in ({}, {"NUMBA_CPU_NAME": "generic"}):
        assert (
            run_process(sys.executable, "-c", "import own", cwd=tmp_path, NUMBA_CACHE_DIR="", **processor).returncode
            == 0
        )
    assert len(list(tmp_path.glob("__pycache__/*.nbi"))) == 2


SERVE = """
import sys, kernmill, pyarrow.parquet
print(*kernmill.load("table").predict(pyarrow.parquet.read_table("rows.parquet")))
for name in sys.argv[1:]:
    print(*kernmill.load(name).predict([[0, 0, 0], [2, 2, 2]]))
"""


@pytest.mark.long
def test_a_serving_image_needs_only_the_listed_packages(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, data = customers(200), write_libsvm("data", *sphere(300, 3))
    model = KernelClassifier(method="logistic", C=1, gamma=0.1).fit(table[FEATURES], table["label"])
    model.save("table")
    table.to_parquet("rows.parquet")
    expected, methods = [" ".join(model.predict(table))], ["svm", "cells", "logistic", "sml-ridge"]
    for method in methods:
        cli("train", data, "--model", method, "--method", method, "--gamma", 1, *["--C", 1] * ("sml" not in method))
        expected.append(" ".join(map(str, kernmill.load(method).predict([[0, 0, 0], [2, 2, 2]]))))
    lines = (ROOT / "conf/serving.txt").read_text().splitlines()
    packages = ["kernmill", *(line for line in lines if not line.startswith("#"))]
    assert run_with_only(tmp_path, packages, SERVE, *methods).splitlines() == expected


def test_the_workers_daemon_starts_no_thread_before_it_forks():
    code = "import psutil; from kernmill.spark._daemon import preload; preload(); print(psutil.Process().num_threads())"
    assert run_process(sys.executable, "-c", code, OMP_NUM_THREADS="1").stdout == "1\n"  # Spark sets that variable
