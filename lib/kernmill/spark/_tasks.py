"""What runs inside Spark's Python workers around the learners' functions."""

from __future__ import annotations

import gc
import pickle
import sys
import zipimport
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pyspark import Broadcast, SparkContext, TaskContext, cloudpickle

from kernmill.core.errors import InputError
from kernmill.core.threads import use_threads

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

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._payload,)


class Shipped:
    """A function on its way to the tasks: inside them if small, as a broadcast otherwise."""

    def __init__(self, context: SparkContext, function: Callable[..., Any]) -> None:
        payload = cloudpickle.dumps(function, pickle.HIGHEST_PROTOCOL)
        self.broadcast: Broadcast[Any] | None = None
        self._payload = b""
        if len(payload) < _BROADCAST_FROM:
            self._payload = payload
        else:
            self.broadcast = context.broadcast(_Pickled(payload))

    def unpack(self) -> Any:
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


def flat_mapping(shipped: Shipped) -> Callable[[Iterable[Any]], Iterator[Any]]:
    def run(items: Iterable[Any]) -> Iterator[Any]:
        function = None
        with in_task():
            for item in items:
                function = function or shipped.unpack()
                try:
                    yield from [item] if isinstance(item, Refusal) else function(item)
                except InputError as error:
                    yield Refusal(str(error))

    return run


def merged(items: Iterable[Any], merge: Callable[[Any, Any], Any]) -> list[Any]:
    """The items merged into one, or the first refusal among them; nothing if there are none."""
    result: list[Any] = []
    for item in items:  # read to the end, or Spark would discard the worker
        if not result or (isinstance(item, Refusal) and not isinstance(result[0], Refusal)):
            result = [item]
        elif not isinstance(result[0], Refusal):
            result = [merge(result[0], item)]
    return result


def accepted(item: Any) -> Any:
    if isinstance(item, Refusal):
        raise InputError(item.message)
    return item
