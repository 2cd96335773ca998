"""The default on hundreds of columns: those that matter are found, and many alike ones count as a vector."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score

import kernmill
from kernmill.gp.projection import Screen
from kernmill.sklearn import KernelClassifier, KernelRegressor


def mostly_noise(rows, width):
    """The noise has the deviation 1. Columns 3 and 4 matter only as a product."""
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (rows, width))
    return X, 3 * np.sin(3 * X[:, 0]) + 4 * X[:, 1] ** 2 + 2 * X[:, 2] + 4 * X[:, 3] * X[:, 4] + random.normal(
        size=rows
    )


def test_the_screen_finds_effects_and_products_and_little_else():
    X, y = mostly_noise(2000, 400)
    found = Screen(X * np.sqrt(3), y[:, None], 64).relevant_columns(np.zeros((2000, 1))).tolist()
    assert found[:5] == [0, 1, 2, 3, 4] and len(found) < 15


@pytest.mark.filterwarnings("ignore:missing values were filled in")
def test_hundreds_of_columns_of_noise_do_no_harm_on_any_surface(cli, tmp_path):
    X, y = mostly_noise(3000, 404)
    X[::50, 7] = np.nan
    table = pd.DataFrame(X).add_prefix("x").assign(plan=np.where(np.arange(3000) % 2, "plus", "basic"))
    y = y + 2 * (table["plan"] == "plus").to_numpy()
    model = KernelRegressor(effort="quick").fit(table[:2000], y[:2000])
    predicted = model.predict(table[2000:])
    assert model.params_["method"] == "gp" and np.std(predicted - y[2000:]) < 1.15
    assert model.details_["validation"]["rmse"] == pytest.approx(np.std(predicted - y[2000:]), rel=0.1)

    model.save(tmp_path / "m")
    np.testing.assert_allclose(kernmill.load(tmp_path / "m").predict(table[2000:]), predicted, atol=1e-6)
    cli("export", "--model", tmp_path / "m", "--to", "onnx", "--output", tmp_path / "m.onnx")
    inputs = {name: table[[name]][2000:].to_numpy(object if name == "plan" else np.float32) for name in table}
    exported = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["prediction"], inputs)[0]
    np.testing.assert_allclose(exported.ravel(), predicted, atol=2e-3)


@pytest.mark.parametrize("form", ["columns", "one vector"])
def test_an_embedding_gets_what_a_linear_model_finds_in_it(form):
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 384)) + random.normal(size=(4000, 8)) @ random.normal(size=(8, 384)) / 3
    y = X @ random.normal(size=384) / 10 + random.normal(size=4000) > 0
    table = pd.DataFrame(X).add_prefix("e") if form == "columns" else pd.DataFrame({"embedding": list(X)})
    model = KernelClassifier(effort="quick").fit(table[:3000], y[:3000])
    linear = LogisticRegressionCV(Cs=[0.01, 0.1], cv=3).fit(X[:3000], y[:3000])
    ours, theirs = model.decision_function(table[3000:]), linear.decision_function(X[3000:])
    assert model.params_["method"] == "gp" and roc_auc_score(y[3000:], ours) > roc_auc_score(y[3000:], theirs) - 0.015
