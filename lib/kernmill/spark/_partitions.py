"""Partitions on Spark: a broadcast and mapPartitions over a cached RDD, and one shuffle for groups."""

from __future__ import annotations

import math
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

from pyspark import StorageLevel

from kernmill.core import progress
from kernmill.core.partitions import Meet, Partitions
from kernmill.spark._jobs import FAN_IN, STREAM_BYTES, plain_errors, release_unused, release_with, spans
from kernmill.spark._tasks import (
    Broadcasted,
    Refusal,
    accepted,
    flat_mapping,
    gathered,
    keyed_for,
    merged,
    merged_by_key,
    task_of_key,
)

if TYPE_CHECKING:  # pyspark-client lacks them
    from pyspark import RDD, SparkContext

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")


class SparkPartitions(Partitions[T]):
    """Any item of `rdd` may be a Refusal in place of a T. The driver raises it when it arrives."""

    def __init__(self, rdd: RDD[Any], parents: Sequence[SparkPartitions[Any]] = ()) -> None:
        self.rdd = rdd
        self._parents = parents  # their broadcasts must live as long as a lost partition may be recomputed
        self._title: str | None = None  # of a cache that the next job will fill

    @staticmethod
    def on(context: SparkContext) -> SparkPartitions[Any]:
        return SparkPartitions(context.emptyRDD())

    @property
    def cores(self) -> int:
        return self.rdd.context.defaultParallelism

    def flat_map(self, function: Callable[[T], Iterable[U]]) -> SparkPartitions[U]:
        shipped = Broadcasted(self.rdd.context, function)
        result = SparkPartitions[U](self.rdd.mapPartitions(flat_mapping(shipped)), [self])
        if shipped.broadcast is not None:
            release_with(result, shipped.broadcast.destroy)
        return result

    def collect(self, title: str | None = None) -> list[T]:
        with self.job(title):
            return list(map(accepted, self.rdd.collect()))

    def fold(self, merge: Callable[[T, T], T], title: str | None = None) -> T | None:
        # Each partition merges its items, then each FAN_IN neighbours merge theirs, until the driver can take the
        # rest. A shuffle delivers in any order, so every partial result travels with its partition's index.
        def merge_partition(index: int, items: Iterable[T | Refusal]) -> list[tuple[int, T | Refusal]]:
            return [(index, result) for result in merged(items, merge)]

        def merge_in_order(index: int, numbered: Iterable[tuple[int, T | Refusal]]) -> list[tuple[int, T | Refusal]]:
            in_order = sorted(numbered, key=itemgetter(0))
            return merge_partition(index, (item for _, item in in_order))

        partial = self.rdd.mapPartitionsWithIndex(merge_partition)
        while (count := partial.getNumPartitions()) > FAN_IN:
            neighbours = partial.partitionBy(math.ceil(count / FAN_IN), lambda index: index // FAN_IN)
            partial = neighbours.mapPartitionsWithIndex(merge_in_order)
        with self.job(title):
            results = merge_in_order(0, partial.collect())
        if not results:
            return None
        [(_, result)] = results
        return accepted(result)

    def group(
        self: SparkPartitions[tuple[int, U]], keys: int, tasks: int | None = None
    ) -> Partitions[tuple[int, list[U]]]:
        count = min(keys, tasks or keys)

        shuffled = self.rdd.flatMap(keyed_for(count)).partitionBy(count, task_of_key(keys, count))
        return SparkPartitions(shuffled.mapPartitions(gathered), [self])

    def _met(
        self: SparkPartitions[tuple[int, U]],
        others: Partitions[Any],
        shares: int,
        meet: Meet,
        merge: Callable[[V, V], V],
    ) -> Partitions[tuple[int, tuple[int, V]]]:
        assert isinstance(others, SparkPartitions)
        # Spark reads the right side once for each item on the left, where a partition has only one.
        pairs = SparkPartitions[Any](self.rdd.cartesian(others.rdd.coalesce(shares)), [self, others])
        results = pairs.flat_map(lambda pair: [meet(*pair)])
        merging = results.rdd.mapPartitionsWithIndex(lambda task, items: merged_by_key(task, items, merge))
        return SparkPartitions(merging, [results])

    def cache(self, title: str | None = None) -> SparkPartitions[T]:
        if self.rdd.is_cached:
            return self
        # The system's page cache holds these files where there is room. In the heap, Spark's 1 MiB chunks take twice
        # their size under Java's default collector, and a full cache then exhausts a small executor.
        result = SparkPartitions[T](self.rdd.mapPartitions(iter).persist(StorageLevel.DISK_ONLY), [self])
        result._title = title
        release_with(result, result.rdd.unpersist)
        return result

    def succeeding(self, earlier: Partitions[T]) -> Partitions[T]:
        assert isinstance(earlier, SparkPartitions)
        earlier.rdd.unpersist()  # its broadcasts stay, for a lost partition
        return self

    def stream(self, title: str | None = None) -> Iterator[T]:
        """Small partitions come with the first job; the others follow in batches of bounded size."""
        packed = SparkPartitions[bytes](self.rdd.map(lambda item: pickle.dumps(item, 5)), [self]).cache()
        allowance = STREAM_BYTES // max(self.rdd.getNumPartitions(), 1)

        def outline(items: Iterable[bytes]) -> list[tuple[list[int], list[bytes]]]:
            """Every item's size, and the first items that fit the allowance."""
            sizes, kept, total = [], [], 0
            for item in items:
                sizes.append(len(item))
                total += len(item)
                if total <= allowance:
                    kept.append(item)
            return [(sizes, kept)]

        with self.job(title):
            outlines = packed.rdd.mapPartitions(outline).collect()
        for index, (sizes, kept) in enumerate(outlines):
            yield from (accepted(pickle.loads(item)) for item in kept)
            for start, stop in spans(sizes, len(kept)):
                batch = self.rdd.context.runJob(packed.rdd, _taking(start, stop), [index])
                yield from (accepted(pickle.loads(item)) for item in batch)

    def spread(self, items: Sequence[U], tasks: int | None = None) -> Partitions[U]:
        # Only numbers go into the tasks' descriptions, whose size Spark limits.
        listed = list(items)
        numbers = self.rdd.context.parallelize(range(len(listed)), max(1, tasks or len(listed)))
        return SparkPartitions[int](numbers).map(listed.__getitem__)

    def followed_by(self, other: Partitions[T]) -> Partitions[T]:
        if not isinstance(other, SparkPartitions):  # a model that was unpickled, or read on the driver
            return self.followed_by(self.spread(other.collect(), self.cores))
        return SparkPartitions(self.rdd.union(other.rdd), [self, other])

    def _pending_title(self) -> str | None:
        titles = [self._title, *(parent._pending_title() for parent in self._parents)]
        self._title = None
        return next(filter(None, titles), None)

    @contextmanager
    def job(self, title: str | None) -> Iterator[None]:
        release_unused()
        pending = self._pending_title()
        listener = progress.listener(title or pending)
        with listener.step(title or pending or "") as advance, plain_errors():
            if not listener.draws_bars:
                yield
                return
            finished = threading.Event()
            watcher = threading.Thread(target=_watch, args=(self.rdd.context, advance, finished), daemon=True)
            watcher.start()
            try:
                yield
            finally:
                finished.set()
                watcher.join()


def _watch(context: SparkContext, advance: progress.Advance, finished: threading.Event) -> None:
    tracker = context.statusTracker()
    while not finished.wait(0.2):
        found = map(tracker.getStageInfo, tracker.getActiveStageIds())
        stages = [stage for stage in found if stage is not None]
        if stages:
            advance(sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages))


def _taking(start: int, stop: int) -> Callable[[Iterable[bytes]], list[bytes]]:
    def take(items: Iterable[bytes]) -> list[bytes]:
        remaining = iter(items)
        taken = list(islice(remaining, start, stop))
        deque(remaining, maxlen=0)  # read to the end, or Spark would discard the worker
        return taken

    return take
