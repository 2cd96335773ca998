"""Where the work runs. This is the in-process engine; `kernmill.spark` has the other."""

from __future__ import annotations

import copy
import math
import os
import pickle
import threading
import weakref
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any, TypeVar

from kernmill.core.errors import InputError
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.blocks import BLOCK_BYTES
from kernmill.io.readers.small_files import in_runs
from kernmill.io.readers.tables.table import Table
from kernmill.io.readers.text import Split, TableText, TextSource, splits_of
from kernmill.io.storage.base import Entry, LocalStorage, Location, is_object_uri, is_remote, local_path

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

PARTITION_BYTES = 64 << 20
_MOST_PACKED_BYTES = 32 << 20  # of a compressed table whose text is held while it is read
_FILES_OF_A_TASK, _MOST_TASKS_FOR_FILES = 64, 16  # opening a file takes time, however small it is


class Engine:
    name = "local"
    writes_parts = False  # whether Parquet output is a folder of parts
    piece_bytes = BLOCK_BYTES  # of text that is parsed at once
    min_table_split = 1 << 20  # bytes; cutting a table's text costs a pass, which a small file is not worth
    max_carried_bytes = 256 << 20  # that the driver may hold of records that cross the cuts between Hadoop's pieces

    def __init__(self) -> None:
        self.tasks: Partitions[Any] = LocalPartitions([])  # has no items: it is there to `spread` others

    def for_scoring(self) -> Engine:
        """The engine for reading rows that need not stay in memory."""
        engine = copy.copy(self)
        if isinstance(self.tasks, LocalPartitions):
            engine.tasks = SpooledPartitions([])
        return engine

    def locate(self, path: str) -> Location:
        if is_object_uri(path):
            from kernmill.io.storage.objects import locate_object

            return locate_object(path)
        if is_remote(path):
            raise InputError(
                f"{path} needs Hadoop's file systems, which only a classic Spark session has. "
                "Use --master, copy it to a local path, or for S3 write s3://."
            )
        return Location(LocalStorage(), local_path(path))

    def task_count(self, files: list[Entry]) -> int:
        """In-process it follows the files alone, so that the cores change no block, and with it no sum.

        On a cluster, every core gets equally many partitions, of at most PARTITION_BYTES.
        """
        size, cores = sum(file.size or 0 for file in files), self.tasks.cores
        if isinstance(self.tasks, LocalPartitions):
            return max(1, min(len(files) // _FILES_OF_A_TASK, _MOST_TASKS_FOR_FILES), size // PARTITION_BYTES)
        return cores * (1 + size // (cores * PARTITION_BYTES))

    def text_pieces(
        self, source: Location, files: list[Entry], tasks: int
    ) -> tuple[Partitions[list[TextSource]], bool]:
        """Runs of splits or pieces of the files, and whether they are already in order and spread over the tasks."""
        splits = self._splits(source, files, tasks)
        return self._in_runs(splits, files, tasks), _are_well_spread(splits, tasks)

    def table_text(self, source: Location, files: list[Entry], tasks: int, wide_encoding: str | None) -> TableText:
        """`text_pieces` for a table, whose small files stay whole."""
        splits = self._splits(source, files, tasks, self.min_table_split, wide_encoding)
        if isinstance(self.tasks, LocalPartitions) and _is_one_small_stream(splits, files):
            # It is unpacked once and held, so that every pass has a task for each piece.
            pieces = (
                self.tasks.spread(splits).flat_map(Split.pieces).map(lambda piece: list[TextSource]([piece])).cache()
            )
            return TableText(pieces, is_cut=True, respread=tasks if tasks > 1 else None)
        well_spread = len(splits) >= tasks and _are_well_spread(splits, tasks)
        return TableText(self._in_runs(splits, files, tasks), len(splits) > len(files), None if well_spread else tasks)

    def _splits(
        self, source: Location, files: list[Entry], tasks: int, min_bytes: int = 0, wide_encoding: str | None = None
    ) -> list[Split]:
        size = sum(file.size or 0 for file in files)
        splits_per_task = 1 + size // (tasks * self.piece_bytes)  # the fewest that keep a split within a piece
        split_bytes = max(1, min_bytes, math.ceil(size / (tasks * splits_per_task)))
        splits = []
        for file in files:
            whole = Split(source.storage, file.path, wide_encoding=wide_encoding, piece_bytes=self.piece_bytes)
            stays_whole = min_bytes and (file.size or 0) <= split_bytes
            splits += [whole] if stays_whole else splits_of(whole, file.size, split_bytes)
        return splits

    def _in_runs(self, splits: list[Split], files: list[Entry], tasks: int) -> Partitions[list[TextSource]]:
        cut = {split.path for split in splits if split.start}
        size_of = {file.path: file.size for file in files if file.path not in cut}
        sources: list[TextSource] = list(splits)
        return self.tasks.spread(in_runs(sources, [size_of.get(split.path) for split in splits], tasks), tasks)

    def parquet_table(self, source: Location, files: list[Entry], tasks: int, declared: pa.Schema | None) -> Table:
        """`declared` has a Delta table's columns, some of which its older files may lack."""
        from kernmill.io.readers.tables.parquet import parquet_table

        return parquet_table(self.tasks, source.storage, files, tasks, declared)

    def catalog_table(self, name: str) -> Table:
        raise InputError(f"the table {name} needs Spark's catalog. Use --master or spark-submit.")


def _is_one_small_stream(splits: list[Split], files: list[Entry]) -> bool:
    return len(splits) == 1 and splits[0].is_packed and (files[0].size or math.inf) <= _MOST_PACKED_BYTES


def _are_well_spread(splits: list[Split], tasks: int) -> bool:
    streams = sum(split.end is None for split in splits)
    return streams == 0 or streams >= tasks  # a stream cannot be shared between tasks


class _Spool:
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115  (it lives as long as the cache)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, item: object) -> tuple[int, int]:
        content = pickle.dumps(item, 5)
        with self._lock:
            return self._file.seek(0, os.SEEK_END), self._file.write(content)

    def items_at(self, span: tuple[int, int]) -> list[Any]:
        start, size = span
        with self._lock:
            self._file.seek(start)
            content = self._file.read(size)
        return [pickle.loads(content)]


class SpooledPartitions(LocalPartitions[T]):
    """Their caches go to a temporary file, for rows that are looked at only once or twice."""

    is_spooled, caches_for_free = True, False
    _is_cached = False

    def cache(self, title: str | None = None) -> Partitions[T]:
        if self._expand is None or self._is_cached:
            return self
        spool = _Spool()
        result = SpooledPartitions[T](self.map(spool.put).collect(title), spool.items_at)
        result._is_cached = True
        return result
