"""Where in a DataFrame a model finds its features: in one column of vectors, or in the raw columns that it knows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import (
    ArrayType,
    StringType,
    UserDefinedType,
)

from kernmill.core.errors import InputError
from kernmill.data.columns.vectors import vectors
from kernmill.data.faults import Faults
from kernmill.data.matrix import Matrix
from kernmill.data.schema import Schema
from kernmill.data.transform import Transform, kinds_named
from kernmill.io.readers.options import ColumnOptions, ReadOptions
from kernmill.io.readers.tables.chunks import too_short
from kernmill.io.readers.tables.frames import arrow_batch
from kernmill.io.readers.tables.rules import model_rules
from kernmill.io.readers.tables.table import FROM_LIBSVM, as_spelled, matches
from kernmill.spark._carrying import Carrier
from kernmill.spark._frames import column

_VECTOR_PARTS = {"size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}


@dataclass(frozen=True)
class FeatureSource(ABC):
    names: tuple[str, ...]
    schema: Schema
    options: ColumnOptions
    checks_sparse_sizes: bool = False

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(**vars(self.options), features_col=self.names)

    @abstractmethod
    def struct(self, frame: DataFrame) -> Column:
        """What a pandas UDF is given."""

    @abstractmethod
    def matrices(self, batch: pd.DataFrame) -> Iterator[Matrix]:
        """The features of a batch of that struct, in one or more pieces."""


def _refuse(faults: Faults) -> None:
    if faults.bad.any():
        raise InputError(faults.describe(int(faults.bad.argmax())))


class _Vectors(FeatureSource):
    def struct(self, frame: DataFrame) -> Column:
        (name,) = self.names
        if isinstance(frame.schema[name].dataType, StringType):
            return F.struct(column(frame, name).alias("text"))
        if not isinstance(frame.schema[name].dataType, ArrayType):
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
        _refuse(faults)
        yield X


@dataclass(frozen=True)
class _RawColumns(FeatureSource):
    """A task sees only its own rows, so it takes numbers and dates to be written as stated, or else as in training."""

    carriers: tuple[Carrier, ...] = ()

    def struct(self, frame: DataFrame) -> Column:
        return F.struct(*(own.sent(frame).alias(f"_{place}") for place, own in enumerate(self.carriers)))

    @cached_property
    def _transform(self) -> Transform:
        schema = replace(self.schema, kinds=kinds_named(self.schema, self.names))
        return Transform(schema, model_rules(self.schema, self.options))

    def matrices(self, batch: pd.DataFrame) -> Iterator[Matrix]:
        sent = arrow_batch(batch, range(len(self.names)), self.names)
        columns = [own.received(sent.column(place)) for place, own in enumerate(self.carriers)]
        block = self._transform.read_part(pa.record_batch(columns, self.names))
        return self._transform.encode([block])


def _holds_vectors(frame: DataFrame, name: str, schema: Schema) -> bool:
    """For a model of several plain features, a single column of text can only be of written lists."""
    kind = frame.schema[name].dataType if name in frame.columns else None
    return isinstance(kind, ArrayType | UserDefinedType) or (isinstance(kind, StringType) and schema.features > 1)


def _vectors_in(frame: DataFrame, name: str, schema: Schema, options: ColumnOptions) -> FeatureSource:
    """A libsvm file is only as wide as its largest index, so there a size says nothing of how the rows were built."""
    is_stated = bool(schema.columns) and FROM_LIBSVM not in frame.schema[name].metadata
    return _Vectors((name,), schema, options, checks_sparse_sizes=is_stated)


def feature_source(frame: DataFrame, stated: str | list[str], schema: Schema, options: ColumnOptions) -> FeatureSource:
    """`stated` is the model's featuresCol."""
    trained, count = schema.columns or (), len(schema.kinds) or schema.features
    if isinstance(stated, str):
        if _holds_vectors(frame, stated, schema) and schema.takes_matrices:
            return _vectors_in(frame, stated, schema, options)
        if len(trained) != count or (schema.takes_matrices and not set(trained) <= set(frame.columns)):
            raise InputError(f"the DataFrame needs a vector or array column {stated!r}. See featuresCol.")
        names = list(trained)
    elif trained and set(trained) <= set(stated):  # in any order, and with those that training left out
        names = list(trained)
    else:
        names = stated
    if missing := [name for name in names if not matches(name, frame.columns)]:
        raise InputError(f"the DataFrame lacks the feature columns {missing}. See featuresCol.")
    if len(names) == 1 and _holds_vectors(frame, names[0], schema) and schema.takes_matrices:
        return _vectors_in(frame, names[0], schema, options)
    if len(names) != count:
        raise InputError(f"featuresCol lists {len(names)} columns, and the model has {count}: {list(trained)}.")
    names = as_spelled(names, frame.columns)
    return _RawColumns(tuple(names), schema, options, carriers=tuple(Carrier.of(frame, name) for name in names))
