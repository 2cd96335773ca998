"""What a classic session and one over Spark Connect share: Partitions as jobs, freeing what is unused, plain errors."""

from __future__ import annotations

import math
import pickle
import re
import weakref
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial, reduce
from operator import itemgetter
from typing import Any, TypeVar

from pyspark.errors import PySparkException

from kernmill.core import progress
from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.spark._tasks import Refusal, Step, accepted, grouped, merged, merged_by_key

try:
    from py4j.protocol import Py4JError, Py4JJavaError
except ImportError:  # pyspark-client has no py4j

    class Py4JError(Exception):  # type: ignore[no-redef]
        """Never raised."""

    Py4JJavaError = Py4JError

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")
Position = tuple[int, int]  # a task, and an item's index in it

_FAN_IN = 8  # partial results that one merge, or the driver, takes at once
_MOST_SHARES = 16  # of the others in `crossed`, whose results for one item are merged in one task
_STREAM_BYTES = 24 << 20
_MORE_MEMORY = "Give Spark more memory or fewer cores, or raise --partitions."

# Finalisers only queue their work: they may run in the middle of another call to the JVM.
_releases: deque[Callable[[], object]] = deque()


class JobPartitions(Partitions[T]):
    """Partitions on Spark, written over the few operations that each kind of session supplies.

    Any item may be a Refusal in place of a T. The driver raises it when it arrives.
    """

    def __init__(self, parents: Sequence[JobPartitions[Any]]) -> None:
        self._parents = parents  # their broadcasts and caches must live as long as a partition may be recomputed
        self._title: str | None = None  # of a cache that the next job will fill

    @abstractmethod
    def _numbers(self, tasks: int) -> JobPartitions[int]:
        """Each task has its number as its one item."""

    @abstractmethod
    def _task_count(self) -> int: ...

    @abstractmethod
    def _then(self, step: Step) -> JobPartitions[Any]: ...

    @abstractmethod
    def _shuffled(self, address: Step, tasks: int) -> JobPartitions[Any]:
        """`address` gives (task, item) pairs. The items arrive at their tasks in any order."""

    @abstractmethod
    def _union(self, other: Any) -> JobPartitions[T]: ...

    @abstractmethod
    def _pairs(self, others: Any, shares: int) -> JobPartitions[tuple[T, Any]]:
        """Every (item, other). A task has one partition of these items and one share of the others."""

    @abstractmethod
    def _fetch(self, span: tuple[Position, Position] | None = None) -> list[Any]:
        """Runs a job for the items in order: all of them, or those from a first position to a last."""

    @abstractmethod
    def flat_map(self, function: Callable[[T], Iterable[U]]) -> JobPartitions[U]: ...

    @abstractmethod
    def cache(self, title: str | None = None) -> JobPartitions[T]: ...

    def _reporting(self, advance: progress.Advance) -> AbstractContextManager[None]:
        """Tells `advance` how far the enclosed job is, where the session can know."""
        return nullcontext()

    @contextmanager
    def job(self, title: str | None) -> Iterator[None]:
        release_unused()
        pending = self._pending_title()
        listener = progress.listener(title or pending)
        with (
            listener.step(title or pending or "") as advance,
            plain_errors(),
            self._reporting(advance) if listener.draws_bars else nullcontext(),
        ):
            yield

    def _pending_title(self) -> str | None:
        titles = [self._title, *(parent._pending_title() for parent in self._parents)]
        self._title = None
        return next(filter(None, titles), None)

    def collect(self, title: str | None = None) -> list[T]:
        with self.job(title):
            return list(map(accepted, self._fetch()))

    def fold(self, merge: Callable[[T, T], T], title: str | None = None) -> T | None:
        # Each task merges its items, then each _FAN_IN neighbours merge theirs, until the driver can take the rest.
        # A shuffle delivers in any order, so every partial result travels with its task's number.
        def to_neighbours(task: int, items: Iterable[Any]) -> list[tuple[int, Any]]:
            return [(task // _FAN_IN, (task, item)) for item in items]

        def merge_in_order(_: int, numbered: Iterable[tuple[int, Any]]) -> list[Any]:
            return merged((item for _, item in sorted(numbered, key=itemgetter(0))), merge)

        parts = self._then(lambda _, items: merged(items, merge))
        while (count := parts._task_count()) > _FAN_IN:
            parts = parts._shuffled(to_neighbours, math.ceil(count / _FAN_IN))._then(merge_in_order)
        results = parts.collect(title)
        return reduce(merge, results) if results else None

    def group(self, keys: int, tasks: int | None = None) -> JobPartitions[tuple[int, list[Any]]]:
        count = min(keys, tasks or keys)

        def address(_: int, items: Iterable[Any]) -> Iterator[tuple[int, Any]]:
            for item in items:
                targets = range(count) if isinstance(item, Refusal) else [item[0] * count // keys]
                yield from ((target, item) for target in targets)

        return self._shuffled(address, count)._then(grouped)

    def crossed(
        self, keys: int, others: Partitions[Any], meet: Callable[[Any, Any], V], merge: Callable[[V, V], V]
    ) -> Partitions[V]:
        items, held = self.group(keys).cache(), others.cache()
        for cached in (items, held):  # filled by all the cores, and only once
            cached.filter(lambda _: False).collect()

        def meet_under_key(pair: tuple[tuple[int, list[Any]], Any]) -> list[tuple[int, V]]:
            (key, [item]), other = pair
            return [(key, meet(item, other))]

        def merge_shares(group: tuple[int, list[tuple[int, V]]]) -> V:
            return reduce(merge, (result for _, result in sorted(group[1], key=itemgetter(0))))

        shares = min(math.ceil(2 * self.cores / keys), self.cores, _MOST_SHARES)
        results = items._pairs(held, shares).flat_map(meet_under_key)._then(partial(merged_by_key, merge=merge))
        return results.group(keys).map(merge_shares)

    def stream(self, title: str | None = None, budget: int = _STREAM_BYTES) -> Iterator[T]:
        """The first job brings every item's size, and what fits the budget in bytes. The rest follows in batches."""
        packed = self._then(lambda _, items: (pickle.dumps(item, 5) for item in items)).cache(title)
        allowance = budget // max(packed._task_count(), 1)

        def outline(task: int, items: Iterable[bytes]) -> Iterator[tuple[Position, int, bytes | None]]:
            total = 0
            for index, item in enumerate(items):
                total += len(item)
                yield (task, index), len(item), item if total <= allowance else None

        outlines = packed._then(outline).collect(title)
        for span in _spans([size for _, size, _ in outlines], budget):
            positions, _, batch = zip(*outlines[span], strict=True)
            with plain_errors():
                items = batch if all(batch) else packed._fetch((positions[0], positions[-1]))
            yield from (accepted(pickle.loads(item)) for item in items)

    def spread(self, items: Sequence[U], tasks: int | None = None) -> Partitions[U]:
        # Only numbers go into the tasks' descriptions, whose size Spark limits.
        listed, count = list(items), max(1, min(tasks or len(items), len(items)))

        def share(task: int) -> list[U]:
            return listed[task * len(listed) // count : (task + 1) * len(listed) // count]

        return self._numbers(count).flat_map(share)

    def followed_by(self, other: Partitions[T]) -> Partitions[T]:
        if not isinstance(other, JobPartitions):  # a model that was unpickled, or read on the driver
            other = self.spread(other.collect(), self.cores)
        return self._union(other)


def _spans(sizes: list[int], budget: int) -> Iterator[slice]:
    """Consecutive ranges whose sizes add up to at most the budget. A larger item comes alone."""
    start = total = 0
    for index, size in enumerate(sizes):
        if total and total + size > budget:
            yield slice(start, index)
            start, total = index, 0
        total += size
    if sizes:
        yield slice(start, len(sizes))


def release_with(owner: object, release: Callable[[], object]) -> None:
    weakref.finalize(owner, _releases.append, release).atexit = False  # type: ignore[misc, unused-ignore]


def release_unused() -> None:
    """Destroy the broadcasts and caches that nothing refers to any more."""
    while _releases:
        # Their session may have stopped.
        with suppress(Py4JError, PySparkException, OSError, IndexError, AttributeError):
            _releases.popleft()()


@contextmanager
def plain_errors() -> Iterator[None]:
    """Spark raises, with a long trace, on a damaged archive or table, and when a task keeps failing."""
    try:
        yield
    except (Py4JError, PySparkException) as error:
        text = str(error)
        if found := re.search(
            r"(?<=error while reading file ).*?(?=\.\s)|(?i:unexpected end of (input )?stream)", text
        ):
            raise InputError(
                f"Spark cannot read the input ({found[0]}). A file may be truncated or damaged, or have other columns "
                "than the first. Copy it again, or leave it out."
            ) from None
        if re.search(r"^\S*MemoryError\b|java\.lang\.OutOfMemoryError", text, re.MULTILINE):
            raise ChildProcessError(f"a task ran out of memory. {_MORE_MEMORY}") from None
        if found := re.search(r"Python worker exited unexpectedly|ExecutorLostFailure", text):
            lost = "Python worker" if "Python" in found[0] else "executor"
            raise ChildProcessError(
                f"a task lost its {lost} at every attempt, most likely for lack of memory. {_MORE_MEMORY}"
            ) from None
        if found := re.search(r"^(OSError|PermissionError|FileNotFoundError): (.*)", text, re.MULTILINE):
            raise OSError(f"a task failed: {found[2]}") from None
        if found := re.search(r"(hadoop\.[\w.]+Exception|java\.io\.IOException|\[TASK_WRITE_FAILED\]).*", text):
            raise OSError(f"a task failed: {found[0]}") from None
        if found := re.search(r"most recent failure: Lost task .*?\): (java\.(net|io)\..*)", text):
            raise ChildProcessError(
                f"a task lost its connection at every attempt ({found[1]}). {_MORE_MEMORY}"
            ) from None
        raise
