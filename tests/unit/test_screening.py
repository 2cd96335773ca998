"""What training settles from the rows: the task, stray labels, totals, running numbers, the time and the group."""

import json

import numpy as np
import pandas as pd
import pytest

import kernmill
from kernmill.core.errors import KernmillAssumption
from kernmill.data.summary import LabelValues
from kernmill.sklearn import KernelClassifier, KernelRegressor
from support import write_libsvm

QUICK = ("--effort", "quick")


def linear(rows, seed=0, noise=1.0):
    """The label is 50 + 5a − 3b and noise."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 2)).round(3), columns=["a", "b"])
    return table.assign(label=(50 + 5 * table["a"] - 3 * table["b"] + noise * random.normal(size=rows)).round(2))


def two_classes(rows, seed=0):
    table = linear(rows, seed)
    return table.assign(label=(table["label"] > 50).astype(int))


@pytest.fixture
def train(cli, tmp_path):
    def run(table, *options, test=None, check=True, **how_written):
        table.to_csv(tmp_path / "train.csv", index=False, **how_written)
        if test is not None:
            test.to_csv(tmp_path / "test.csv", index=False, **how_written)
            options = (*options, "--test", tmp_path / "test.csv")
        return cli("train", tmp_path / "train.csv", "--model", tmp_path / "model", *QUICK, *options, check=check)

    return run


# Labels


@pytest.mark.parametrize(("rows", "wrong"), [(300, 999999), (300, -5000), (300, 450), (20_000, 999999)])
def test_one_label_far_from_the_others_is_left_out_and_named(train, rows, wrong):
    table = linear(rows)
    table.loc[57, "label"] = wrong
    outcome = train(table, test=linear(1000, seed=1))
    outcome.assumed("train.csv:59", str(wrong), "--keep-values")
    assert outcome.report["metrics"]["rmse"] < 1.2 and outcome.report["rows"] == rows - 1


def test_a_far_label_that_is_said_to_be_real_is_kept(train):
    table = linear(300)
    table.loc[57, "label"] = 999999
    assert train(table, "--keep-values", "999999").report["rows"] == 300


def test_a_far_label_is_left_out_of_libsvm_files_arrays_and_every_fold(cli, tmp_path):
    table, later = linear(400), linear(500, seed=1)
    X, y = table[["a", "b"]].to_numpy(), np.where(table.index == 9, 1e7, table["label"])
    outcome = cli("cv", write_libsvm(tmp_path / "d.svm", X, y), "--folds", 2, "--method", "gp", *QUICK)
    outcome.assumed("d.svm:10", "10000000")
    assert outcome.report["metrics"]["rmse"] < 1.3
    with pytest.warns(KernmillAssumption, match="row 10"):
        model = KernelRegressor(effort="quick").fit(X, y)
    assert np.std(model.predict(later[["a", "b"]].to_numpy()) - later["label"]) < 1.2
    assert "row 10" in model.details_["assumptions"][0]


def test_a_far_label_in_many_rows_may_stand_for_a_gap_and_stops_the_run(train):
    table = linear(2000)
    table.loc[100:109, "label"] = 999999
    train(table, check=False).refused("train.csv:102", "999999", "--keep-values", "--max-bad-rows")
    assert train(table, "--max-bad-rows", 10, test=linear(500, seed=1)).report["metrics"]["rmse"] < 1.1


@pytest.mark.parametrize("rows", [100, 3000, 100_000])
def test_heavy_tails_have_no_outliers(rows):
    found = 0
    for seed in range(30):
        random = np.random.default_rng(seed)
        has_claim = random.random(rows) < 0.1
        tails = [random.lognormal(5, 2, rows), random.pareto(1.2, rows), has_claim * random.lognormal(7, 1.5, rows)]
        for labels in [*tails, random.standard_t(3, rows), random.poisson(0.1, rows), random.normal(size=rows)]:
            found += len(LabelValues.of(labels.astype(float), np.arange(rows)).outliers().values) > 0
    assert found <= 1


@pytest.mark.parametrize("form", ["csv", "svm"])
def test_one_fraction_among_classes_is_a_bad_row(cli, tmp_path, form):
    table, path = two_classes(1000).astype(float), tmp_path / f"d.{form}"
    table.loc[40, "label"] = 0.1
    table.to_csv(path, index=False) if form == "csv" else write_libsvm(path, table[["a", "b"]], table["label"])
    line = ("train", path, "--model", tmp_path / "m", *QUICK)
    cli(*line, check=False).refused(f"{path.name}:{42 if form == 'csv' else 41}", "0.1", "--task regression")
    assert cli(*line, "--max-bad-rows", 1).report["labels"] == [0, 1]


def test_one_word_among_numbered_classes_is_a_bad_row(train):
    table = two_classes(300).astype({"label": object})
    table.loc[7, "label"] = "yes"
    train(table, check=False).refused("train.csv:9", "'yes'", "--keep-values")
    assert train(table, "--max-bad-rows", 1).report["labels"] == [0, 1]
    assert train(table, "--keep-values", "yes").report["labels"] == ["0", "1", "yes"]


def test_many_whole_prices_are_numbers(train):
    table = linear(300)
    table["label"] = (20 * table["label"]).round().astype(int)
    outcome = train(table, test=table)
    outcome.assumed("numbers are predicted", "--task single")
    assert outcome.report["metrics"]["r2"] > 0.95


def test_whole_labels_that_all_repeat_are_numbers_if_their_counts_change_smoothly(cli, tmp_path):
    ages = np.random.default_rng(0).normal(45, 15, 8000).round()
    linear(8000).assign(label=ages.clip(18, 80).astype(int)).to_csv(tmp_path / "d.csv", index=False)
    assert cli("inspect", tmp_path / "d.csv").report["params"]["task"] == "regression"


@pytest.mark.parametrize(
    "codes",
    [
        np.arange(60).repeat(np.random.default_rng(0).integers(5, 15, 60)),
        (np.arange(60) * 131 + 10_000).repeat([1, 19] * 30),
        np.arange(90).repeat(1 + 80 // np.arange(1, 91)),
    ],
    ids=["numbered", "of one length", "numbered by their counts"],
)
def test_many_whole_labels_that_could_be_codes_stop_the_run(train, codes):
    table = linear(len(codes)).assign(label=codes)
    train(table, check=False).refused("--task regression", "--task single")


def test_the_numbered_classes_of_a_libsvm_file_stay_classes(cli, tmp_path):
    path = write_libsvm(tmp_path / "d.svm", linear(600)[["a", "b"]], np.tile(np.arange(1, 61), 10))
    assert cli("inspect", path).report["labels"] == list(range(1, 61))


def test_a_label_with_a_decimal_comma_is_a_number(train):
    table = linear(100).round({"a": 0, "b": 0, "label": 1}).astype({"a": int, "b": int})
    clean = train(table, test=table).report["metrics"]
    assert train(table, test=table, sep=";", decimal=",").report["metrics"] == clean
    quoted = table.assign(label=table["label"].astype(str).str.replace(".", ","))
    train(quoted, check=False).refused("--task regression", "--task multilabel")
    assert train(quoted, "--task", "regression", test=quoted).report["metrics"] == clean


def test_labels_that_are_spelled_nearly_alike_are_one_class(train):
    table = two_classes(200)
    clean = table.assign(label=np.where(table["label"], "stay", "leave"))
    spelled = clean.assign(label=clean["label"].where(clean.index % 5 > 0, clean["label"].str.title() + "."))
    outcome = train(spelled, test=clean)
    outcome.assumed("'Stay.' as 'stay'", "--keep-values")
    assert outcome.report["metrics"] == train(clean, test=clean).report["metrics"]
    assert train(spelled, "--keep-values", "Stay.").report["labels"] == ["Stay.", "leave", "stay"]


def test_small_and_capital_letters_stay_classes(train):
    assert len(train(linear(200).assign(label=list("abcdeABCDE") * 20)).report["labels"]) == 10


# Totals


@pytest.mark.parametrize("name", ["Total", "Gesamtergebnis", ""])
@pytest.mark.parametrize("parts", [1, 3])
def test_a_last_row_that_is_the_sum_of_the_others_is_left_out(train, name, parts, engine_flags):
    table = linear(80).assign(site=["east", "north"] * 40)
    total = pd.DataFrame([table[["a", "b", "label"]].sum().round(2).to_dict() | {"site": name}])
    outcome = train(pd.concat([table, total]), "--partitions", parts, *engine_flags, test=table)
    outcome.assumed("train.csv:82", "total")
    assert outcome.report["rows"] == 80
    assert outcome.report["metrics"] == pytest.approx(train(table, test=table).report["metrics"], rel=0.02)


def test_a_total_needs_no_label_and_each_of_many_files_may_have_one(cli, tmp_path):
    (tmp_path / "days").mkdir()
    for day in range(70):
        table = two_classes(10, seed=day).assign(amount=np.arange(10) + day + 1, label=["no", "yes"] * 5)
        total = pd.DataFrame([{"amount": table["amount"].sum()}])
        pd.concat([table, total]).to_csv(tmp_path / f"days/{day:02}.csv", index=False)
    outcome = cli("inspect", tmp_path / "days")
    outcome.assumed("00.csv:12", "69 more files")
    assert outcome.report["rows"] == 700


def test_a_large_last_row_that_is_no_sum_stays(train):
    table = linear(80).assign(amount=[*range(1, 80), 2000])
    assert train(table, "--features-col", "a,b,amount").report["rows"] == 80


# Roles of columns


def sorted_by_label(rows=300):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"customer_id": 1000 + np.arange(rows), "a": random.normal(size=rows).round(2)})
    return table.assign(label=["leave"] * (rows // 2) + ["stay"] * (rows // 2))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_running_number_is_left_out_unless_it_is_listed(train, tmp_path, is_shuffled):
    table = sorted_by_label().sample(frac=1, random_state=0) if is_shuffled else sorted_by_label()
    outcome = train(table, test=table)
    outcome.assumed("'customer_id'", "--features-col")
    assert outcome.report["metrics"]["auc"] < 0.9
    assert kernmill.load(tmp_path / "model").n_features_in_ == 1
    assert train(table, "--features-col", "customer_id,a", test=table).report["metrics"]["auc"] > 0.99


def test_an_estimator_leaves_a_running_number_out_of_frames_and_of_arrays_like_them():
    table = two_classes(200)
    X = table[["a", "b"]].assign(row=np.arange(200))[["row", "a", "b"]]
    with pytest.warns(KernmillAssumption, match="'row'"):
        model = KernelClassifier(effort="quick").fit(X, table["label"])
    assert model.columns_["row"] == "ignored"
    assert (model.predict(X.to_numpy()) == model.predict(X)).all() and model.score(X, table["label"]) > 0.9


def copies_of_patients():
    """The label is each patient's own, so only copies can predict it."""
    random = np.random.default_rng(0)
    patients = pd.DataFrame(random.normal(size=(80, 2)), columns=["a", "b"]).assign(label=["ill", "well"] * 40)
    table = patients.loc[patients.index.repeat(4)].rename_axis("patient").reset_index()
    table[["a", "b"]] += 0.003 * random.normal(size=(320, 2))
    return table


def test_an_id_that_repeats_is_the_group(train, cli, tmp_path):
    outcome = train(copies_of_patients(), "--id-col", "patient")
    outcome.assumed("'patient'", "--validation random")
    assert outcome.report["validation"]["auc"] < 0.7
    line = ("cv", tmp_path / "train.csv", "--id-col", "patient", "--folds", 2, *QUICK)
    assert cli(*line).report["split"]["kind"] == "groups"
    assert cli(*line, "--split", "shuffled").report["metrics"]["auc"] > 0.9


def dated(rows=600):
    return linear(rows).assign(day=pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(rows) // 5, "D"))


def test_a_date_in_whose_order_the_rows_are_is_the_time_column(train, tmp_path):
    stated = train(dated(), "--time-col", "day", test=dated()).report
    outcome = train(dated(), test=dated())
    outcome.assumed("'day' is the time column", "--validation random")
    assert outcome.report["metrics"] == pytest.approx(stated["metrics"])
    assert outcome.report["validation"]["measured_on"] == "later rows"
    stored = json.loads((tmp_path / "model/manifest.json").read_text())
    assert stored["input"]["time_col"] == "day" and stored["details"]["assumptions"] == outcome.report["assumptions"]


@pytest.mark.parametrize("case", ["stated", "shuffled", "sorts the classes"])
def test_other_dates_are_no_time_column(train, case):
    table = dated().sample(frac=1, random_state=0) if case == "shuffled" else dated()
    if case == "sorts the classes":
        table["label"] = np.where(table.index < 300, "old", "young")
    report = train(table, *(["--validation", "random"] if case == "stated" else [])).report
    assert report["validation"]["measured_on"] == "random rows"


def test_rows_with_no_date_do_not_keep_it_from_being_the_time_column(train):
    table = dated()
    table["day"] = table["day"].mask(table.index % 50 == 3)
    assert train(table).report["validation"]["measured_on"] == "later rows"


@pytest.mark.parametrize(("months", "folds"), [(12, 10), (4, 3)])
def test_cv_by_time_has_as_many_folds_as_the_times_allow(cli, tmp_path, months, folds):
    table = linear(20 * months).assign(month=np.repeat(pd.date_range("2025-01-01", periods=months, freq="MS"), 20))
    table.to_csv(tmp_path / "d.csv", index=False)
    report = cli("cv", tmp_path / "d.csv", "--time-col", "month", "--folds", 10, *QUICK).report
    assert len(report["folds"]) == folds and report["metrics"]["r2"] > 0.8


# Weights and groups


@pytest.mark.parametrize("weight", [1e4, 1e12])
def test_a_weight_that_outweighs_the_other_rows_stops_the_run(train, weight):
    table = linear(5000).assign(w=1.0)
    table.loc[11, "w"] = weight
    train(table, "--weight-col", "w", check=False).refused("train.csv:13", "too few")


def test_intervals_hold_their_share_under_a_heavy_weight(train):
    table = linear(3000).assign(w=1.0)
    table.loc[11, "w"] = 250
    report = train(table, "--weight-col", "w", "--prediction-interval", 0.9, test=linear(4000, seed=1)).report
    assert 0.87 < report["metrics"]["interval_coverage"] < 0.93


def test_one_group_with_nearly_all_the_rows_stops_the_run(train):
    table = linear(1000).assign(shop=np.where(np.arange(1000) < 980, 0, np.arange(1000)))
    train(table, "--group-col", "shop", check=False).refused("98% of the rows", "--group-col")


@pytest.mark.parametrize("method", ["svm", "gp"])
@pytest.mark.parametrize("weight", [1e-4, 1e5])
def test_the_scale_of_the_weights_does_not_matter(method, weight):
    table = linear(300)
    X, y = table[["a", "b"]].to_numpy(), table["label"]
    plain, weighed = (KernelRegressor(method=method, effort="quick").fit(X, y, own) for own in (None, [weight] * 300))
    np.testing.assert_allclose(weighed.predict(X), plain.predict(X), atol=0.02)
    if method == "svm":  # C multiplies the weights
        assert weighed.params_["C"] * weight == pytest.approx(plain.params_["C"])
