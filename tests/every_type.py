"""A table with a column of every type that Spark and Arrow share, and its scores on each surface."""

import datetime as dt
from decimal import Decimal

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq

import kernmill
from kernmill.cli import main
from kernmill.spark import KernelClassifier

ZONE, NEVER, ROWS = "America/New_York", "9999-12-31", 150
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

    scored = model.transform(frame.repartition(3)).select("row", "probability").collect()
    np.testing.assert_allclose([row[1][1] for row in sorted(scored, key=lambda row: row[0])], expected, **close)

    assert main(["export", "--model", path, "--to", "onnx", "--precision", "float64", "--output", f"{path}.onnx"]) == 0
    session = onnxruntime.InferenceSession(f"{path}.onnx")
    inputs = {own.name: onnx_input(table[own.name], own.type) for own in session.get_inputs() if own.name != "word"}
    inputs["word"] = np.array(table["word"].fill_null("").to_pylist(), object)[:, None]
    np.testing.assert_allclose(session.run(["probability"], inputs)[0].ravel(), expected, **close)
