"""Counts, amounts and quantiles: the losses, the exposure, their metrics, and intervals where many labels are 0."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import kernmill
from kernmill.cli import main
from kernmill.core.errors import InputError
from kernmill.sklearn import KernelRegressor
from kernmill.stages.losses import Logistic, Pinball, Softmax, Squares, Tweedie
from mixed_tables import policies

pytestmark = pytest.mark.filterwarnings("ignore:on validation rows, the model did hardly")
(TRAIN, _), (TEST, RATES) = policies(4000, 0), policies(4000, 1)
COLUMNS = ["age", "power", "area", "years"]
FLAGS = ("--label-col", "claims", "--ignore-col", "cost", "--exposure-col", "years", "--effort", "quick")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    TRAIN.to_csv(folder / "train.csv", index=False)
    TEST.to_csv(folder / "test.csv", index=False)
    assert main(["train", str(folder / "train.csv"), "--model", str(folder / "m"), "--loss", "poisson", *FLAGS]) == 0
    return folder


@pytest.mark.parametrize(
    "loss", [Squares(), Logistic(), Softmax(), *map(Tweedie, (1, 1.3, 2)), Pinball(0.1), Pinball(0.5, 0.3)]
)
def test_a_gradient_matches_finite_differences(loss):
    random, outputs = np.random.default_rng(0), 3 if isinstance(loss, Softmax) else 1
    sums, truth = random.normal(size=(50, outputs)), random.dirichlet([1, 1, 1], 50)[:, :outputs]
    for step in 1e-6 * np.eye(outputs):
        slopes = (loss.values(sums + step, truth) - loss.values(sums - step, truth)) / 2e-6
        np.testing.assert_allclose(-loss.residuals(sums, truth)[:, step.argmax()], slopes, atol=1e-6)
        bends = (loss.residuals(sums - step, truth) - loss.residuals(sums + step, truth))[:, step.argmax()] / 2e-6
        curvatures = loss.curvatures(sums, truth)[:, step.argmax()]
        assert (curvatures > bends - 1e-5).all() and (isinstance(loss, Pinball) or np.allclose(curvatures, bends))


def test_predictions_are_the_rate_times_the_exposure(folder):
    model = kernmill.load(folder / "m")
    predicted = model.predict(TEST)
    assert np.median(np.abs(predicted / TEST["years"] / RATES - 1)) < 0.12 and predicted.min() > 0
    np.testing.assert_allclose(model.predict(TEST.assign(years=30 * TEST["years"])), 30 * predicted, rtol=1e-5)
    assert model.predict(TRAIN).sum() == pytest.approx(TRAIN["claims"].sum(), rel=1e-3)
    widths = [np.ptp(model.predict_interval(TEST[:50].assign(years=years)), axis=1) for years in (100, 400)]
    np.testing.assert_allclose(widths[1] / widths[0], 2, rtol=0.2)


@pytest.mark.parametrize(
    ("options", "power"), [({}, 1.5), ({"tweedie_power": 1.2}, 1.2), ({"loss": "gamma"}, 2), ({"loss": "squared"}, 0)]
)
def test_the_deviance_is_that_of_the_rate_under_the_models_loss(cli, tmp_path, options, power):
    train, test = (own[own["cost"] > 0] if power == 2 else own for own in (TRAIN, TEST))
    weights, test = 1 + train.index % 3, test.assign(w=1 + test.index % 4)
    model = KernelRegressor(exposure_col="years", effort="quick", **options).fit(train[COLUMNS], train["cost"], weights)
    model.save(tmp_path / "m")
    test.to_csv(tmp_path / "d.csv", index=False)
    flags = "--label-col", "cost", "--weight-col", "w", "--partitions", 3
    report, rates = (
        cli("evaluate", tmp_path / "d.csv", "--model", tmp_path / "m", *flags).report,
        test["cost"] / test["years"],
    )
    exposures = test["years"] * test["w"]
    constant = np.full(len(test), np.average(rates, weights=exposures))
    for field, predicted in (("metrics", model.predict(test) / test["years"]), ("baseline", constant)):
        expected = metrics.mean_tweedie_deviance(rates, predicted, sample_weight=exposures, power=power)
        assert report[field]["deviance"] == pytest.approx(expected, rel=1e-5)
    assert not power or weights @ model.predict(train) == pytest.approx(weights @ train["cost"], rel=1e-3)


def test_counts_get_poissons_loss_and_effects_do_not_multiply_beyond_any_label():
    """Each flag multiplies the count by 3, and no training row has more than three."""
    random = np.random.default_rng(0)
    X = np.eye(6)[random.integers(6, size=(1000, 3))].max(axis=1) * (random.random((1000, 6)) < 0.6)
    y = random.poisson(3 ** X.sum(axis=1))
    model = KernelRegressor(monotone=dict.fromkeys(range(6), "up"), effort="quick").fit(X, y)
    assert model.params_["loss"] == "poisson" and model.predict(np.ones((1, 6))) == pytest.approx(y.max(), rel=0.02)


def test_squares_stay_where_effects_add_up():
    random = np.random.default_rng(0)
    X = 1.0 * (random.random((1500, 12)) < 0.1)
    y = X @ np.geomspace(1, 30, 12) + random.exponential(size=1500) / 10
    assert KernelRegressor(effort="quick").fit(X, y).params_["loss"] == "squared"
    assert KernelRegressor(effort="quick").fit(TRAIN[COLUMNS], TRAIN["cost"] - 1).params_["loss"] == "squared"


@pytest.mark.parametrize("label", ["claims", "cost"])
@pytest.mark.parametrize("exposure", ["years", None])
def test_intervals_reach_zero_where_zeros_are_likely(label, exposure):
    model = KernelRegressor(exposure_col=exposure, effort="quick").fit(TRAIN[COLUMNS], TRAIN[label])
    lower, upper = model.predict_interval(TEST, 0.9).T
    is_likely = np.exp(-RATES * TEST["years"]) > 0.15
    assert 0.88 < TEST[label].between(lower, upper).mean() < 0.98
    assert (lower[is_likely] == 0).mean() > 0.98 and (lower > 0).any()


@pytest.mark.parametrize("rows", [1200, pytest.param(6000, marks=pytest.mark.long)])
@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_a_quantile_follows_the_spread_and_no_outlier(quantile, rows):
    random = np.random.default_rng(0)
    X = random.uniform(0, 1, (rows, 2))
    y, expected = (4 * X[:, 0] + (0.3 + X[:, 1]) * z for z in (random.normal(size=rows), stats.norm.ppf(quantile)))
    y[:8] = 3000
    model = KernelRegressor(quantile=quantile, keep_values=[3000]).fit(X, y)
    assert np.abs(model.predict(X) - expected).mean() < 0.15 and np.abs(model.predict(X) - expected).max() < 1


def test_rows_with_the_same_features_keep_their_own_labels_for_a_quantile():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"shop": random.choice(["a", "b"], 3000)})
    y = random.exponential(np.where(X["shop"] == "a", 1, 5))
    predicted = KernelRegressor(quantile=0.9, effort="quick").fit(X, y).predict(pd.DataFrame({"shop": ["a", "b"]}))
    np.testing.assert_allclose(predicted, np.log(10) * np.array([1, 5]), rtol=0.12)


def test_the_pinball_loss_works_in_requirements_and_in_cv(cli, folder, tmp_path):
    given = folder / "train.csv", "--label-col", "cost", "--ignore-col", "claims", "--effort", "quick"
    report = cli("train", *given, "--model", tmp_path / "m", "--quantile", 0.8, "--test", folder / "test.csv").report
    loss = metrics.mean_pinball_loss(TEST["cost"], kernmill.load(tmp_path / "m").predict(TEST), alpha=0.8)
    assert report["metrics"]["pinball"] == pytest.approx(loss) and report["params"]["loss"] == "quantile"
    assert report["validation"]["pinball"] == pytest.approx(loss, rel=0.15)
    measured = "evaluate", folder / "test.csv", "--model", tmp_path / "m", "--require"
    statuses = [cli(*measured, f"pinball<={factor * loss}", check=False).status for factor in (1.01, 0.99)]
    assert statuses == [0, 3] and "a model of the mean" in cli(*measured, "deviance<9", check=False).err
    for seed in "ab":
        found = cli("cv", *given, "--optimize", "pinball", "--folds", 2, "--report", tmp_path / f"{seed}.json").report
    assert found["metrics"]["pinball"] > 0 and found["params"]["quantile"] == 0.5
    assert list(cli("compare", tmp_path / "a.json", tmp_path / "b.json").report["partial_order"]) == ["pinball"]


def test_reports_of_medians_are_compared_without_a_pinball_loss(cli, tmp_path):
    """As earlier releases wrote them."""
    for name, size in (("a", 1), ("b", 2)):
        folds = [{"rmse": size + fold, "mae": size, "r2": 0.5, "params": {"optimize": "mae"}} for fold in range(3)]
        (tmp_path / f"{name}.json").write_text(json.dumps({"folds": folds}))
    assert cli("compare", tmp_path / "a.json", tmp_path / "b.json").report["partial_order"]["mae"] == [["a", "b"]]


def test_folds_that_chose_different_losses_have_no_deviance(cli, tmp_path):
    table = TRAIN[[*COLUMNS, "cost"]][:600].rename(columns={"cost": "label"})
    table.loc[0, "label"] = -1
    table.to_csv(tmp_path / "d.csv", index=False)
    report = cli("cv", tmp_path / "d.csv", "--folds", 2, "--split", "modulo", "--effort", "quick").report
    assert [fold["params"]["loss"] for fold in report["folds"]] == ["tweedie", "squared"]
    assert report["metrics"]["deviance"] is None and report["metrics"]["rmse"] > 0


def test_a_pipeline_gates_on_the_deviance_beside_one_rate(cli, folder, tmp_path):
    """Exposure alone explains much of the counts, which must not pass for skill."""

    def night(number, table):
        table.drop(columns="cost").to_csv(tmp_path / "d.csv", index=False)
        (tmp_path / "p.toml").write_text(
            f'data = "{tmp_path}/d.csv"\nmodel = "{tmp_path}/m"\n'
            'label-col = "claims"\nexposure-col = "years"\nloss = "poisson"\neffort = "quick"\n'
        )
        return cli("pipeline", "--config", tmp_path / "p.toml", "--run-id", number, check=False)

    by_exposure = TRAIN.assign(claims=np.random.default_rng(0).poisson(3 * TRAIN["years"]))
    assert "deviance is" in night(1, by_exposure).err and not (tmp_path / "m/manifest.json").exists()
    assert night(2, TRAIN).report["gate"][0].startswith("deviance is")
    assert "for the live model" in night(3, pd.concat([TRAIN, TEST[:200]])).report["gate"][0]


def test_every_surface_gives_the_same_numbers(cli, folder, tmp_path):
    model, rows = kernmill.load(folder / "m"), TEST[:80].assign(years=np.geomspace(0.01, 20, 80))
    expected = np.column_stack([model.predict(rows), model.predict_interval(rows, 0.8)])
    loaded = KernelRegressor.load(folder / "m")
    np.testing.assert_allclose(loaded.predict(rows), expected[:, 0])
    assert (loaded.loss, loaded.exposure_col) == ("poisson", "years")
    loaded.set_params(prediction_interval=0.8).save(tmp_path / "m")
    cli("export", "--model", tmp_path / "m", "--to", "onnx", "--output", tmp_path / "m.onnx")
    given = {name: rows[[name]].to_numpy(object if name == "area" else np.float32) for name in COLUMNS}
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["prediction", "lower", "upper"], given)
    np.testing.assert_allclose(np.column_stack(found), expected, rtol=1e-3, atol=1e-4)


def test_a_model_takes_no_other_exposure_than_its_own(cli, folder):
    given = "predict", folder / "test.csv", "--model", folder / "m", "--exposure-col"
    assert "is the column 'years'" in cli(*given, "power", check=False).err and cli(*given, "years").out


def test_groups_validate_a_rate():
    model = KernelRegressor(exposure_col="years", group_col="fleet", effort="quick")
    model.fit(TRAIN[COLUMNS].assign(fleet=TRAIN.index % 200), TRAIN["claims"])
    exposures = TEST["years"]
    on_new_rows = metrics.mean_poisson_deviance(TEST["claims"] / exposures, RATES, sample_weight=exposures)
    assert model.details_["validation"]["deviance"] == pytest.approx(on_new_rows, rel=0.1)


def test_the_exposure_is_no_reason(folder):
    found = kernmill.load(folder / "m").explain(TEST[:40], top_k=4)
    assert set(found.attrs["importance"]) == {"age", "power", "area"} and found["rest"].abs().max() < 1e-9
    np.testing.assert_allclose(found["base"] / TEST["years"][:40], found["base"][0] / TEST["years"][0], rtol=1e-5)


def test_a_start_keeps_the_loss_unless_another_is_stated(cli, folder, tmp_path):
    given = "train", folder / "test.csv", "--model", tmp_path / "m", "--start-from", folder / "m"
    assert cli(*given, *FLAGS).report["params"]["loss"] == "poisson"
    assert cli(*given, *FLAGS, "--tweedie-power", 1.1).report["params"]["loss"] == "tweedie"
    TEST.assign(claims=TEST["claims"] - 1).to_csv(tmp_path / "d.csv", index=False)
    assert "poisson, cannot fit" in cli("train", tmp_path / "d.csv", *given[2:], *FLAGS, check=False).err
    assert "'years' was of the kind exposure" in cli(*given, *FLAGS[:4], "--task", "regression", check=False).err


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [("years", 0, "above 0"), ("years", -1, "above 0"), ("years", None, "is empty"), ("claims", -1, "is negative")],
)
def test_a_value_outside_the_losses_range_is_a_bad_row(cli, tmp_path, column, value, words):
    table = TRAIN[:300].astype({column: object})
    table.loc[10, column] = value
    table.to_csv(tmp_path / "d.csv", index=False)
    command = "train", tmp_path / "d.csv", "--model", tmp_path / "m", "--loss", "poisson", *FLAGS
    error = cli(*command, check=False).err
    assert "d.csv" in error and "12" in error.split("d.csv")[-1][:12] and words in error
    assert cli(*command, "--max-bad-rows", 1).report["bad_rows"] == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": "gamma"}, "not above 0"),
        ({"loss": "poisson", "quantile": 0.9}, "quantile does not apply"),
        ({"loss": "poisson", "optimize": "pinball"}, "no metric of"),
        ({"loss": "poisson", "method": "svm"}, "does not apply"),
        ({"exposure_col": "years", "method": "svm"}, "does not apply"),
        ({"exposure_col": "days"}, "no such column"),
        ({"exposure_col": "years", "ignore_col": ["years"]}, "another role"),
        ({"tweedie_power": 3}, "from 1 to 2"),
    ],
)
def test_options_that_cannot_hold_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        KernelRegressor(**options).fit(TRAIN[COLUMNS][:100], TRAIN["claims"][:100])


@pytest.mark.long
def test_ids_get_levels_under_a_log_link():
    random = np.random.default_rng(0)
    shops, x = random.integers(1500, size=30_000), random.normal(size=30_000)
    means = np.exp(0.5 * x + random.normal(0, 0.6, 1500)[shops])
    X = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "x": x})
    model = KernelRegressor(loss="poisson", effort="quick").fit(X, random.poisson(means))
    assert model.details_["id_effects"] and np.std(np.log(model.predict(X) / means)) < 0.27
