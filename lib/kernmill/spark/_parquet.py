"""Parquet files on Hadoop's file systems, read by Spark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.io.readers.tables.parquet import Selection, described_table, file_schema
from kernmill.io.readers.tables.table import Rows, Table, Unreadable, Wanted
from kernmill.io.readers.tables.typed_rows import typed_rows
from kernmill.spark._frames import file_places, from_arrow, numbered_columns, runs
from kernmill.spark._hadoop import HadoopStorage, literal, respelling


def hadoop_parquet_table(
    spark: SparkSession, storage: HadoopStorage, paths: list[str], tasks: int, declared: pa.Schema | None
) -> Table:
    # Spark takes one file's columns for all, and fills those that another lacks with nulls. So unlike files are
    # scanned apart.
    groups: dict[tuple[pa.Field, ...], list[str]] = {}
    schema = declared
    for path, own in zip(paths, storage.look_at_each(paths, partial(file_schema, storage)), strict=True):
        groups.setdefault(tuple(own), []).append(path)
        if schema is None:
            schema = own
    assert schema is not None

    def rows(wanted: Wanted) -> Partitions[Rows | Unreadable]:
        scans = []
        for fields, alike in groups.items():
            try:
                selection = Selection.of(wanted, [field.name for field in fields], declared)
                with _nanoseconds_as_numbers(spark):
                    scans.append(_scan(spark, alike, pa.schema(fields), selection))
            except InputError as error:
                raise InputError(f"{alike[0]}: {error}") from None
            except AnalysisException as error:
                cause = str(error).splitlines()[0]
                raise InputError(f"{alike[0]}: Spark cannot read it ({cause}). Copy it to a local path.") from None
        return reduce(lambda before, after: before.followed_by(after), scans)

    return described_table(paths[0], schema, rows, tasks)


@contextmanager
def _nanoseconds_as_numbers(spark: SparkSession) -> Iterator[None]:
    """Spark otherwise refuses a file with pandas' timestamps. The setting counts when a scan is planned."""
    setting = "spark.sql.legacy.parquet.nanosAsLong"
    before = spark.conf.get(setting, "false")
    spark.conf.set(setting, True)
    try:
        yield
    finally:
        spark.conf.set(setting, before or "false")


def _as_in_file(column: pa.Array, own: pa.DataType) -> pa.Array:
    """Spark gives times in the session's zone, and nanoseconds as numbers."""
    if not pa.types.is_timestamp(own):
        return column
    return column.cast(pa.timestamp(column.type.unit, own.tz) if pa.types.is_timestamp(column.type) else own)


def _scan(
    spark: SparkSession, paths: list[str], schema: pa.Schema, selection: Selection
) -> Partitions[Rows | Unreadable]:
    frame = spark.read.option("recursiveFileLookup", "true").parquet(*map(literal, paths))
    our_spelling = respelling(paths)
    own_types = [schema.field(name).type for name in selection.read]

    def selected(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [_as_in_file(batch.column(place), own) for place, own in enumerate(own_types)]
        return selection.applied(pa.record_batch(columns, selection.read))

    def convert(batches: Iterable[pa.RecordBatch]) -> Iterator[Rows | Unreadable]:
        for (path, start), own in runs(batches):
            yield from typed_rows(our_spelling(path), start, map(selected, own))

    return from_arrow(frame.select(*numbered_columns(frame, selection.read), *file_places()), convert)
