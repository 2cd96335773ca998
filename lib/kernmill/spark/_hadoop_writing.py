"""Files that tasks write to Hadoop. Python workers cannot reach it, so Spark's own writer does it for them."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from typing import TypeVar

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from kernmill.io.storage.base import Storage, unused_name_beside
from kernmill.spark._partitions import SparkPartitions

T = TypeVar("T")

# Spark's text writer puts out a value's bytes and then the line separator. Every Parquet file ends with these.
_ENDING = "PAR1"


def _key(path: str, content: bytes) -> str:
    return "k" + hashlib.sha256(path.encode() + content).hexdigest()[:32]


def write_in_tasks(
    spark: SparkSession, storage: Storage, files: SparkPartitions[tuple[str, bytes | None, T]], title: str | None
) -> list[T]:
    """`Storage.write_each` for Parquet files. Spark's committer keeps one attempt of each task."""
    files = files.cache(title)

    def outline(file: tuple[str, bytes | None, T]) -> tuple[T, tuple[str, str, int] | None]:
        path, content, note = file
        return note, None if content is None else (path, _key(path, content), len(content))

    def as_lines(file: tuple[str, bytes | None, T]) -> list[tuple[str, bytes]]:
        path, content, _ = file
        return [] if content is None else [(_key(path, content), content.removesuffix(_ENDING.encode()))]

    outlines = files.map(outline).collect()
    if wanted := {path: (key, size) for path, key, size in filter(None, (written for _, written in outlines))}:
        staging, lines = unused_name_beside(next(iter(wanted))), files.flat_map(as_lines)
        frame = spark.createDataFrame(lines.rdd, "key string, value binary")
        writer = frame.select("key", F.col("value").cast("string")).write.partitionBy("key")

        def move(path: str) -> None:
            key, size = wanted[path]
            written = [entry for entry in storage.entries(f"{staging}/key={key}") if not entry.is_hidden]
            if [entry.size for entry in written] != [size]:
                raise OSError(f"{path} was not written whole")
            storage.rename(written[0].path, path)

        try:
            with lines.job(None):
                writer.text(staging, compression="none", lineSep=_ENDING)
            list(storage.look_at_each(list(wanted), move))
        finally:
            with suppress(OSError):
                storage.remove(staging)
    return [note for note, _ in outlines]
