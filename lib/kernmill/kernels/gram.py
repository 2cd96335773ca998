"""The kernel values among the rows of one problem: computed on demand, or given by the user."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.threads import parallel_each, stop_if_abandoned, thread_budget
from kernmill.kernels.base import Kernel
from kernmill.kernels.cpu import boxes, tile_loops
from kernmill.kernels.cpu.fused import padded_weights
from kernmill.kernels.cpu.tiles import QUERIES_PER_TILE, Embedded, aligned, gram

_CACHE_BYTES = 256 << 20
_WORTH_CACHING = 150  # dense columns; below this, computing a value is as fast as fetching it
_WORTH_A_THREAD = 4e7  # kernel values × columns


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
        return KernelRows(self.kernel, self.rows, cache_bytes)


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
    """Kernel rows among the solver's active rows, with a bounded cache where they are costly."""

    def __init__(self, kernel: Kernel, rows: Embedded, cache_bytes: int) -> None:
        self._kernel, self._rows = kernel, rows
        is_costly = rows.cost > _WORTH_CACHING
        self._width = QUERIES_PER_TILE * (1 if is_costly and not rows.has_wide_tail else 4)
        self._queries = [rows.queries(start, start + self._width) for start in range(0, len(rows), self._width)]
        self._slots = min(len(rows), cache_bytes // (len(rows) * rows.head.itemsize)) if is_costly else 0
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
        to_cache, to_add = self._rows.take(changed[admitted]), self._rows.take(changed[passing])
        precision = self._rows.head.dtype if self._kernel.has_fused_loop else np.dtype(np.float64)
        passing_steps = padded_weights(steps[passing], precision)
        totals = np.zeros(len(self._rows))

        def update(tiles: range) -> None:
            height = self._rows.tile_height()
            buffer = aligned(height * self._width, self._rows.head.dtype)
            for number in tiles:
                stop_if_abandoned()
                queries, out = self._queries[number], totals[number * self._width : (number + 1) * self._width]
                for first in range(0, len(to_cache), height):
                    tile = self._kernel.finish(to_cache.products(queries, first, first + height, buffer))
                    self._cache[number, new_slots[first : first + height], : len(queries)] = tile
                if len(cached_slots):
                    tile_loops.add_rows(self._cache[number], cached_slots, cached_steps, out)
                if len(to_add):
                    out += to_add.sums(self._kernel, queries, passing_steps)

        work = len(self._rows) * (missing.sum() * (self._rows.cost + 20) + len(cached_slots) * 15)
        threads = max(1, min(thread_budget(), int(work / _WORTH_A_THREAD)))
        parallel_each(update, [range(first, len(self._queries), threads) for first in range(threads)])
        return totals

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
        centres, totals = boxes.Centres(self._rows.take(changed), steps), np.empty(len(self._rows))
        shares = max(1, min(thread_budget(), int(4 * len(changed) * len(self._rows) / _WORTH_A_THREAD)))

        def update(share: int) -> None:
            rows, sums = self._boxes.sums(centres, share, shares)
            totals[rows] = sums

        parallel_each(update, range(shares))
        return totals
