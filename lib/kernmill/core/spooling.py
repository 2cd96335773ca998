"""In-process partitions whose caches go to a temporary file, for rows that are looked at only once or twice."""

from __future__ import annotations

import os
import pickle
import threading
import weakref
from tempfile import SpooledTemporaryFile
from typing import Any, TypeVar

from kernmill.core.partitions import LocalPartitions, Partitions

T = TypeVar("T")


class _Spool:
    def __init__(self) -> None:
        # A cache of less than about a block needs no file.
        self._file = SpooledTemporaryFile(4 << 20)  # noqa: SIM115  (it lives as long as the cache)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, item: object) -> tuple[int, int]:
        content = pickle.dumps(item, 5)
        with self._lock:
            return self._file.seek(0, os.SEEK_END), self._file.write(content)

    def items_at(self, span: tuple[int, int]) -> list[Any]:
        start, size = span
        with self._lock:
            self._file.seek(start)
            content = self._file.read(size)
        return [pickle.loads(content)]


class SpooledPartitions(LocalPartitions[T]):
    is_spooled, caches_for_free = True, False
    _is_cached = False

    def cache(self, title: str | None = None) -> Partitions[T]:
        if self._expand is None or self._is_cached:
            return self
        spool = _Spool()
        result = SpooledPartitions[T](self.map(spool.put).collect(title), spool.items_at)
        result._is_cached = True
        return result
