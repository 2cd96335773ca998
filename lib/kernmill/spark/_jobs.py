"""What both kinds of Spark session share around a job: freeing what is unused, and plain errors."""

from __future__ import annotations

import re
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pyspark.errors import PySparkException

from kernmill.core.errors import InputError

FAN_IN = 8  # partial results that one merge, or the driver, takes at once
STREAM_BYTES = 24 << 20
_MORE_MEMORY = "Give Spark more memory or fewer cores, or raise --partitions."

# Finalisers only queue their work: they may run in the middle of another call to the JVM.
_releases: deque[Callable[[], object]] = deque()
try:
    from py4j.protocol import Py4JError, Py4JJavaError
except ImportError:

    class Py4JError(Exception):  # type: ignore[no-redef]
        """Never raised."""

    Py4JJavaError = Py4JError

__all__ = ["Py4JError", "Py4JJavaError"]


def release_with(owner: object, release: Callable[[], object]) -> None:
    weakref.finalize(owner, _releases.append, release).atexit = False  # type: ignore[misc, unused-ignore]


def release_unused() -> None:
    """Destroy the broadcasts and caches that nothing refers to any more."""
    while _releases:
        with suppress(
            Py4JError, PySparkException, OSError, IndexError, AttributeError
        ):  # their session may have stopped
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


def spans(sizes: list[int], start: int) -> Iterator[tuple[int, int]]:
    """The items from `start` on, as ranges of at most STREAM_BYTES; a larger item comes alone."""
    total = 0
    for position in range(start, len(sizes)):
        if total and total + sizes[position] > STREAM_BYTES:
            yield start, position
            start, total = position, 0
        total += sizes[position]
    if start < len(sizes):
        yield start, len(sizes)
