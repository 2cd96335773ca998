"""`transform`: finding a model's features in the user's DataFrame, and adding its predictions as columns."""

from __future__ import annotations

import re
import typing
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from kernmill.core.errors import InputError
from kernmill.data.arrow import rows_array
from kernmill.data.blocks import Faults
from kernmill.data.columns.vectors import vectors
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions, Scored
from kernmill.data.schema import Schema
from kernmill.data.transform import Transform, kinds_named
from kernmill.io.readers.options import ColumnOptions, Expectation, ReadOptions, model_rules
from kernmill.io.readers.tables.chunks import too_short
from kernmill.io.readers.tables.dataset import read_table
from kernmill.io.readers.tables.frames import arrow_batch
from kernmill.io.readers.tables.table import FROM_LIBSVM, as_spelled, matches
from kernmill.learner.model import Model
from kernmill.spark._connect_partitions import Server
from kernmill.spark._frames import column, frame_table, is_connect, quoted_column, to_frame
from kernmill.spark._tasks import in_task
from kernmill.targets.base import Target

_VECTOR_PARTS = {"size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}


@dataclass(frozen=True)
class _FeatureSource(ABC):
    """Where in a DataFrame a model finds its features."""

    names: tuple[str, ...]
    schema: Schema
    options: ColumnOptions

    @abstractmethod
    def struct(self, frame: DataFrame) -> Column:
        """What a pandas UDF is given."""

    @abstractmethod
    def matrices(self, batch: pd.DataFrame) -> Iterator[Matrix]:
        """The features of a batch of that struct, in one or more pieces."""


@dataclass(frozen=True)
class _Vectors(_FeatureSource):
    """One column of ML vectors, of arrays, or of lists written as text."""

    checks_sparse_sizes: bool

    def struct(self, frame: DataFrame) -> Column:
        (name,) = self.names
        if isinstance(frame.schema[name].dataType, T.StringType):
            return F.struct(column(frame, name).alias("text"))
        if not isinstance(frame.schema[name].dataType, T.ArrayType):
            return column(frame, name)
        return F.struct(
            F.lit(None).cast("int").alias("size"),
            F.lit(None).cast("array<int>").alias("indices"),
            column(frame, name).cast("array<double>").alias("values"),
        )

    def matrices(self, batch: pd.DataFrame) -> Iterator[Matrix]:
        if is_text := "text" in batch:
            cells = pa.array(batch["text"].astype(object), pa.string(), from_pandas=True)
        else:
            parts = [pa.array(batch[part], kind, from_pandas=True) for part, kind in _VECTOR_PARTS.items()]
            cells = pa.StructArray.from_arrays(parts, list(_VECTOR_PARTS))
        faults, width = Faults(np.zeros(len(batch), bool)), self.schema.features
        X, lengths = vectors(self.names[0], cells, faults)
        faults.add((lengths >= 0) & (lengths != width), lambda row: too_short(lengths[row], width))
        if self.checks_sparse_sizes and not is_text:
            sizes = np.asarray(parts[0].fill_null(width))
            faults.add(sizes != width, lambda row: too_short(sizes[row], width))
        if faults.bad.any():
            raise InputError(faults.describe(int(faults.bad.argmax())))
        yield X


@dataclass(frozen=True)
class _RawColumns(_FeatureSource):
    """A task sees only its own rows, so it takes numbers and dates to be written as stated, or else as in training."""

    text_types: tuple[pa.DataType | None, ...]

    def struct(self, frame: DataFrame) -> Column:
        return F.struct(*(_sent(frame, name).alias(f"_{index}") for index, name in enumerate(self.names)))

    @cached_property
    def _transform(self) -> Transform:
        schema = replace(self.schema, kinds=kinds_named(self.schema, self.names))
        return Transform(schema, model_rules(self.schema, self.options))

    def matrices(self, batch: pd.DataFrame) -> Iterator[Matrix]:
        sent = arrow_batch(batch, range(len(self.names)), self.names)
        columns = list(map(_received, sent.columns, self.text_types))
        block = self._transform.read_part(pa.record_batch(columns, self.names))
        return self._transform.encode([block])


def _text_type(frame: DataFrame, name: str) -> pa.DataType | None:
    """Arrow's type for a column that goes through the pandas UDF as text; None for the others.

    pandas would drop a zone, overflow after the year 2262, and round long numbers.
    """
    kind = frame.schema[name].dataType
    if isinstance(kind, T.TimestampType):
        return pa.timestamp("us", frame.sparkSession.conf.get("spark.sql.session.timeZone"))
    if isinstance(kind, T.DecimalType):
        return pa.decimal128(kind.precision, kind.scale)
    return {"timestamp_ntz": pa.timestamp("us"), "date": pa.date32(), "long": pa.int64()}.get(kind.typeName())


def _sent(frame: DataFrame, name: str) -> Column:
    values, kind = quoted_column(name), frame.schema[name].dataType
    if isinstance(kind, T.UserDefinedType):
        return F.when(values.isNotNull(), vector_to_array(values))
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.NumericType):
        return values.cast("array<double>")
    if isinstance(kind, T.TimestampType):
        return F.unix_micros(values).cast("string")
    return values if _text_type(frame, name) is None else values.cast("string")


def _received(values: pa.Array, text_type: pa.DataType | None) -> pa.Array:
    """The very Arrow array that a fit gets from Spark."""
    if text_type is None:
        return values
    text, has_zone = values.cast(pa.string()), pa.types.is_timestamp(text_type) and text_type.tz
    return (text.cast(pa.int64()) if has_zone else text).cast(text_type)


def feature_source(frame: DataFrame, stated: str | list[str], schema: Schema, options: ColumnOptions) -> _FeatureSource:
    """`stated` is the model's featuresCol."""

    def holds_vectors(name: str) -> bool:
        """For a model of several plain features, a single column of text can only be of written lists."""
        kind = frame.schema[name].dataType if name in frame.columns and schema.takes_matrices else None
        is_written = isinstance(kind, T.StringType) and schema.features > 1
        return is_written or isinstance(kind, T.ArrayType | T.UserDefinedType)

    trained, count = list(schema.columns or ()), len(schema.kinds) or schema.features
    if not isinstance(stated, str):
        # A list may be in any order, and have the columns that training left out.
        names = trained if trained and set(trained) <= {*stated, schema.exposure_col} else stated
    elif holds_vectors(stated):
        names = [stated]
    elif len(trained) == count and (not schema.takes_matrices or set(trained) <= set(frame.columns)):
        names = trained
    else:
        raise InputError(f"the DataFrame needs a vector or array column {stated!r}. See featuresCol.")
    if missing := [name for name in names if not matches(name, frame.columns)]:
        raise InputError(f"the DataFrame lacks the feature columns {missing}. See featuresCol.")
    if len(names) == 1 and holds_vectors(names[0]):
        # A libsvm file is only as wide as its largest index, so there a size says nothing of how the rows were built.
        has_stated_size = bool(trained) and FROM_LIBSVM not in frame.schema[names[0]].metadata
        return _Vectors(tuple(names), schema, options, has_stated_size)
    if len(names) != count:
        raise InputError(f"featuresCol lists {len(names)} columns, and the model has {count}: {trained}.")
    names = as_spelled(names, frame.columns)
    return _RawColumns(tuple(names), schema, options, tuple(_text_type(frame, name) for name in names))


_CHANGED = (
    "the DataFrame gave other rows when it was computed again, and this server keeps no cache. "
    "Write it to a table first, and transform that."
)


@dataclass(frozen=True)
class _Outputs:
    target: Target
    has_probabilities: bool
    has_bounds: bool

    @property
    def fields(self) -> list[T.StructField]:
        if not self.target.has_names:
            return [T.StructField(name, T.DoubleType()) for name in ("chosen", *("lower", "upper") * self.has_bounds)]
        label_type = type(self.target.vocabulary.labels[0])
        kind: T.DataType = {str: T.StringType(), bool: T.BooleanType()}.get(label_type, T.LongType())
        per_label = [T.StructField(name, T.ArrayType(T.DoubleType())) for name in ("scores", "probabilities")]
        return [
            T.StructField("chosen", kind if self.target.one_label_a_row else T.ArrayType(kind)),
            *per_label[: 1 + self.has_probabilities],
        ]

    def table(self, predictions: Predictions) -> pa.Table:
        if not self.target.has_names:
            return pa.table({"chosen": predictions.chosen} | self.target.score_columns(predictions, False))
        columns = {
            "chosen": self.target.prediction_column(predictions),
            "scores": rows_array(self.target.scores_by_label(predictions)),
        }
        if self.has_probabilities and predictions.probabilities is not None:
            columns["probabilities"] = rows_array(predictions.probabilities)
        return pa.table(columns)


def with_predictions(frame: DataFrame, source: _FeatureSource, model: Model, limit: int) -> tuple[DataFrame, str]:
    """The frame with one more column, a struct of chosen and the other outputs; and that column's name."""
    outputs = _Outputs(model.target, model.has_probabilities, model.decision.interval is not None)
    name = f"kernmill_{uuid.uuid4().hex}"
    if model.stays_in_partitions(limit):
        return _joined(frame, source, model, outputs, name), name
    predictor, step = model.predictor(), model.batch_rows
    # A classic session broadcasts a large function by itself.
    get_scorer = Server.of(frame.sparkSession).send(predictor) if is_connect(frame) else lambda: predictor

    def predict(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        with in_task():
            scorer = get_scorer()
            for batch in filter(len, batches):
                pieces = (
                    X[start : start + step] for X in source.matrices(batch) for start in range(0, X.shape[0], step)
                )
                yield pa.concat_tables(outputs.table(scorer(X)) for X in pieces).to_pandas()

    hint = typing.Iterator[pd.DataFrame]  # Spark reads the hints, and 3.5 knows only this Iterator
    predict.__annotations__ = {"batches": hint, "return": hint}
    predictions = F.pandas_udf(predict, T.StructType(outputs.fields))  # type: ignore[call-overload]
    return frame.withColumn(name, predictions(source.struct(frame))), name


def _checkpointed(frame: DataFrame) -> DataFrame | None:
    """Computed now, and kept. None on a server that keeps nothing."""
    if is_connect(frame) and not Server.of(frame.sparkSession).can_cache:
        return None
    try:
        return frame.localCheckpoint()
    except PySparkException as error:
        if is_connect(frame) and re.search("(?i)not.?supported|unsupported", str(error)):
            return None
        raise


def _joined(frame: DataFrame, source: _FeatureSource, model: Model, outputs: _Outputs, name: str) -> DataFrame:
    """For a model too large to broadcast: score the rows, keep the scores on the executors, and join them back."""
    number, key = f"{name}_row", f"{name}_key"
    numbered = frame.withColumn(number, F.monotonically_increasing_id())
    if (kept := _checkpointed(numbered)) is not None:
        scores = _scores(kept, number, source, model, outputs, name)
        return kept.join(scores, number).orderBy(number).drop(number)
    # Each use computes the frame again, in any order. So rows find their scores by their features, not their numbers.
    keyed = numbered.withColumn(key, F.sha2(F.to_json(source.struct(frame)), 256))
    distinct = keyed.select(key, *map(quoted_column, source.names)).dropDuplicates([key])
    in_order = distinct.repartition(4 * Server.of(frame.sparkSession).cores, key).sortWithinPartitions(key)
    joined = keyed.join(_scores(in_order, key, source, model, outputs, name), key, "left")
    checked = F.when(F.col(name).isNull(), F.raise_error(_CHANGED)).otherwise(F.col(name))
    return joined.withColumn(name, checked).orderBy(number).drop(number, key)


def _scores(
    keyed: DataFrame, key: str, source: _FeatureSource, model: Model, outputs: _Outputs, name: str
) -> DataFrame:
    """The key, and a struct of the outputs under this name."""
    spark = keyed.sparkSession
    expected = Expectation(source.schema, model.target_type, needs_labels=False, may_be_empty=True)
    options = ReadOptions(**vars(source.options), features_col=source.names, id_col=key)
    data = read_table(frame_table(keyed, "the DataFrame"), "the DataFrame", options, expected)
    layout = T.StructType([*outputs.fields, T.StructField(key, keyed.schema[key].dataType)])
    frames = [spark.createDataFrame([], layout)]

    def tabulate(scored: Scored) -> pa.Table:
        block, predictions = scored
        return outputs.table(predictions).append_column(key, block.ids)

    for wave in model.score_in_tasks(data.blocks):
        tables = model.decided(wave).map(tabulate)
        scored = to_frame(spark, tables, layout)
        frames.append(_checkpointed(scored) or scored)
    while len(frames) > 1:  # pairwise, since a long chain of unions would overflow the planner's stack
        frames = [reduce(lambda a, b: a.union(b), frames[start : start + 2]) for start in range(0, len(frames), 2)]
    return frames[0].select(key, F.struct(*(field.name for field in outputs.fields)).alias(name))
