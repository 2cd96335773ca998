"""Times and groups give the same model on Spark as in one process, and take few jobs."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.functions import vector_to_array

from kernmill import sklearn
from kernmill import spark as on_spark
from kernmill.spark._partitions import SparkPartitions


@pytest.mark.parametrize(
    ("options", "most_jobs"),
    [({}, 10), ({"time_col": "day"}, 12), ({"group_col": "user", "method": "logistic", "centres": 50}, None)],
)
def test_a_fit_agrees_with_the_one_in_process_and_takes_few_jobs(spark, monkeypatch, options, most_jobs):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=1200), "day": np.arange(1200) // 10, "user": np.arange(1200) % 90})
    frame["label"] = 1 * (frame["x"] + random.normal(size=1200) > 0)
    columns, rows = ["x", "day", "user"], spark.createDataFrame(frame)
    here = sklearn.KernelClassifier(effort="quick", **options).fit(frame[columns], frame["label"])
    jobs, fetch = [], SparkPartitions._fetch
    monkeypatch.setattr(SparkPartitions, "_fetch", lambda *arguments: jobs.append(1) or fetch(*arguments))
    there = on_spark.KernelClassifier(featuresCol=columns, effort="quick", **options).fit(rows)
    assert most_jobs is None or 0 < len(jobs) <= most_jobs
    assert there.details["validation"] == pytest.approx(here.details_["validation"], abs=1e-3)
    found = there.transform(rows).select(vector_to_array("probability")[1]).toPandas().iloc[:, 0]
    np.testing.assert_allclose(found, here.predict_proba(frame)[:, 1], atol=0.01)
