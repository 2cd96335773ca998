"""A table with a column of every type that Spark and Arrow share, and its scores on each surface."""

import datetime as dt
from decimal import Decimal

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.linalg import Vectors

import kernmill
from kernmill.cli import main
from kernmill.spark import KernelClassifier

ZONE, NEVER, ROWS = "America/New_York", "9999-12-31", 150
TEXTS = ("word", "clock")
CATEGORIES = ["code", "grade", "ratio"]


def arrow_table(seed):
    random = np.random.default_rng(seed)

    def column(make, kind):
        draws = random.integers(0, 12, ROWS).tolist()
        return pa.array([None if draw == 11 else make(draw) for draw in draws], kind)

    def moment(draw):
        return dt.datetime(9999, 12, 31, 12) if draw == 10 else dt.datetime(2024, 1 + draw, 9, 2 * draw, 30)

    whole = {f"int{bits}": column(int, f"int{bits}") for bits in (8, 16, 32, 64)}
    return pa.table(
        whole
        | {
            "row": np.arange(ROWS),
            "float": column(lambda draw: draw / 4, pa.float32()),
            "double": column(lambda draw: draw / 7, pa.float64()),
            "truth": column(lambda draw: draw > 4, pa.bool_()),
            "clock": column(lambda draw: f"{2 * draw:02}:15:00", pa.string()),
            "word": column(lambda draw: f"wörd{draw % 4}", pa.string()),
            "money": column(lambda draw: Decimal(draw) / 10, pa.decimal128(38, 18)),
            "code": column(lambda draw: 2**60 + draw % 4, pa.int64()),
            "grade": column(lambda draw: Decimal(draw % 4) * Decimal("1.1"), pa.decimal128(38, 18)),
            "ratio": column(lambda draw: draw % 4 / 4, pa.float32()),
            "day": column(lambda draw: moment(draw).date(), pa.date32()),
            "zoned": column(moment, pa.timestamp("us", "UTC")),
            "naive": column(moment, pa.timestamp("us")),
            "span": column(lambda draw: dt.timedelta(days=400 * draw), pa.duration("us")),
            "vector": column(lambda draw: [draw / 4, draw % 3], pa.list_(pa.float64())),
            "label": random.integers(0, 2, ROWS),
        }
    )


def spark_frame(spark, table, folder):
    pq.write_table(table.drop_columns("span").append_column("seconds", seconds_of(table["span"])), f"{folder}/rows")
    frame = spark.read.parquet(f"{folder}/rows")
    return frame.selectExpr("*", "seconds * INTERVAL 1 SECOND AS span").drop("seconds")


def seconds_of(column):
    return column.cast(pa.duration("s")).cast(pa.int64())


def seconds_of_day(clocks):
    return pa.array(pd.to_timedelta(clocks).dt.total_seconds(), from_pandas=True)


def in_arrows_own_types(table):
    """The same values, in types that Spark lacks."""
    kinds = {f"int{bits}": pa.type_for_alias(f"uint{bits}") for bits in (8, 16, 32, 64)}
    kinds |= {"code": pa.uint64(), "money": pa.decimal256(50, 18), "day": pa.date64(), "span": pa.duration("ms")}
    kinds |= {"naive": pa.timestamp("s"), "zoned": pa.timestamp("ms", "Asia/Tokyo"), "word": pa.large_string()}
    columns = {name: table[name].cast(kinds.get(name, table[name].type)) for name in table.column_names}
    columns["float"] = pa.array(table["float"].to_numpy().astype(np.float16), from_pandas=True)
    columns["word"] = columns["word"].dictionary_encode()
    columns["clock"] = pa.array([own and dt.time.fromisoformat(own) for own in table["clock"].to_pylist()])
    columns["vector"] = pa.array(table["vector"].to_pylist(), pa.list_(pa.float32(), 2))
    return pa.table(columns)


def onnx_input(column, declared):
    if declared == "tensor(string)":
        spelled = ["" if own is None else f"{Decimal(own).normalize():f}" for own in column.to_pylist()]
        return np.array(spelled, object)[:, None]
    if pa.types.is_list(column.type):
        return np.array([own or [np.nan] * 2 for own in column.to_pylist()])
    if pa.types.is_duration(column.type):
        column = seconds_of(column)
    elif pa.types.is_temporal(column.type):
        return column.cast(pa.timestamp("s")).cast(pa.int64()).to_numpy()[:, None] / 86_400
    return np.array([np.nan if own is None else float(own) for own in column.to_pylist()])[:, None]


def check_every_surface(spark, folder, method, seed=0):
    """The labels are noise, so a model that fits them uses every column."""
    table, path = arrow_table(seed), f"{folder}/model"
    frame, names = spark_frame(spark, table, folder), sorted(set(table.column_names) - {"row", "label"})
    fixed = {} if method == "gp" else {"C": 10, "gamma": 0.05}
    estimator = KernelClassifier(featuresCol=names, categorical_col=CATEGORIES, na_values=[NEVER], method=method)
    model = estimator.setParams(probability=True, **fixed).fit(frame)
    model.write().overwrite().save(path)
    expected = kernmill.load(path).predict_proba(table)[:, 1]
    assert expected.std() > 1e-4
    close = {"atol": expected.std() / 100, "rtol": 0}

    np.testing.assert_allclose(kernmill.load(path).predict_proba(in_arrows_own_types(table))[:, 1], expected, **close)

    scored = model.transform(frame.repartition(3)).select("row", "probability").collect()
    np.testing.assert_allclose([row[1][1] for row in sorted(scored, key=lambda row: row[0])], expected, **close)

    assert main(["export", "--model", path, "--to", "onnx", "--precision", "float64", "--output", f"{path}.onnx"]) == 0
    session = onnxruntime.InferenceSession(f"{path}.onnx")
    inputs = {own.name: onnx_input(table[own.name], own.type) for own in session.get_inputs() if own.name not in TEXTS}
    inputs["word"] = np.array(table["word"].fill_null("").to_pylist(), object)[:, None]
    inputs["clock"] = onnx_input(seconds_of_day(table["clock"].to_pandas()), "tensor(double)")
    np.testing.assert_allclose(session.run(["probability"], inputs)[0].ravel(), expected, **close)


def check_text_and_ml_vectors(spark, folder, method):
    """ONNX takes no text, so these have a model of their own."""
    draws = np.random.default_rng(0).integers(0, 12, (ROWS, 3)).tolist()
    notes = [None if a == 11 else f"Wörd{a} and {b} more" for a, b, _ in draws]
    arrays = [[float(b), 0.0, c / 4] for _, b, c in draws]
    vectors = [Vectors.sparse(3, [0, 2], own[::2]) if row % 2 else Vectors.dense(own) for row, own in enumerate(arrays)]
    rows = zip(range(ROWS), notes, vectors, [int(a + c > 10) for a, _, c in draws], strict=True)
    frame = spark.createDataFrame(list(rows), ["row", "note", "vector", "label"])
    fixed = {} if method == "gp" else {"C": 10, "gamma": 0.05}
    model = KernelClassifier(featuresCol=["note", "vector"], text_col=["note"], method=method, **fixed).fit(frame)
    model.write().overwrite().save(f"{folder}/words")
    expected = kernmill.load(f"{folder}/words").predict_proba(pa.table({"note": notes, "vector": arrays}))[:, 1]
    scored = model.transform(frame.repartition(3)).select("row", "probability").collect()
    assert expected.std() > 0.1
    np.testing.assert_allclose([row[1][1] for row in sorted(scored, key=lambda row: row[0])], expected, atol=1e-3)
