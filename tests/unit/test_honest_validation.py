"""Ways in which validation could flatter or mislead: copies, rare classes, the order of a file, and leaks."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_score

from kernmill.core.errors import KernmillWarning
from kernmill.data.synthetic import checkerboard
from kernmill.methods import METHODS
from kernmill.metrics.estimates import BootstrapScorer
from kernmill.sklearn import KernelClassifier
from support import write_libsvm

pytestmark = pytest.mark.filterwarnings("ignore:on validation rows")
TUNED = ["auto", "svm", "logistic", "cells", "sml-ridge"]


def noisy(rows, seed, shift=0.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 6))
    return X, 1 * (X[:, 0] + X[:, 1] + random.normal(size=rows) > shift)


@pytest.mark.long
@pytest.mark.parametrize("method", TUNED)
def test_rows_appended_to_themselves_do_no_harm(cli, tmp_path, method):
    (X, y), fresh = noisy(500, 0), noisy(4000, 1)
    twice = np.tile(X, (2, 1)), np.tile(y, 2)
    once, doubled = (KernelClassifier(method=method).fit(*own).score(*fresh) for own in ((X, y), twice))
    assert doubled > once - 0.02
    options = ("--method", method, "--folds", 3, "--effort", "quick")
    assert cli("cv", write_libsvm(tmp_path / "d", *twice), *options).report["metrics"]["accuracy"] < once + 0.05


@pytest.mark.long
@pytest.mark.parametrize("method", TUNED)
def test_an_oversampled_class_is_as_one_with_weights(method):
    (X, y), (Z, truth) = noisy(700, 0, shift=2.2), noisy(6000, 1, shift=2.2)
    copies = 1 + 9 * y
    weighted = KernelClassifier(method=method).fit(X, y, copies)
    repeated = KernelClassifier(method=method).fit(X.repeat(copies, axis=0), y.repeat(copies))
    balanced = [model.score(Z, truth, 1 + 9 * truth) for model in (weighted, repeated)]
    assert balanced[1] > balanced[0] - 0.06  # tuning on 60 positives varies by that much either way


@pytest.mark.parametrize("seed", range(10))
def test_every_fold_has_its_share_of_a_rare_class(cli, tmp_path, seed):
    X, y = noisy(500, 0)[0], 1 * (np.random.default_rng(0).permutation(500) < 10)
    data = write_libsvm(tmp_path / "d", X + 3 * y[:, None], y)
    report = cli("cv", data, "--C", 1, "--gamma", 0.1, "--seed", seed, "--require", "auc>=0.8").report
    assert [fold["rows"] for fold in report["folds"]] == [50] * 10


def test_there_are_probabilities_where_the_svm_wins():
    X, y = checkerboard(240, 2)
    model = KernelClassifier(effort="quick")
    assert cross_val_score(model, sparse.csr_array(X), y, scoring="neg_log_loss", cv=2).min() > -0.3
    assert model.fit(sparse.csr_array(X), y).params_["method"] == "svm"


@pytest.mark.parametrize(
    ("y", "outcome", "words"),
    [
        (np.arange(10_000) == 7, partial(pytest.warns, KernmillWarning), "all but 1 of the 10,000 rows"),
        (np.arange(120), partial(pytest.raises, ValueError), "120 of the 120 rows have a label"),
    ],
)
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_a_class_with_hardly_any_rows_is_named_and_labels_that_never_repeat_are_refused(y, outcome, words):
    with outcome(match=words):
        KernelClassifier(effort="quick").fit(noisy(len(y), 0)[0], y)


def test_the_seed_reaches_the_rates_and_the_bootstrap():
    X, y = noisy(1500, 0)
    frame = pd.DataFrame({"x": X[:, 1], "bin": (3 * X[:, 0]).round().astype(str)})
    options = {"C": 1, "gamma": 0.1, "categorical_col": "bin"}
    first, again, other = (
        KernelClassifier(seed=seed, **options).fit(frame, y).decision_function(frame) for seed in (0, 0, 1)
    )
    assert (first == again).all() and np.abs(first - other).max() > 0.01
    draws = [BootstrapScorer(y, 2, np.ones(1500), np.arange(1500) % 50, seed=seed).mean(y).values for seed in (0, 1)]
    assert draws[0][0] == draws[1][0] and (draws[0][1:] != draws[1][1:]).all()


def test_the_seed_reaches_the_sample_that_an_encoding_is_fitted_on():
    """The table is so wide that the sample has about 200 of its rows."""
    X, y = noisy(260, 0)
    frame = pd.DataFrame({"x": X[:, 0], "wide": list(np.ones((260, 10_000), np.float32))})
    first, other = (KernelClassifier(seed=seed, C=1, gamma=0.1).fit(frame, y)._schema.summaries for seed in (0, 1))
    assert first[0].values != other[0].values


def by_source(seed):
    """Counts of words. 3% of the rows are positive, in one block. Each of their 12 sources has words of its own."""
    random = np.random.default_rng(seed)
    y = 1 * ((np.arange(4000) >= 1040) & (np.arange(4000) < 1160))
    X = 1.0 * (random.random((4000, 400)) < 0.02)
    X[:, :120] *= random.random((4000, 120)) < 0.1
    X[y == 1, :120] += np.kron(np.eye(12), np.ones((10, 10))) * (random.random((120, 120)) < 0.5)
    return sparse.csr_array(X), y


@pytest.mark.long
@pytest.mark.parametrize("method", ["svm", "auto"])
def test_a_rare_class_in_one_block_of_the_file_is_still_predicted(method):
    (X, y), (Z, truth) = by_source(0), by_source(1)
    assert f1_score(truth, KernelClassifier(method=method).fit(X, y).predict(Z)) > 0.8


def meaningless_columns(random, rows):
    """Each kind of encoding, with values that repeat, so that one which saw a row's label could pass it on."""
    words = np.array([f"w{number}" for number in range(3000)])
    return {
        "plain": {"a": random.normal(size=rows), "b": random.normal(size=rows)},
        "rates": {"shop": random.choice(words[:150], rows), "price": random.integers(150, size=rows)},
        "text": {"note": [" ".join(own) for own in random.choice(words, (rows, 8))], "a": random.normal(size=rows)},
        "vector": {"embedding": list(random.normal(size=(rows, 60))), "a": random.normal(size=rows)},
        "dates": {"day": pd.to_datetime(random.integers(300, size=rows), unit="D")},
    }


@pytest.mark.long
@pytest.mark.parametrize("encoding", ["plain", "rates", "text", "vector", "dates"])
@pytest.mark.parametrize("method", METHODS)
def test_nothing_is_learned_from_noise(cli, tmp_path, method, encoding):
    """Every row is there twice. A fold has the 1,000 rows that rates need; one standard error of its AUC is 0.03."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(meaningless_columns(random, 1100 if encoding == "rates" else 400)[encoding])
    frame["label"] = random.integers(2, size=len(frame))
    pd.concat([frame, frame], ignore_index=True).to_parquet(tmp_path / "d.parquet")
    options = ["--method", method, "--effort", "quick", *(["--samples", 3] if "kmdr" in method else [])]
    assert 0.38 < cli("cv", tmp_path / "d.parquet", "--folds", 2, *options).report["metrics"]["auc"] < 0.6
    report = cli("train", tmp_path / "d.parquet", "--model", tmp_path / "m", *options, "--optimize", "accuracy").report
    assert report["validation"]["auc"] < 0.6
