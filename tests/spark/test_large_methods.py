"""`cells`, `logistic`, `gp`, `auto` and `--probe` on Spark give what they give in one process."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pyspark import cloudpickle
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from sklearn.svm import SVC

import kernmill
from kernmill.data.synthetic import checkerboard, sphere
from kernmill.gp.sizes import SIZES
from kernmill.spark import KernelClassifier, KernelSVCModel
from support import in_small_blocks, label_sets, write_libsvm


def scores_of(cli, data, model, *flags):
    cli("predict", data, "--model", model, "--output", model.with_name("out.parquet"), *flags)
    table = pd.read_parquet(model.with_name("out.parquet"))
    assert table.row.tolist() == list(range(len(table)))
    return np.array(table["score" if "score" in table else "scores"].tolist())


@pytest.mark.parametrize(
    "options",
    [
        "--method cells --cell-size 100 --probability",
        "--method logistic --centres 50 --scale learned --C 10",
        "--method sml --gamma 30 --probe 2",
        "--method gp --centres 5 --cell-size 100",
    ],
)
def test_both_engines_and_both_routes_agree(cli, on_spark, remote, tmp_path, monkeypatch, options):
    monkeypatch.setattr("kernmill.stages.cells.division.CELLS_PER_REGION", 4)
    monkeypatch.setattr("kernmill.logistic.fit._SAMPLE_VALUES", 1_000_000)
    monkeypatch.setitem(SIZES, "normal", replace(SIZES["normal"], measured_rows=600))
    X, y = label_sets(1500) if "sml" in options else sphere(1500, 3)
    if "gp" in options:  # with detail that only its cells find
        X, y = checkerboard(1500, 5)
    data = write_libsvm(tmp_path / "data.svm", X, y)
    local = cli("train", data, "--model", tmp_path / "local", *options.split()).report
    report = cli(
        "train", data, "--model", remote(tmp_path / "m"), *options.split(), *on_spark, "--partitions", 3
    ).report
    assert report["engine"] == "spark" and report["params"] == local["params"]
    assert report.get("cells") == local.get("cells") != 0
    expected = kernmill.load(tmp_path / "local").decision_function(X)
    for limit in ("0", "256m"):
        scores = scores_of(cli, data, tmp_path / "m", *on_spark, "--broadcast-limit", limit)
        np.testing.assert_allclose(scores, expected, rtol=1e-3, atol=2e-3)


def test_the_automatic_choice_is_the_same(cli, on_spark, tmp_path, monkeypatch):
    monkeypatch.setattr("kernmill.svm.options.SUPPORT_VECTOR_BUDGET", 1000)
    monkeypatch.setattr("kernmill.learner.problem._LARGE_FROM", 5000)
    monkeypatch.setattr("kernmill.learner.problem._SAMPLE_ROWS", 1000)
    data = write_libsvm(tmp_path / "data.svm", *checkerboard(12_000, 16))
    train = ("train", data, "--model", tmp_path / "m", "--test", data, "--cell-size", 300)
    local, report = cli(*train).report, cli(*train, *on_spark, "--partitions", 3).report
    assert report["params"] == local["params"] and report["params"]["method"] == "cells"
    assert report["choice"] == local["choice"] and report["metrics"] == pytest.approx(local["metrics"], abs=1e-4)


def test_the_estimator_takes_a_list_of_columns_and_is_saved_and_pickled(spark, tmp_path):
    X, y = sphere(900, 2)
    frame = spark.createDataFrame(pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": 1 * (y > 0)}))
    learner = KernelClassifier(featuresCol=["a", "b"], method="cells", cell_size=100, C=3, gamma=2)
    Pipeline(stages=[learner]).fit(frame).save(str(tmp_path / "p"))
    (model,) = PipelineModel.load(str(tmp_path / "p")).stages
    scored = model.transform(frame)
    assert scored.columns == ["a", "b", "label", "prediction", "rawPrediction"]
    assert MulticlassClassificationEvaluator(metricName="accuracy").evaluate(scored) > 0.9
    (folder,) = (tmp_path / "p/stages").iterdir()
    expected = kernmill.load(folder).decision_function(X)
    unpickled = pickle.loads(cloudpickle.dumps(model))
    others = [
        unpickled.transform(frame, {unpickled.broadcast_limit: 0}),
        KernelSVCModel.load(str(folder)).transform(frame),
    ]
    for own in (scored, *others):
        np.testing.assert_allclose([row.rawPrediction[1] for row in own.collect()], expected, atol=1e-4)


@pytest.mark.parametrize("method", ["svm", "logistic", "cells", "sml"])
def test_a_fit_leaves_no_cache(spark, method):
    def cached():
        return set(spark.sparkContext._jsc.getPersistentRDDs())

    X, y = sphere(300, 2)
    frame, before = spark.createDataFrame(pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": y})), cached()
    options = {} if method == "sml" else {"C": 1}
    model = KernelClassifier(featuresCol=["a", "b"], method=method, gamma=1, **options).fit(frame)
    assert cached() <= before and model.labels == [-1, 1]


def test_the_exact_svm_is_solved_in_tasks(cli, on_spark, tmp_path, monkeypatch):
    calls, (X, y) = in_small_blocks(monkeypatch), sphere(2000, 3, noise=0.3)
    monkeypatch.setattr("kernmill.svm.exact._WORTH_TASKS", 0)
    monkeypatch.setattr("kernmill.svm.blocks._TASKS_A_CORE", 1)  # so that every task has several blocks
    monkeypatch.setattr("kernmill.svm.solver.WORKING_SET", 64)
    data = write_libsvm(tmp_path / "data.svm", X, y)
    report = cli("train", data, "--model", tmp_path / "m", "--C", 1, "--gamma", 4, *on_spark, "--partitions", 3).report
    assert report["converged"] and calls["rounds"] and calls["starts"]
    expected = SVC(C=1, gamma=4, tol=1e-5).fit(X, y).decision_function(X)
    np.testing.assert_allclose(kernmill.load(tmp_path / "m").decision_function(X), expected, atol=0.01)
