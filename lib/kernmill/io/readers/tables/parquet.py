"""Parquet files: what their footers say, and their rows, read by whichever task is given them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import BLOCK_BYTES
from kernmill.data.columns.values import holds_vectors
from kernmill.io.readers.small_files import SMALL_BYTES, Members, in_runs, joined
from kernmill.io.readers.tables.table import (
    FROM_LIBSVM,
    Rows,
    Table,
    Unreadable,
    Wanted,
    as_spelled,
    check_column_count,
    errors_at,
)
from kernmill.io.readers.tables.typed_rows import typed_rows
from kernmill.io.readers.text import AFTER_ALL_PIECES, START_BYTES, other_format, why_unreadable
from kernmill.io.storage.base import Entry, LocalStorage, Storage

_SHARE_BYTES = 64 << 20  # of a file, for one task
_MICROSECONDS = {"coerce_int96_timestamp_unit": "us"}  # as Spark writes them; nanoseconds overflow after 2262
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"


@contextmanager
def _opened(storage: Storage, path: str, is_small: bool = False) -> Iterator[pq.ParquetFile]:
    try:
        with storage.reader(path) as file:
            try:
                if is_small:  # one read, and none of Arrow's threads
                    yield pq.ParquetFile(pa.BufferReader(file.read()), pre_buffer=False, **_MICROSECONDS)
                else:  # by its path, Arrow reads a local file without Python's lock
                    yield pq.ParquetFile(path if isinstance(storage, LocalStorage) else file, **_MICROSECONDS)
            except (pa.ArrowException, OSError) as error:
                file.seek(0)
                raise InputError(_why_not_parquet(file.read(START_BYTES), error)) from None
    except OSError as error:
        raise InputError(why_unreadable(path, error)) from None


def _why_not_parquet(start: bytes, error: Exception) -> str:
    if start.startswith(b"PAR1"):
        cause = str(error).splitlines()[0]
        return f"it is not a whole Parquet file ({cause}). Copy or write it again."
    if start.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):
        return "the file is compressed as a whole, which a Parquet file cannot be. Unpack it."
    return other_format(start, "parquet") or "it is not a Parquet file. If it is text, use --format csv or libsvm."


def _schema_of(file: pq.ParquetFile) -> pa.Schema:
    """Spark's INT96 timestamps are in UTC, and do not say so."""
    schema = file.schema_arrow
    if any(pa.types.is_timestamp(kind) and kind.tz is None for kind in schema.types):
        in_utc = {column.path for column in file.schema if column.physical_type == "INT96"}
        fields = [field.with_type(pa.timestamp("us", "UTC")) if field.name in in_utc else field for field in schema]
        return pa.schema(fields, schema.metadata)
    return schema


def _in_zones(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """With the zones of `_schema_of`."""
    for index, field in enumerate(batch.schema):
        if pa.types.is_timestamp(field.type) and field.type != (kind := schema.field(field.name).type):
            batch = batch.set_column(index, field.name, batch.column(index).cast(kind))
    return batch


def file_schema(storage: Storage, path: str) -> pa.Schema:
    with errors_at(path), _opened(storage, path) as file:
        schema = _schema_of(file)
    check_column_count(path, len(schema))
    return schema


def described_table(place: str, schema: pa.Schema, rows: Callable[[Wanted], Any], respread: int | None) -> Table:
    """With what the first file's footer says of the columns."""
    return Table(
        place,
        schema.names,
        rows,
        respread=respread,
        index_columns=_index_columns(schema),
        vector_columns=tuple(field.name for field in schema if holds_vectors(field.type)),
        is_from_libsvm=FROM_LIBSVM.encode() in (schema.metadata or {}).get(_SPARK_SCHEMA, b""),
    )


def _index_columns(schema: pa.Schema) -> tuple[str, ...]:
    """Those in which pandas keeps its index. A range is only described, and has no column."""
    stated = (schema.pandas_metadata or {}).get("index_columns", [])
    return tuple(name for name in schema.names if name in stated or name.startswith("__index_level_"))


@dataclass(frozen=True)
class Selection:
    """How a file's columns become the wanted ones."""

    read: list[str]  # in the file's spelling
    sources: list[str | pa.DataType]  # for each wanted column: one that is read, or the type of its nulls
    names: list[str]

    @staticmethod
    def of(wanted: Wanted, present: list[str], declared: pa.Schema | None) -> Selection:
        """A column that a Delta table has gained since the file was written is null in it."""
        known = present if declared is None else declared.names
        if problem := wanted.problem(known):
            raise InputError(problem)
        spelled, held = as_spelled(wanted.names, known), set(present)
        sources = [name if declared is None or name in held else declared.field(name).type for name in spelled]
        read = [name for name in dict.fromkeys(spelled) if name in held]
        return Selection(read or present[:1], sources, wanted.names)  # some column must give the number of rows

    def applied(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self.sources == self.names == batch.schema.names:
            return batch
        columns = [batch[name] if isinstance(name, str) else pa.nulls(len(batch), name) for name in self.sources]
        return pa.record_batch(columns, self.names)


@dataclass(frozen=True)
class _Share:
    """One of `count` consecutive runs of a file's row groups."""

    storage: Storage
    path: str
    number: int
    count: int
    is_small: bool

    def rows(self, select: Callable[[tuple[str, ...]], Selection]) -> Iterator[Rows | Unreadable]:
        try:
            with _opened(self.storage, self.path, self.is_small) as file:
                schema = _schema_of(file)
                selection = select(tuple(schema.names))
                batches = (selection.applied(_in_zones(batch, schema)) for batch in self._batches(file, selection.read))
                yield from typed_rows(self.path, self.number, batches)
        except InputError as error:
            yield Unreadable(self.path, (self.number, AFTER_ALL_PIECES), str(error))

    def _batches(self, file: pq.ParquetFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
        metadata, count = file.metadata, file.num_row_groups
        if self.is_small and metadata.num_rows <= 8192:  # one call is quicker, and so few rows cannot unpack to much
            yield from file.read(columns, use_threads=False).to_batches()
        elif groups := list(range(count * self.number // self.count, count * (self.number + 1) // self.count)):
            total_bytes = sum(metadata.row_group(group).total_byte_size for group in range(count))
            batch_rows = min(max(BLOCK_BYTES * metadata.num_rows // max(total_bytes, 1), 64), 65_536)
            yield from file.iter_batches(batch_rows, groups, columns, use_threads=False)


def _read_run(run: list[_Share], wanted: Wanted, declared: pa.Schema | None) -> Iterator[Rows | Unreadable]:
    """Small files whose columns have the same types become one batch."""

    @cache
    def select(present: tuple[str, ...]) -> Selection:
        return Selection.of(wanted, list(present), declared)

    def types_if_sound(rows: Rows | Unreadable) -> pa.Schema | None:
        return rows.batch.schema if isinstance(rows, Rows) and not rows.malformed else None

    def join(files: list[Rows]) -> Rows:
        [batch] = pa.Table.from_batches(rows.batch for rows in files).combine_chunks().to_batches()
        members = Members.of((rows.file for rows in files), [len(rows.batch) for rows in files])
        return Rows(files[0].file, (0, 0), batch, members=members)

    if len(run) == 1:
        return run[0].rows(select)
    return joined(
        (share.rows(select) for share in run), types_if_sound, lambda rows: rows.batch.get_total_buffer_size(), join
    )


def parquet_table(
    engine: Partitions[Any], storage: Storage, files: list[Entry], tasks: int, declared: pa.Schema | None
) -> Table:
    shares, sizes = [], []
    for file in files:
        count = 1 + (file.size or 0) // _SHARE_BYTES
        is_small = file.size is not None and file.size <= SMALL_BYTES
        shares += [_Share(storage, file.path, number, count, is_small) for number in range(count)]
        sizes += [file.size] * count
    runs = in_runs(shares, sizes, tasks)

    def rows(wanted: Wanted) -> Partitions[Rows | Unreadable]:
        return engine.spread(runs, tasks).flat_map(lambda run: _read_run(run, wanted, declared))

    first = file_schema(storage, files[0].path)
    schema = first if declared is None else declared
    respread = tasks if len(shares) < tasks else None
    return described_table(files[0].path, schema, rows, respread)
