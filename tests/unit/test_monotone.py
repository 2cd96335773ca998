"""--monotone is a guarantee: whatever the labels say, and whatever the other columns hold."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import kernmill
from kernmill.core.errors import InputError
from kernmill.sklearn import KernelClassifier, KernelRegressor

pytestmark = pytest.mark.filterwarnings("ignore::kernmill.core.errors.KernmillWarning")
WAYS = {"a": "up", "b": "down"}
SWEEP = np.concatenate([[-1e6, -9], np.linspace(-4, 4, 61), [9, 1e6]])


def contrary(rows, seed):
    """Both columns wave, interact with the others, and have slopes by shop."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 4)), columns=list("abcd"))
    shops = random.integers(40, size=rows)
    sums = X["a"] + np.sin(3 * X["a"]) - X["b"] * (1 + X["c"]) + np.sin(4 * X["c"] * X["d"]) + X["a"] * np.cos(shops)
    X = X.mask(random.random(X.shape) < 0.05).assign(shop=[f"s{shop}" for shop in shops])
    X["day"] = (pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(rows) * 300 // rows, unit="D")).astype(str)
    return X, (sums + np.sin(shops) + np.linspace(0, 1, rows) + 0.3 * random.normal(size=rows)).to_numpy()


def swept(rows, column):
    return rows.loc[rows.index.repeat(len(SWEEP))].assign(**{column: np.tile(SWEEP, len(rows))})


def assert_monotone(result_of, rows):
    for column, way in WAYS.items():
        steps = np.diff(result_of(swept(rows, column)).reshape(len(rows), -1)) * (1 if way == "up" else -1)
        assert steps.min() > -1e-12 and steps.sum(axis=1).mean() > 0.1


def strange_rows(seed):
    rows = contrary(25, seed + 100)[0]
    rows.loc[:4, "c"], rows.loc[3:8, "d"], rows.loc[7:12, "shop"], rows.loc[10:18, "day"] = (
        50,
        np.nan,
        "new",
        "2026-01-01",
    )
    return rows


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("sizes", [{}, {"centres": 60, "cell_size": 200}], ids=["exact", "stages"])
@pytest.mark.parametrize("kind", ["squared", "tweedie", "quantile", "classes"])
def test_a_column_never_moves_a_prediction_the_wrong_way(cli, tmp_path, kind, sizes, seed):
    X, y = contrary(1400 if sizes else 500, seed)
    options = {"monotone": WAYS, "effort": "quick", "seed": seed, **sizes}
    if kind == "classes":
        model = KernelClassifier(**options).fit(X, y > 0)
        assert_monotone(lambda rows: model.predict_proba(rows)[:, 1], strange_rows(seed))
    else:
        model = KernelRegressor(loss=kind, **options).fit(X, np.exp(y / 3))
        assert_monotone(model.predict, strange_rows(seed))

    model.save(tmp_path / "m")
    cli("export", "--model", tmp_path / "m", "--to", "onnx", "--output", tmp_path / "m.onnx")
    session, output = onnxruntime.InferenceSession(tmp_path / "m.onnx"), "score" if kind == "classes" else "prediction"

    def by_onnx(rows):
        rows = rows.assign(day=(pd.to_datetime(rows["day"]) - pd.Timestamp(0)).dt.days)
        types = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}
        return session.run(
            [output], {own.name: rows[[own.name]].to_numpy(types[own.type]) for own in session.get_inputs()}
        )[0]

    rows = strange_rows(seed)
    assert_monotone(by_onnx, rows[::3])
    np.testing.assert_allclose(by_onnx(rows), getattr(model, "decision_function", model.predict)(rows), 2e-3, 2e-3)


def test_a_true_constraint_costs_little_and_a_false_one_gives_no_effect():
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 3))
    means = np.tanh(2 * X[:, 0]) + X[:, 1] * X[:, 2]
    y = means + 0.3 * random.normal(size=1500)
    assert np.std(KernelRegressor(monotone={0: "up"}).fit(X, y).predict(X) - means) < 0.12
    against = KernelRegressor(monotone={0: "down"}).fit(X, y)
    assert np.abs(against.predict(X) - against.predict(X * [0, 1, 1])).max() < 0.05


def test_it_holds_where_every_column_is_monotone_and_among_hundreds():
    random = np.random.default_rng(0)
    for width, ways in ((2, {0: "up", 1: "down"}), (400, {1: "down"})):
        X = random.normal(size=(1700, width))
        y = X[:, 0] + np.sin(3 * X[:, 1]) - X[:, 1]
        model = KernelRegressor(monotone=ways, effort="quick").fit(X, y)
        rows = np.tile(X[:1], (len(SWEEP), 1))
        rows[:, 1] = SWEEP
        assert np.diff(model.predict(rows)).max() < 1e-12 and model.score(X, y) > 0.8


def test_a_start_keeps_the_constraint_or_learns_anew_for_one(cli, tmp_path):
    X, y = contrary(500, 0)
    X.assign(label=y).to_csv(tmp_path / "d.csv", index=False)
    given = "train", tmp_path / "d.csv", "--model", tmp_path / "m", "--effort", "quick"
    cli(*given)
    for further in (("--monotone", "a=up,b=down"), ()):
        cli(*given, "--start-from", tmp_path / "m", *further)
        assert_monotone(kernmill.load(tmp_path / "m").predict, strange_rows(0))


def test_a_libsvm_files_features_go_by_their_indices(cli, tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 2))
    dump_svmlight_file(X, np.sin(3 * X[:, 1]) + X[:, 1], str(tmp_path / "d"), zero_based=False)
    cli("train", tmp_path / "d", "--model", tmp_path / "m", "--monotone", "2=up")
    assert np.diff(kernmill.load(tmp_path / "m").predict(np.column_stack([0 * SWEEP, SWEEP]))).min() >= 0


@pytest.mark.parametrize(
    ("options", "classes", "words"),
    [
        ({"monotone": {"shop": "up"}}, 2, "no feature of numbers"),
        ({"monotone": {"e": "up"}}, 2, "'a', 'b', 'c', 'd'"),
        ({"monotone": {"a": 1}}, 2, "COLUMN=up"),
        ({"monotone": WAYS}, 3, "numbers or two classes"),
        ({"monotone": WAYS, "method": "svm"}, 2, "does not apply"),
    ],
)
def test_a_constraint_that_cannot_be_kept_is_refused(options, classes, words):
    with pytest.raises(InputError, match=words):
        KernelClassifier(**options).fit(contrary(100, 0)[0], np.arange(100) % classes)
