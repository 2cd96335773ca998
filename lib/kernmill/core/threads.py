"""The threads of one process: how many the current work may use, the one pool that they share, and stopping them.

Work is cut into tasks by its size alone, and results are taken in order. So the number of threads changes no result.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from kernmill.core import progress

T = TypeVar("T")
R = TypeVar("R")


_RESULTS_PER_THREAD = 4  # that may wait for their turn
_budget: ContextVar[int] = ContextVar("budget", default=1)
_current_job: ContextVar[_Job | None] = ContextVar("current_job", default=None)


@cache
def _usable_cores() -> int:
    """Within the process's affinity and its container's CPU quota."""
    from joblib import cpu_count

    return int(cpu_count())


def available_cores() -> int:
    """joblib's workers, Spark and cluster schedulers state a process's share in OMP_NUM_THREADS."""
    share = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(_usable_cores(), int(share)) if share.isdecimal() and int(share) else _usable_cores()


def _thread_count(stated: int | None) -> int:
    """As scikit-learn's n_jobs: −1 is all the cores, and −2 all but one."""
    if not stated:
        return available_cores()
    return stated if stated > 0 else max(1, _usable_cores() + 1 + stated)


def thread_budget() -> int:
    return _budget.get()


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads scipy's own BLAS, so that it is found and held too)

    return ThreadpoolController().select(user_api="blas")


class _BlasHold:
    """The limit is the whole process's. So the first caller sets it, and the last one gives the host its own back."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limits = threading.Lock(), 0, ExitStack()
        # A child must not inherit the lock from a thread that it does not have.
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._lock.release
        )

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limits.enter_context(_libraries().limit(limits=1, user_api="blas"))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limits.close()


_one_blas_thread = _BlasHold()


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Let the enclosed work use `count` threads. They are ours: BLAS is held to one in each."""
    token = _budget.set(_thread_count(count))
    try:
        with _one_blas_thread:
            yield
    finally:
        _budget.reset(token)


def stop_if_abandoned() -> None:
    """Long loops call this, because only the main thread sees Ctrl-C."""
    if (job := _current_job.get()) and (job.is_abandoned or any(outer.is_abandoned for outer in job.outers)):
        raise CancelledError


class _Job:
    """The tasks of one `parallel_map`. They run in its caller's context, but report no progress."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        outer = _current_job.get()
        self.outers: tuple[_Job, ...] = (outer, *outer.outers) if outer else ()
        self.function, self.items, self.context = function, items, copy_context()
        self.started = self.allowed = 1  # counts of items; the first is the caller's
        self.outcomes: dict[int, tuple[Any, BaseException | None]] = {}
        self.is_abandoned = False

    def run(self, index: int) -> Any:
        _current_job.set(self)
        stop_if_abandoned()
        with progress.listening(progress.Listener()):
            return self.function(self.items[index])


class _Pool:
    """A caller runs its own tasks, and `size` − 1 helpers join it. Nested calls share those helpers.

    A helper takes the outermost task that is waiting. A caller that waits for a result runs only tasks that descend
    from its own call. It would have run those under the same locks with one thread, so it cannot deadlock.
    """

    def __init__(self, size: int) -> None:
        self._size, self._idle_helpers = size, size - 1
        self._helpers = ThreadPoolExecutor(size - 1, thread_name_prefix="kernmill")
        self._changed, self._jobs = threading.Condition(), list[_Job]()

    def results(self, job: _Job) -> Iterator[Any]:
        self._jobs.append(job)
        try:
            for index in range(len(job.items)):
                self._allow(job, index + _RESULTS_PER_THREAD * self._size)
                if not index:
                    self._run(job, 0)
                while task := self._next_before(job, index):
                    self._run(*task)
                result, error = job.outcomes.pop(index)
                if error:
                    raise error
                yield result
        finally:  # it takes no lock, since the garbage collector may run it anywhere
            job.is_abandoned = True
            self._jobs.remove(job)

    def _allow(self, job: _Job, count: int) -> None:
        if job.allowed < (count := min(count, len(job.items))):
            with self._changed:
                job.allowed, wanted = count, min(count - job.started, self._idle_helpers)
                self._idle_helpers -= wanted
                self._changed.notify_all()
            for _ in range(wanted):
                self._helpers.submit(self._help)

    def _take(self, within: _Job | None) -> tuple[_Job, int] | None:
        for job in tuple(self._jobs):
            if job.started < job.allowed and (within in (None, job) or within in job.outers):
                job.started += 1
                return job, job.started - 1
        return None

    def _next_before(self, job: _Job, index: int) -> tuple[_Job, int] | None:
        """A task to run while that result is missing."""
        with self._changed:
            while index not in job.outcomes:
                if task := self._take(job):
                    return task
                self._changed.wait()
        return None

    def _help(self) -> None:
        while True:
            with self._changed:
                if (task := self._take(None)) is None:
                    self._idle_helpers += 1
                    return
            self._run(*task)

    def _run(self, job: _Job, index: int) -> None:
        result, error = None, None
        try:
            result = job.context.copy().run(job.run, index)
        except BaseException as raised:
            error = raised
        with self._changed:
            job.outcomes[index] = result, error
            self._changed.notify_all()
        if isinstance(error, KeyboardInterrupt):
            raise error


@cache
def _pool(size: int, process: int) -> _Pool:
    """Keyed by process too: a forked child inherits the pool but not its threads."""
    return _Pool(size)


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Results in order. A task may call it too. No more threads start than there are cores, which they would share."""
    if thread_budget() == 1 or len(items) <= 1 or _usable_cores() == 1:
        return map(function, items)
    return _pool(min(thread_budget(), _usable_cores()), os.getpid()).results(_Job(function, items))


def parallel_each(function: Callable[[T], object], items: Sequence[T]) -> None:
    deque(parallel_map(function, items), maxlen=0)


def spans(count: int, step: int, start: int = 0) -> list[slice]:
    """Consecutive slices of at most `step` that cover range(start, count)."""
    return [slice(first, min(first + step, count)) for first in range(start, count, step)]
