"""Numbers as the label give the same model on Spark as in one process."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from sklearn.datasets import dump_svmlight_file

import kernmill
from kernmill import sklearn
from kernmill.spark import KernelRegressor, read_libsvm
from mixed_tables import policies

COLUMNS = ["x", "z", "town"]


def sales(rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=rows), "z": random.normal(size=rows)})
    frame["town"] = random.choice(["north", "south"], rows)
    mean = 100 + 20 * np.sin(2 * frame["x"]) * frame["z"] + 15 * (frame["town"] == "north")
    return frame.assign(label=(mean + 3 * random.normal(size=rows)).round().astype(int))


@pytest.mark.parametrize("options", [{"effort": "quick", "centres": 20}, {"C": 30, "gamma": 0.5, "epsilon": 4}])
def test_a_fit_agrees_with_the_one_in_process(spark, options, tmp_path):
    frame = sales(5200)
    rows = spark.createDataFrame(frame)
    here = sklearn.KernelRegressor(**options).fit(frame[COLUMNS], frame["label"])
    there = Pipeline(stages=[KernelRegressor(featuresCol=COLUMNS, prediction_interval=0.9, **options)]).fit(rows)
    assert there.stages[0].details.get("cells") != 0
    there.save(str(tmp_path / "p"))
    expected = np.column_stack([here.predict(frame), here.predict_interval(frame, 0.9)])
    model = PipelineModel.load(str(tmp_path / "p")).stages[0]
    for limit in ("256m", 0):
        found = model.setParams(broadcast_limit=limit).transform(rows).toPandas()
        np.testing.assert_allclose(found[["prediction", "lower", "upper"]], expected, atol=0.1)
    assert model.setParams(prediction_interval=None).transform(rows).columns == [*frame, "prediction"]


@pytest.mark.parametrize(
    "options", [{"loss": "poisson", "exposure_col": "years", "monotone": {"age": "down"}}, {"quantile": 0.8}]
)
def test_a_loss_gives_the_model_that_it_gives_in_process(spark, options, tmp_path):
    frame, features = policies(5200, 0)[0], ["age", "power", "area"]
    rows, options = spark.createDataFrame(frame), options | {"effort": "quick", "centres": 20}
    given = [*features, "years"] if "exposure_col" in options else features
    here = sklearn.KernelRegressor(**options).fit(frame[given], frame["claims"])
    there = Pipeline(
        stages=[KernelRegressor(featuresCol=features, labelCol="claims", prediction_interval=0.9, **options)]
    )
    there.save(str(tmp_path / "unfitted"))
    Pipeline.load(str(tmp_path / "unfitted")).fit(rows).save(str(tmp_path / "p"))
    found = PipelineModel.load(str(tmp_path / "p")).transform(rows).toPandas()
    expected = np.column_stack([here.predict(frame), here.predict_interval(frame, 0.9)])
    np.testing.assert_allclose(found[["prediction", "lower", "upper"]], expected, rtol=0.01, atol=0.01)


def test_it_works_in_sparks_cross_validator(spark):
    rows = VectorAssembler(inputCols=["x", "z"], outputCol="features").transform(spark.createDataFrame(sales(300)))
    estimator = KernelRegressor(gamma=1)
    grid = ParamGridBuilder().addGrid(estimator.C, [0.01, 30]).build()
    found = CrossValidator(
        estimator=estimator, estimatorParamMaps=grid, evaluator=RegressionEvaluator(), numFolds=2
    ).fit(rows)
    assert found.bestModel.resolved_params["C"] == 30 and found.avgMetrics[1] < 0.8 * found.avgMetrics[0]


def test_libsvm_files_are_read_and_a_stream_of_them_is_scored(cli, spark, on_spark, tmp_path):
    frame = sales(200)
    X, y = frame[["x", "z"]].to_numpy(), frame["label"] / 8
    (tmp_path / "in").mkdir()
    dump_svmlight_file(X, y, str(tmp_path / "in/0.svm"), zero_based=False)
    assert read_libsvm(spark, tmp_path / "in").select("label").toPandas()["label"].tolist() == y.tolist()
    cli("train", tmp_path / "in", "--model", tmp_path / "m", "--effort", "quick")
    command = ["stream", tmp_path / "in", "--model", tmp_path / "m", "--checkpoint", tmp_path / "c", "--once"]
    cli(*command, "--output", tmp_path / "out", "--prediction-interval", 0.8, *on_spark)
    found = pd.read_parquet(tmp_path / "out")[["lower", "upper"]]
    np.testing.assert_allclose(found, kernmill.load(tmp_path / "m").predict_interval(X, 0.8), rtol=1e-4)
