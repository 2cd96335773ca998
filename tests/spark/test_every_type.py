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


def test_times_without_the_sessions_zone_are_warned_of(new_york, cli, tmp_path):
    rows = [(dt.datetime(2024, 3, 4, hour, tzinfo=dt.UTC), int(hour > 11)) for hour in range(24)]
    frame = new_york.createDataFrame(rows, "at timestamp, label int")
    model = KernelClassifier(featuresCol=["at"], method="svm", C=10, gamma=1).fit(frame)
    model.save(str(tmp_path / "zoned"))
    with pytest.warns(UserWarning, match=f"no zone.*{ZONE}"):
        kernmill.load(tmp_path / "zoned").predict(frame.toPandas())

    frame.coalesce(1).write.parquet(str(tmp_path / "int96.parquet"))
    outcome = cli("predict", tmp_path / "int96.parquet", "--model", tmp_path / "zoned", "--output", tmp_path / "p.csv")
    assert "zone" not in outcome.err
    assert np.array_equal(pd.read_csv(tmp_path / "p.csv")["prediction"], [label for _, label in rows])

    frame.toPandas().to_csv(tmp_path / "local.csv", index=False)
    cli("train", tmp_path / "local.csv", "--model", tmp_path / "local", "--method", "svm", "--C", 1, "--gamma", 1)
    with pytest.warns(UserWarning, match=f"{ZONE}.*no zone"):
        KernelClassifierModel.load(str(tmp_path / "local")).transform(frame)
