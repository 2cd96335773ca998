"""Between DataFrames and Partitions, through Arrow."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StructType, UserDefinedType

from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.io.readers.tables.table import (
    FROM_LIBSVM,
    Rows,
    Table,
    Unreadable,
    Wanted,
    as_spelled,
    check_column_count,
)
from kernmill.spark._connect_partitions import LAYOUT, ConnectPartitions, item_batch
from kernmill.spark._partitions import SparkPartitions
from kernmill.spark._tasks import Refusal, accepted, in_task

T = TypeVar("T")


def is_connect(thing: DataFrame | SparkSession) -> bool:
    return ".connect" in type(thing).__module__


def no_items(spark: SparkSession) -> Partitions[Any]:
    """It is there to `spread` others."""
    return ConnectPartitions.numbers(spark, 0) if is_connect(spark) else SparkPartitions.on(spark.sparkContext)


def quoted_column(name: str) -> Column:
    """By its literal name, dots and all."""
    return F.col("`" + name.replace("`", "``") + "`")


def column(frame: DataFrame, name: str) -> Column:
    """An ML vector as the struct that it is stored as."""
    is_vector = isinstance(frame.schema[name].dataType, UserDefinedType)
    return F.unwrap_udt(quoted_column(name)) if is_vector else quoted_column(name)


def from_arrow(
    frame: DataFrame,
    convert: Callable[[Iterable[pa.RecordBatch]], Iterable[T | Refusal]],
    numbered: Callable[[int, T], T] = lambda partition, item: item,
) -> Partitions[T]:
    """The objects that `convert` makes of each partition's Arrow batches. `numbered` then tells each its partition."""

    def pack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with in_task():
            for index, item in enumerate(convert(batches)):
                yield item_batch(0, index, item)

    # The task's own number shifts if Spark recomputes it inside a union. And asked of `frame` itself, the partition is
    # 0 for all the rows of a local table.
    packed = frame.mapInArrow(pack, LAYOUT).withColumn("task", F.spark_partition_id())
    if is_connect(frame):
        return ConnectPartitions(packed, None, (lambda task, items: (numbered(task, item) for item in items),))
    return SparkPartitions(packed.rdd.map(lambda row: numbered(row["task"], pickle.loads(row["item"]))))


def to_frame(spark: SparkSession, tables: Partitions[pa.Table], schema: StructType) -> DataFrame:
    """Arrow tables as a lazy DataFrame. They must not rest on a broadcast, which would go when they do."""

    def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pyspark.sql.pandas.types import to_arrow_schema

        for batch in batches:
            for item in batch["item"].to_pylist():
                table = accepted(pickle.loads(item))
                yield from table.cast(to_arrow_schema(schema)).to_batches()

    if isinstance(tables, LocalPartitions):  # from a model that the driver holds
        tables = no_items(spark).spread(tables.collect(), 1)
    if isinstance(tables, ConnectPartitions):
        return tables.frame.mapInArrow(unpack, schema)
    assert isinstance(tables, SparkPartitions)
    packed = tables.rdd.map(lambda table: (pickle.dumps(table, 5),))
    return spark.createDataFrame(packed, "item binary").mapInArrow(unpack, schema)


def split_columns() -> list[Column]:
    return [F.col("_metadata.file_path"), F.col("_metadata.file_block_start")]


def runs(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[tuple[str, int], Iterator[pa.RecordBatch]]]:
    """Batches that end with the `split_columns` columns, as (file, start of the split) and that split's batches."""

    def cut(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Spark may put rows of several splits in one batch."""
        files, starts = batch.columns[-2:]
        changes = pc.or_(pc.not_equal(files[1:], files[:-1]), pc.not_equal(starts[1:], starts[:-1]))
        bounds = [0, *(change + 1 for change in pc.indices_nonzero(changes).to_pylist()), len(batch)]
        return (batch.slice(first, last - first) for first, last in pairwise(bounds))

    def split_of(run: pa.RecordBatch) -> tuple[str, int]:
        files, starts = run.columns[-2:]
        return unquote(files[0].as_py()), starts[0].as_py()

    return groupby((run for batch in batches if len(batch) for run in cut(batch)), split_of)


def frame_table(frame: DataFrame, name: str) -> Table:
    """A DataFrame or a catalog table, whose rows come in the order of its partitions."""
    check_column_count(name, len(frame.columns))

    def rows(wanted: Wanted) -> Partitions[Rows | Unreadable]:
        names = wanted.names

        def convert(batches: Iterable[pa.RecordBatch]) -> Iterator[Rows | Unreadable]:
            from kernmill.io.readers.tables.typed_rows import typed_rows

            return typed_rows(name, 0, (batch.rename_columns(names) for batch in batches))

        def numbered(partition: int, item: Rows | Unreadable) -> Rows | Unreadable:
            return replace(item, order=(partition, item.order[1]))

        return from_arrow(frame.select(*numbered_columns(frame, as_spelled(names, frame.columns))), convert, numbered)

    vectors = [field for field in frame.schema if isinstance(field.dataType, ArrayType | UserDefinedType)]
    is_from_libsvm = any(FROM_LIBSVM in field.metadata for field in vectors)
    vector_columns = tuple(field.name for field in vectors)
    return Table(name, frame.columns, rows, vector_columns=vector_columns, is_from_libsvm=is_from_libsvm)


def numbered_columns(frame: DataFrame, names: list[str]) -> list[Column]:
    """mapInArrow cannot take a name with a dot, so the columns travel under numbers."""
    return [column(frame, name).alias(f"_{index}") for index, name in enumerate(names)]
