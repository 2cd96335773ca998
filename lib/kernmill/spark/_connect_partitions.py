"""Partitions over Spark Connect, on public DataFrame calls alone.

The frame has a row for each pickled item. `task` numbers the partitions as the learners see them. Spark may put several
tasks in one of its own partitions and those in any order, but one task's rows stay together and in order.
"""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.storagelevel import StorageLevel

from kernmill.core import progress
from kernmill.core.errors import warn
from kernmill.core.partitions import Meet, Partitions
from kernmill.spark._artifacts import Uploaded
from kernmill.spark._jobs import FAN_IN, plain_errors, release_unused, release_with, spans
from kernmill.spark._tasks import accepted, flat_mapping, gathered, keyed_for, merged, merged_by_key, task_of_key

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")

Step = Callable[[int, Iterable[Any]], Iterable[Any]]  # over one task's number and items
LAYOUT = "task int, place int, item binary"
_SPREAD = 3  # of Spark's partitions for each task of a shuffle, since hashed tasks can fall together


def item_batch(task: int, place: int, item: object) -> pa.RecordBatch:
    numbers = [pa.array([number], pa.int32()) for number in (task, place)]
    return pa.record_batch([*numbers, pa.array([pickle.dumps(item, 5)], pa.binary())], ["task", "place", "item"])


def _tasks_in(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Iterator[Any]]]:
    rows = (row for batch in batches for row in zip(batch["task"].to_pylist(), batch["item"], strict=True))
    for task, own in groupby(rows, itemgetter(0)):
        # A frame that only starts tasks has their numbers as its items.
        yield task, (pickle.loads(item.as_buffer()) if item.is_valid else task for _, item in own)


@dataclass
class Session:
    """What is known of a server."""

    spark: SparkSession
    can_cache: bool = True

    @staticmethod
    def of(spark: SparkSession) -> Session:
        return vars(spark).setdefault("_kernmill_session", Session(spark))

    @cached_property
    def cores(self) -> int:
        """Spark gives a range one partition for each."""
        return (
            1 + self.spark.range(1 << 16).select(F.spark_partition_id().alias("own")).agg(F.max("own")).collect()[0][0]
        )


class ConnectPartitions(Partitions[T]):
    """`steps` are yet to be applied to the frame. They run in one Python worker, with nothing pickled between them."""

    def __init__(
        self,
        source: DataFrame,
        tasks: int | None,
        steps: tuple[Step, ...] = (),
        parents: Sequence[ConnectPartitions[Any]] = (),
    ) -> None:
        self._source, self._known_tasks, self._steps = source, tasks, steps
        self._parents = parents  # their caches must live as long as these may be computed
        self._session = Session.of(source.sparkSession)
        self._is_cached = False
        self._title: str | None = None  # of a cache that the next job will fill

    @staticmethod
    def numbers(spark: SparkSession, tasks: int) -> ConnectPartitions[int]:
        """Each task has its own number as its one item."""
        columns = ["int(id) AS task", "0 AS place", "binary(NULL) AS item"]
        return ConnectPartitions(spark.range(0, tasks, 1, max(tasks, 1)).selectExpr(*columns), tasks)

    @property
    def cores(self) -> int:
        return self._session.cores

    def _tasks(self) -> int:
        """Only a job can tell how many partitions a user's frame has."""
        if self._known_tasks is None and self._parents and self._parents[0]._source is self._source:
            self._known_tasks = self._parents[0]._tasks()
        elif self._known_tasks is None:
            with self.job(None):
                self._known_tasks = 1 + (self._source.agg(F.max("task")).collect()[0][0] or 0)
        return self._known_tasks

    def _then(self, step: Callable[[Iterable[Any]], Iterable[Any]]) -> ConnectPartitions[Any]:
        return ConnectPartitions(self._source, self._known_tasks, (*self._steps, lambda _, items: step(items)), [self])

    def _addressed(self, address: Callable[[int, Iterable[Any]], Iterable[tuple[int, Any]]]) -> DataFrame:
        """The frame after the steps. `address` gives each of a task's items the task that it goes to."""
        steps = self._steps

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for task, arrived in _tasks_in(batches):
                items: Iterable[Any] = arrived
                for step in steps:
                    items = step(task, items)
                for place, (target, item) in enumerate(address(task, items)):
                    yield item_batch(target, place, item)

        return self._source.mapInArrow(run, LAYOUT)

    @cached_property
    def frame(self) -> DataFrame:
        return self._addressed(lambda task, items: ((task, item) for item in items)) if self._steps else self._source

    def _shuffled(
        self, address: Callable[[int, Iterable[Any]], Iterable[tuple[int, Any]]], tasks: int
    ) -> ConnectPartitions[Any]:
        partitions = 1 if tasks == 1 else tasks * _SPREAD
        frame = self._addressed(address).repartition(partitions, "task").sortWithinPartitions("task")
        return ConnectPartitions(frame, tasks, (), [self])

    def flat_map(self, function: Callable[[T], Iterable[U]]) -> ConnectPartitions[U]:
        return self._then(flat_mapping(Uploaded(self._session.spark, function)))

    def collect(self, title: str | None = None) -> list[T]:
        with self.job(title):
            return list(map(accepted, _items(self.frame)))

    def fold(self, merge: Callable[[T, T], T], title: str | None = None) -> T | None:
        # Each task merges its items, then each FAN_IN neighbours merge theirs, until the client can take the rest.
        def to_neighbours(task: int, items: Iterable[Any]) -> list[tuple[int, Any]]:
            return [(task // FAN_IN, (task, item)) for item in items]

        def merge_in_order(numbered: Iterable[tuple[int, Any]]) -> list[Any]:
            return merged((item for _, item in sorted(numbered, key=itemgetter(0))), merge)

        partial = self._then(lambda items: merged(items, merge))
        while (count := partial._tasks()) > FAN_IN:
            partial = partial._shuffled(to_neighbours, math.ceil(count / FAN_IN))._then(merge_in_order)
        with self.job(title):
            results = merged(_items(partial.frame), merge)
        return accepted(results[0]) if results else None

    def group(
        self: ConnectPartitions[tuple[int, U]], keys: int, tasks: int | None = None
    ) -> Partitions[tuple[int, list[U]]]:
        count = min(keys, tasks or keys)
        keyed, task_of = keyed_for(count), task_of_key(keys, count)

        def address(_: int, items: Iterable[Any]) -> Iterator[tuple[int, Any]]:
            return ((task_of(pair[0]), pair) for item in items for pair in keyed(item))

        return self._shuffled(address, count)._then(gathered)

    def _met(
        self: ConnectPartitions[tuple[int, U]],
        others: Partitions[Any],
        shares: int,
        meet: Meet,
        merge: Callable[[V, V], V],
    ) -> Partitions[tuple[int, tuple[int, V]]]:
        assert isinstance(others, ConnectPartitions)
        # Spark streams the left side and holds the right. Without the hint it may gather either on its driver.
        left = others.frame.coalesce(shares).select(F.col("item").alias("other"))
        pairs = left.crossJoin(self.frame.select("item").hint("shuffle_replicate_nl"))
        meeting = flat_mapping(Uploaded[list[Any], Any](self._session.spark, lambda pair: [meet(*pair)]))

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            cells = (row for batch in batches for row in zip(batch["item"], batch["other"], strict=True))
            results = meeting([pickle.loads(cell.as_buffer()) for cell in row] for row in cells)
            task = TaskContext.get().partitionId()  # type: ignore[union-attr]
            for place, item in enumerate(merged_by_key(task, results, merge)):
                yield item_batch(task, place, item)

        return ConnectPartitions(pairs.mapInArrow(run, LAYOUT), None, (), [self, others])

    def cache(self, title: str | None = None) -> ConnectPartitions[T]:
        """Where the server has no cache, the items are worked out again for each pass."""
        if self._is_cached or not self._session.can_cache:
            return self
        try:
            frame = self._then(iter).frame.persist(StorageLevel.DISK_ONLY)
        except PySparkException as error:
            self._session.can_cache = False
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

    def stream(self, title: str | None = None) -> Iterator[T]:
        """First the items' sizes, and then the items in batches of bounded size."""
        cached = self.cache()
        frame = cached.frame if cached._is_cached else cached._then(iter).frame
        with cached.job(title):
            outline = sorted(map(tuple, frame.select("task", "place", F.length("item")).collect()))
        position = F.col("task").cast("long") * 2**32 + F.col("place")
        for start, stop in spans([size for *_, size in outline], 0):
            (first_task, first_place, _), (last_task, last_place, _) = outline[start], outline[stop - 1]
            in_tasks = F.col("task").between(first_task, last_task)  # so that the others are not read
            in_span = position.between(first_task * 2**32 + first_place, last_task * 2**32 + last_place)
            with plain_errors():
                items = _items(frame.where(in_tasks & in_span))
            yield from map(accepted, items)

    def spread(self, items: Sequence[U], tasks: int | None = None) -> Partitions[U]:
        listed, count = list(items), max(1, min(tasks or len(items), len(items)))

        def share(task: int) -> list[U]:
            return listed[task * len(listed) // count : (task + 1) * len(listed) // count]

        return ConnectPartitions.numbers(self._session.spark, count).flat_map(share)

    def followed_by(self, other: Partitions[T]) -> Partitions[T]:
        if not isinstance(other, ConnectPartitions):  # a model that was unpickled, or read on the client
            return self.followed_by(self.spread(other.collect(), self.cores))
        before = self._tasks()
        later = other.frame.withColumn("task", F.col("task") + before)
        return ConnectPartitions(self.frame.union(later), before + other._tasks(), (), [self, other])

    def _pending_title(self) -> str | None:
        titles = [self._title, *(parent._pending_title() for parent in self._parents)]
        self._title = None
        return next(filter(None, titles), None)

    @contextmanager
    def job(self, title: str | None) -> Iterator[None]:
        release_unused()
        title = title or self._pending_title()
        with progress.listener(title).step(title or ""), plain_errors():
            yield


def _items(frame: DataFrame) -> list[Any]:
    table = frame.toArrow()
    order = np.lexsort((table["place"].to_numpy(), table["task"].to_numpy()))
    return [pickle.loads(table["item"][row].as_buffer()) for row in order.tolist()]
