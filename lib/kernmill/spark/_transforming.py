"""A model's predictions as columns of the user's DataFrame."""

from __future__ import annotations

import re
import uuid
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Iterator  # noqa: UP035  (Spark 3.5 knows only this Iterator)

import pandas as pd
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import (
    ArrayType,
    BooleanType,
    DataType,
    DoubleType,
    LongType,
    StringType,
    StructField,
    StructType,
)

from kernmill.data.arrow import rows_array
from kernmill.data.predictions import Predictions, Scored
from kernmill.io.readers.options import Expectation
from kernmill.io.readers.tables.dataset import read_table
from kernmill.learner.model import Model
from kernmill.spark._artifacts import Uploaded
from kernmill.spark._connect_partitions import Session
from kernmill.spark._feature_sources import FeatureSource
from kernmill.spark._frames import frame_table, is_connect, quoted_column, to_frame
from kernmill.spark._tasks import in_task
from kernmill.targets.base import Target

_CHANGED = (
    "the DataFrame gave other rows when it was computed again, and this server keeps no cache. "
    "Write it to a table first, and transform that."
)


@dataclass(frozen=True)
class _Outputs:
    target: Target
    probabilities: bool
    has_bounds: bool

    @property
    def fields(self) -> list[StructField]:
        if not self.target.has_names:
            return [StructField(name, DoubleType()) for name in ("chosen", *("lower", "upper") * self.has_bounds)]
        kind: DataType = {str: StringType(), bool: BooleanType()}.get(
            type(self.target.vocabulary.labels[0]), LongType()
        )
        per_label = [StructField(name, ArrayType(DoubleType())) for name in ("scores", "chances")]
        return [
            StructField("chosen", kind if self.target.one_label_a_row else ArrayType(kind)),
            *per_label[: 1 + self.probabilities],
        ]

    def table(self, predictions: Predictions) -> Any:
        if not self.target.has_names:
            return pa.table({"chosen": predictions.chosen} | self.target.score_columns(predictions, False))
        columns = {
            "chosen": self.target.prediction_column(predictions),
            "scores": rows_array(self.target.scores_by_label(predictions)),
        }
        if self.probabilities and predictions.probabilities is not None:
            columns["chances"] = rows_array(predictions.probabilities)
        return pa.table(columns)


def with_predictions(frame: DataFrame, source: FeatureSource, model: Model, limit: int) -> tuple[DataFrame, str]:
    """The frame with one more column, a struct of chosen and the other outputs; and that column's name."""
    outputs, name = (
        _Outputs(model.target, model.has_probabilities, model.decision.interval is not None),
        f"kernmill_{uuid.uuid4().hex}",
    )
    if model.stays_in_partitions(limit):
        return _joined(frame, source, model, outputs, name), name
    predictor, step = model.predictor(), model.batch_rows
    # A classic session broadcasts a large function by itself.
    get_scorer = Uploaded(frame.sparkSession, predictor).unpack if is_connect(frame) else lambda: predictor

    def predict(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        with in_task():
            scorer = get_scorer()
            for batch in filter(len, batches):
                pieces = (
                    X[start : start + step] for X in source.matrices(batch) for start in range(0, X.shape[0], step)
                )
                yield pa.concat_tables(outputs.table(scorer(X)) for X in pieces).to_pandas()

    predict.__annotations__ = {"batches": Iterator[pd.DataFrame], "return": Iterator[pd.DataFrame]}  # Spark reads these
    predictions = F.pandas_udf(predict, StructType(outputs.fields))  # type: ignore[call-overload]
    return frame.withColumn(name, predictions(source.struct(frame))), name


def _parked(frame: DataFrame) -> DataFrame | None:
    """Computed now, and kept. None on a server that keeps nothing."""
    if is_connect(frame) and not Session.of(frame.sparkSession).can_cache:
        return None
    try:
        return frame.localCheckpoint()
    except PySparkException as error:
        if is_connect(frame) and re.search("(?i)not.?supported|unsupported", str(error)):
            return None
        raise


def _joined(frame: DataFrame, source: FeatureSource, model: Model, outputs: _Outputs, name: str) -> DataFrame:
    """For a model too large to broadcast: score the rows, park the scores on the executors, and join them back."""
    number, key = f"{name}_row", f"{name}_key"
    numbered = frame.withColumn(number, F.monotonically_increasing_id())
    if (parked := _parked(numbered)) is not None:
        scores = _scores(parked, number, source, model, outputs, name)
        return parked.join(scores, number).orderBy(number).drop(number)
    # Each use computes the frame again, in any order. So rows find their scores by their features, not their numbers.
    keyed = numbered.withColumn(key, F.sha2(F.to_json(source.struct(frame)), 256))
    distinct = keyed.select(key, *map(quoted_column, source.names)).dropDuplicates([key])
    in_order = distinct.repartition(4 * Session.of(frame.sparkSession).cores, key).sortWithinPartitions(key)
    joined = keyed.join(_scores(in_order, key, source, model, outputs, name), key, "left")
    checked = F.when(F.col(name).isNull(), F.raise_error(_CHANGED)).otherwise(F.col(name))
    return joined.withColumn(name, checked).orderBy(number).drop(number, key)


def _scores(keyed: DataFrame, key: str, source: FeatureSource, model: Model, outputs: _Outputs, name: str) -> DataFrame:
    """The key, and a struct of the outputs under this name."""
    spark = keyed.sparkSession
    expected = Expectation(source.schema, model.target_type, needs_labels=False, may_be_empty=True)
    data = read_table(
        frame_table(keyed, "the DataFrame"), "the DataFrame", replace(source.reading, id_col=key), expected
    )
    layout = StructType([*outputs.fields, StructField(key, keyed.schema[key].dataType)])
    parked = [spark.createDataFrame([], layout)]

    def tabulate(scored: Scored) -> pa.Table:
        block, predictions = scored
        return outputs.table(predictions).append_column(key, block.ids)

    for wave in model.score_in_tasks(data.blocks):
        tables = model.decided(wave).map(tabulate)
        scored = to_frame(spark, tables, layout)
        parked.append(_parked(scored) or scored)
    while len(parked) > 1:  # pairwise, since a long chain of unions would overflow the planner's stack
        parked = [reduce(lambda a, b: a.union(b), parked[start : start + 2]) for start in range(0, len(parked), 2)]
    return parked[0].select(key, F.struct(*(field.name for field in outputs.fields)).alias(name))
