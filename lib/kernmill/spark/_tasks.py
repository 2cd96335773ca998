"""What runs inside Spark's Python workers around the learners' functions."""

from __future__ import annotations

import gc
import pickle
import sys
import zipimport
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from pyspark import TaskContext, cloudpickle

from kernmill.core.errors import InputError
from kernmill.core.threads import use_threads

if TYPE_CHECKING:  # pyspark-client lacks them
    from pyspark import Broadcast, SparkContext

T = TypeVar("T")
U = TypeVar("U")
T_contra = TypeVar("T_contra", contravariant=True)
U_co = TypeVar("U_co", covariant=True)

_BROADCAST_FROM = 1 << 17
_modules_when_frozen = 0


@dataclass(frozen=True)
class Refusal:
    """Bad input met in a task. It travels to the driver as an item, since Spark would retry an exception."""

    message: str


class _Pickled:
    """Unpickles as the object itself, so that a worker keeps a broadcast function with what it has prepared."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[bytes]]:
        return pickle.loads, (self._payload,)


class Shipped(Protocol[T_contra, U_co]):
    def unpack(self) -> Callable[[T_contra], U_co]:
        """The function, in a task."""


class Broadcasted(Generic[T, U]):
    """A function on its way to the tasks: inside them if small, as a broadcast otherwise."""

    def __init__(self, context: SparkContext, function: Callable[[T], U]) -> None:
        payload = cloudpickle.dumps(function, pickle.HIGHEST_PROTOCOL)
        self.broadcast: Broadcast[Any] | None = None  # a _Pickled here, and the function in a worker
        self._payload = b""
        if len(payload) < _BROADCAST_FROM:
            self._payload = payload
        else:
            self.broadcast = context.broadcast(_Pickled(payload))

    def unpack(self) -> Callable[[T], U]:
        return pickle.loads(self._payload) if self.broadcast is None else self.broadcast.value


@contextmanager
def in_task() -> Iterator[None]:
    """Hold our threads and BLAS to the task's cores."""
    global _modules_when_frozen
    task = TaskContext.get()
    with use_threads(max(1, int(task.cpus())) if task else 1):
        yield
    # Spark collects garbage after every task, which would walk all of numba's and scipy's objects each time.
    if len(sys.modules) != _modules_when_frozen:
        _modules_when_frozen = len(sys.modules)
        gc.collect()
        gc.freeze()
    # Before each task Spark has every cached zip importer read its whole archive's index again, which takes
    # longer than most of our tasks. An importer is made anew, cheaply, if an import ever needs it.
    for path, finder in list(sys.path_importer_cache.items()):
        if isinstance(finder, zipimport.zipimporter):
            del sys.path_importer_cache[path]


def flat_mapping(shipped: Shipped[T, Iterable[U]]) -> Callable[[Iterable[T | Refusal]], Iterator[U | Refusal]]:
    def run(items: Iterable[T | Refusal]) -> Iterator[U | Refusal]:
        function = None
        with in_task():
            for item in items:
                function = function or shipped.unpack()
                if isinstance(item, Refusal):
                    yield item
                    continue
                try:
                    yield from function(item)
                except InputError as error:
                    yield Refusal(str(error))

    return run


def merged(items: Iterable[T | Refusal], merge: Callable[[T, T], T]) -> list[T | Refusal]:
    """The items merged into one, or the first refusal among them; nothing if there are none."""
    result: list[T | Refusal] = []
    for item in items:  # read to the end, or Spark would discard the worker
        if not result:
            result = [item]
            continue
        [so_far] = result
        if not isinstance(so_far, Refusal):
            result = [item if isinstance(item, Refusal) else merge(so_far, item)]
    return result


def merged_by_key(task: int, items: Iterable[Any], merge: Callable[[T, T], T]) -> Iterator[Any]:
    """One result for each key among the items, marked with this task's number. Refusals are passed on."""
    results: dict[int, T] = {}
    for item in items:
        if isinstance(item, Refusal):
            yield item
        else:
            key, result = item
            results[key] = merge(results[key], result) if key in results else result
    yield from ((key, (task, result)) for key, result in results.items())


def keyed_for(tasks: int) -> Callable[[Any], list[tuple[int, Any]]]:
    """In a shuffle, a refusal goes to every task, under the key −1 − task, which sorts before all the real ones."""
    return lambda item: [(-1 - task, item) for task in range(tasks)] if isinstance(item, Refusal) else [item]


def task_of_key(keys: int, tasks: int) -> Callable[[int], int]:
    return lambda key: -1 - key if key < 0 else key * tasks // keys


def gathered(pairs: Iterable[tuple[int, Any]]) -> Iterator[Any]:
    """One task's groups, in key order."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    for key in sorted(groups):
        if key < 0:  # a refusal, so the groups are incomplete
            yield groups[key][0]
            return
        yield key, groups.pop(key)


def accepted(item: T | Refusal) -> T:
    if isinstance(item, Refusal):
        raise InputError(item.message)
    return item
