"""Dense rows must be as wide as the model. Sparse rows, like a libsvm file's, may be wider."""

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors

from kernmill.sklearn import SMLClassifier
from kernmill.spark import SMLClassifierModel
from support import write_libsvm

X = np.random.default_rng(0).normal(size=(60, 3))
Y = (X[:, 0] > 0).astype(int)


def frame_of(spark, rows):
    return spark.createDataFrame([(row,) for row in rows.tolist()], "features array<double>")


@pytest.mark.parametrize("limit", ["256m", "0"])
def test_a_model_of_arrays_refuses_dense_rows_of_another_width(spark, tmp_path, limit):
    SMLClassifier(method="sml", gamma=2).fit(X, Y).save(tmp_path / "m")
    model = SMLClassifierModel.load(str(tmp_path / "m"))
    model.set(model.broadcast_limit, limit)
    for rows in (X[:, :2], np.c_[X, X[:, 0]]):
        with pytest.raises(Exception, match=f"the row has {rows.shape[1]} feature values, and the model 3"):
            model.transform(frame_of(spark, rows)).collect()


def test_a_model_of_a_libsvm_file_counts_further_features_in_distances(cli, spark, tmp_path):
    flags = ("--method", "sml", "--gamma", 0.5, "--norm", "none")
    cli("train", write_libsvm(tmp_path / "d.svm", X, Y), "--model", tmp_path / "m", *flags)
    wider = np.c_[X, X[:, 0]]
    frame = spark.createDataFrame([(Vectors.sparse(4, range(4), row),) for row in wider.tolist()], ["features"])
    scored = SMLClassifierModel.load(str(tmp_path / "m")).transform(frame).collect()
    similarity = np.exp(-0.5 * ((wider[:, None] - np.c_[X, np.zeros(len(X))]) ** 2).sum(axis=2))
    expected = similarity @ (2 * Y - 1) / similarity.sum(axis=1)
    np.testing.assert_allclose([row["rawPrediction"][1] for row in scored], expected, atol=1e-3)
