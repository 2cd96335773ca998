"""Structured Streaming's batches, handed to the calling thread one at a time."""

from __future__ import annotations

import queue
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass

from pyspark.sql import DataFrame

from kernmill.core.errors import InputError
from kernmill.io.engine import Engine
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.formats import read_files
from kernmill.io.readers.listing import Listing, list_files
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.storage.base import LocalStorage, Location
from kernmill.io.storage.objects import ObjectStorage
from kernmill.spark._engine import SparkEngine
from kernmill.spark._hadoop import literal
from kernmill.spark._jobs import Py4JError
from kernmill.workflows.watched_folder import WatchedFolder

_FILE_SCHEMA = "path string, modificationTime timestamp, length long, content binary"


@dataclass(frozen=True)
class Batch:
    """`stream_id` is the checkpoint's own, and stays the same across restarts."""

    stream_id: str
    number: int
    read: Callable[[Expectation], Dataset]


def _uri(location: Location) -> str:
    if isinstance(location.storage, ObjectStorage):
        raise InputError(
            f"Spark itself keeps a stream's folder and checkpoint, and has no connector for {location}. "
            "Add Hadoop's, and for S3 write s3a://."
        )
    return ("file:" if isinstance(location.storage, LocalStorage) else "") + location.path


def _new_files(engine: SparkEngine, folder: Location, per_batch: int | None) -> DataFrame:
    """Spark only tracks which files are new. They are then read like any other input, with the same checks."""
    # Spark would otherwise pass over a file that arrives with a date more than a week before the newest.
    options = {"recursiveFileLookup": "true", "maxFileAge": "36500d"}
    if per_batch:
        options["maxFilesPerTrigger"] = str(per_batch)
    reader = engine.spark.readStream.format("binaryFile").schema(_FILE_SCHEMA).options(**options)
    return reader.load(literal(_uri(folder))).select("path")


def batches(
    engine: Engine,
    source: str,
    options: ReadOptions,
    checkpoint: Location,
    interval: float | None,
    per_batch: int | None,
) -> Generator[Batch, None, None]:
    """A batch is committed to the checkpoint when the next is asked for. With no interval, stops at the end."""
    if not isinstance(engine, SparkEngine):
        raise InputError("kernmill stream needs a classic Spark session. Use --master or spark-submit, not --remote.")
    # Spark's thread puts a batch's number and paths in `arrivals`, and waits to hear in `verdicts` if it was finished.
    arrivals: queue.Queue[tuple[int, list[str]]] = queue.Queue()
    verdicts: queue.Queue[bool] = queue.Queue()

    def hand_over(frame: DataFrame, number: int) -> None:
        arrivals.put((number, sorted(row["path"] for row in frame.collect())))
        if not verdicts.get():
            raise InterruptedError("the batch was not finished, and will come again after a restart")

    def reader(number: int, paths: list[str]) -> Callable[[Expectation], Dataset]:
        def read(expected: Expectation) -> Dataset:
            files = [file for path in paths for file in list_files(engine.locate(path)).files]
            watched.note_reading(number, files)
            return read_files(engine, Listing(folder, files), options, expected)

        return read

    folder, state = engine.locate(source), _uri(checkpoint)
    watched = WatchedFolder(folder, checkpoint)
    watched.check()
    checked = time.monotonic()
    writer = _new_files(engine, folder, per_batch).writeStream.foreachBatch(hand_over)
    if interval:
        writer = writer.trigger(processingTime=f"{int(interval * 1000)} milliseconds")
    else:
        writer = writer.trigger(availableNow=True)
    query = writer.option("checkpointLocation", state).start()
    try:
        while query.isActive:
            try:
                arrived = arrivals.get(timeout=0.1)
            except queue.Empty:
                arrived = None
            if interval and (arrived or time.monotonic() > checked + interval):
                watched.check()
                checked = time.monotonic()
            if arrived:
                number, paths = arrived
                yield Batch(str(query.id), number, reader(number, paths))
                watched.last_finished = number
                verdicts.put(True)
        query.awaitTermination()  # raises what stopped it
        watched.check()
    finally:
        with suppress(Py4JError, OSError):
            if query.isActive:
                engine.spark.sparkContext.setLogLevel("OFF")  # or Spark prints the interruption as a long trace
            verdicts.put(False)
            query.stop()
