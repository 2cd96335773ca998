"""Times and groups give the same model on Spark as in one process."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.functions import vector_to_array

from kernmill import sklearn
from kernmill import spark as on_spark


@pytest.mark.parametrize("options", [{"time_col": "day"}, {"group_col": "user", "method": "logistic", "centres": 50}])
def test_a_fit_agrees_with_the_one_in_process(spark, options):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=1200), "day": np.arange(1200) // 10, "user": np.arange(1200) % 90})
    frame["label"] = 1 * (frame["x"] + random.normal(size=1200) > 0)
    columns, rows = ["x", "day", "user"], spark.createDataFrame(frame)
    here = sklearn.KernelClassifier(effort="quick", **options).fit(frame[columns], frame["label"])
    there = on_spark.KernelClassifier(featuresCol=columns, effort="quick", **options).fit(rows)
    assert there.details["validation"] == pytest.approx(here.details_["validation"], abs=1e-3)
    found = there.transform(rows).select(vector_to_array("probability")[1]).toPandas().iloc[:, 0]
    np.testing.assert_allclose(found, here.predict_proba(frame)[:, 1], atol=0.01)
