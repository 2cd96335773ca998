"""A row scores the same in Spark's transform, in Python and in ONNX, in a session that is not in UTC."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

import kernmill
from every_type import ZONE, check_every_surface, check_text_and_ml_vectors
from kernmill.spark import KernelClassifier, KernelClassifierModel


@pytest.fixture
def new_york(spark):
    spark.conf.set("spark.sql.session.timeZone", ZONE)
    yield spark
    spark.conf.unset("spark.sql.session.timeZone")


@pytest.mark.parametrize("method", ["logistic", "gp"])
def test_every_type_of_column(new_york, tmp_path, method):
    check_every_surface(new_york, tmp_path, method)
    check_text_and_ml_vectors(new_york, tmp_path, method)


def test_times_without_the_sessions_zone_score_alike(new_york, cli, tmp_path):
    rows = [(dt.datetime(2024, 3, 4, hour, tzinfo=dt.UTC), int(hour > 11)) for hour in range(24)]
    frame = new_york.createDataFrame(rows, "at timestamp, label int")
    model = KernelClassifier(featuresCol=["at"], method="svm", C=10, gamma=1).fit(frame)
    model.save(str(tmp_path / "zoned"))
    expected = [row[0][1] for row in model.transform(frame).select("rawPrediction").collect()]
    np.testing.assert_allclose(
        kernmill.load(tmp_path / "zoned").decision_function(frame.toPandas()), expected, atol=1e-4
    )

    frame.coalesce(1).write.parquet(str(tmp_path / "int96.parquet"))
    outcome = cli("predict", tmp_path / "int96.parquet", "--model", tmp_path / "zoned", "--output", tmp_path / "p.csv")
    assert "zone" not in outcome.err
    assert np.array_equal(pd.read_csv(tmp_path / "p.csv")["prediction"], [label for _, label in rows])

    frame.toPandas().to_csv(tmp_path / "local.csv", index=False)
    cli("train", tmp_path / "local.csv", "--model", tmp_path / "local", "--method", "svm", "--C", 1, "--gamma", 1)
    scored = KernelClassifierModel.load(str(tmp_path / "local")).transform(frame).select("rawPrediction").collect()
    expected = kernmill.load(tmp_path / "local").decision_function(frame.toPandas())
    np.testing.assert_allclose([row[0][1] for row in scored], expected, atol=1e-4)


@pytest.mark.parametrize("names", [["v"], ["v", "plan"]])
def test_written_lists_and_near_categories(spark, names):
    numbers = np.random.default_rng(0).normal(size=(40, 3)).round(2).tolist()
    rows = [(own, "plus" if own[0] > 0 else "basic", int(own[0] > 0)) for own in numbers]
    typed = spark.createDataFrame(rows, "v array<double>, plan string, label int")
    written = typed.selectExpr("cast(v AS string) AS v", "upper(plan) AS plan", "label")
    estimator = KernelClassifier(featuresCol=names, method="svm", C=1, gamma=0.3)
    of_typed, of_written = estimator.fit(typed), estimator.fit(written)
    expected, *others = (
        [row[0][1] for row in model.transform(frame).select("rawPrediction").collect()]
        for model, frame in [(of_typed, typed), (of_typed, written), (of_written, written)]
    )
    np.testing.assert_allclose(others, [expected] * 2, atol=2e-3)
