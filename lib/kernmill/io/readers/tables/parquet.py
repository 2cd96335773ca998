"""Parquet files: what their footers say, and their rows, read by whichever task is given them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import BLOCK_BYTES
from kernmill.data.columns.values import holds_vectors
from kernmill.io.readers.messages import START_BYTES, other_format
from kernmill.io.readers.small_files import SMALL_BYTES, Members, in_runs, joined
from kernmill.io.readers.tables.table import (
    FROM_LIBSVM,
    Rows,
    Table,
    Unreadable,
    Wanted,
    as_spelled,
    check_column_count,
)
from kernmill.io.readers.tables.typed_rows import long_fields, plain_batch, typed_rows
from kernmill.io.readers.text import AFTER_ALL_PIECES, why_unreadable
from kernmill.io.storage.base import Entry, Storage
from kernmill.io.storage.local import LocalStorage

_SHARE_BYTES = 64 << 20  # of a file, for one task
_MICROSECONDS = {"coerce_int96_timestamp_unit": "us"}  # as Spark writes them; nanoseconds overflow after 2262
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_WHOLE_ROWS = 8192  # of a small file that is read in one piece


class _Refused(Exception):
    pass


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
                raise _Refused(_why_not_parquet(file.read(START_BYTES), error)) from None
    except OSError as error:
        raise _Refused(why_unreadable(path, error)) from None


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
        fields = [own.with_type(pa.timestamp("us", "UTC")) if own.name in in_utc else own for own in schema]
        return pa.schema(fields, schema.metadata)
    return schema


def _in_zones(rows: Any, schema: pa.Schema) -> Any:
    """A table or a batch, with the zones of `_schema_of`."""
    for place, own in enumerate(rows.schema):
        if pa.types.is_timestamp(own.type) and own.type != (kind := schema.field(own.name).type):
            rows = rows.set_column(place, own.name, rows.column(place).cast(kind))
    return rows


def file_schema(storage: Storage, path: str) -> pa.Schema:
    try:
        with _opened(storage, path) as file:
            schema = _schema_of(file)
    except _Refused as error:
        raise InputError(f"{path}: {error}") from None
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
        vector_columns=tuple(own.name for own in schema if holds_vectors(own.type)),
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
        columns = [batch[own] if isinstance(own, str) else pa.nulls(len(batch), own) for own in self.sources]
        return pa.record_batch(columns, self.names)


@dataclass(frozen=True)
class _WholeFiles:
    """The wanted columns of one small file, or of several with the same schema, as Arrow has read them."""

    paths: list[str]
    selection: Selection
    tables: list[pa.Table]
    nbytes: int

    @staticmethod
    def kind(item: _Item) -> pa.Schema | None:
        """A file that unpacks to a whole block is joined to no other."""
        return item.tables[0].schema if isinstance(item, _WholeFiles) and item.nbytes <= BLOCK_BYTES else None

    @staticmethod
    def size(item: _Item) -> int:
        return item.nbytes if isinstance(item, _WholeFiles) else 0

    @staticmethod
    def join(items: list[_Item]) -> _WholeFiles:
        files = [item for item in items if isinstance(item, _WholeFiles)]
        paths, tables = [own.paths[0] for own in files], [own.tables[0] for own in files]
        return _WholeFiles(paths, files[0].selection, tables, sum(own.nbytes for own in files))

    def rows(self) -> Iterator[Rows | Unreadable]:
        whole = pa.concat_tables(self.tables)
        if len(self.paths) == 1:
            yield from typed_rows(self.paths[0], 0, map(self.selection.applied, whole.to_batches()))
            return
        [batch] = whole.combine_chunks().to_batches()
        batch = plain_batch(self.selection.applied(batch))
        members = Members.of(self.paths, list(map(len, self.tables)))
        yield Rows(self.paths[0], (0, 0), batch, malformed=long_fields(batch), members=members)


def _without_dictionaries(table: pa.Table) -> pa.Table:
    """They would hide a file's real size, and those of many files can outgrow their index type."""
    if any(pa.types.is_dictionary(kind) or pa.types.is_nested(kind) for kind in table.schema.types):
        return pa.Table.from_batches(map(plain_batch, table.to_batches()))
    return table


_Item = Rows | Unreadable | _WholeFiles


@dataclass(frozen=True)
class _Share:
    """One of `count` consecutive runs of a file's row groups."""

    storage: Storage
    path: str
    number: int
    count: int
    is_small: bool

    def items(self, select: Callable[[tuple[str, ...]], Selection]) -> Iterator[_Item]:
        try:
            with _opened(self.storage, self.path, self.is_small) as file:
                schema = _schema_of(file)
                selection = select(tuple(schema.names))
                if self.is_small and 0 < file.metadata.num_rows <= _WHOLE_ROWS:
                    table = _without_dictionaries(_in_zones(file.read(selection.read, use_threads=False), schema))
                    yield _WholeFiles([self.path], selection, [table], table.get_total_buffer_size())
                else:
                    batches = (selection.applied(_in_zones(own, schema)) for own in self._batches(file, selection.read))
                    yield from typed_rows(self.path, self.number, batches)
        except (_Refused, InputError) as error:
            yield Unreadable(self.path, (self.number, AFTER_ALL_PIECES), str(error))

    def _batches(self, file: pq.ParquetFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
        own_groups = np.array_split(np.arange(file.num_row_groups), self.count)[self.number].tolist()
        if not own_groups:
            return
        total_bytes = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        row_bytes = total_bytes / max(file.metadata.num_rows, 1)
        batch_rows = int(np.clip(BLOCK_BYTES / max(row_bytes, 1), 64, 65_536))
        yield from file.iter_batches(batch_rows, own_groups, columns, use_threads=False)


def _read_run(run: list[_Share], wanted: Wanted, declared: pa.Schema | None) -> Iterator[Rows | Unreadable]:
    @cache
    def select(present: tuple[str, ...]) -> Selection:
        return Selection.of(wanted, list(present), declared)

    for item in joined((share.items(select) for share in run), _WholeFiles.kind, _WholeFiles.size, _WholeFiles.join):
        yield from item.rows() if isinstance(item, _WholeFiles) else [item]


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
