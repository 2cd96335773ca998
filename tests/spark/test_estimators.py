import inspect
import json
import pickle
import sys

import numpy as np
import pytest
from chispa import assert_df_equality
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from pyspark.ml.feature import HashingTF, Tokenizer
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder, TrainValidationSplit
from pyspark.sql import functions as F
from sklearn.svm import SVC

import kernmill
import reference
from kernmill import sklearn as local
from kernmill.core.errors import InputError
from kernmill.data.synthetic import sphere
from kernmill.spark import (
    KernelClassifier,
    KernelSVC,
    KernelSVCModel,
    MultilabelEvaluator,
    SMLClassifier,
    SMLClassifierModel,
    read_libsvm,
)
from support import label_sets, run_process, write_libsvm

RELOAD = """
import sys
from pyspark.ml.functions import vector_to_array
from pyspark.ml.tuning import CrossValidatorModel
from pyspark.sql import SparkSession

spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
for name in ("sml", "svm"):
    scored = CrossValidatorModel.load(f"{sys.argv[1]}/{name}").transform(spark.read.parquet(f"{sys.argv[1]}/texts"))
    scores = vector_to_array("rawPrediction").alias("scores")
    scored.select("id", "prediction", scores).write.parquet(f"{sys.argv[1]}/{name}-out")
"""
SERVE = """
import json, sys
import kernmill
from kernmill.sklearn import read_libsvm

X = read_libsvm(sys.argv[1], multilabel=True)[0]
print(json.dumps([kernmill.load(path).decision_function(X).tolist() for path in sys.argv[2:]]))
assert "pyspark" not in sys.modules
"""


def raw(frame):
    return np.array([row[0] for row in frame.select("rawPrediction").collect()])


def test_text_pipelines_are_cross_validated_saved_and_reloaded_in_a_new_process(spark, tmp_path):
    random, topics = np.random.default_rng(0), ["cats", "code", "food"]
    rows = []
    for number in range(120):
        tags = [topic for topic in topics if random.random() < 0.4]
        words = [f"{topic}{word}" for topic in [*tags, "filler"] for word in random.integers(8, size=5)]
        rows.append((number, " ".join(words), tags, float("cats" in tags)))
    texts = spark.createDataFrame(rows, "id long, text string, tags array<string>, label double")
    texts.write.parquet(str(tmp_path / "texts"))
    sml, svm = SMLClassifier(method="sml", labelCol="tags"), KernelSVC(C=10)
    expected = {}
    for name, learner, evaluator, bad in (
        ("sml", sml, MultilabelEvaluator(labelCol="tags"), 1e-4),
        ("svm", svm, BinaryClassificationEvaluator(), 50),
    ):
        hashing = HashingTF(inputCol="words", outputCol="features", numFeatures=2**20)
        pipeline = Pipeline(stages=[Tokenizer(inputCol="text", outputCol="words"), hashing, learner])
        good = 8 if name == "sml" else 0.02
        grid = ParamGridBuilder().addGrid(learner.gamma, [bad, good]).build()
        model = CrossValidator(
            estimator=pipeline, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, seed=0
        ).fit(texts)
        assert model.bestModel.stages[-1].getGamma() == good and max(model.avgMetrics) > 0.95
        model.write().save(str(tmp_path / name))
        expected[name] = model.transform(texts).select(
            "id", "prediction", vector_to_array("rawPrediction").alias("scores")
        )
    result = run_process(sys.executable, "-c", RELOAD, tmp_path)
    assert result.returncode == 0, result.stderr
    for name, frame in expected.items():
        both = frame, spark.read.parquet(str(tmp_path / f"{name}-out"))
        rounded = (
            own.withColumn("scores", F.transform("scores", lambda x: F.round(x, 3))).orderBy("id") for own in both
        )
        assert_df_equality(*rounded, ignore_nullable=True, ignore_metadata=True)


@pytest.mark.parametrize("multilabel", [False, True])
def test_every_surface_trains_the_same_model_and_opens_the_others(cli, spark, tmp_path, multilabel):
    X, y = label_sets(200) if multilabel else sphere(200, 3)
    data, options = write_libsvm(tmp_path / "data.svm", X, y), {"gamma": 2} | ({} if multilabel else {"C": 3})
    name, frame = "SMLClassifier" if multilabel else "KernelSVC", read_libsvm(spark, data)
    cli("train", data, "--model", tmp_path / "cli", *(f"--{key}={value}" for key, value in options.items()))
    getattr(local, name)(**options).fit(X, y).save(tmp_path / "sklearn")
    getattr(kernmill.spark, name)(**options).fit(frame).save(str(tmp_path / "spark"))
    paths = [tmp_path / surface for surface in ("cli", "sklearn", "spark")]
    served = run_process(sys.executable, "-c", SERVE, data, *paths)
    assert served.returncode == 0, served.stderr
    expected = getattr(local, name)(**options).fit(X, y).decision_function(X)
    for path, scores in zip(paths, json.loads(served.stdout), strict=True):
        on_spark = raw((SMLClassifierModel if multilabel else KernelSVCModel).load(str(path)).transform(frame))
        for own in (
            scores,
            on_spark if multilabel else on_spark[:, 1],
            getattr(local, name).load(path).decision_function(X),
        ):
            np.testing.assert_allclose(own, expected, atol=3e-3)


@pytest.mark.parametrize(
    ("features", "label_type", "labels"),
    [("vector", "string", ["no", "=yes"]), ("array<float>", "int", [2, 4]), ("mixed", "boolean", [False, True])],
)
def test_any_features_labels_and_weights(spark, features, label_type, labels):
    (X, y), weights = sphere(150, 3), np.arange(150) % 3 + 0.5
    X, y = X.astype(np.float32).astype(float), np.array(labels, object)[(y > 0).astype(int)]

    def vector(row):
        is_sparse = features == "mixed" and row % 2
        return (
            X[row].tolist()
            if "array" in features
            else Vectors.sparse(3, [0, 1, 2], X[row])
            if is_sparse
            else Vectors.dense(X[row])
        )

    frame = spark.createDataFrame(
        [(vector(row), y[row], float(weights[row]), row) for row in range(150)], ["x.1", "y", "w", "id"]
    )
    frame = frame.withColumn("y", frame.y.cast(label_type))
    frame = frame.withColumn("x.1", F.col("`x.1`").cast(features)) if "array" in features else frame
    model = (
        KernelSVC(C=1, gamma=1, probability=True).setFeaturesCol("x.1").setLabelCol("y").setWeightCol("w").fit(frame)
    )
    jobs = spark.sparkContext.statusTracker().getJobIdsForGroup()
    scored = model.transform(frame)
    assert max(spark.sparkContext.statusTracker().getJobIdsForGroup()) == max(jobs)  # lazy
    assert scored.columns == [*frame.columns, "prediction", "rawPrediction", "probability"]
    svc = SVC(gamma=1).fit(X, y.tolist(), sample_weight=weights)
    expected = spark.createDataFrame(list(enumerate(svc.predict(X).tolist())), f"id long, prediction {label_type}")
    assert_df_equality(scored.select(frame.id, "prediction"), expected)
    np.testing.assert_allclose(raw(scored)[:, 1], svc.decision_function(X), atol=3e-3)


def test_a_model_too_large_to_broadcast_gives_the_same_frame(spark, tmp_path):
    X, sets = label_sets(100)
    frame = read_libsvm(spark, write_libsvm(tmp_path / "d", X, sets))
    model = SMLClassifier(method="sml", gamma=4).fit(frame)
    lazy, eager = model.transform(frame), model.transform(frame, {model.broadcast_limit: 0})
    assert_df_equality(*(own.select(frame.label, "features", "prediction") for own in (lazy, eager)))
    np.testing.assert_allclose(raw(eager), raw(lazy), rtol=1e-4)
    evaluator = MultilabelEvaluator(metricName="ranking_loss")
    assert evaluator.evaluate(eager) == pytest.approx(reference.ranking_metrics(raw(lazy), sets)["ranking_loss"])
    assert not evaluator.isLargerBetter() and MultilabelEvaluator().isLargerBetter()


@pytest.mark.parametrize("options", [{"method": "sml-ridge"}, {"method": "sml", "probe": 2}])
def test_a_large_models_transform_sends_no_row_through_the_driver(spark, tmp_path, monkeypatch, options):
    X, sets = label_sets(900)
    frame = read_libsvm(spark, write_libsvm(tmp_path / "d", X, sets))
    SMLClassifier(gamma=4, **options).fit(frame.repartition(3)).save(str(tmp_path / "m"))
    model = SMLClassifierModel.load(str(tmp_path / "m"))
    expected = raw(model.transform(frame))
    large = SMLClassifierModel.load(str(tmp_path / "m")).setParams(broadcast_limit=0)
    monkeypatch.setattr("kernmill.spark._partitions.SparkPartitions.stream", lambda *_: pytest.fail("it gathered rows"))
    np.testing.assert_allclose(raw(large.transform(frame)), expected, rtol=1e-4, atol=1e-4)
    assert large.transform(frame.limit(0)).count() == 0


def test_the_evaluator_takes_empty_sets_and_other_models_columns(spark):
    rows = [([], [], [0.1, 0.2]), ([1], [0, 1], [0.9, 0.8]), ([0], [], [0.4, 0.1])]
    frame = spark.createDataFrame(rows, "label array<int>, prediction array<int>, rawPrediction array<double>")
    assert MultilabelEvaluator().evaluate(frame) == pytest.approx((1 / 2 + 1) / 2)
    assert MultilabelEvaluator(metricName="hamming_loss").evaluate(frame.drop("rawPrediction")) == pytest.approx(2 / 6)
    with pytest.raises(InputError, match="undefined"):
        MultilabelEvaluator().evaluate(frame.limit(1))


@pytest.mark.parametrize(
    ("row", "words"),
    [(([1.0, float("nan")], 1.0), "row 3.*NaN"), ((None, 1.0), "row 3.*null"), (([1.0], 1.0), "row 3.*1 values")]
    + [(([1.0, 1.0], label), f"row 3.*{word}") for label, word in ((None, "empty"), (0.5, "real-valued"))],
)
def test_a_bad_row_is_one_clear_error(spark, row, words):
    frame = spark.createDataFrame([([0.0, 1.0], 0.0), ([1.0, 0.0], 1.0), row], "features array<double>, label double")
    with pytest.raises(InputError, match=words):
        KernelSVC(C=1, gamma=1).fit(frame)


def test_saving_over_a_model_needs_overwrite_and_spares_other_folders(spark, tmp_path):
    frame = read_libsvm(spark, write_libsvm(tmp_path / "d", *sphere(50, 2)))
    model = KernelSVC(C=1, gamma=1, predictionCol="guess").fit(frame)
    model.save(str(tmp_path / "m"))
    with pytest.raises(FileExistsError):
        model.save(str(tmp_path / "m"))
    model.write().overwrite().save(str(tmp_path / "m"))
    loaded = KernelSVCModel.load(str(tmp_path / "m"))
    assert (loaded.uid, loaded.getPredictionCol(), loaded.getC()) == (model.uid, "guess", 1)
    with pytest.raises(InputError, match="no part of"):
        model.write().overwrite().save(str(tmp_path))


def test_transform_loses_no_column_and_refuses_vectors_of_another_width(spark):
    frame = spark.createDataFrame([(0.0, [1.0, 0.0]), (1.0, [0.0, 1.0])], "label double, features array<double>")
    model = KernelSVC(C=9, gamma=1).fit(frame)
    for rows, params in (
        (frame.withColumn("Prediction", frame.label), {}),
        (frame, {model.rawPredictionCol: "prediction"}),
    ):
        with pytest.raises(ValueError, match="already is a column"):
            model.transform(rows, params)
    scored = model.transform(frame, {model.rawPredictionCol: "r.x"})
    assert [row["r.x"].toArray().argmax() for row in scored.collect()] == [0, 1] and scored.schema["r.x"].metadata
    with pytest.raises(Exception, match="3 feature values"):
        model.transform(spark.createDataFrame([([1.0, 0.0, 9.0],)], "features array<double>")).collect()


def test_a_model_retrained_elsewhere_reads_its_new_column(cli, spark, tmp_path):
    rows = [(0.0, [1.0, 0.0], [0.0, 1.0]), (1.0, [0.0, 1.0], [1.0, 0.0])]
    frame = spark.createDataFrame(rows, "label double, old array<double>, new array<double>")
    frame.write.parquet(str(tmp_path / "rows.parquet"))
    KernelSVC(C=9, gamma=1, featuresCol="old").fit(frame).save(str(tmp_path / "m"))
    cli("train", tmp_path / "rows.parquet", "--features-col", "new", "--model", tmp_path / "m", "--C", 9, "--gamma", 1)
    assert [row.prediction for row in KernelSVCModel.load(str(tmp_path / "m")).transform(frame).collect()] == [0, 1]


def test_sparse_vectors_of_another_size_are_refused_unless_they_come_from_libsvm(spark, tmp_path):
    def frame(size):
        rows = [(float(place), Vectors.sparse(size, {place: 1.0})) for place in (0, 1) * 4]
        return spark.createDataFrame(rows, ["label", "features"]).coalesce(1)  # each failed attempt costs a new worker

    model = SMLClassifier(method="sml", gamma=1).fit(frame(5))
    for limit in (0, 1 << 20):
        with pytest.raises(Exception, match="has 3 feature values, and the model 5"):
            model.setBroadcastLimit(limit).transform(frame(3)).collect()
    narrow = read_libsvm(spark, write_libsvm(tmp_path / "narrow", np.eye(2), [0, 1]))
    assert [row.prediction for row in model.transform(narrow).collect()] == [0, 1]


def test_what_users_of_linear_svc_expect(spark):
    X, y = sphere(200, 2)
    frame = spark.createDataFrame(
        [(int(b > 0), Vectors.dense(a)) for a, b in zip(X, y, strict=True)], ["label", "features"]
    )
    learner = KernelSVC(C=1, gamma=1, threshold=0.5, double_predictions=True)
    predicted = learner.fit(frame).transform(frame)
    assert all(row.prediction == (row.rawPrediction[1] >= 0.5) for row in predicted.collect())
    assert MulticlassClassificationEvaluator(metricName="accuracy").evaluate(predicted) > 0.7
    assert {"featuresCol", "C", "threshold"} <= inspect.signature(KernelSVC).parameters.keys()
    with pytest.raises(TypeError, match=r"Use C = 1 / \(regParam"):
        KernelSVC(regParam=0.1)


def test_integer_labels_go_through_sparks_own_tuning(spark):
    X, y = sphere(200, 2)
    rows = [(int(b > 0), Vectors.dense(a)) for a, b in zip(X, y, strict=True)]
    learner = KernelClassifier(C=1, gamma=1)
    grid = ParamGridBuilder().addGrid(learner.gamma, [1]).build()
    tuning = TrainValidationSplit(
        estimator=learner, estimatorParamMaps=grid, evaluator=MulticlassClassificationEvaluator(), seed=0
    )
    assert tuning.fit(spark.createDataFrame(rows, ["label", "features"])).validationMetrics[0] > 0.7


def test_verbose_shows_progress_on_the_driver(spark, capsys):
    X, y = sphere(200, 3, seed=0)
    frame = spark.createDataFrame(
        [(row.tolist(), int(label)) for row, label in zip(X, y, strict=True)], ["features", "label"]
    )
    KernelSVC(C=1, gamma=1).fit(frame)
    assert "Reading the rows" not in capsys.readouterr().err
    KernelSVC(C=1, gamma=1, verbose=True).fit(frame)
    assert "Reading the rows" in capsys.readouterr().err


@pytest.mark.parametrize("module", ["_base", "_estimators"])
def test_the_converter_that_pickled_params_of_earlier_releases_name_is_found(module):
    converter = pickle.loads(f"ckernmill.spark.{module}\n_name_or_names\n.".encode())
    assert converter(("a", "b")) == ["a", "b"]
