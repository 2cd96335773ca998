"""The Spark engine: where paths lead, and how text reaches the tasks."""

from __future__ import annotations

import io
import lzma
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from kernmill.core.blocks import BLOCK_BYTES
from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.io.engine import Engine
from kernmill.io.storage import Entry, Location, is_remote
from kernmill.io.text import READ_ERRORS, Piece, stream_pieces, why_unreadable
from kernmill.spark.hadoop import HadoopStorage, default_is_local, literal
from kernmill.spark.partitions import SparkPartitions
from kernmill.spark.session import check_executors
from kernmill.spark.tasks import in_task


def from_arrow(frame: DataFrame, convert: Callable[[Iterable[Any]], Iterable[Any]]) -> Partitions[Any]:
    """The objects that `convert` makes of each partition's Arrow batches."""

    def pack(batches: Iterable[Any]) -> Iterator[Any]:
        import pyarrow as pa

        with in_task():
            for item in convert(batches):
                yield pa.record_batch([pa.array([pickle.dumps(item, 5)], pa.binary())], ["item"])

    return SparkPartitions(frame.mapInArrow(pack, "item binary").rdd.map(lambda row: pickle.loads(row[0])))


class SparkEngine(Engine):
    name = "spark"
    writes_parts = True

    def __init__(self, spark: SparkSession) -> None:
        check_executors(spark.sparkContext)
        self.spark = spark
        self.tasks = SparkPartitions.on(spark.sparkContext)

    def locate(self, path: str) -> Location:
        """A path with no scheme is on Hadoop's default file system, as it is for Spark's own readers."""
        if path.startswith("file:") or (not is_remote(path) and default_is_local(self.spark)):
            return super().locate(path)
        try:
            storage = HadoopStorage(self.spark, path)
            return Location(storage, storage.canonical(path))
        except OSError as error:
            raise InputError(f"{error}. Check the URI, and that Spark has this file system's connector.") from None

    def text_pieces(self, source: Location, files: list[Entry], tasks: int) -> tuple[Partitions[Any], bool]:
        if not isinstance(source.storage, HadoopStorage):
            return super().text_pieces(source, files, tasks)
        pieces = self.tasks
        if lines := [literal(path) for path in spark_readable(files) if not path.endswith(".xz")]:
            pieces = from_arrow(self._lines(lines), _joined_lines)
        if archives := [file.path for file in files if file.path.endswith(".xz")]:  # Hadoop would read them as text
            pieces = pieces.followed_by(source.storage.read_each(archives, self.tasks).flat_map(_unpacked))
        return pieces, False

    def _lines(self, paths: list[str]) -> DataFrame:
        line = F.concat(F.col("value").cast("binary"), F.lit(b"\n"))
        place = F.col("_metadata.file_path"), F.col("_metadata.file_block_start")
        return self.spark.read.option("recursiveFileLookup", "true").text(paths).select(line, *place)


def spark_readable(files: list[Entry]) -> list[str]:
    for file in files:
        if file.is_hidden:
            raise InputError(f"{file.path}: Spark passes over names that start with _ or a dot. Rename the file.")
    return [file.path for file in files]


def runs(batch: Any) -> Iterator[tuple[str, int, Any]]:
    """A batch whose last two columns are the file and the split's start, cut where those change."""
    import pyarrow.compute as pc

    files, starts = batch.columns[-2:]
    changes = pc.or_(pc.not_equal(files[1:], files[:-1]), pc.not_equal(starts[1:], starts[:-1]))
    bounds = [0, *(change + 1 for change in pc.indices_nonzero(changes).to_pylist()), len(batch)] if len(batch) else []
    for first, last in zip(bounds, bounds[1:], strict=False):  # noqa: RUF007
        yield unquote(files[first].as_py()), starts[first].as_py(), batch.slice(first, last - first)


def _joined_lines(batches: Iterable[Any]) -> Iterator[Piece]:
    import pyarrow as pa
    import pyarrow.compute as pc

    split, number, texts = ("", 0), 0, list[bytes]()
    for file, start, run in (run for batch in batches for run in runs(batch)):
        if texts and (split != (file, start) or sum(map(len, texts)) >= BLOCK_BYTES):
            yield Piece(split[0], (split[1], number), b"".join(texts))
            number, texts = number + 1 if split == (file, start) else 0, []
        split = file, start
        lines = pa.ListArray.from_arrays([0, len(run)], run.column(0).cast(pa.binary()))
        texts.append(pc.binary_join(lines, b"")[0].as_py())
    if texts:
        yield Piece(split[0], (split[1], number), b"".join(texts))


def _unpacked(file: tuple[str, bytes]) -> Iterator[Piece]:
    try:
        yield from stream_pieces(file[0], lzma.open(io.BytesIO(file[1])))  # noqa: SIM115
    except READ_ERRORS as error:
        yield Piece(file[0], (0, 2**62), failure=why_unreadable(file[0], error))
