"""--time-col and --group-col: whatever is measured is measured on rows like those that the model will meet."""

import re
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import recall_score, roc_auc_score

import kernmill
from kernmill.core.errors import InputError, KernmillWarning
from kernmill.core.threads import use_threads
from kernmill.io.readers.options import ReadOptions
from kernmill.learner.options import GpParams
from kernmill.learner.problem import Problem
from kernmill.learner.task import CLASSES, Sizes
from kernmill.sklearn import KernelClassifier, KernelSVC
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime, Source
from kernmill.workflows.train import fit, read_training
from support import blocks_of

START = pd.Timestamp("2025-01-01")


def daily(days, rows_a_day=30, weekly=1.5):
    """Each week has an accident of its own, which a date's level can memorise. Weekends matter every week."""
    random = np.random.default_rng(days.start)
    day = np.repeat(days, rows_a_day)
    by_week = np.random.default_rng(0).permuted(np.tile([-1, 0, 1], (40, 1)), axis=1).ravel()
    x, accidents = random.normal(size=len(day)), weekly * by_week[day // 7]
    dates = START + pd.to_timedelta(day, unit="D")
    logits = 1.2 * x + (dates.day_of_week >= 5) + accidents - 1.2
    return pd.DataFrame({"x": x, "day": dates, "label": 1 * (random.random(len(day)) < expit(logits))})


def apart(frame):
    return frame.drop(columns="label"), frame["label"]


def write(path, frame):
    frame.to_csv(path, index=False)
    return path


def bursts(groups, seed=0):
    """Ten near copies in each group, which share one noisy label. Only the first column says anything."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(groups, 4))
    y = 1 * (X[:, 0] + random.normal(size=groups) > 0)
    group = random.permutation(np.arange(groups).repeat(10))
    frame = pd.DataFrame(X[group] + 0.01 * random.normal(size=(len(group), 4)), columns=list("abcd"))
    return frame.assign(user=[f"u{number}" for number in group], label=y[group])


@pytest.mark.long
@pytest.mark.parametrize("method", ["auto", "logistic", "svm", "cells", "sml-ridge"])
def test_the_figures_and_the_threshold_hold_on_later_months(method):
    (X, y), (Z, truth) = apart(daily(range(200), 12)), apart(daily(range(200, 400), 12))
    model = KernelClassifier(method=method, time_col="day", probability=True, min_recall=0.7).fit(X, y)
    chances = model.predict_proba(Z)[:, 1]
    assert model.details_["validation"]["measured_on"] == "later rows"
    assert model.details_["validation"]["auc"] == pytest.approx(roc_auc_score(truth, chances), abs=0.06)
    assert chances.mean() == pytest.approx(truth.mean(), abs=0.06)
    assert recall_score(truth, model.predict(Z)) > 0.6
    a_year_on, two_years_on = (Z.assign(day=Z["day"] + pd.Timedelta(weeks=weeks)) for weeks in (60, 110))
    np.testing.assert_allclose(model.predict_proba(a_year_on), model.predict_proba(two_years_on), atol=1e-5)


def test_a_fixed_kernel_does_without_the_level_and_is_stored_and_exported(cli, tmp_path):
    frame, model = daily(range(100), 8).assign(number=np.arange(800) * 3.0), tmp_path / "m"
    options = ("--time-col", "day", "--method", "logistic", "--effort", "quick")
    outcome = cli("train", write(tmp_path / "d.csv", frame), "--model", model, *options)
    assert f"Validation gave AUC {outcome.report['validation']['auc']:.3f}" in outcome.out
    expected = kernmill.load(model).predict_proba(frame)
    np.testing.assert_array_equal(kernmill.load(model).predict_proba(frame.assign(number=7.0)), expected)
    cli("export", "--model", model, "--to", "onnx", "--output", tmp_path / "m.onnx")
    days = (frame["day"] - pd.Timestamp(0)).dt.days.to_numpy(float)
    inputs = {"x": np.float32(frame["x"]), "day": days}
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (found,) = session.run(["probability"], {name: values[:, None] for name, values in inputs.items()})
    np.testing.assert_allclose(found.ravel(), expected[:, 1], atol=1e-3)


def test_a_sparse_table_without_its_level_can_be_scaled():
    frame = daily(range(60), 8, weekly=0).assign(shop=[f"s{row % 30}" for row in range(480)])
    X, y = apart(frame)
    model = KernelClassifier(time_col="day", scale="maxabs", C=1, gamma=0.5).fit(X, y)
    assert roc_auc_score(y, model.decision_function(X)) > 0.7


def test_dates_in_order_are_the_time_and_otherwise_later_dates_get_a_warning():
    (X, y), Z = apart(daily(range(60), 8)), daily(range(60, 70))
    with pytest.warns(KernmillWarning, match="'day' is the time column.*validation=\"random\""):
        KernelClassifier(effort="quick").fit(X, y).predict(Z)
    shuffled = np.random.default_rng(0).permutation(len(y))
    KernelClassifier(effort="quick").fit(X.iloc[shuffled], y[shuffled])
    model = KernelClassifier(effort="quick", validation="random").fit(X, y)
    with pytest.warns(KernmillWarning, match="300 of 300 dates in 'day' are later.*time_col"):
        model.predict(Z)
    model.predict(X)


def test_time_folds_measure_each_stretch_after_those_that_they_fit(cli, tmp_path):
    """The label flips for good at each stretch, so a model that has seen only the past gets all of the next wrong."""
    time = np.random.default_rng(0).permutation(400)
    frame = pd.DataFrame({"t": time, "label": time // 100 % 2 ^ (time % 100 == 0)})
    options = ("--time-col", "t", "--folds", 3, "--method", "sml", "--norm", "none", "--gamma", 0.05)
    report = cli("cv", write(tmp_path / "d.csv", frame), *options).report
    assert report["split"]["kind"] == "time" and [fold["rows"] for fold in report["folds"]] == [100] * 3
    assert report["metrics"]["accuracy"] < 0.05
    assert cli("cv", tmp_path / "d.csv", *options, "--split", "shuffled").report["metrics"]["accuracy"] > 0.9


@pytest.mark.long
def test_the_gate_measures_on_later_rows(cli, tmp_path):
    frame = daily(range(200), 12, weekly=2.5)
    later = daily(range(200, 400), 12, weekly=2.5)
    reports = {}
    for name, split in {"time": "", "content": '[split]\nby = "content"'}.items():
        lines = [f'data = "{write(tmp_path / "d.csv", frame)}"', f'model = "{tmp_path / name}"', 'effort = "quick"']
        (tmp_path / "job.toml").write_text("\n".join([*lines, 'time-col = "day"' * (name == "time"), split]))
        reports[name] = cli("pipeline", "--config", tmp_path / "job.toml", "--run-id", "first").report
    real = roc_auc_score(later["label"], kernmill.load(tmp_path / "time").predict_proba(later)[:, 1])
    assert reports["time"]["metrics"]["auc"] == pytest.approx(real, abs=0.06)
    assert reports["content"]["metrics"]["auc"] > real + 0.1
    assert np.sum(reports["time"]["confusion"], axis=1).tolist() == np.bincount(frame["label"][-480:]).tolist()


@pytest.mark.parametrize("method", ["auto", "svm", "logistic", "cells", "sml-ridge"])
@pytest.mark.long
def test_groups_are_never_on_both_sides(method):
    (X, y), (Z, truth) = apart(bursts(200)), apart(bursts(600, seed=1))
    model = KernelClassifier(method=method, group_col="user", probability=True, min_recall=0.5).fit(X, y)
    chances, best = model.predict_proba(Z.drop(columns="user"))[:, 1], roc_auc_score(truth, Z["a"])
    assert model.columns_["user"] == "ignored" and model.details_["validation"]["auc"] < best + 0.05
    assert np.mean((chances - truth) ** 2) < 0.21  # a constant has 0.25


def test_groups_may_come_beside_an_array():
    frame = bursts(100)
    X, y, options = frame[list("abcd")].to_numpy(), frame["label"], {"gamma": [0.05, 10], "C": 3}
    assert KernelSVC(**options).fit(X, y).params_["gamma"] == 10
    assert KernelSVC(**options).fit(X, y, groups=frame["user"]).params_["gamma"] == 0.05
    with pytest.raises(InputError, match="1000 values"):
        KernelSVC().fit(X, y, groups=[1, 2])


def test_folds_and_the_gate_keep_groups_apart(cli, tmp_path):
    data, fixed = write(tmp_path / "d.csv", bursts(200)), ("--group-col", "user", "--C", 3, "--gamma", 10)
    assert cli("cv", data, *fixed, "--folds", 4).report["metrics"]["accuracy"] < 0.75
    assert cli("cv", data, *fixed, "--folds", 4, "--split", "shuffled").report["metrics"]["accuracy"] > 0.98
    (tmp_path / "job.toml").write_text(f'data = "{data}"\nmodel = "{tmp_path / "m"}"')
    write(data, bursts(900))
    fixed = (*fixed[:-1], 3)  # it still knows its own groups by heart, and is better than a constant on others
    first = cli("pipeline", "--config", tmp_path / "job.toml", *fixed, "--run-id", "a")
    assert first.report["metrics"]["accuracy"] < 0.8
    again = cli(
        "pipeline", "--config", tmp_path / "job.toml", *fixed, "--run-id", "b", "--ignore-col", "d", check=False
    )
    assert again.report["live_metrics"]["accuracy"] < 0.8  # it read the data its own way, and got the same sides


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({}, "--time-col when", "no column 'when'.*--time-col"),
        ({}, "--time-col user", "no dates or numbers"),
        ({}, "--group-col label", "cannot also be"),
        ({}, "--split time", "--split time needs --time-col"),
        ({"t": [1, 2, None] + [4] * 97}, "--time-col t", r"d.csv:4: .*needs a time in every row"),
        ({"t": [1] * 100}, "--time-col t", "the same time"),
        ({"t": [1] * 50 + [2] * 50}, "--time-col t", "too few different times for --folds 10"),
        ({"user": ["a", None] * 50}, "--group-col user", r"d.csv:3: .*needs a group in every row"),
        ({"user": list("abc") * 33 + ["a"]}, "--group-col user", "too few groups for --folds 10"),
    ],
)
def test_a_bad_time_or_group_is_refused(cli, tmp_path, change, options, words):
    outcome = cli("cv", write(tmp_path / "d.csv", bursts(10).assign(**change)), *options.split(), check=False)
    assert outcome.status == 2 and re.search(words, outcome.err), outcome.err


def test_a_time_that_is_a_number_has_not_drifted_by_being_later(cli, tmp_path):
    early, late = (daily(own, 8).assign(day=np.repeat(own, 8)) for own in (range(100), range(100, 130)))
    files = write(tmp_path / "a.csv", early), "--test", write(tmp_path / "b.csv", late), "--model", tmp_path / "m"
    report = cli("train", *files, "--time-col", "day", "--effort", "quick", "--require", "drift").report
    assert list(report["drift"]) == ["x"]


def test_fold_models_are_the_same_with_any_threads_and_over_a_task_s_budget(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=500), "day": np.arange(500) // 5})
    frame.assign(label=np.exp(frame["x"] + random.normal(size=500) / 3)).to_csv(tmp_path / "data.csv", index=False)
    source = Source(str(tmp_path / "data.csv"), ReadOptions(time_col="day"))

    def held_out(threads, sizes):
        runtime, request = Runtime(sizes=sizes), Request(effort="quick")
        with use_threads(threads):
            training = read_training(runtime, source, request)
            return fit(runtime, training, training.dataset.blocks, request).validated.predictions.chosen

    expected = held_out(1, Sizes())
    for threads in (2, 16):
        np.testing.assert_array_equal(held_out(threads, Sizes()), expected)
    np.testing.assert_allclose(held_out(1, Sizes(task_bytes=0)), expected, rtol=1e-3)


def test_a_fold_s_rows_count_classes_that_are_named_by_text():
    problem = Problem.of(blocks_of(np.ones((5, 1)), np.array(["no", "no", "yes", "yes", "yes"])), GpParams(), CLASSES)
    fold = problem.only(problem.blocks.map(lambda block: block.take(block.rows > 0)))
    assert replace(fold, target=problem.target).training.counts.tolist() == [1, 3]
