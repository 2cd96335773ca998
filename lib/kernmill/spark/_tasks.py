"""What runs inside Spark's Python workers around the learners' functions."""

from __future__ import annotations

import gc
import socket
import sys
import zipimport
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pyspark import TaskContext

from kernmill.core.errors import InputError
from kernmill.core.threads import use_threads

T = TypeVar("T")
Step = Callable[[int, Iterable[Any]], Iterable[Any]]  # from a task's number and its items to new items

_FIRST_DESCRIPTORS = 8
_modules_when_frozen = 0


@dataclass(frozen=True)
class Refusal:
    """Bad input met in a task. It travels to the driver as an item, since Spark would retry an exception."""

    message: str


def accepted(item: T | Refusal) -> T:
    if isinstance(item, Refusal):
        raise InputError(item.message)
    return item


def _acknowledge() -> None:
    """The JVM holds back a task's items until its start is acknowledged (Nagle), which Linux puts off for 40 ms.

    The same goes for the end of the results, in the other direction.
    Spark does not hand the worker's connection to a task, but it is among the first descriptors.
    """
    if sys.platform != "linux" or socket.getdefaulttimeout() is not None:  # which would make it non-blocking
        return
    for descriptor in range(_FIRST_DESCRIPTORS):
        with suppress(OSError):
            connection = socket.socket(fileno=descriptor)
            try:
                if connection.getpeername()[0:1] in (("127.0.0.1",), ("::1",)):  # no other connection is touched
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            finally:
                connection.detach()


def promptly(step: Step, task: int, items: Iterable[Any]) -> Iterable[Any]:
    _acknowledge()
    return step(task, items)


@contextmanager
def in_task() -> Iterator[None]:
    """Hold our threads and BLAS to the task's cores."""
    global _modules_when_frozen
    if task := TaskContext.get():
        _acknowledge()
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


def flat_mapping(get_function: Callable[[], Callable[[Any], Iterable[Any]]]) -> Step:
    def run(_: int, items: Iterable[Any]) -> Iterator[Any]:
        function = None
        with in_task():
            for item in items:
                function = function or get_function()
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


def grouped(_: int, items: Iterable[Any]) -> Iterator[Any]:
    """A task's (key, value) pairs as groups in key order; or only a refusal, since the groups are then incomplete."""
    groups, refusal = defaultdict(list), None
    for item in items:
        if isinstance(item, Refusal):
            refusal = refusal or item
        else:
            groups[item[0]].append(item[1])
    yield from [refusal] if refusal else ((key, groups.pop(key)) for key in sorted(groups))
