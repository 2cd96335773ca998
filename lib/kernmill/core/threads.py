"""The threads of one process: how many the current work may use, and stopping them."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


class _Context(threading.local):
    budget = 1
    abandoned: threading.Event | None = None


_context = _Context()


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
    return _context.budget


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
    previous, _context.budget = _context.budget, _thread_count(count)
    try:
        with _one_blas_thread:
            yield
    finally:
        _context.budget = previous


@contextmanager
def threaded_blas(entries: float = math.inf) -> Iterator[None]:
    """Hand the budget to BLAS, for work on one matrix. On a small one, its threads would cost more than they save."""
    if _context.budget == 1 or entries < 2_000_000:
        yield
    else:
        with _libraries().limit(limits=_context.budget, user_api="blas"):
            yield


def stop_if_abandoned() -> None:
    """Long loops call this, because only the main thread sees Ctrl-C."""
    if _context.abandoned is not None and _context.abandoned.is_set():
        raise CancelledError


@cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process too: a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(size, thread_name_prefix="kernmill")


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Results in order. A single item keeps the whole budget; several get one thread each."""
    if _context.budget == 1 or len(items) <= 1:
        yield from map(function, items)
        return
    abandoned = threading.Event()

    def run(item: T) -> R:
        _context.abandoned = abandoned
        stop_if_abandoned()
        return function(item)

    pool, look_ahead = _pool(_context.budget, os.getpid()), 4 * _context.budget
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(run, item))
            if len(pending) >= look_ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        abandoned.set()


def parallel_each(function: Callable[[T], object], items: Sequence[T]) -> None:
    deque(parallel_map(function, items), maxlen=0)
