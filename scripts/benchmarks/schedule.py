"""Records a fit's tasks and serial stretches on one thread, and estimates its time on any number of cores.

The record is a graph of stretches, each with its seconds and the share of them for which it held Python's lock. The
estimate plays that graph on N cores, where only one stretch at a time can have the lock.
"""

import ctypes
import gc
import heapq
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import numba
import numpy as np

from kernmill.core import threads

PLANNED_CORES = 16  # that the fit is told it has
_SAMPLE_MICROSECONDS = 50


@dataclass(eq=False)
class Stretch:
    after: list  # the stretches that must end before it starts
    place: str  # the parallel call that it is a task of, or else the one that it leads up to
    is_task: bool
    seconds: float = 0.0
    samples: int = 0
    held: int = 0  # the samples that found the lock held
    locked: float = 1.0  # the share of the seconds
    followers: list = field(default_factory=list)


@numba.njit(nogil=True)
def _sample_lock(counts, holder, sleep, read_clock, clock, reading):
    """A sample weighs as much as the processor's time that the work has had since the last one."""
    last = 0
    while counts[2] == 0:
        is_held = holder() != 0
        read_clock(clock, reading.ctypes.data)
        now = reading[0] * 10**9 + reading[1]
        passed, last = min(now - last, 10_000 * _SAMPLE_MICROSECONDS), now
        counts[0] += passed
        counts[1] += passed * is_held
        sleep(_SAMPLE_MICROSECONDS)


@contextmanager
def _lock_samples():
    """The weight of the samples, and of those at which the lock was held."""
    if sys.version_info >= (3, 12):
        raise SystemExit("This benchmark needs Python 3.11, where one variable says whether the lock is held.")
    holder = ctypes.CFUNCTYPE(ctypes.c_size_t)(("_PyThreadState_UncheckedGet", ctypes.pythonapi))
    sleep = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint)(("usleep", ctypes.CDLL(None)))
    read_clock = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_size_t)(("clock_gettime", ctypes.CDLL(None)))
    counts, clock = np.array([0, 0, 1]), time.pthread_getcpuclockid(threading.get_ident())
    arguments = counts, holder, sleep, read_clock, clock, np.zeros(2, np.int64)
    _sample_lock(*arguments)  # compiles it
    counts[2] = 0
    sampler = threading.Thread(target=_sample_lock, args=arguments)
    sampler.start()
    try:
        yield counts
    finally:
        counts[2] = 1
        sampler.join()


def _callers():
    return (frame.f_code for frame, _ in traceback.walk_stack(None) if frame.f_code.co_filename != __file__)


class _Recorder:
    """It stands in for the pool, and runs each task when its result is asked for."""

    def __init__(self, counts):
        self.stretches, self._counts, self._place = [], counts, None
        self._start([])

    def _start(self, after):
        self.stretches.append(Stretch(after, self._place or "the end", self._place is not None))
        self._marks = time.thread_time(), int(self._counts[0]), int(self._counts[1])

    def end(self, before=None):
        stretch, (started, samples, held) = self.stretches[-1], self._marks
        stretch.seconds = time.thread_time() - started
        stretch.samples, stretch.held = int(self._counts[0]) - samples, int(self._counts[1]) - held
        if before and not stretch.is_task:
            stretch.place = before
        return stretch

    def results(self, job):
        function = getattr(job.function, "func", job.function)
        name, outer = getattr(function, "__qualname__", "a task").replace(".<locals>", ""), self._place
        if name.startswith("LocalPartitions"):  # a pass is named for the function that asks for it
            name = next(f"a pass of {own.co_qualname}" for own in _callers() if "/core/" not in own.co_filename)
        fork = None
        for item in job.items:
            waiting = self.end(name)
            fork, self._place = fork or waiting, name
            self._start([fork])
            result = job.function(item)
            task, self._place = self.end(), outer
            self._start([waiting, task])
            yield result


def recorded(work):
    """The stretches of `work`, which is given the number of threads to ask for; and its result."""
    with _lock_samples() as counts:
        recorder = _Recorder(counts)
        gc.disable()  # the record's own objects would set off full collections
        try:
            with mock.patch.object(threads, "_pool", lambda *_: recorder):
                result = work(PLANNED_CORES)
            recorder.end()
        finally:
            gc.enable()
    samples, held = Counter(), Counter()
    for stretch in recorder.stretches:
        samples[stretch.place, stretch.is_task] += stretch.samples
        held[stretch.place, stretch.is_task] += stretch.held
    for stretch in recorder.stretches:  # one too short to be sampled gets the share of its place
        if stretch.samples:
            stretch.locked = stretch.held / stretch.samples
        elif count := samples[stretch.place, stretch.is_task]:
            stretch.locked = held[stretch.place, stretch.is_task] / count
    return recorder.stretches, result


def _speeds(locked):
    """Of stretches that run together and queue for the lock, by approximate mean value analysis (Schweitzer 1979)."""
    queued = locked.copy()
    for _ in range(12 if len(locked) > 1 else 1):
        at_lock = locked * (1 + queued.sum() - queued)
        queued = at_lock / (1 - locked + at_lock)
    return 1 / (1 - locked + at_lock)


def estimate(stretches, cores, inflation=1.0):
    """The seconds on so many cores, and how many of them are spent in each place.

    Work takes `inflation` times as long beside other work, since data then moves between the cores' caches.
    """
    order, missing = {stretch: number for number, stretch in enumerate(stretches)}, {}
    for stretch in stretches:
        stretch.followers, missing[stretch] = [], len(set(stretch.after))
        for earlier in set(stretch.after):
            earlier.followers.append(stretch)
    ready, running, places = [0], {}, Counter()
    while ready or running:
        while ready and len(running) < cores:
            stretch = stretches[heapq.heappop(ready)]
            running[stretch] = stretch.seconds
        speeds = _speeds(np.array([stretch.locked for stretch in running])) / (inflation if len(running) > 1 else 1)
        passed = min(left / speed for left, speed in zip(running.values(), speeds, strict=True))
        share = passed / len(running)
        for (stretch, left), speed in zip(list(running.items()), speeds, strict=True):
            places["in " * stretch.is_task + stretch.place] += share
            running[stretch] = left - passed * speed
            if running[stretch] < 1e-9:
                del running[stretch]
                for follower in stretch.followers:
                    missing[follower] -= 1
                    if not missing[follower]:
                        heapq.heappush(ready, order[follower])
    return sum(places.values()), places
