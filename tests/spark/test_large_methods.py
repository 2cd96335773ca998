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
from kernmill.io.engine import Engine
from kernmill.io.readers.options import ReadOptions
from kernmill.learner.task import Sizes
from kernmill.sklearn import KernelClassifier as KernelClassifierHere
from kernmill.sklearn import KernelRegressor
from kernmill.spark import KernelClassifier, KernelSVCModel
from kernmill.spark._engine import engine_for
from kernmill.spark._partitions import SparkPartitions
from kernmill.svm.exact import fit_exact
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime, Source
from kernmill.workflows.train import train
from mixed_tables import accounts, saved
from support import SMALL_BLOCKS, blocks_of, counted_calls, label_sets, solved_by, write_libsvm


def scores_of(cli, data, model, *flags):
    cli("predict", data, "--model", model, "--output", model.with_name("out.parquet"), *flags)
    table = pd.read_parquet(model.with_name("out.parquet"))
    assert table.row.tolist() == list(range(len(table)))
    return np.array(table["score" if "score" in table else "scores"].tolist())


def on_both_engines(spark, data, models, sizes, **options):
    """The models that one process and three partitions train."""
    engines, source = (Engine(), engine_for(spark)), Source(str(data), ReadOptions(partitions=3))
    for engine, model in zip(engines, models, strict=True):
        train(Runtime(engine, sizes=sizes), source, str(model), Request(**options))


@pytest.mark.parametrize(
    "options",
    [
        {"method": "cells", "cell_size": 100, "probability": True},
        {"method": "logistic", "centres": 50, "scale": "learned", "C": 10},
        {"method": "sml", "gamma": 30, "probe": 2},
        {"method": "gp", "centres": 5, "cell_size": 100},
    ],
    ids=lambda options: options["method"],
)
def test_both_engines_and_both_routes_agree(cli, spark, on_spark, remote, tmp_path, options):
    X, y = label_sets(1500) if options["method"] == "sml" else sphere(1500, 3)
    if options["method"] == "gp":  # with detail that only its cells find
        X, y = checkerboard(1500, 5)
    data = write_libsvm(tmp_path / "data.svm", X, y)
    sizes = Sizes(cells_per_region=4, feature_values=1_000_000, measured_rows=600)
    on_both_engines(spark, data, [tmp_path / "local", remote(tmp_path / "m")], sizes, **options)
    local, spread = (KernelClassifierHere.load(tmp_path / name) for name in ("local", "m"))
    assert spread.params_ == local.params_ and spread.details_.get("cells") == local.details_.get("cells") != 0
    for limit in ("0", "256m"):
        scores = scores_of(cli, data, tmp_path / "m", *on_spark, "--broadcast-limit", limit)
        np.testing.assert_allclose(scores, local.decision_function(X), rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("is_gathered", [True, False])
def test_the_effects_of_ids_and_cells_on_centres_are_the_same(spark, tmp_path, is_gathered):
    table = accounts(6000, 600)[0]
    sizes = Sizes(learning_rows=2000, measured_rows=250, small_model_bytes=10, id_rows_bytes=is_gathered << 30)
    models = [tmp_path / "local", tmp_path / "m"]
    on_both_engines(spark, saved(table, tmp_path / "t.parquet"), models, sizes, effort="quick")
    local, spread = map(KernelRegressor.load, models)
    assert spread.details_["id_effects"] == local.details_["id_effects"] > 1000
    rows = table.drop(columns="label")
    np.testing.assert_allclose(spread.predict(rows), local.predict(rows), atol=0.05)


def test_the_automatic_choice_is_the_same(spark, tmp_path):
    X, y = checkerboard(12_000, 16)
    models, sizes = [tmp_path / "local", tmp_path / "m"], Sizes(support_vectors=1000, large_from=5000, sample_rows=1000)
    on_both_engines(spark, write_libsvm(tmp_path / "data.svm", X, y), models, sizes, cell_size=300)
    local, spread = map(KernelClassifierHere.load, models)
    assert spread.params_ == local.params_ and spread.params_["method"] == "cells"
    assert spread.details_["choice"] == local.details_["choice"]
    assert spread.score(X, y) == pytest.approx(local.score(X, y), abs=1e-4)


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


def test_the_exact_svm_is_solved_in_tasks(spark, monkeypatch):
    calls, (X, y) = counted_calls(monkeypatch), sphere(2000, 3, noise=0.3)
    sizes = replace(SMALL_BLOCKS, values_worth_a_job=0, tasks_a_core=1, working_set=64)  # several blocks a task
    data = SparkPartitions.on(spark.sparkContext).spread(blocks_of(X, y, 3).collect())
    fit = solved_by(fit_exact, data, sizes, C=1, gamma=4)
    assert fit.details["converged"] and calls["rounds"] and calls["starts"]
    expected = SVC(C=1, gamma=4, tol=1e-5).fit(X, y).decision_function(X)
    np.testing.assert_allclose(fit.rule.decisions(X)[:, 0], expected, atol=0.01)
