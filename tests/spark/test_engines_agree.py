"""Neither the engine nor the number of partitions changes a result."""

import gc

import numpy as np
import pytest
from chispa import assert_approx_df_equality, assert_df_equality
from pyspark.sql import functions as F
from sklearn.svm import SVC

import kernmill
from kernmill.data.arrow import parquet_table
from kernmill.data.synthetic import sphere
from kernmill.learner.task import LABEL_SETS
from kernmill.sml.fit import fit_sml
from kernmill.sml.options import Sizes, SmlParams
from kernmill.spark._jobs import release_unused
from kernmill.spark._partitions import SparkPartitions
from kernmill.svm.linear.fit import fit_linear
from remote_support import check_partitions
from support import blocks_of, label_sets, solved_by, write_libsvm

SVMS = [
    "--method kmdr --sample-size 150 --samples 6",
    "--method ss-kmdr --sample-size 150 --samples 6 --smart-size 300 --smart-samples 2",
    "--method ss-kmdr --sample-size 150 --samples 2 --smart-size 300 --candidates pooled",
]


def support_rows(model):
    (shard,) = model.glob("data-*/rows-*.parquet")
    return parquet_table(shard.read_bytes())["row"].to_pylist()


@pytest.mark.parametrize("options", SVMS)
def test_one_seed_gives_one_svm(cli, on_spark, tmp_path, options):
    X, y = sphere(1500, 4)
    data = write_libsvm(tmp_path / "data.svm", X, y)
    with open(data, "a") as file:
        file.write("# these lines leave the last partitions empty\n" * 3000)
    train = ("train", data, "--C", 1, "--gamma", 1, *options.split())
    cli(*train, "--model", tmp_path / "local", "--threads", 1)
    expected = kernmill.load(tmp_path / "local").decision_function(X)
    for flags in ([*on_spark, "--partitions", 1], [*on_spark, "--partitions", 3], [*on_spark, "--partitions", 7]):
        assert cli(*train, "--model", tmp_path / "spark", *flags).report["engine"] == "spark"
        assert support_rows(tmp_path / "spark") == support_rows(tmp_path / "local")
        np.testing.assert_allclose(kernmill.load(tmp_path / "spark").decision_function(X), expected, atol=2e-3)
    cli(*train, "--model", tmp_path / "other", "--seed", 1)
    assert support_rows(tmp_path / "other") != support_rows(tmp_path / "local")


@pytest.mark.parametrize(("partitions", "limit"), [(1, "0"), (3, "256m"), (7, "0"), (10, "0")])
def test_both_sml_routes_give_the_in_process_predictions(cli, spark, on_spark, tmp_path, partitions, limit):
    train = write_libsvm(tmp_path / "train.svm", *label_sets(300))
    test = write_libsvm(tmp_path / "test.svm", *label_sets(90, seed=1))
    reports, frames = [], []
    for name, flags in (("local", []), ("spark", [*on_spark, "--partitions", partitions, "--broadcast-limit", limit])):
        reports.append(
            cli("train", train, "--model", tmp_path / name, "--method", "sml", "--test", test, *flags).report
        )
        cli("predict", test, "--model", tmp_path / name, "--output", tmp_path / f"{name}.parquet", *flags)
        frames.append(spark.read.parquet(str(tmp_path / f"{name}.parquet")).orderBy("row"))
    assert reports[0]["params"] == reports[1]["params"] and reports[0]["metrics"] == pytest.approx(
        reports[1]["metrics"]
    )
    assert_df_equality(*(frame.select("row", "prediction") for frame in frames))
    logs = [frame.select("row", F.posexplode("scores")).withColumn("col", F.log("col")) for frame in frames]
    assert_approx_df_equality(*logs, 1e-4)


def test_printed_predictions_keep_the_input_order(cli, on_spark, tmp_path):
    data = write_libsvm(tmp_path / "data.svm", *sphere(500, 2))
    cli("train", data, "--model", tmp_path / "m", "--C", 1, "--gamma", 1, "--method", "kmdr")
    expected = cli("predict", data, "--model", tmp_path / "m").out
    assert cli("predict", data, "--model", tmp_path / "m", *on_spark, "--partitions", 5).out == expected


def test_many_partitions_merge_group_cross_and_stream_in_order(spark):
    check_partitions(SparkPartitions.on(spark.sparkContext))


@pytest.fixture
def broadcasts(spark, monkeypatch):
    """The JVM's side of each broadcast that the test makes. Holding it keeps Spark's own cleaner away."""
    made, broadcast = [], spark.sparkContext.broadcast

    def recording(value):
        result = broadcast(value)
        made.append(result._jbroadcast)
        return result

    monkeypatch.setattr(spark.sparkContext, "broadcast", recording)
    return made


def release_garbage():
    gc.collect()
    release_unused()


def test_caches_and_broadcasts_go_with_their_owner(spark, broadcasts):
    large = np.ones(100_000)
    mapped = SparkPartitions.on(spark.sparkContext).spread([1, 2]).map(lambda n: n * large.sum())
    cached = mapped.cache()
    assert cached.collect() == [1e5, 2e5]
    number, (broadcast,) = cached.rdd.id(), broadcasts

    del mapped  # the cache would need its broadcast to recompute a lost partition
    release_garbage()
    assert broadcast.isValid() and number in spark.sparkContext._jsc.getPersistentRDDs()

    del cached
    release_garbage()
    assert not broadcast.isValid()
    assert number not in spark.sparkContext._jsc.getPersistentRDDs()


def test_a_fit_leaves_no_broadcast_behind(cli, on_spark, tmp_path, broadcasts):
    data = write_libsvm(tmp_path / "data.svm", *sphere(6000, 20))
    cli("train", data, "--model", tmp_path / "m", "--method", "svm", "--C", 1, "--gamma", 1, *on_spark)
    release_garbage()
    assert broadcasts and not any(broadcast.isValid() for broadcast in broadcasts)


@pytest.mark.parametrize("options", ["--C 1 --gamma 1 --probability", "--C 0.01,3"])
def test_the_exact_svm_is_the_same_on_spark(cli, on_spark, tmp_path, options):
    X, y = sphere(9000, 3)
    data = write_libsvm(tmp_path / "data.svm", X, y + (X[:, 0] > 0.7))
    local = cli("train", data, "--model", tmp_path / "local", *options.split()).report
    outcome = cli("train", data, "--model", tmp_path / "spark", *options.split(), *on_spark, "--partitions", 3)
    assert outcome.report["converged"] and outcome.report["params"] == local["params"]
    assert len(outcome.report["history"]) == outcome.report["passes"] > 1
    assert outcome.report["dual_objective"] == pytest.approx(local["dual_objective"], rel=1e-5)
    labels = [kernmill.load(tmp_path / name).predict(X) for name in ("local", "spark")]
    assert np.mean(labels[0] == labels[1]) > 0.999


@pytest.mark.parametrize("options", ["--broadcast-limit 0", "--method sml --sketch centroid --label-set threshold"])
def test_ridge_and_sketches_are_the_same_on_spark(cli, on_spark, tmp_path, options):
    X, sets = label_sets(400)
    train = ("train", write_libsvm(tmp_path / "data.svm", X, sets), "--test", tmp_path / "data.svm", *options.split())
    local = cli(*train, "--model", tmp_path / "local").report
    report = cli(*train, "--model", tmp_path / "spark", *on_spark, "--partitions", 3).report
    assert report["params"] == local["params"] and report["metrics"] == pytest.approx(local["metrics"], abs=1e-3)
    scores = [kernmill.load(tmp_path / name).decision_function(X) for name in ("local", "spark")]
    np.testing.assert_allclose(*scores, rtol=1e-3, atol=1e-2)


def test_several_ridge_blocks_are_the_same_on_spark(spark):
    X, sets = label_sets(400)
    both = blocks_of(X, sets), SparkPartitions.on(spark.sparkContext).spread(blocks_of(X, sets, 3).collect())
    local, spread = (fit_sml(data, SmlParams(gamma=4), LABEL_SETS, Sizes(block_rows=150)) for data in both)
    assert spread.params == local.params and len(spread.rows.collect()) == 3
    (wave,) = spread.score(blocks_of(X, sets), broadcast_limit=0)
    np.testing.assert_allclose(wave.collect()[0][1].scores, local.scorer()(X).scores, rtol=1e-3, atol=1e-2)


def test_the_linear_svm_in_passes_over_many_small_blocks(spark):
    random = np.random.default_rng(0)
    y = random.choice([-1, 1], 3000)
    X = random.normal(size=(3000, 4)) + y[:, None] / 2
    data = SparkPartitions.on(spark.sparkContext).spread(blocks_of(X, y, 100).collect(), 4)
    fit = solved_by(fit_linear, data, 50_000, kernel="linear", C=1)
    expected = SVC(kernel="linear", tol=1e-5).fit(X, y).decision_function(X)
    assert fit.details["converged"]
    np.testing.assert_allclose(fit.rule.decisions(X)[:, 0], expected, atol=5e-3)
