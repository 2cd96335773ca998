"""Raw tables on Spark give the model and the scores that they give in-process."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.linalg import Vectors

import kernmill
from kernmill.core.partitions import LocalPartitions
from kernmill.data.blocks import Block
from kernmill.data.columns.kinds import column_of
from kernmill.data.encoding.fitting import summarise
from kernmill.data.labels import Labels, Vocabulary
from kernmill.learner.slot_fitting import fit_slot_encoder
from kernmill.sklearn import KernelClassifier as InProcess
from kernmill.spark import KernelClassifier, KernelClassifierModel
from kernmill.spark._frames import no_items
from kernmill.targets.classes import Classes
from mixed_tables import FEATURES, customers, saved

pytestmark = pytest.mark.filterwarnings("ignore:missing values were filled in")
TABLE, NEW = customers(1100), customers(40, seed=1)
FIXED = {"C": 3, "gamma": 0.05, "tol": 1e-5}


@pytest.fixture(scope="module")
def expected():
    return InProcess(**FIXED).fit(TABLE[FEATURES], TABLE["label"]).decision_function(NEW)


def frame(spark, table, path):
    """The dates become Spark's timestamps."""
    in_utc = table.assign(joined=table["joined"].dt.tz_localize("UTC"))
    return spark.read.parquet(str(saved(in_utc, path, coerce_timestamps="us")))


def scores(model, rows):
    return [row.rawPrediction[1] for row in model.transform(rows).collect()]


def test_the_commands(cli, on_spark, remote, expected, tmp_path):
    flags = [f"--{name}={value}" for name, value in FIXED.items()]
    german = saved(TABLE, tmp_path / "d.csv", sep=";", decimal=",", date_format="%d.%m.%Y")
    cli("train", remote(german), "--model", tmp_path / "m", *flags, "--partitions", 3, *on_spark)
    new = saved(NEW.assign(plan=NEW["plan"].where(NEW.index > 0, "gold")), tmp_path / "new.parquet")
    report = cli("predict", new, "--model", tmp_path / "m", "--output", tmp_path / "out.csv", *on_spark).report
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["score"][1:], expected[1:], atol=2e-4)
    assert any("1 in 'plan' (such as 'gold')" in message for message in report["assumptions"])


def test_the_estimator(spark, expected, tmp_path):
    spark.conf.set("spark.sql.session.timeZone", "America/Denver")
    try:
        stage = KernelClassifier(featuresCol=[*FEATURES, "extra"], ignore_col=["extra"], **FIXED)
        fitted = Pipeline(stages=[stage]).fit(frame(spark, TABLE.assign(extra=1), tmp_path / "d.parquet"))
        fitted.save(str(tmp_path / "pipeline"))
        new = frame(spark, NEW[FEATURES[::-1]], tmp_path / "new.parquet")
        np.testing.assert_allclose(scores(PipelineModel.load(str(tmp_path / "pipeline")), new), expected, atol=2e-4)
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    fitted.stages[0].save(str(tmp_path / "m"))
    clocks = NEW["joined"].dt.tz_localize("UTC").dt.tz_convert("America/Denver").dt.tz_localize(None)
    in_denver = NEW.assign(joined=clocks)
    np.testing.assert_allclose(kernmill.load(tmp_path / "m").decision_function(in_denver), expected, atol=2e-4)


def test_a_model_that_stays_in_its_partitions(spark, tmp_path):
    local = InProcess(method="sml", gamma=4).fit(TABLE[:200][FEATURES], TABLE["label"][:200])
    local.save(tmp_path / "m")
    model = KernelClassifierModel.load(str(tmp_path / "m")).setParams(broadcast_limit=0)
    rows = model.transform(frame(spark, NEW, tmp_path / "new.parquet")).collect()
    assert [row.prediction for row in rows] == local.predict(NEW).tolist()


def test_vectors_beside_other_columns(spark):
    random = np.random.default_rng(0)
    X = random.normal(size=(120, 7)) * (random.random((120, 7)) < 0.7)
    rows = []
    for number, x in enumerate(X.tolist()):
        sparse = Vectors.sparse(4, {place: value for place, value in enumerate(x[:4]) if value})
        vector = None if number % 9 == 0 else sparse if number % 2 else Vectors.dense(x[:4])
        rows.append((vector, None if number % 7 == 0 else x[4:6], x[6], int(x[0] + x[4] + x[6] > 0)))
    names = ["ml.vector", "array", "amount"]
    table, data = pd.DataFrame(rows, columns=[*names, "label"]), spark.createDataFrame(rows, [*names, "label"])
    expected = InProcess(**FIXED).fit(table[names], table["label"]).decision_function(table)
    model = KernelClassifier(featuresCol=names, **FIXED).fit(data)
    np.testing.assert_allclose(scores(model, data), expected, atol=2e-4)
    np.testing.assert_allclose(scores(model, data.limit(1)), expected[:1], atol=2e-4)  # it has only gaps
    with pytest.raises(Exception, match=r"'ml\.vector' has the length 5, and the model takes 4"):
        scores(model, spark.createDataFrame([(Vectors.sparse(5, {0: 1.0}), [1.0, 2.0], 0.5)], names))


def test_slots_are_the_same_on_spark(spark):
    random = np.random.default_rng(0)
    X, labels = random.normal(size=(30_000, 33)), random.integers(0, 2, 30_000)
    strings = tuple(pa.array(random.integers(0, 90_000, 30_000)).cast(pa.string()) for _ in range(2))
    block = Block(np.arange(30_000), X, Labels((0, 1), labels | (X[:, 0] > 0)), strings=strings)
    kinds = (column_of("v", "vector", length=33), column_of("c", "category"), column_of("t", "text"))

    def slots(blocks):
        target = Classes.of(Vocabulary((0, 1)))
        encoder = fit_slot_encoder(blocks, summarise(blocks, kinds, len(block)), kinds, target, 0)
        return np.concatenate([piece.X for piece in encoder.for_training().apply(block)])

    on_spark = slots(no_items(spark).spread(list(block.pieces(10_000)), 2))
    np.testing.assert_allclose(on_spark, slots(LocalPartitions([block])), atol=1e-4)
