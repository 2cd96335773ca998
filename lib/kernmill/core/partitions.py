"""A re-readable collection that learners map over without knowing where it lives.

What a function closes over is its shared value: on Spark it is pickled, and broadcast when large. So close over
the few things needed, never over a Partitions.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, Generic, TypeVar

from kernmill.core import progress
from kernmill.core.threads import parallel_map, thread_budget

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")


def _extend(left: list[T], right: list[T]) -> list[T]:
    left.extend(right)
    return left


class Partitions(ABC, Generic[T]):
    """A cache or broadcast belongs to the Partitions that made it, and goes when nothing refers to that."""

    is_spooled = False  # its caches are files that keep memory use low, so its items should not be grouped
    caches_for_free = False  # it holds the items as they are, and a further step over them costs no job

    @property
    @abstractmethod
    def cores(self) -> int:
        """How many tasks can run at once."""

    @abstractmethod
    def flat_map(self, function: Callable[[T], Iterable[U]]) -> Partitions[U]:
        """Lazy."""

    @abstractmethod
    def fold(self, merge: Callable[[T, T], T], title: str | None = None) -> T | None:
        """All the items merged in order; None if there are none. `merge` may change its left argument."""

    @abstractmethod
    def group(self: Partitions[tuple[int, U]], keys: int, tasks: int | None = None) -> Partitions[tuple[int, list[U]]]:
        """Bring together the values of each key in range(keys), in no set order. Groups come in key order."""

    @abstractmethod
    def cache(self, title: str | None = None) -> Partitions[T]:
        """The same items, computed once."""

    @abstractmethod
    def stream(self, title: str | None = None) -> Iterator[T]:
        """The items in order, only a few of them on the driver at a time."""

    @abstractmethod
    def spread(self, items: Sequence[U], tasks: int | None = None) -> Partitions[U]:
        """The driver's items on the same engine, by default one a task."""

    @abstractmethod
    def followed_by(self, other: Partitions[T]) -> Partitions[T]:
        """These items, then those of another collection on the same engine."""

    @abstractmethod
    def crossed(
        self: Partitions[tuple[int, U]],
        keys: int,
        others: Partitions[Any],
        meet: Callable[[U, Any], V],
        merge: Callable[[V, V], V],
    ) -> Partitions[V]:
        """For the one item of each key in range(keys), the merged results of `meet` with every one of the others.

        Both are on one engine, and neither passes through the driver. Each item's tasks read all the others.
        """

    def succeeding(self, earlier: Partitions[T]) -> Partitions[T]:
        """What the next round of a loop should start from, once this cache has been filled from the earlier one.

        It is these items, and the earlier cache goes; or on an engine that cannot chain caches, the earlier ones.
        """
        return self

    def map(self, function: Callable[[T], U]) -> Partitions[U]:
        return self.flat_map(lambda item: (function(item),))

    def filter(self, keep: Callable[[T], object]) -> Partitions[T]:
        return self.flat_map(lambda item: (item,) if keep(item) else ())

    def collect(self, title: str | None = None) -> list[T]:
        """Everything on the driver: the caller answers for the size."""
        return self.map(lambda item: [item]).fold(_extend, title) or []

    def total(self, merge: Callable[[T, T], T], title: str | None = None) -> T:
        """`fold`, for a collection known to have items."""
        result = self.fold(merge, title)
        assert result is not None
        return result


class LocalPartitions(Partitions[T]):
    """In-process: a list of sources, each expanded into items by one thread."""

    caches_for_free = True

    def __init__(self, sources: Sequence[Any], expand: Callable[[Any], Iterable[T]] | None = None) -> None:
        self._sources = sources
        self._expand = expand

    def _like(self, sources: Sequence[Any], expand: Callable[[Any], Iterable[U]] | None = None) -> LocalPartitions[U]:
        same_kind: type[LocalPartitions[Any]] = type(self)
        return same_kind(sources, expand)

    def _items_of(self, source: Any) -> Iterable[T]:
        return (source,) if self._expand is None else self._expand(source)

    @property
    def cores(self) -> int:
        return thread_budget()

    def flat_map(self, function: Callable[[T], Iterable[U]]) -> Partitions[U]:
        return self._like(self._sources, lambda source: (u for t in self._items_of(source) for u in function(t)))

    def stream(self, title: str | None = None) -> Iterator[T]:
        with progress.listener(title).step(title or "") as advance:
            results = parallel_map(lambda source: list(self._items_of(source)), self._sources)
            for done, items in enumerate(results, 1):
                yield from items
                advance(done, len(self._sources))

    def fold(self, merge: Callable[[T, T], T], title: str | None = None) -> T | None:
        result = None
        for item in self.stream(title):
            result = item if result is None else merge(result, item)
        return result

    def group(self: Partitions[tuple[int, U]], keys: int, tasks: int | None = None) -> Partitions[tuple[int, list[U]]]:
        groups: dict[int, list[U]] = defaultdict(list)
        for key, value in self.stream():
            groups[key].append(value)
        return LocalPartitions([(key, groups[key]) for key in sorted(groups)])

    def cache(self, title: str | None = None) -> Partitions[T]:
        return self if self._expand is None else LocalPartitions(list(self.stream(title)))

    def spread(self, items: Sequence[U], tasks: int | None = None) -> Partitions[U]:
        return self._like(items)

    def followed_by(self, other: Partitions[T]) -> Partitions[T]:
        assert isinstance(other, LocalPartitions)
        sources = [(part, source) for part in (self, other) for source in part._sources]
        return LocalPartitions(sources, lambda pair: pair[0]._items_of(pair[1]))

    def crossed(
        self: Partitions[tuple[int, U]],
        keys: int,
        others: Partitions[Any],
        meet: Callable[[U, Any], V],
        merge: Callable[[V, V], V],
    ) -> Partitions[V]:
        listed = others.collect()
        return self.group(keys).map(lambda group: reduce(merge, (meet(group[1][0], other) for other in listed))).cache()
