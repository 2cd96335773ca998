"""The Spark engines: where paths lead, and how text and Parquet on Hadoop's file systems reach the tasks."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import BLOCK_BYTES
from kernmill.io.engine import Engine
from kernmill.io.readers.tables.parquet import Selection, described_table, file_schema
from kernmill.io.readers.tables.table import Rows, Table, Unreadable, Wanted
from kernmill.io.readers.tables.typed_rows import typed_rows
from kernmill.io.readers.text import (
    AFTER_ALL_PIECES,
    READ_ERRORS,
    Piece,
    TableText,
    TextSource,
    stream_pieces,
    unpacked,
    why_unreadable,
)
from kernmill.io.storage.base import Entry, LocalStorage, Location, is_object_uri, is_remote
from kernmill.spark._frames import frame_table, from_arrow, is_connect, no_items, numbered_columns, runs, split_columns
from kernmill.spark._hadoop import HadoopStorage, default_is_local, has_hadoop_connector, literal, respelling
from kernmill.spark._session import check_executors

T = TypeVar("T")
_DYNAMIC_PARTITION_BYTES, _MOST_DYNAMIC_PARTITIONS = 8 << 20, 1000


class SessionEngine(Engine):
    """What a classic session and one over Spark Connect share."""

    name = "spark"
    writes_parts = True

    def __init__(self, spark: SparkSession) -> None:
        check_executors(spark)
        self.spark, self.tasks = spark, no_items(spark)

    def catalog_table(self, name: str) -> Table:
        try:
            return frame_table(self.spark.table(name), name)
        except AnalysisException as error:
            raise InputError(f"the table {name} cannot be opened: {str(error).splitlines()[0]}") from None


def engine_for(spark: SparkSession) -> SessionEngine:
    return ConnectEngine(spark) if is_connect(spark) else SparkEngine(spark)


class _ClientStorage(LocalStorage):
    """A client's disk, which a server's tasks need not see. Models and predictions therefore pass through it."""

    def read_each(self, paths: list[str], engine: Partitions[Any]) -> Partitions[tuple[str, bytes]]:
        return engine.spread([(path, self.read(path)) for path in paths], max(engine.cores, len(paths) // 16))

    def write_each(self, files: Partitions[tuple[str, bytes | None, T]], title: str | None = None) -> list[T]:
        return self.write_each_here(files, title)


class ConnectEngine(SessionEngine):
    def locate(self, path: str) -> Location:
        found = super().locate(path)
        return Location(_ClientStorage(), found.path) if isinstance(found.storage, LocalStorage) else found


class SparkEngine(SessionEngine):
    def locate(self, path: str) -> Location:
        """A path with no scheme is on Hadoop's default file system, as it is for Spark's own readers."""
        if path.startswith("file:") or (not is_remote(path) and default_is_local(self.spark)):
            return super().locate(path)
        if is_object_uri(path) and not has_hadoop_connector(self.spark, path):
            return super().locate(path)
        try:
            storage = HadoopStorage(self.spark, path)
            return Location(storage, storage.canonical(path))
        except OSError as error:
            raise InputError(f"{error}. Check the URI, and that Spark has this file system's connector.") from None

    def task_count(self, files: list[Entry]) -> int:
        """Under dynamic allocation, the cores at the start say nothing of those to come."""
        is_dynamic = str(self.spark.conf.get("spark.dynamicAllocation.enabled", "false")).lower() == "true"
        by_size = min(sum(file.size or 0 for file in files) // _DYNAMIC_PARTITION_BYTES, _MOST_DYNAMIC_PARTITIONS)
        return max(super().task_count(files), by_size * is_dynamic)

    def text_pieces(
        self, source: Location, files: list[Entry], tasks: int
    ) -> tuple[Partitions[list[TextSource]], bool]:
        if not isinstance(source.storage, HadoopStorage):
            return super().text_pieces(source, files, tasks)
        return self._pieces(source.storage, files), False

    def table_text(self, source: Location, files: list[Entry], tasks: int, wide_encoding: str | None) -> TableText:
        if not isinstance(source.storage, HadoopStorage):
            return super().table_text(source, files, tasks, wide_encoding)
        # A table takes several passes, which must all meet the same pieces.
        pieces = self._pieces(source.storage, files, wide_encoding).cache()
        return TableText(pieces, is_cut=True, respread=tasks)

    def _pieces(
        self, storage: HadoopStorage, files: list[Entry], wide_encoding: str | None = None
    ) -> Partitions[list[TextSource]]:
        by_line, whole = list[str](), list[str]()
        for path in _spark_readable(files):
            hadoop_finds_lines = not (wide_encoding or path.endswith(".xz"))
            (by_line if hadoop_finds_lines else whole).append(path)
        pieces = self.tasks
        if by_line:
            pieces = from_arrow(self._lines(by_line), partial(_joined_lines, respelling(by_line)))
        if whole:
            contents = storage.read_each(whole, self.tasks)
            pieces = pieces.followed_by(contents.flat_map(partial(_pieces_of_content, wide_encoding)))
        return pieces.map(lambda piece: [piece])

    def _lines(self, paths: list[str]) -> DataFrame:
        line = F.concat(F.col("value").cast("binary"), F.lit(b"\n"))
        reader = self.spark.read.option("recursiveFileLookup", "true")
        return reader.text(list(map(literal, paths))).select(line, *split_columns())

    def parquet_table(self, source: Location, files: list[Entry], tasks: int, declared: pa.Schema | None) -> Table:
        if not isinstance(source.storage, HadoopStorage):
            return super().parquet_table(source, files, tasks, declared)
        return _hadoop_parquet_table(self.spark, source.storage, _spark_readable(files), tasks, declared)


def _spark_readable(files: list[Entry]) -> list[str]:
    for file in files:
        if file.is_hidden:
            raise InputError(f"{file.path}: Spark passes over names that start with _ or a dot. Rename the file.")
    return [file.path for file in files]


def _joined_lines(our_spelling: Callable[[str], str], batches: Iterable[pa.RecordBatch]) -> Iterator[Piece]:
    """The lines of each split, joined again into pieces of about BLOCK_BYTES."""
    for (path, start), split in runs(batches):
        file = our_spelling(path)
        number, texts = 0, list[bytes]()
        for batch in split:
            lines = pa.ListArray.from_arrays([0, len(batch)], batch.column(0).cast(pa.binary()))
            texts.append(pc.binary_join(lines, b"")[0].as_py())
            if sum(map(len, texts)) >= BLOCK_BYTES:
                yield Piece(file, (start, number), b"".join(texts))
                number, texts = number + 1, []
        if texts:
            yield Piece(file, (start, number), b"".join(texts))


def _pieces_of_content(wide_encoding: str | None, file: tuple[str, bytes]) -> Iterator[Piece]:
    path, content = file
    try:
        yield from stream_pieces(path, unpacked(path, io.BytesIO(content), wide_encoding))
    except READ_ERRORS as error:
        yield Piece(path, (0, AFTER_ALL_PIECES), failure=why_unreadable(path, error))


def _hadoop_parquet_table(
    spark: SparkSession, storage: HadoopStorage, paths: list[str], tasks: int, declared: pa.Schema | None
) -> Table:
    # Spark takes one file's columns for all, and fills those that another lacks with nulls. So unlike files are
    # scanned apart.
    groups: dict[tuple[pa.Field, ...], list[str]] = {}
    first = declared
    for path, schema in zip(paths, storage.look_at_each(paths, partial(file_schema, storage)), strict=True):
        groups.setdefault(tuple(schema), []).append(path)
        if first is None:
            first = schema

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

    return described_table(paths[0], first, rows, tasks)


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


def _as_in_file(column: pa.Array, in_file: pa.DataType) -> pa.Array:
    """Spark gives times in the session's zone, and nanoseconds as numbers."""
    if not pa.types.is_timestamp(in_file):
        return column
    return column.cast(pa.timestamp(column.type.unit, in_file.tz) if pa.types.is_timestamp(column.type) else in_file)


def _scan(
    spark: SparkSession, paths: list[str], schema: pa.Schema, selection: Selection
) -> Partitions[Rows | Unreadable]:
    frame = spark.read.option("recursiveFileLookup", "true").parquet(*map(literal, paths))
    our_spelling = respelling(paths)
    types = [schema.field(name).type for name in selection.read]

    def selected(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = list(map(_as_in_file, batch.columns, types))
        return selection.applied(pa.record_batch(columns, selection.read))

    def convert(batches: Iterable[pa.RecordBatch]) -> Iterator[Rows | Unreadable]:
        for (path, start), split in runs(batches):
            yield from typed_rows(our_spelling(path), start, map(selected, split))

    return from_arrow(frame.select(*numbered_columns(frame, selection.read), *split_columns()), convert)
