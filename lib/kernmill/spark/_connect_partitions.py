"""Partitions over Spark Connect, on public DataFrame calls alone.

The frame has a row for each pickled item. `task` numbers the partitions as the learners see them. Spark may put several
tasks in one of its own partitions and those in any order, but one task's rows stay together and in order.
"""

from __future__ import annotations

import hashlib
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel, cloudpickle
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from kernmill.core.errors import warn
from kernmill.core.partitions import Partitions
from kernmill.spark._jobs import JobPartitions, Position, release_with
from kernmill.spark._tasks import Step, flat_mapping

T = TypeVar("T")
U = TypeVar("U")

LAYOUT = "task int, index int, item binary"
_SPREAD = 3  # of Spark's partitions for each task of a shuffle, since hashed tasks can fall together
_ARTIFACT_FROM = 1 << 19  # bytes; a smaller function travels inside the request


@dataclass
class Server:
    """What is known of a session's server."""

    spark: SparkSession
    can_cache: bool = True
    artifacts: set[str] = field(default_factory=set)

    @staticmethod
    def of(spark: SparkSession) -> Server:
        return vars(spark).setdefault("_kernmill_server", Server(spark))

    @cached_property
    def cores(self) -> int:
        """Spark gives a range one partition for each."""
        partitions = self.spark.range(1 << 16).select(F.spark_partition_id().alias("task"))
        return 1 + partitions.agg(F.max("task")).collect()[0][0]

    def send(self, value: T) -> Callable[[], T]:
        """What gives the value in a task. There is no broadcast, so a large one is a file that the session keeps."""
        payload = cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        if len(payload) < _ARTIFACT_FROM:
            return partial(pickle.loads, payload)
        name = f"kernmill-{hashlib.sha256(payload).hexdigest()[:32]}.pickle"
        if name not in self.artifacts:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, name).write_bytes(payload)
                self.spark.addArtifact(f"{folder}/{name}", file=True)
            self.artifacts.add(name)
        return lambda: _artifact(name)


@lru_cache(2)
def _artifact(name: str) -> Any:
    """A worker keeps the last few with what they have prepared."""
    from pyspark import SparkFiles

    with open(SparkFiles.get(name), "rb") as file:
        return pickle.load(file)


def item_batch(task: int, index: int, item: object) -> pa.RecordBatch:
    numbers = [pa.array([number], pa.int32()) for number in (task, index)]
    return pa.record_batch([*numbers, pa.array([pickle.dumps(item, 5)], pa.binary())], ["task", "index", "item"])


def _items_in(batch: pa.RecordBatch) -> Iterator[tuple[int, Any]]:
    """Each item with its task. With no pickle, the item is the task's number; with an `other` column, it is a pair."""
    for row, task in enumerate(batch["task"].to_pylist()):
        cell = batch["item"][row]
        item = pickle.loads(cell.as_buffer()) if cell.is_valid else task
        yield task, (item, pickle.loads(batch["other"][row].as_buffer())) if "other" in batch.schema.names else item


class ConnectPartitions(JobPartitions[T]):
    """`steps` are yet to be applied to the frame. They run in one Python worker, with nothing pickled between them."""

    def __init__(
        self,
        source: DataFrame,
        tasks: int | None,
        steps: tuple[Step, ...] = (),
        parents: Sequence[ConnectPartitions[Any]] = (),
    ) -> None:
        super().__init__(parents)
        self._source, self._known_tasks, self._steps = source, tasks, steps
        self._server = Server.of(source.sparkSession)
        self._is_cached = False

    @staticmethod
    def numbers(spark: SparkSession, tasks: int) -> ConnectPartitions[int]:
        columns = ["int(id) AS task", "0 AS index", "binary(NULL) AS item"]
        return ConnectPartitions(spark.range(0, tasks, 1, max(tasks, 1)).selectExpr(*columns), tasks)

    @property
    def cores(self) -> int:
        return self._server.cores

    @cached_property
    def frame(self) -> DataFrame:
        return self._addressed(lambda task, items: ((task, item) for item in items)) if self._steps else self._source

    def _addressed(self, address: Step) -> DataFrame:
        """The frame after the steps. `address` gives each of a task's items the task that it goes to."""
        steps = (*self._steps, address)

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for task, rows in groupby((row for batch in batches for row in _items_in(batch)), itemgetter(0)):
                items: Iterable[Any] = map(itemgetter(1), rows)
                for step in steps:
                    items = step(task, items)
                for index, (target, item) in enumerate(items):
                    yield item_batch(target, index, item)

        return self._source.mapInArrow(run, LAYOUT)

    def _numbers(self, tasks: int) -> ConnectPartitions[int]:
        return self.numbers(self._server.spark, tasks)

    def _task_count(self) -> int:
        """Only a job can tell how many partitions a user's frame has."""
        if self._known_tasks is None and self._steps and self._parents:  # it has its parent's source
            self._known_tasks = self._parents[0]._task_count()
        elif self._known_tasks is None:
            with self.job(None):
                self._known_tasks = 1 + (self._source.agg(F.max("task")).collect()[0][0] or 0)
        return self._known_tasks

    def _then(self, step: Step) -> ConnectPartitions[Any]:
        return ConnectPartitions(self._source, self._known_tasks, (*self._steps, step), [self])

    def _shuffled(self, address: Step, tasks: int) -> ConnectPartitions[Any]:
        partitions = 1 if tasks == 1 else tasks * _SPREAD
        frame = self._addressed(address).repartition(partitions, "task").sortWithinPartitions("task")
        return ConnectPartitions(frame, tasks, (), [self])

    def _union(self, other: ConnectPartitions[T]) -> ConnectPartitions[T]:
        before = self._task_count()
        later = other.frame.withColumn("task", F.col("task") + before)
        return ConnectPartitions(self.frame.union(later), before + other._task_count(), (), [self, other])

    def _pairs(self, others: ConnectPartitions[Any], shares: int) -> ConnectPartitions[tuple[T, Any]]:
        # Spark streams the left side and holds the right. Without the hint it may gather either on its driver.
        left = others.frame.coalesce(shares).select(F.col("item").alias("other"))
        pairs = left.crossJoin(self.frame.select("item").hint("shuffle_replicate_nl"))
        return ConnectPartitions(pairs.withColumn("task", F.spark_partition_id()), None, (), [self, others])

    def _fetch(self, span: tuple[Position, Position] | None = None) -> list[Any]:
        frame = self.frame
        if span:
            first, last = (task * 2**32 + index for task, index in span)
            in_tasks = F.col("task").between(span[0][0], span[1][0])  # so that the others are not read
            frame = frame.where(in_tasks & (F.col("task").cast("long") * 2**32 + F.col("index")).between(first, last))
        table = frame.toArrow()
        order = np.lexsort((table["index"].to_numpy(), table["task"].to_numpy()))
        return [pickle.loads(table["item"][row].as_buffer()) for row in order.tolist()]

    def flat_map(self, function: Callable[[T], Iterable[U]]) -> ConnectPartitions[U]:
        return self._then(flat_mapping(self._server.send(function)))

    def cache(self, title: str | None = None) -> ConnectPartitions[T]:
        """Where the server has no cache, the items are worked out again for each pass."""
        if self._is_cached or not self._server.can_cache:
            return self
        try:
            frame = self._then(lambda _, items: items).frame.persist(StorageLevel.DISK_ONLY)
        except PySparkException as error:
            self._server.can_cache = False
            cause = str(error).splitlines()[0]
            warn(f"this Spark server keeps no cache ({cause}), so every pass reads the data again, which is slower.")
            return self
        result = ConnectPartitions[T](frame, self._known_tasks, (), [self])
        result._is_cached, result._title = True, title
        release_with(result, frame.unpersist)
        return result

    def succeeding(self, earlier: Partitions[T]) -> Partitions[T]:
        """A chain would be sent with every request, and without a cache be worked out again for each."""
        return earlier
