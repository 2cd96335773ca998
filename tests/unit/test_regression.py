"""Numbers as the label, on every surface of one process."""

import json
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file
from sklearn.utils.estimator_checks import parametrize_with_checks

import kernmill
from kernmill.cli import main
from kernmill.core.errors import InputError, KernmillWarning
from kernmill.sklearn import KernelClassifier, KernelRegressor, read_libsvm

QUICK = ("--effort", "quick")


def sales(rows, seed):
    """The noise grows with `risk`, which has no effect on the mean."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"size": random.uniform(0, 4, rows).round(3), "risk": random.uniform(0, 1, rows).round(3)})
    frame["town"] = random.choice(["north", "south", "west"], rows)
    mean = 200 + 30 * frame["size"] + 40 * (frame["town"] == "west")
    return frame.assign(label=(mean + (1 + 12 * frame["risk"]) * random.normal(size=rows)).round(2)), mean


TRAIN, (TEST, MEANS) = sales(1400, 0)[0], sales(4000, 1)
COLUMNS = ["size", "risk", "town"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sales")
    TRAIN.to_csv(folder / "train.csv", index=False)
    TEST.to_csv(folder / "test.csv", index=False)
    assert main(["train", str(folder / "train.csv"), "--model", str(folder / "m"), *QUICK]) == 0
    return folder


def test_the_metrics_are_those_of_the_predictions(cli, folder, tmp_path):
    given = (folder / "test.csv", "--model", folder / "m", "--prediction-interval", 0.8)
    cli("predict", *given, "--output", tmp_path / "o.csv")
    out, truth = pd.read_csv(tmp_path / "o.csv"), TEST["label"]
    assert list(out) == ["row", "prediction", "lower", "upper"]
    assert metrics.root_mean_squared_error(MEANS, out["prediction"]) < 2
    assert cli("evaluate", *given, "--partitions", 3).report["metrics"] == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(truth, out["prediction"]),
            "mae": metrics.mean_absolute_error(truth, out["prediction"]),
            "r2": metrics.r2_score(truth, out["prediction"]),
            "deviance": metrics.mean_squared_error(truth, out["prediction"]),
            "interval_coverage": truth.between(out["lower"], out["upper"]).mean(),
        }
    )
    assert cli("evaluate", *given, "--require", "rmse<=9", "--require", "interval_coverage>=0.75").status == 0
    assert cli("evaluate", *given, "--require", "mae<=1", check=False).status == 3
    assert "--prediction-interval" in cli("evaluate", *given[:3], "--require", "interval_coverage>0", check=False).err


@pytest.mark.parametrize("share", [0.5, 0.9])
def test_an_interval_holds_its_share_and_follows_the_row(folder, share):
    lower, upper = kernmill.load(folder / "m").predict_interval(TEST, share).T
    is_held, is_calm, is_risky = TEST["label"].between(lower, upper), TEST["risk"] < 0.25, TEST["risk"] > 0.75
    assert is_held.mean() == pytest.approx(share, abs=0.04)
    assert (upper - lower)[is_risky].mean() > 2.5 * (upper - lower)[is_calm].mean()
    assert min(is_held[is_calm].mean(), is_held[is_risky].mean()) > share - 0.1


@pytest.mark.parametrize(
    "options", [{"effort": "quick"}, {"effort": "quick", "optimize": "mae"}, {"C": 100, "gamma": 0.1}]
)
@pytest.mark.parametrize("is_skewed", [False, True])
def test_every_surface_gives_the_same_numbers(cli, tmp_path, options, is_skewed):
    y = np.exp((TRAIN["label"] - 200) / 20) if is_skewed else TRAIN["label"]
    model, rows = KernelRegressor(prediction_interval=0.9, **options).fit(TRAIN[COLUMNS][:500], y[:500]), TEST[:70]
    expected = np.column_stack([model.predict(rows), model.predict_interval(rows)])
    model.save(tmp_path / "m")
    for other in (
        pickle.loads(pickle.dumps(model)),
        kernmill.load(tmp_path / "m"),
        KernelRegressor.load(tmp_path / "m"),
    ):
        np.testing.assert_allclose(np.column_stack([other.predict(rows), other.predict_interval(rows)]), expected, 1e-6)
    assert kernmill.load(tmp_path / "m").predict(rows.iloc[3].to_dict()) == pytest.approx(expected[3, 0], abs=0.01)
    cli("export", "--model", tmp_path / "m", "--to", "onnx", "--output", tmp_path / "m.onnx")
    given = {name: rows[[name]].to_numpy(object if name == "town" else np.float32) for name in COLUMNS}
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["prediction", "lower", "upper"], given)
    np.testing.assert_allclose(np.column_stack(found), expected, rtol=1e-3, atol=0.02)


def test_explanations_are_in_the_labels_units(cli, folder):
    explained = kernmill.load(folder / "m").explain(TEST[:200])
    effects = [{reason["column"]: reason["effect"] for reason in own}["size"] for own in explained["reasons"]]
    np.testing.assert_allclose(effects, 30 * (TEST["size"][:200] - 2), atol=7)
    nearest = explained["neighbours"][0][0]
    assert nearest["label"] == TRAIN["label"][nearest["row"]]
    assert "label's units" in cli("explain", folder / "test.csv", "--model", folder / "m", "--sample-rows", 20).out


def test_the_html_report_plots_the_errors(folder, tmp_path):
    main(["evaluate", str(folder / "test.csv"), "--model", str(folder / "m"), "--report", str(tmp_path / "r.html")])
    page = (tmp_path / "r.html").read_text()
    assert all(words in page for words in ("Predicted against true", "Residuals", "Always the mean", "Importance"))


@pytest.mark.long
def test_a_skewed_label_needs_no_transformation():
    random = np.random.default_rng(0)
    X = random.normal(size=(8000, 4))
    logarithms = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] / 2
    y, means = np.exp(logarithms + 0.5 * random.normal(size=8000)), np.exp(logarithms + 0.125)
    model = KernelRegressor().fit(X[:3000], y[:3000])
    predicted, bounds = model.predict(X[3000:]), model.predict_interval(X[3000:], 0.9)
    assert np.median(np.abs(predicted / means[3000:] - 1)) < 0.1 and bounds.min() >= 0
    assert predicted.mean() == pytest.approx(means[3000:].mean(), rel=0.07)
    is_held = (bounds[:, 0] <= y[3000:]) & (y[3000:] <= bounds[:, 1])
    assert min(part.mean() for part in np.array_split(is_held[np.argsort(predicted)], 5)) > 0.84


def test_the_least_absolute_error_is_at_the_median():
    random = np.random.default_rng(0)
    X, noise = random.uniform(0, 1, (1200, 1)), random.exponential(size=1200)
    for optimize, centre in (("rmse", 1), ("mae", np.log(2))):
        model = KernelRegressor(optimize=optimize, effort="quick").fit(X, 20 * X[:, 0] + noise)
        assert np.mean(model.predict(X) - 20 * X[:, 0]) == pytest.approx(centre, abs=0.1)


@pytest.mark.long
def test_a_large_table_with_copies_and_weights_has_true_intervals():
    rows = sales(5000, 2)[0]
    rows = pd.concat([rows, rows[:2000]])
    model = KernelRegressor().fit(rows[COLUMNS], rows["label"], sample_weight=1 + rows.index % 2)
    assert TEST["label"].between(*model.predict_interval(TEST, 0.9).T).mean() == pytest.approx(0.9, abs=0.02)
    assert model.details_["validation"]["rmse"] == pytest.approx(np.std(TEST["label"] - MEANS), rel=0.06)
    assert model.feature_importances_.argmax() == 0


@pytest.mark.long
def test_later_rows_get_the_last_level_and_wider_intervals():
    rows = sales(2400, 3)[0].assign(day=np.arange(2400) // 8)
    y = rows.pop("label") + rows["day"] / 2
    model = KernelRegressor(time_col="day", effort="quick").fit(rows[:2000], y[:2000])
    assert model.details_["validation"]["measured_on"] == "later rows"
    assert abs(np.mean(model.predict(rows[2000:]) - y[2000:])) < 25  # the mean level of training would be 75 off
    assert y[2000:].between(*model.predict_interval(rows[2000:], 0.9).T).mean() > 0.85


def test_validation_data_measures_the_intervals():
    noisier = TEST["label"] + np.random.default_rng(0).normal(0, 40, len(TEST))
    model = KernelRegressor(effort="quick", validation_data=(TEST[:1000], noisier[:1000]))
    lower, upper = model.fit(TRAIN[COLUMNS], TRAIN["label"]).predict_interval(TEST[1000:], 0.9).T
    assert noisier[1000:].between(lower, upper).mean() == pytest.approx(0.9, abs=0.03)


def test_labels_of_pure_noise_get_a_warning():
    with pytest.warns(KernmillWarning, match="hardly better than always predicting one value"):
        KernelRegressor().fit(TRAIN[COLUMNS][:400], np.random.default_rng(0).normal(size=400))


def test_an_interval_beyond_what_the_rows_can_show_is_refused():
    model = KernelRegressor().fit(TRAIN[COLUMNS][:15], TRAIN["label"][:15])
    with pytest.raises(ValueError, match=r"at most 0\.875"):
        model.predict_interval(TEST[:2], 0.99)


@pytest.mark.long
def test_cv_compare_and_the_pipeline(cli, folder, tmp_path):
    for name, options in {"gp": QUICK, "svm": ("--C", 0.5, "--gamma", 0.1)}.items():
        report = cli("cv", folder / "train.csv", "--folds", 3, *options, "--prediction-interval", 0.9).report
        (tmp_path / f"{name}.json").write_text(json.dumps(report))
        assert 0.87 < report["metrics"]["interval_coverage"] < 0.95
    assert cli("compare", tmp_path / "gp.json", tmp_path / "svm.json").report["partial_order"]["rmse"] == [
        ["gp", "svm"]
    ]

    (tmp_path / "p.toml").write_text(
        f'data = "{folder}/train.csv"\nmodel = "{tmp_path}/m"\neffort = "quick"\nprediction-interval = 0.9\n'
        f'[gate]\nrequire = ["r2>=0.5"]\n'
        f'[score]\ndata = "{folder}/test.csv"\noutput = "{tmp_path}/o.parquet"\nrequire = ["drift"]\n'
    )
    run = ("pipeline", "--config", tmp_path / "p.toml", "--run-id")
    cli(*run, "first")
    assert list(pd.read_parquet(tmp_path / "o.parquet")) == ["row", "prediction", "lower", "upper"]
    assert cli(*run, "same", "--seed", 1).report["live_metrics"]["rmse"] < 9
    worse = cli(*run, "worse", "--C", 1, "--gamma", 0.1, check=False)
    assert worse.status == 3 and "RMSE is" in worse.err


WRITTEN = {
    "a point": ("x,label\n1,1.5\n2,2\n3,1250.25\n", ()),
    "a comma": ("x;label\n1,5;1,5\n2,5;2\n3,5;1250,25\n", ()),
    "exponents": ("x,label\n1,15e-1\n2,2.0\n3,1.25025E3\n", ()),
    "money": ('x,label\n1,$1.50\n2,$2\n3,"$1,250.25"\n', ("--task", "regression")),
}


@pytest.mark.parametrize("name", WRITTEN)
def test_labels_are_read_as_any_column_of_numbers(cli, tmp_path, name):
    text, options = WRITTEN[name]
    (tmp_path / "d.csv").write_text(text)
    report = cli("inspect", tmp_path / "d.csv", *options).report
    assert (report["params"]["task"], report["label_range"]) == ("regression", [1.5, 1250.25])
    cli("train", tmp_path / "d.csv", "--model", tmp_path / "m", *options)
    assert cli("evaluate", tmp_path / "d.csv", "--model", tmp_path / "m").report["baseline"]["rmse"] == pytest.approx(
        np.std([1.5, 2, 1250.25])
    )


@pytest.mark.parametrize("suffix", ["csv", "svm", "parquet"])
def test_fractions_in_one_file_make_all_the_labels_numbers(cli, tmp_path, suffix):
    (tmp_path / "d").mkdir()
    for name, labels in {"a": np.arange(2000.0), "b": np.arange(50) + 0.5}.items():
        path, frame = tmp_path / "d" / f"{name}.{suffix}", pd.DataFrame({"x": 1 + labels % 7, "label": labels})
        if suffix == "svm":
            dump_svmlight_file(frame[["x"]], labels, str(path), zero_based=False)
        else:
            getattr(frame, f"to_{suffix}")(path, index=False)
    report = cli("inspect", tmp_path / "d", "--partitions", 2).report
    assert report["label_mean"] == pytest.approx((1999 * 1000 + 50 * 25) / 2050)
    assert report["params"]["task"] == "regression" and "have fractions" in report["assumptions"][0]
    cli("inspect", tmp_path / "d", "--max-bad-rows", 50, check=False).refused("--task regression or --task single")
    cli("inspect", tmp_path / "d", "--task", "single", check=False).refused(f"b.{suffix}", "--task regression")
    if suffix == "svm":
        assert read_libsvm(tmp_path / "d")[1][-2:].tolist() == [48.5, 49.5]


def test_many_whole_numbers_are_classes_for_a_method_that_only_classifies(cli, tmp_path):
    TRAIN.assign(label=np.arange(len(TRAIN)) % 60).to_csv(tmp_path / "d.csv", index=False)
    command = ("train", tmp_path / "d.csv", "--model", tmp_path / "m", "--method", "sml", "--gamma", 1)
    assert len(cli(*command).report["labels"]) == 60


@pytest.mark.parametrize("label", ["", "NA", "soon", "inf", "-Infinity", "1e999"])
@pytest.mark.parametrize("suffix", ["csv", "svm"])
@pytest.mark.parametrize("task", ["auto", "regression"])
def test_a_bad_label_is_named_or_skipped(cli, tmp_path, label, suffix, task):
    labels = [f"{number}.5" for number in range(20)]
    labels[6] = label
    lines = [f"{own},{row}" if suffix == "csv" else f"{own} 1:{row}" for row, own in enumerate(labels, 1)]
    (path := tmp_path / f"d.{suffix}").write_text("\n".join(["label,x" if suffix == "csv" else "0.5 1:1", *lines]))
    command = ("train", path, "--model", tmp_path / "m", "--task", task, *QUICK)
    cli(*command, check=False).refused(f"d.{suffix}:8")
    report = cli(*command, "--max-bad-rows", 1).report
    assert report["bad_rows"] == 1 and report["params"]["task"] == "regression"


@pytest.mark.parametrize(
    ("y", "words"),
    [([1.5, None, 2], "row 2"), (["1", "2", "soon"], "row 3"), ([1, np.inf, 2], "row 2"), ([2.5] * 3, "label 2.5")],
)
def test_a_bad_y_is_refused(y, words):
    with pytest.raises(InputError, match=words):
        KernelRegressor().fit([[1], [2], [3]], y)


@pytest.mark.parametrize(
    "options",
    [
        *("--threshold 0.5", "--min-recall 0.5", "--min-precision 0.5", "--error-costs 1,2", "--target-label 1"),
        *("--positive-label 1", "--class-weight balanced", "--probability", "--at-least-one", "--optimize auc"),
        *("--method logistic", "--method sml", "--method kmdr", "--method cells", "--scale learned"),
        "--label-separator ; --task regression",
    ],
)
def test_an_option_with_no_meaning_for_numbers_is_refused_by_name(cli, folder, tmp_path, options):
    cli("train", folder / "train.csv", "--model", tmp_path / "m", *options.split(), check=False).refused(
        options.split()[0]
    )


def test_stored_models_refuse_what_is_for_the_other_kind(cli, folder, tmp_path):
    for option in (("--top-k", 2), ("--threshold", 0.5)):
        cli("predict", folder / "test.csv", "--model", folder / "m", *option, check=False).refused(option[0], "numbers")
    for option in (("--prediction-interval", 0.9), ("--epsilon", 1)):
        command = ("train", folder / "train.csv", "--label-col", "town", "--model", tmp_path / "m")
        cli(*command, *option, check=False).refused(option[0], "classes")
    with pytest.raises(InputError, match="KernelRegressor"):
        KernelClassifier.load(folder / "m")
    with pytest.raises(InputError, match="predict_interval"):
        kernmill.load(folder / "m").predict_proba(TEST)


def expected_failures(estimator):
    reason = "sparse rows get a tuned SVM, and a weight of 2 and a repeated row give it different validation rows"
    return {"check_sample_weight_equivalence_on_sparse_data": reason} if estimator.method == "auto" else {}


@parametrize_with_checks(
    [KernelRegressor(), KernelRegressor(method="svm", C=10, gamma=0.1, tol=1e-10)],
    expected_failed_checks=expected_failures,
)
@pytest.mark.long
def test_estimator_checks(estimator, check):
    check(estimator)
