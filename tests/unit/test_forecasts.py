"""gp on rows that are later than all of training. The expected values are those of each generator."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import kernmill
from kernmill.learner.terms import sum_of
from kernmill.sklearn import KernelClassifier, KernelRegressor
from support import blocks_of

START, DAYS = pd.Timestamp("2025-01-01"), 200
pytestmark = pytest.mark.filterwarnings("ignore::kernmill.core.errors.KernmillWarning")


def shops(days, rows_a_day=10, seed=0):
    random, day = np.random.default_rng([seed, days.start]), np.repeat(days, rows_a_day)
    shop = random.integers(20, size=len(day))
    frame = pd.DataFrame({"x": random.normal(size=len(day)), "shop": [f"s{own}" for own in shop]})
    return frame.assign(day=START + pd.to_timedelta(day, unit="D")), day, shop, random.normal(size=len(day))


def with_means(days, mean_of, noise=0.3, **options):
    frame, day, shop, errors = shops(days, **options)
    means = frame["x"].to_numpy() + mean_of(day, shop)
    return frame, means + noise * errors, means


def fitted(mean_of, is_shuffled=False, **options):
    X, y, _ = with_means(range(DAYS), mean_of)
    rows = np.random.default_rng(0).permutation(len(y)) if is_shuffled else np.arange(len(y))
    return KernelRegressor(**options).fit(X.iloc[rows], y[rows])


def error_on(model, days, mean_of):
    Z, _, means = with_means(days, mean_of)
    return np.sqrt(np.mean((model.predict(Z) - means) ** 2))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_trend_of_each_id_is_continued(is_shuffled):
    def growing(day, shop):
        return (1 + shop % 3) * day / 100

    of_last_day = np.sqrt(np.mean(growing(np.arange(1, 51)[:, None], np.arange(20)) ** 2))
    assert error_on(fitted(growing, is_shuffled), range(DAYS, DAYS + 50), growing) < 0.45 * of_last_day


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_an_accident_holds_for_a_day_and_then_fades(is_shuffled):
    accidents = np.append(np.random.default_rng(1).normal(size=24), [2.5, 2.5])
    accidents[:24] -= accidents[:24].mean()

    def by_week(day, shop):
        return accidents[np.minimum(day // 8, 25)]

    model = fitted(by_week, is_shuffled)
    levels = [model.predict(shops(range(day, day + 1), 200)[0].assign(x=0.0)).mean() for day in (DAYS, DAYS + 50)]
    assert levels[0] > 1.5 and abs(levels[1]) < 1


@pytest.mark.parametrize("as_time", [lambda day: day, lambda day: (day - START).dt.days], ids=["date", "number"])
def test_what_has_changed_for_good_holds_now(as_time):
    X, day, _, _ = shops(range(220))
    X, signs = X.assign(day=as_time(X["day"])), np.where(day < 60, -1, 1)
    y = np.random.default_rng(0).random(len(X)) < expit(1.5 * signs * X["x"])
    model = KernelClassifier(time_col="day", effort="quick").fit(X[:1700], y[:1700])
    assert roc_auc_score(y[1700:], model.decision_function(X[1700:])) > roc_auc_score(y[1700:], X["x"][1700:]) - 0.03


def test_a_column_that_only_rises_on_the_whole_keeps_its_say():
    X, day, _, errors = shops(range(DAYS + 10))
    X["price"] = day / 20 + np.random.default_rng(0).normal(size=len(day))
    y, is_later = 2 * X["price"] + 0.1 * errors, (day >= DAYS) & (X["price"] < 10.5)
    model = KernelRegressor(effort="quick").fit(X[day < DAYS], y[day < DAYS])
    assert np.sqrt(np.mean((model.predict(X[is_later]) - y[is_later]) ** 2)) < 0.4


def test_a_season_that_has_come_round_is_repeated():
    def seasonal(day, shop):
        return 2 * np.sin(2 * np.pi * day / 365.25)

    X, y, _ = with_means(range(1000), seasonal, rows_a_day=2)
    assert error_on(KernelRegressor().fit(X, y), range(1000, 1200), seasonal) < 0.4


def test_growth_and_a_season_are_told_apart_in_a_year_and_a_half():
    def growing(day, shop):
        return day / 150 + 1.5 * np.sin(2 * np.pi * day / 365.25)

    X, y, _ = with_means(range(550), growing, rows_a_day=4)
    a_year_earlier = 365 / 150
    assert error_on(KernelRegressor().fit(X, y), range(550, 730), growing) < 0.15 * a_year_earlier


def test_a_trend_under_a_cycle_is_continued():
    def cycling(day, shop):
        return day / 25 + np.sin(day / 9)

    Z, _, means = with_means(range(DAYS + 10, DAYS + 67), cycling)  # one cycle, where the last level is 1.8 short
    assert abs(np.mean(fitted(cycling).predict(Z) - means)) < 0.6


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_intervals_widen_with_the_horizon_of_a_random_walk(is_shuffled):
    steps = np.random.default_rng(2).normal(size=(DAYS + 60, 20))

    def walks(day, shop):
        return 0.1 * steps.cumsum(axis=0)[day, shop]

    model, widths = fitted(walks, is_shuffled), []
    for days in (range(DAYS, DAYS + 5), range(DAYS + 40, DAYS + 60)):
        Z, truth, _ = with_means(days, walks, rows_a_day=100)
        lower, upper = model.predict_interval(Z, 0.9).T
        assert np.mean((lower <= truth) & (truth <= upper)) > 0.78
        widths.append(np.mean(upper - lower))
    assert widths[1] > 1.4 * widths[0]


def test_a_few_wild_labels_do_not_keep_intervals_from_widening():
    steps = np.random.default_rng(2).normal(size=(DAYS + 60, 20))

    def walks(day, shop):
        return 0.05 * steps.cumsum(axis=0)[day, shop]

    X, y, _ = with_means(range(DAYS), walks, noise=0.05)
    y[::200] += 8
    Z, truth, _ = with_means(range(DAYS + 40, DAYS + 60), walks, noise=0.05, rows_a_day=100)
    lower, upper = KernelRegressor(validation="random").fit(X, y).predict_interval(Z, 0.9).T
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.8


def test_a_mistyped_year_does_not_end_the_forecast():
    def growing(day, shop):
        return day / 50

    X, y, _ = with_means(range(DAYS), growing)
    X.loc[700, "day"] += pd.DateOffset(years=60)
    assert error_on(KernelRegressor(validation="random").fit(X, y), range(DAYS + 30, DAYS + 40), growing) < 0.3


def test_noise_within_the_last_minutes_is_not_taken_for_a_steep_slope():
    X, day, _, errors = shops(range(100), 20)
    X["day"] = START + pd.to_timedelta(day // 50 * 400, unit="D") + pd.to_timedelta(day % 50 * 9, unit="s")
    model = KernelRegressor(validation="random").fit(X, X["x"] + day // 50 + 0.3 * errors)
    assert abs(model.predict(X[:1].assign(x=0.0, day=START + pd.Timedelta(days=401)))[0] - 1) < 0.15


def test_yearly_rows_do_not_make_another_day_of_the_year_seem_far_away():
    X, year, _, errors = shops(range(9), 30)
    X["day"] = pd.to_datetime([f"{2005 + own}-02-01" for own in year])
    model = KernelRegressor(validation="random").fit(X, X["x"] + year / 5 + 0.3 * errors)
    widths = np.diff(model.predict_interval(X[:2].assign(x=0.0, day=pd.to_datetime(["2013-08-01", "2014-02-01"])), 0.9))
    assert widths[0] < 1.2 * widths[1]


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_grow_less_sure_with_the_horizon(classes):
    X, day, _, _ = shops(range(DAYS))
    walk = 0.25 * np.random.default_rng(3).normal(size=DAYS).cumsum()
    y = np.digitize(3 * X["x"] + walk[day] - walk.mean(), [-1, 1][: classes - 1])
    model = KernelClassifier(validation="random").fit(X, y)
    rows = pd.DataFrame({"x": 2.5, "shop": "s1", "day": START + pd.to_timedelta([DAYS - 1, DAYS + 80], unit="D")})
    today, later = model.predict_proba(rows)[:, 0]
    assert later > 1.5 * today


@pytest.fixture(scope="module", params=["exact", "centres and cells", "three classes", "two classes"])
def model(request):
    X, y, _ = with_means(range(DAYS), lambda day, shop: (shop % 5) * day / 100 + np.sin(day / 9))
    X["month"] = X["day"].dt.month
    if request.param.endswith("classes"):
        classes = np.digitize(y, [1.5, 3][: 1 + request.param.startswith("three")])
        return KernelClassifier(method="gp", effort="quick", class_weight="balanced").fit(X, classes)
    options = {} if request.param == "exact" else {"centres": 3, "cell_size": 200, "validation": "random"}
    return KernelRegressor(prediction_interval=0.9, **options).fit(X, y)


def rows_around_the_end():
    Z = shops(range(DAYS - 20, DAYS + 150), 1, seed=5)[0]
    return Z.assign(month=Z["day"].dt.month)


def test_the_change_is_the_weighted_sum_of_the_path(model):
    own = model._model
    line, terms = own.forecast.timeline, [term for name, term in own.terms.items() if name != "cells"]
    Z = line.at_end(own.space.apply(model._features(rows_around_the_end()[:9])))
    path = []
    for moment in line.moments:
        moved = Z.copy()
        moved[:, line.places] = moment
        path.append(sum_of(terms, moved))
    expected = np.einsum("ht,tro->rho", own.forecast.weights, np.array(path)) - path[-1][:, None]
    np.testing.assert_allclose(own.forecast.weights.sum(axis=1), 1)
    assert np.abs(expected).max() > 0.05
    changes = sum_of(own.forecast.changes(terms), Z)
    found = [own.forecast.interpolated(changes, np.full(len(Z), horizon)) for horizon in own.forecast.horizons[1:]]
    np.testing.assert_allclose(np.stack(found, axis=1), expected, atol=2e-3)


def test_every_surface_gives_the_same_forecast(model, cli, tmp_path):
    Z, is_number = rows_around_the_end(), isinstance(model, KernelRegressor)
    Z.loc[30, "day"] = pd.NaT
    answer = "predict_interval" if is_number else "predict_proba"
    expected = getattr(model, answer)(Z)
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(getattr(kernmill.load(tmp_path / "m"), answer)(Z), expected)
    np.testing.assert_allclose(getattr(model, answer)(Z[60:61]), expected[60:61], atol=1e-4)

    features = model._features(Z)
    (wave,) = model._model.score(blocks_of(features, np.zeros(len(Z)), 3), broadcast_limit=0)
    in_place = np.concatenate([predictions.scores for _, predictions in wave.collect()])
    np.testing.assert_allclose(in_place, model._model.scorer()(features).scores, atol=1e-3)

    cli("export", "--model", tmp_path / "m", "--to", "onnx", "--output", tmp_path / "m.onnx")
    days = (Z["day"] - pd.Timestamp(0)).dt.days.to_numpy(float)
    inputs = {"x": np.float32(Z["x"]), "shop": Z["shop"].to_numpy(object), "day": days, "month": np.float32(Z["month"])}
    names = ["lower", "upper"] if is_number else ["probabilities" if expected.shape[1] > 2 else "probability"]
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    found = np.column_stack(session.run(names, {name: values[:, None] for name, values in inputs.items()}))
    np.testing.assert_allclose(found, expected[:, -found.shape[1] :], atol=2e-3)


@pytest.mark.parametrize("times", [2, 3, 7])
def test_a_few_times_suffice(times):
    X, day, _, errors = shops(range(times + 1), 150)
    y = X["x"] + day + 0.1 * errors
    model = KernelRegressor(time_col="day").fit(X[day < times], y[day < times])
    assert -1.15 < np.mean(model.predict(X[day == times]) - y[day == times]) < 0.15


def test_wide_data_keeps_its_time_apart():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(1200, 140))).add_prefix("c").assign(t=np.arange(1200) // 5)
    y = X["c0"] + X["t"] / 50 + 0.2 * random.normal(size=1200)
    model = KernelRegressor(time_col="t", effort="quick").fit(X[:1000], y[:1000])
    assert abs(np.mean(model.predict(X[1100:]) - y[1100:])) < 0.3  # the last level is 0.6 short
