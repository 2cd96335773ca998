"""The kernel values among the rows of one problem: computed on demand, or given by the user."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.threads import parallel_each, stop_if_abandoned, thread_budget
from kernmill.kernels.base import Kernel
from kernmill.kernels.cpu import boxes, tile_loops
from kernmill.kernels.cpu.fused import padded_weights
from kernmill.kernels.cpu.tiles import QUERIES_PER_TILE, WORTH_A_TASK, Embedded, Queries, aligned, gram

_CACHE_BYTES = 256 << 20
_WORTH_CACHING = 150  # dense columns; below this, computing a value is as fast as fetching it


class Columns(Protocol):
    @property
    def are_mostly_kept(self) -> bool:
        """Whether they are costly to compute and the cache holds most, so that a smaller problem would save nothing."""

    def times(self, changed: Array, steps: Array) -> Array:
        """K[:, changed] @ steps."""

    def forget(self) -> None:
        """Free what was cached."""


class Gram(Protocol):
    def __len__(self) -> int: ...

    def take(self, rows: Array) -> Gram: ...

    def matrix(self) -> Array:
        """All the values, in C order."""

    def columns(self) -> Columns: ...


@dataclass(frozen=True)
class ComputedGram:
    kernel: Kernel
    rows: Embedded

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def precision(self) -> np.dtype:
        return self.rows.head.dtype

    def refuse_overflow(self) -> None:
        """Of rows so long that float64 cannot hold their values."""
        self.kernel.fits_float32(float(self.rows.squares.max()), 1.0)

    def take(self, rows: Array) -> Gram:
        return ComputedGram(self.kernel, self.rows.take(rows))

    def matrix(self) -> Array:
        return gram(self.kernel, self.rows)

    def columns(self, cache_bytes: int = _CACHE_BYTES) -> Columns:
        """With no cache, threads may share them."""
        if boxes.are_worthwhile(self.kernel, self.rows):
            return NearRows(self.rows)
        if self.rows.cost > _WORTH_CACHING and cache_bytes:
            return CachedRows(self.kernel, self.rows, cache_bytes)
        return KernelRows(self.kernel, self.rows)


@dataclass(frozen=True)
class GivenGram:
    """Some rows of a symmetric matrix, which is never copied whole."""

    values: Array
    rows: Array
    are_mostly_kept = False

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Array) -> Gram:
        return GivenGram(self.values, self.rows[rows])

    def matrix(self) -> Array:
        return self.values[np.ix_(self.rows, self.rows)]

    def columns(self) -> Columns:
        return self

    def times(self, changed: Array, steps: Array) -> Array:
        totals = np.zeros(len(self.values))
        for row, step in zip(self.rows[changed], steps, strict=True):
            totals += step * self.values[row]
        return totals[self.rows]

    def forget(self) -> None:
        """Nothing is cached."""


class KernelRows:
    """Kernel rows among the solver's active rows, computed each time."""

    are_mostly_kept = False

    def __init__(self, kernel: Kernel, rows: Embedded) -> None:
        self._kernel, self._rows = kernel, rows
        self._width = QUERIES_PER_TILE * (1 if rows.cost > _WORTH_CACHING and not rows.has_wide_tail else 4)
        self._queries = [rows.queries(start, start + self._width) for start in range(0, len(rows), self._width)]

    def forget(self) -> None:
        """Nothing is cached."""

    def times(self, changed: Array, steps: Array) -> Array:
        """K[:, changed] @ steps."""
        sums = self._sums_over(changed, steps)
        work = len(changed) * (self._rows.cost + 20)
        return self._by_tile(lambda numbers: (sums(self._queries[number]) for number in numbers), work)

    def _sums_over(self, changed: Array, steps: Array) -> Callable[[Queries], Array]:
        precision = self._rows.head.dtype if self._kernel.has_fused_loop else np.dtype(np.float64)
        return partial(self._rows.take(changed).sums, self._kernel, weights=padded_weights(steps, precision))

    def _by_tile(self, sums: Callable[[range], Iterator[Array]], work_a_row: float) -> Array:
        """A task gives `sums` the numbers of its tiles, and gets the totals of each."""
        totals = np.empty(len(self._rows))
        tasks = max(1, min(thread_budget(), len(self._queries), int(len(totals) * work_a_row / WORTH_A_TASK)))

        def update(numbers: range) -> None:
            for number, of_tile in zip(numbers, sums(numbers), strict=True):
                totals[number * self._width : (number + 1) * self._width] = of_tile

        parallel_each(update, [range(first, len(self._queries), tasks) for first in range(tasks)])
        return totals


class CachedRows(KernelRows):
    """With a bounded cache, for values that are costly."""

    def __init__(self, kernel: Kernel, rows: Embedded, cache_bytes: int) -> None:
        super().__init__(kernel, rows)
        self._slots = min(len(rows), cache_bytes // (len(rows) * rows.head.itemsize))
        self.are_mostly_kept, self._clock = 2 * self._slots >= len(rows), 0
        self.forget()

    def forget(self) -> None:
        shape = len(self._queries), self._slots, self._width
        self._cache = np.empty(shape, self._rows.head.dtype)  # untouched pages are free
        self._slot_of, self._holder = np.full(len(self._rows), -1), np.full(self._slots, -1)
        self._last_used = np.zeros(self._slots, np.int64)

    def times(self, changed: Array, steps: Array) -> Array:
        """K[:, changed] @ steps."""
        missing = self._slot_of[changed] < 0
        admitted = self._admit(changed, missing)
        passing = missing & ~admitted
        slots = self._slot_of[changed]
        cached_slots, cached_steps, new_slots = slots[~passing], steps[~passing], slots[admitted]
        to_cache, of_passing = self._rows.take(changed[admitted]), self._sums_over(changed[passing], steps[passing])
        height, is_all_cached = self._rows.tile_height(), not passing.any()

        def sums(numbers: range) -> Iterator[Array]:
            buffer = aligned(height * self._width, self._rows.head.dtype)
            for number in numbers:
                stop_if_abandoned()
                queries = self._queries[number]
                for first in range(0, len(to_cache), height):
                    tile = self._kernel.finish(to_cache.products(queries, first, first + height, buffer))
                    self._cache[number, new_slots[first : first + height], : len(queries)] = tile
                totals = np.zeros(len(queries)) if is_all_cached else of_passing(queries)
                tile_loops.add_rows(self._cache[number], cached_slots, cached_steps, totals)
                yield totals

        return self._by_tile(sums, missing.sum() * (self._rows.cost + 20) + len(cached_slots) * 15)

    def _admit(self, changed: Array, missing: Array) -> Array:
        """Give slots to missing rows, taking the least recently used. Returns a mask of those that got one."""
        admitted = np.zeros(len(changed), bool)
        if len(self._holder):
            self._clock += 1
            self._last_used[self._slot_of[changed[~missing]]] = self._clock
            wanting = np.flatnonzero(missing)[: len(self._holder) - (~missing).sum()]
            slots = np.argsort(self._last_used, kind="stable")[: len(wanting)]
            evicted = self._holder[slots]
            self._slot_of[evicted[evicted >= 0]] = -1
            self._holder[slots], self._last_used[slots] = changed[wanting], self._clock
            self._slot_of[changed[wanting]] = slots
            admitted[wanting] = True
        return admitted


class NearRows:
    """For rows that mostly lie far apart. The few values that matter are quicker to compute than to fetch."""

    are_mostly_kept = False

    def __init__(self, rows: Embedded) -> None:
        self._rows, self._boxes = rows, boxes.Boxes(rows)

    def forget(self) -> None:
        """Nothing is cached."""

    def times(self, changed: Array, steps: Array) -> Array:
        """K[:, changed] @ steps."""
        return self._boxes.sums_over(self._rows.take(changed), steps)
