"""--start-from keeps a model's method, settings and learned kernel, and fits them on new rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC, SVR

from kernmill.core.errors import InputError
from kernmill.data.synthetic import sphere
from kernmill.sklearn import KernelClassifier, KernelRegressor, KernelSVC, SMLClassifier
from support import ROOT, label_sets

pytestmark = pytest.mark.filterwarnings("ignore::kernmill.core.errors.KernmillWarning")


def sales(rows, shops=6, seed=0):
    random = np.random.default_rng(seed)
    shop, (a, b, errors) = random.integers(shops, size=rows), random.normal(size=(3, rows))
    frame = pd.DataFrame({"a": a, "shop": [f"s{own}" for own in shop], "b": b})
    return frame.assign(label=np.sin(2 * a) + b * (shop % 2) + shop + 0.2 * errors)


def apart(frame):
    return frame.drop(columns="label"), frame["label"]


def rmse(model, frame):
    return np.sqrt(np.mean((model.predict(frame.drop(columns="label")) - frame["label"]) ** 2))


def dual_objective(svm, X):
    """Of scikit-learn's SVC with two classes."""
    beta, vectors = svm.dual_coef_[0], X[svm.support_]
    return np.abs(beta).sum() - beta @ (svm.decision_function(vectors) - svm.intercept_[0]) / 2


@pytest.mark.parametrize("options", [{}, {"centres": 100, "cell_size": 300}], ids=["exact", "centres and cells"])
def test_gp_keeps_its_kernel_and_learns_a_new_category(tmp_path, options):
    first = KernelRegressor(**options).fit(*apart(sales(1500)))
    first.save(tmp_path)
    rows = pd.concat([sales(1500), sales(700, shops=7, seed=1)])
    model = KernelRegressor(start_from=tmp_path).fit(*apart(rows))
    for name, weights in first._model.learned.arrays.items():
        np.testing.assert_allclose(model._model.learned.arrays[name], weights, rtol=0.15)  # a range may have grown
    assert model.params_["centres"] == options.get("centres") and model.details_["started_from"] == str(tmp_path)
    test = sales(2000, shops=7, seed=2)
    assert rmse(first, test) > 1 and rmse(model, test) < 1.15 * rmse(KernelRegressor(**options).fit(*apart(rows)), test)


def test_the_kernel_s_time_reaches_over_the_new_days(tmp_path):
    frame = sales(3000).assign(day=pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(3000) // 10, unit="D"))
    frame["label"] += np.sin(np.arange(3000) / 150)
    for rows in (1500, 1510, 1520, 1530, 2250, 3000):
        model = KernelRegressor(effort="quick", start_from=tmp_path if rows > 1500 else None).fit(*apart(frame[:rows]))
        model.save(tmp_path)
    assert not any("anew" in note for note in model.details_["assumptions"])
    assert rmse(model, frame[2000:]) < 0.33  # without its time, 0.7


def test_a_wide_table_and_a_vector_keep_their_directions(tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 3)) @ random.normal(size=(3, 150)) + random.normal(size=(1500, 150))
    y = np.sin(X[:, :40].mean(axis=1) * 3) + 0.1 * random.normal(size=1500)
    for rows in (X, pd.DataFrame({"vector": list(X), "other": X[:, 0]})):
        first = KernelRegressor(effort="quick").fit(rows[:900], y[:900])
        first.save(tmp_path)
        model = KernelRegressor(start_from=tmp_path).fit(rows[300:1200], y[300:1200])
        assert (
            not model.details_["assumptions"]
            and model.score(rows[1200:], y[1200:]) > first.score(rows[1200:], y[1200:]) - 0.03
        )


@pytest.mark.parametrize("change", ["a class", "a constant column", "an earlier release"])
def test_a_kernel_that_cannot_be_kept_is_learned_anew(tmp_path, change):
    X, y = apart(sales(800).assign(flag=0.0))
    first = KernelClassifier(effort="quick").fit(X, np.digitize(y, [2]))
    if change == "an earlier release":
        first._model.learned = None
    first.save(tmp_path)
    if change == "a constant column":
        X["flag"] = y = np.arange(800) % 2 * 4.0
    y = np.digitize(y, [2, 4] if change == "a class" else [2])
    model = KernelClassifier(start_from=tmp_path).fit(X, y)
    assert "learned anew" in model.details_["assumptions"][-1] and model.score(X, y) > 0.9


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.long
def test_the_exact_svm_reaches_libsvm_s_optimum_from_near_it(tmp_path, classes):
    X, y = sphere(10_000, 4, noise=0.02)
    y = y if classes == 2 else np.where(X[:, 0] > np.quantile(X[:, 0], 0.8), 5, y)
    KernelSVC(C=3, gamma=1).fit(X[:9500], y[:9500]).save(tmp_path)
    X, y = X[:300:-1], y[:300:-1]  # some rows have gone, some have come, and all have moved
    model, reference = KernelSVC(start_from=tmp_path).fit(X, y), SVC(C=3, gamma=1, tol=1e-5).fit(X, y)
    fresh = KernelSVC(C=3, gamma=1).fit(X, y)
    assert (
        model.details_["converged"]
        and model.details_["history"][0]["dual_objective"] > 0.9 * fresh.details_["dual_objective"]
    )
    assert fresh.details_["history"][0]["dual_objective"] < 0.9 * fresh.details_["dual_objective"]
    assert np.mean(model.predict(X) == reference.predict(X)) > 0.999
    expected = dual_objective(reference, X) if classes == 2 else fresh.details_["dual_objective"]
    assert model.details_["dual_objective"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.long
def test_the_exact_svm_of_the_same_rows_has_nothing_left_to_do(tmp_path):
    X, y = sphere(10_000, 4, noise=0.1)
    first = KernelSVC(C=0.3, gamma=1).fit(X, y)
    first.save(tmp_path)
    again = KernelSVC(start_from=tmp_path).fit(X, y)
    assert again.details_["history"][0]["duality_gap"] < 1.1 * first.details_["duality_gap"]
    np.testing.assert_allclose(again.decision_function(X), first.decision_function(X), atol=2e-3)


@pytest.mark.long
def test_svr_starts_from_its_support_vectors(tmp_path):
    X = np.random.default_rng(0).normal(size=(5000, 2))
    y = np.sin(X[:, 0]) * X[:, 1] + 0.08 * np.random.default_rng(1).normal(size=5000)
    KernelRegressor(method="svm", C=1, gamma=0.5).fit(X[:4800], y[:4800]).save(tmp_path)
    model = KernelRegressor(start_from=tmp_path).fit(X, y)
    assert model.details_["history"][0]["dual_objective"] > 0.9 * model.details_["dual_objective"]
    np.testing.assert_allclose(model.predict(X), SVR(C=1, gamma=0.5, tol=1e-5).fit(X, y).predict(X), atol=0.01)


@pytest.mark.parametrize("method", ["svm", "kmdr", "ss-kmdr", "cells", "logistic", "sml", "sml-ridge"])
def test_tuned_settings_stay_though_other_rows_would_give_others(tmp_path, method):
    X, y = sphere(600, 3)
    first = KernelClassifier(method=method, effort="normal", min_recall=0.8, target_label=1).fit(X, y)
    first.save(tmp_path)
    model = KernelClassifier(start_from=tmp_path).fit(*sphere(500, 3, seed=1, noise=0.2))
    assert model.params_ == first.params_ and model._model.threshold is not None


def test_label_sets_a_learned_scaling_and_a_blend_are_kept(tmp_path):
    X, Y = label_sets(400)[:2]
    first = SMLClassifier().fit(X[:200], Y[:200])
    first.save(tmp_path / "sets")
    assert SMLClassifier(start_from=tmp_path / "sets").fit(X, Y).params_ == first.params_

    X, y = sphere(1500, 3)
    first = KernelSVC(scale="learned").fit(X[:500], y[:500])
    first.save(tmp_path / "scaled")
    model = KernelSVC(start_from=tmp_path / "scaled").fit(X, y)
    np.testing.assert_array_equal(model._model.space.factors, first._model.space.factors)

    random = np.random.default_rng(0)
    y = 1 * (random.random(1500) < 0.03)
    X = (random.normal(size=(1500, 4)) + 0.7 * y[:, None]).astype("f4")
    first = KernelClassifier().fit(X, y)
    first.save(tmp_path / "blend")
    assert (
        first.details_["blended_with"]
        == KernelClassifier(start_from=tmp_path / "blend").fit(X, y).details_["blended_with"]
    )


def test_what_is_stated_comes_first(tmp_path):
    X, y = sphere(300, 3)
    first = KernelSVC(C=[1, 7], gamma=[0.3, 2], threshold=0.5).fit(X, y)
    first.save(tmp_path)
    model = KernelSVC(start_from=tmp_path, C=50, gamma=[0.3, 2], min_recall=0.9).fit(X, y)
    assert [model.params_[name] for name in ("C", "gamma", "threshold")] == [50, first.params_["gamma"], None]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("start") / "m"
    KernelRegressor(effort="quick").fit(*apart(sales(400))).save(folder)
    return folder


def test_columns_in_another_order_give_the_same_model(cli, tmp_path, stored):
    frame, reports = sales(500, seed=1), []
    sales(200, seed=2).to_csv(tmp_path / "test.csv", index=False)
    for columns in (frame.columns, ["b", "label", "shop", "a"]):
        frame[columns].to_csv(tmp_path / "d.csv", index=False)
        files = tmp_path / "d.csv", "--test", tmp_path / "test.csv", "--model", tmp_path / "m"
        outcome = cli("train", *files, "--start-from", stored)
        reports.append(outcome.report["metrics"])
    assert reports[0] == reports[1] and reports[0]["rmse"] < 0.4 and f"with the settings of {stored}" in outcome.out
    with pytest.raises(InputError, match="another order"):
        KernelRegressor(start_from=stored).fit(frame[["b", "shop", "a"]], frame["label"])


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda frame: frame.drop(columns="a"), "train", "'a' is missing"),
        (lambda frame: frame.assign(c=frame["a"] ** 2), "train", "'c' is new"),
        (lambda frame: frame.assign(b=frame["shop"]), "train", "'b' was of the kind number and is now of category"),
        (lambda frame: frame.assign(label=frame["shop"]), "train", "predicts numbers"),
        (lambda frame: frame, "train --method svm", "is of --method gp, and not svm"),
        (lambda frame: frame, "cv", "rows that cv holds out"),
    ],
)
def test_what_no_longer_matches_is_an_error(cli, tmp_path, stored, change, options, words):
    change(sales(200)).to_csv(tmp_path / "d.csv", index=False)
    command, *flags = options.split()
    flags += ["--model", tmp_path / "m"] * (command == "train")
    outcome = cli(command, tmp_path / "d.csv", *flags, "--start-from", stored, check=False)
    assert outcome.status == 2 and words in outcome.err and not (tmp_path / "m").exists(), outcome.err


def test_another_width_and_a_missing_model_are_errors(tmp_path):
    X, y = sphere(200, 3)
    with pytest.raises(InputError, match="not a Kernmill model"):
        KernelSVC(start_from=tmp_path / "none").fit(X, y)
    KernelSVC(C=1, gamma=1).fit(X, y).save(tmp_path)
    with pytest.raises(InputError, match="has 3 features, and the data has 2"):
        KernelSVC(start_from=tmp_path).fit(X[:, :2], y)


@pytest.mark.parametrize("name", ["format-1/svm", "format-2/svm", "format-3/svm", "format-3/logistic"])
def test_a_released_model_is_a_start(name):
    earlier = KernelClassifier.load(ROOT / "tests/fixtures" / name)
    X = np.random.default_rng(0).normal(size=(300, earlier.n_features_in_))
    y = earlier.classes_[np.arange(300) % len(earlier.classes_)]
    model = KernelClassifier(start_from=ROOT / "tests/fixtures" / name).fit(X, y)
    assert [model.params_[key] for key in ("method", "C", "gamma")] == [
        earlier.params_[key] for key in ("method", "C", "gamma")
    ]
