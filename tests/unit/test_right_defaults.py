"""Results that must be right with no option: targets, weights, intervals, unseen values, widths and what is printed."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernmill
from kernmill.sklearn import KernelClassifier, KernelRegressor, KernelSVC
from support import read_jsonl

QUICK = ("--effort", "quick")


def saved(table, path):
    table.to_csv(path, index=False)
    return path


def payments(rows=1500, seed=0, labels=("legit", "fraud")):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 2)).round(3), columns=["a", "b"])
    return table.assign(label=np.array(labels)[(table["a"] + 0.3 * random.normal(size=rows) > 1.4).astype(int)])


@pytest.mark.parametrize(
    "options", [("--error-costs", "50,1"), ("--min-recall", 0.8), ("--optimize", "f1"), ("--threshold", 0.2)]
)
def test_an_aim_at_a_common_class_that_merely_sorts_last_stops_the_run(cli, tmp_path, options):
    data = saved(payments(), tmp_path / "d.csv")
    line = ("train", data, "--model", tmp_path / "m", "--test", data, *QUICK, *options)
    cli(*line, check=False).refused(options[0], "--target-label fraud")
    assert cli(*line, "--target-label", "fraud").report["metrics"]["recall"] > 0.7


def test_so_do_costs_and_requirements_that_come_after_training(cli, tmp_path):
    data, model = saved(payments(), tmp_path / "d.csv"), ("--model", tmp_path / "m")
    cli("train", data, *model, *QUICK)
    cli("predict", data, *model, "--error-costs", "50,1", check=False).refused("--target-label fraud")
    cli("evaluate", data, *model, "--require", "recall>=0.5", check=False).refused("--target-label fraud")


@pytest.mark.parametrize("labels", [(1, 0), ("yes", "no"), (True, False)])
def test_labels_like_0_and_1_need_no_target(cli, tmp_path, labels):
    data = saved(payments(labels=labels), tmp_path / "d.csv")
    report = cli("train", data, "--model", tmp_path / "m", *QUICK, "--min-recall", 0.8).report
    assert str(report["target_label"]) == str(labels[0])


@pytest.mark.parametrize("task", ["single", "multilabel", "regression"])
def test_evaluate_weighs_its_rows(cli, tmp_path, task):
    table = payments(600, labels=(0, 1))
    table["w"] = np.random.default_rng(1).choice([0, 0.01, 0.03], 600)
    if task == "regression":
        table["label"] = np.where(table["w"] > 0, table["a"] + table["b"] ** 2, 1e5)
    elif task == "multilabel":
        table["label"] = np.where(table["label"], "x,y", np.where(table["b"] > 0, "y", "z"))
    data, model = saved(table, tmp_path / "d.csv"), ("--model", tmp_path / "m")
    cli("train", data, *model, "--weight-col", "w", "--task", task, "--method", "gp", *QUICK)
    found, loaded, weights = cli("evaluate", data, *model).report["metrics"], kernmill.load(model[1]), table["w"]
    truth, predicted = table["label"], loaded.predict(table)
    if task == "regression":
        expected = {"mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
        expected = {name: metric(truth, predicted, sample_weight=weights) for name, metric in expected.items()}
    elif task == "single":
        chances = loaded.predict_proba(table)[:, 1]
        of_labels = {"accuracy": metrics.accuracy_score, "f1": metrics.f1_score}
        of_chances = {"auc": metrics.roc_auc_score, "log_loss": metrics.log_loss, "brier": metrics.brier_score_loss}
        expected = {name: metric(truth, predicted, sample_weight=weights) for name, metric in of_labels.items()}
        expected |= {name: metric(truth, chances, sample_weight=weights) for name, metric in of_chances.items()}
    else:
        truth, scores = truth.str.get_dummies(",").to_numpy(), loaded.decision_function(table)
        expected = {
            "hamming_loss": metrics.hamming_loss(truth, predicted, sample_weight=weights),
            "macro_f1": metrics.f1_score(truth, predicted, average="macro", sample_weight=weights),
            "ranking_loss": metrics.label_ranking_loss(truth, scores, sample_weight=weights),
        }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4, abs=1e-7)


def test_an_svm_of_positive_labels_predicts_no_negative_number():
    random = np.random.default_rng(0)
    X = random.normal(size=(1200, 3))
    y = np.exp(1.5 * X[:, 0] + 0.3 * random.normal(size=1200))
    model = KernelRegressor(method="svm", effort="quick").fit(X[:600], y[:600])
    assert model.predict(X[600:]).min() >= 0 and model.predict_interval(X[600:]).min() >= 0


@pytest.mark.parametrize("method", ["gp", "svm"])
def test_intervals_widen_with_the_distance_from_the_training_rows(method, tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.uniform(0, 100, 400), "noise": random.uniform(0, 100, 400)})
    KernelRegressor(method=method).fit(X, 3 * X["x"] + 7 + 0.1 * random.normal(size=400)).save(tmp_path / "m")
    later = pd.DataFrame({"x": [50, 120, 5000, -1000, 50], "noise": [50, 50, 50, 50, 150]})
    lower, upper = kernmill.load(tmp_path / "m").predict_interval(later).T
    truth, widths = (3 * later["x"] + 7).to_numpy(), upper - lower
    assert (truth[:3] <= upper[:3]).all() and (lower[:3] <= truth[:3]).all()
    assert widths[0] < widths[1] < widths[2] and widths[3] > 1000
    assert widths[4] < widths[1]  # a column that does not matter widens little


def test_an_interval_that_too_few_rows_cannot_give_is_refused():
    X = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.raises(ValueError, match=r"at most 0\.95"):
        KernelRegressor().fit(X, X[:, 0] + X[:, 1] ** 2).predict_interval(X, 0.99)


@pytest.mark.long
def test_a_model_that_a_deadline_cuts_short_is_the_one_that_is_measured():
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (170_000, 6))
    y = 2 * np.sin(7 * X[:, 0]) * np.sin(7 * X[:, 1]) + np.sin(9 * X[:, 2] * X[:, 3]) + random.normal(size=170_000)
    with pytest.warns(match="do not suffice for the cells"):
        model = KernelRegressor(effort=0.05).fit(X[:150_000], y[:150_000])
    X, y = X[150_000:], y[150_000:]
    lower, upper = model.predict_interval(X).T
    assert model.details_["validation"]["rmse"] == pytest.approx(np.std(y - model.predict(X)), rel=0.04)
    assert 0.885 < np.mean((lower <= y) & (y <= upper)) < 0.915


def orders(rows, seed, prefix="c"):
    """Most customers come once or twice, so new rows often have one that training lacked."""
    random = np.random.default_rng(seed)
    customers = random.integers(3000, size=rows)
    table = pd.DataFrame({"customer": [f"{prefix}{own}" for own in customers], "a": random.normal(size=rows).round(2)})
    return table.assign(label=(table["a"] + customers % 2 > 0.5).astype(int))


def test_unseen_values_are_judged_against_what_validation_saw(cli, tmp_path):
    model = ("--model", tmp_path / "m")
    cli("train", saved(orders(5000, 0), tmp_path / "d.csv"), *model, *QUICK)
    for seed in range(1, 6):
        usual = cli("predict", saved(orders(189, seed), tmp_path / "n.csv"), *model, "--require", "drift")
        assert not usual.report["warnings"] and not usual.report["assumptions"]
    respelled = ("predict", saved(orders(189, 1, "id-"), tmp_path / "n.csv"), *model)
    assert "100% of the rows where validation had 2" in cli(*respelled).report["warnings"][0]
    outcome = cli(*respelled, "--require", "drift", check=False)
    assert outcome.status == 3 and "'customer' drifted" in outcome.err


@pytest.mark.parametrize("width", [3, 5])
def test_a_loaded_model_of_arrays_refuses_another_width(tmp_path, width):
    X = np.random.default_rng(0).normal(size=(100, 5))
    KernelSVC(C=1, gamma=0.3).fit(X[:, :4], X[:, 0] > 0).save(tmp_path / "m")
    with pytest.raises(ValueError, match=f"X has {width} columns, and the model 4"):
        kernmill.load(tmp_path / "m").predict(X[:, :width])


@pytest.mark.filterwarnings("ignore:missing values were filled in")
@pytest.mark.parametrize("has_training_gaps", [True, False])
def test_nan_in_an_array_is_a_gap(has_training_gaps, tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 3))
    y, gappy = X[:, 0] > 0, np.where(random.random(X.shape) < 0.05, np.nan, X)
    training = gappy if has_training_gaps else X
    model = make_pipeline(StandardScaler(), KernelClassifier(effort="quick")).fit(training[:400], y[:400])
    assert model[-1].__sklearn_tags__().input_tags.allow_nan and model.score(gappy[400:], y[400:]) > 0.92
    if has_training_gaps:
        scaled = model[0].transform(gappy)
        of_frame = KernelClassifier(effort="quick").fit(pd.DataFrame(scaled[:400], columns=list("abc")), y[:400])
        expected = of_frame.decision_function(pd.DataFrame(scaled, columns=list("abc")))
        np.testing.assert_allclose(model.decision_function(gappy), expected, atol=1e-6)
        model[-1].save(tmp_path / "m")
        np.testing.assert_allclose(kernmill.load(tmp_path / "m").decision_function(scaled), expected, atol=1e-6)


def test_printed_predictions_have_their_bounds_and_tiny_errors_their_digits(cli, tmp_path):
    table = payments(300)
    data, model = saved(table.assign(label=1e-8 * (table["a"] + table["b"] ** 2)), tmp_path / "d.csv"), tmp_path / "m"
    outcome = cli("train", data, "--model", model, "--test", data, *QUICK)
    (printed,) = re.findall(r"^rmse +(\S+)$", outcome.out, re.MULTILINE)
    assert float(printed) == pytest.approx(outcome.report["metrics"]["rmse"], rel=1e-3, abs=0)
    line = ("predict", data, "--model", model, "--prediction-interval", 0.9)
    cli(*line, "--output", tmp_path / "p.jsonl")
    expected = [[row["prediction"], row["lower"], row["upper"]] for row in read_jsonl(tmp_path / "p.jsonl")]
    np.testing.assert_allclose(np.loadtxt(cli(*line).out.splitlines()), expected)


def test_training_prints_little(cli, tmp_path):
    data = saved(payments(), tmp_path / "d.csv")
    outcome = cli("train", data, "--model", tmp_path / "m", "--quiet")
    assert [line.split()[0] for line in (outcome.out + outcome.err).splitlines()] == ["Chose", "Validation"]


def test_the_html_report_opens_with_what_the_model_was_aimed_at(cli, tmp_path):
    data, page = saved(payments(labels=(0, 1)), tmp_path / "d.csv"), tmp_path / "report.html"
    report = cli(
        "train", data, "--model", tmp_path / "m", "--test", data, "--min-recall", 0.95, "--report", page
    ).report
    result = page.read_text().partition("<h2>Result</h2>")[2]
    assert f"recall {report['metrics']['recall']:.4f}" in result.partition("</p>")[0]
