"""Partitions on a classic Spark session: an RDD, with a broadcast for each large function."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pyspark import StorageLevel, cloudpickle

from kernmill.core import progress
from kernmill.core.partitions import Partitions
from kernmill.spark._jobs import JobPartitions, Position, release_with
from kernmill.spark._tasks import Step, flat_mapping, promptly

if TYPE_CHECKING:  # pyspark-client lacks them
    from pyspark import RDD, SparkContext

T = TypeVar("T")
U = TypeVar("U")

BROADCAST_FROM = 1 << 17  # bytes; a smaller function travels inside each task


class _Pickled:
    """Unpickles as the object itself, so that a worker keeps a broadcast function with what it has prepared."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[bytes]]:
        return pickle.loads, (self._payload,)


class SparkPartitions(JobPartitions[T]):
    def __init__(self, rdd: RDD[Any], parents: Sequence[SparkPartitions[Any]] = ()) -> None:
        super().__init__(parents)
        self.rdd = rdd

    @staticmethod
    def on(context: SparkContext) -> SparkPartitions[Any]:
        return SparkPartitions(context.emptyRDD())

    @property
    def cores(self) -> int:
        return self.rdd.context.defaultParallelism

    def _numbers(self, tasks: int) -> SparkPartitions[int]:
        # Spark's own range would wait for the end of its empty input before `promptly` could hasten that.
        return SparkPartitions(self.rdd.context.parallelize([], tasks))._then(lambda task, nothing: [*nothing, task])

    def _task_count(self) -> int:
        return self.rdd.getNumPartitions()

    def _then(self, step: Step) -> SparkPartitions[Any]:
        return SparkPartitions(self.rdd.mapPartitionsWithIndex(partial(promptly, step)), [self])

    def _shuffled(self, address: Step, tasks: int) -> SparkPartitions[Any]:
        return SparkPartitions(self._then(address).rdd.partitionBy(tasks, int).values(), [self])

    def _union(self, other: SparkPartitions[T]) -> SparkPartitions[T]:
        return SparkPartitions(self.rdd.union(other.rdd), [self, other])

    def _pairs(self, others: SparkPartitions[Any], shares: int) -> SparkPartitions[tuple[T, Any]]:
        # Spark reads the right side once for each item on the left, where a partition has only one.
        return SparkPartitions(self.rdd.cartesian(others.rdd.coalesce(shares)), [self, others])

    def _fetch(self, span: tuple[Position, Position] | None = None) -> list[Any]:
        if span is None:
            return self.rdd.collect()
        first, last = span

        def in_span(task: int, items: Iterable[Any]) -> Iterator[Any]:
            return (item for index, item in enumerate(items) if first <= (task, index) <= last)

        return self.rdd.context.runJob(self._then(in_span).rdd, iter, list(range(first[0], last[0] + 1)))

    def flat_map(self, function: Callable[[T], Iterable[U]]) -> SparkPartitions[U]:
        payload = cloudpickle.dumps(function, pickle.HIGHEST_PROTOCOL)
        if len(payload) < BROADCAST_FROM:
            return self._then(flat_mapping(partial(pickle.loads, payload)))
        broadcast: Any = self.rdd.context.broadcast(_Pickled(payload))
        result = self._then(flat_mapping(lambda: broadcast.value))
        release_with(result, broadcast.destroy)
        return result

    def cache(self, title: str | None = None) -> SparkPartitions[T]:
        if self.rdd.is_cached:
            return self
        # The system's page cache holds these files where there is room. In the heap, Spark's 1 MiB chunks take twice
        # their size under Java's default collector, and a full cache then exhausts a small executor.
        result = SparkPartitions[T](self._then(lambda _, items: items).rdd.persist(StorageLevel.DISK_ONLY), [self])
        result._title = title
        release_with(result, result.rdd.unpersist)
        return result

    def succeeding(self, earlier: Partitions[T]) -> Partitions[T]:
        assert isinstance(earlier, SparkPartitions)
        earlier.rdd.unpersist()  # its broadcasts stay, for a lost partition
        return self

    @contextmanager
    def _reporting(self, advance: progress.Advance) -> Iterator[None]:
        finished, tracker = threading.Event(), self.rdd.context.statusTracker()

        def watch() -> None:
            while not finished.wait(0.2):
                if stages := list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))):
                    advance(sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages))

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
