"""A user's program over Spark Connect, whose client cannot share a process with a classic session.

Usage: python connect_user.py FOLDER [every]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

import kernmill
import kernmill.sklearn
from every_type import ZONE, check_every_surface, check_text_and_ml_vectors
from kernmill.cli import main
from kernmill.spark import (
    KernelClassifier,
    KernelClassifierModel,
    KernelRegressor,
    MultilabelEvaluator,
    SMLClassifier,
    read_libsvm,
)
from kernmill.spark._frames import no_items
from kernmill.spark._session import connect_session
from mixed_tables import payments, saved
from remote_support import check_partitions
from support import label_sets, write_libsvm

COLUMNS = ["a", "b", "c"]
TRAIN, NEW = payments(500, offset=-1), payments(30, seed=1)
METHODS = {
    "cells": {"C": 1, "cell_size": 100},
    "svm": {"C": 1, "tol": 1e-5},
    "kmdr": {"C": 1, "samples": 4, "sample_size": 200},
    "ss-kmdr": {"C": 1, "samples": 4, "sample_size": 200},
    "logistic": {"C": 1, "centres": 40},
    "sml": {},
    "sml-ridge": {},
    "auto": {},
}


def scores_of(model, frame):
    return [row["rawPrediction"][1] for row in model.transform(frame).collect()]


def estimator(spark, folder, method, limits=("256m",)):
    """It gives the scores of one process, also once it is saved and loaded."""
    options = {"method": method, "gamma": 0.5, **METHODS[method]}
    expected = (
        kernmill.sklearn.KernelClassifier(**options).fit(TRAIN[COLUMNS], TRAIN["label"]).decision_function(NEW[COLUMNS])
    )
    model = KernelClassifier(featuresCol=COLUMNS, **options).fit(spark.createDataFrame(TRAIN))
    model.write().overwrite().save(str(folder / "m"))
    np.testing.assert_allclose(kernmill.load(folder / "m").decision_function(NEW), expected, atol=1e-3)
    for limit in limits:
        loaded = KernelClassifierModel.load(str(folder / "m")).setBroadcastLimit(limit)
        np.testing.assert_allclose(scores_of(loaded, spark.createDataFrame(NEW)), expected, atol=1e-3)


def regressor(spark, options):
    options = {"prediction_interval": 0.9, **options}
    rows = TRAIN.assign(label=3 * TRAIN["a"] + np.sin(TRAIN["b"]))
    here = kernmill.sklearn.KernelRegressor(**options).fit(rows[COLUMNS], rows["label"])
    model = KernelRegressor(featuresCol=COLUMNS, **options).fit(spark.createDataFrame(rows))
    found = model.transform(spark.createDataFrame(NEW)).toPandas()
    np.testing.assert_allclose(found["prediction"], here.predict(NEW), atol=0.02)
    np.testing.assert_allclose(found[["lower", "upper"]], here.predict_interval(NEW), atol=0.02)


def commands(folder):
    """Ten partitions, so that a fold takes a shuffle; and rows enough that the model goes as an artifact."""
    first, more = (write_libsvm(folder / f"d{seed}", *label_sets(2000, 100, seed=seed)) for seed in (0, 1))
    for name, flags in (("local", []), ("remote", ["--remote", "local[2]"])):
        model = ["--model", folder / name, "--quiet", *flags]
        assert main(["train", first, "--method", "sml", "--gamma", 4, "--partitions", 10 if flags else 1, *model]) == 0
        assert main(["predict", more, "--output", folder / f"{name}.parquet", *model]) == 0
    local, remote = (np.stack(pd.read_parquet(folder / f"{name}.parquet")["scores"]) for name in ("local", "remote"))
    np.testing.assert_allclose(remote, local, rtol=1e-3)
    (folder / "bad").write_text("1 1:2\n0 1:x\n")
    assert main(["inspect", folder / "bad", "--remote", "local[2]"]) == 2


def everything_else(spark, folder):
    from pyspark.ml import Pipeline, PipelineModel

    frame = read_libsvm(spark, write_libsvm(folder / "sets", *label_sets(200)))
    Pipeline(stages=[SMLClassifier(method="sml", gamma=4)]).fit(frame).save(str(folder / "p"))
    assert MultilabelEvaluator().evaluate(PipelineModel.load(str(folder / "p")).transform(frame)) > 0.9
    spark.createDataFrame(TRAIN).createOrReplaceTempView("payments")
    model = ["--model", folder / "t", "--remote", "local[2]", "--id-col", "id"]
    assert main(["train", "payments", "--format", "table", "--gamma", 1, "--method", "sml", *model]) == 0
    assert main(["update", saved(NEW, folder / "n.csv"), *model]) == 0
    assert main(["explain", folder / "n.csv", "--output", folder / "e.jsonl", *model]) == 0
    assert pd.read_json(folder / "e.jsonl", lines=True)["neighbours"].str[0].str["id"].tolist() == NEW["id"].tolist()


def refuse_caching(spark):
    """As serverless compute does."""

    def refuse(*_, **__):
        raise PySparkException("[NOT_SUPPORTED_WITH_SERVERLESS] PERSIST TABLE is not supported")

    frame_class = type(spark.range(1))
    frame_class.persist = frame_class.cache = frame_class.localCheckpoint = refuse


def shuffled_rows_keep_their_scores(spark, is_thorough):
    """The frame comes in another order each time that it is computed."""
    rows = pd.concat([payments(1500, seed=2)] * 2, ignore_index=True).assign(id=range(3000))
    here = kernmill.sklearn.KernelClassifier(method="sml", gamma=0.5).fit(TRAIN[COLUMNS], TRAIN["label"])
    model = KernelClassifier(featuresCol=COLUMNS, method="sml", gamma=0.5, broadcast_limit=0)
    model, frame = model.fit(spark.createDataFrame(TRAIN)), spark.createDataFrame(rows)
    at_random = frame.repartition(5).orderBy(F.expr("uuid()"))
    for shuffled in (frame.orderBy("b"), at_random) if is_thorough else (at_random,):
        found = sorted((row["id"], row["rawPrediction"][1]) for row in model.transform(shuffled).collect())
        assert [own for own, _ in found] == list(range(3000))
        np.testing.assert_allclose([score for _, score in found], here.decision_function(rows), atol=2e-3)


def run(folder, is_thorough):
    warnings.filterwarnings("ignore", module="pyspark")
    with connect_session("local[2]") as spark:
        spark.conf.set("spark.sql.shuffle.partitions", 2)  # as in the other tests' session
        check_partitions(no_items(spark))
        commands(folder)
        for method in METHODS if is_thorough else ["cells"]:
            estimator(spark, folder, method, ("256m", "0") if is_thorough and method in ("cells", "sml") else ("256m",))
        regressor(spark, {"effort": "quick"})
        if is_thorough:
            regressor(spark, {"C": 3, "gamma": 0.5})
            everything_else(spark, folder)
        spark.conf.set("spark.sql.session.timeZone", ZONE)
        check_every_surface(spark, folder, "logistic")
        check_text_and_ml_vectors(spark, folder, "logistic")
        refuse_caching(spark)
        shuffled_rows_keep_their_scores(spark, is_thorough)
        for method in ("sml", "cells", "svm") if is_thorough else ["sml"]:
            estimator(spark, folder, method, ("256m", "0") if is_thorough else ("0",))


if __name__ == "__main__":
    run(Path(sys.argv[1]), is_thorough="every" in sys.argv)
