"""A large two-class dual, solved in tasks by parallel block minimisation (Hsieh, Si & Dhillon 2016).

In a round the rows are divided into blocks of neighbours. A task solves a block as if the others stood still,
and gives its step Δ with the change K·Δ in every row's gradient. The driver joins the steps by a line search.
A step keeps its own block's Σβ, so every round has other borders. See `solver` for the notation.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernmill.core.arrays import Array, positions_by_value
from kernmill.core.hashing import generator
from kernmill.core.jit import jit
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map
from kernmill.data.matrix import Matrix
from kernmill.kernels import operator
from kernmill.kernels.base import Kernel
from kernmill.kernels.cell_index import SAMPLE_ROWS_PER_CELL, CellIndex
from kernmill.kernels.operator import Columns, ComputedGram
from kernmill.svm.solver import MOST_SMO_ROWS, SHRINKS_BELOW, SHRUNK_GAIN, Dual, Effort, Sizes, solve, solve_worst

_MOST_BLOCKS = 48  # the driver holds a gradient for each; beyond that, the blocks grow
_BLOCK_GAIN = 30  # by which the violation within a block falls
_WORKING_SETS = 16  # after a round
_DIVISIONS, _CELLS = 4, 128  # of the space, which the rounds use in turn; and the cells of each
_SINGLE_PRECISION_SLACK = 10


class SharedRows:
    """Rows as tasks get them. Each process prepares their kernel columns once, for all its threads."""

    def __init__(self, kernel: Kernel, X: Matrix, dtype: DTypeLike) -> None:
        self.kernel, self.X, self.dtype = kernel, X, dtype
        self._lock = threading.Lock()
        self._prepared: tuple[ComputedGram, Columns] | None = None

    def __reduce__(self) -> tuple[type[SharedRows], tuple[object, ...]]:
        return SharedRows, (self.kernel, self.X, self.dtype)

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def take(self, rows: Array) -> SharedRows:
        return SharedRows(self.kernel, self.X[rows], self.dtype)

    def prepared(self) -> tuple[ComputedGram, Columns]:
        with self._lock:
            if self._prepared is None:
                gram = operator.gram(self.kernel, self.X, self.dtype)
                self._prepared = gram, gram.columns(cache_bytes=0)
            return self._prepared

    def times(self, changed: Array, steps: Array) -> Array:
        """K[:, changed] @ steps."""
        return self.prepared()[1].times(changed, steps)


Share = tuple[int, SharedRows]  # the number of a share of the work, and all the rows; a task takes one or several


@dataclass(frozen=True)
class _Step:
    """One block's."""

    changed: Array
    beta: Array  # of those rows, after the step
    reached: Array  # the rows where K·Δ is not 0; none are listed if most are such
    product: Array  # K·Δ, for those rows or for all
    effort: Effort  # what is left of the task's


class BlockSolver:
    """The blocks follow the rows and the seed alone, so the answer is the same on any number of cores."""

    def __init__(self, engine: Partitions[Any], seed: int, sizes: Sizes) -> None:
        self._engine, self._seed, self.sizes, self._rounds = engine, seed, sizes, 0
        self._divisions: list[CellIndex] = []

    def cells_of(self, X: Matrix) -> Array:
        """Divisions × rows. The divisions are learned from the first rows that are given."""

        def learn(number: int) -> CellIndex:
            random, rows = generator(self._seed, "divisions", number), X.shape[0]
            sample = np.sort(random.choice(rows, min(_CELLS * SAMPLE_ROWS_PER_CELL, rows), replace=False))
            return CellIndex.build(X[sample], _CELLS, int(random.integers(1 << 31)))

        self._divisions = self._divisions or list(parallel_map(learn, range(_DIVISIONS)))
        return np.array(list(parallel_map(lambda index: index.cell_of(X), self._divisions)), np.int16)

    def solve(self, rows: SharedRows, cells: Array, dual: Dual, tol: float, effort: Effort) -> None:
        """As `solver.solve`, which takes over where no more than two blocks of rows are likely to move."""
        if len(rows) <= 2 * self.sizes.block_rows:
            solve(rows.prepared()[0], dual, tol, effort)
            return
        count = min(math.ceil(len(rows) / self.sizes.block_rows), _MOST_BLOCKS)
        rows.prepared()  # by all the threads, which would otherwise wait for the first
        # The rows are shipped once, so that each worker keeps what it has prepared of them from round to round.
        numbers = self._engine.spread(range(count), min(count, self.sizes.tasks_a_core * self._engine.cores))
        shares = numbers.map(lambda number: (number, rows))

        def times(changed: Array, steps: Array) -> Array:
            if len(changed) <= self.sizes.block_rows // 2:
                return rows.times(changed, steps)
            parts = list(zip(np.array_split(changed, count), np.array_split(steps, count), strict=True))
            products = shares.map(lambda share: share[1].times(*parts[share[0]]))
            return reduce(np.add, products.collect())  # in one order, whichever task took which share

        while not effort.spent and (violation := dual.violation()) >= tol:
            active = dual.likely_to_move()
            if len(active) < SHRINKS_BELOW * len(rows):
                part = dual.take(active)
                self.solve(rows.take(active), cells[:, active], part, max(tol, violation / SHRUNK_GAIN), effort)
                has_moved = dual.adopt(active, part, times)
            else:
                blocks = self._new_blocks(cells, count)
                has_moved = _round(shares, count, blocks, dual, max(tol / 2, violation / _BLOCK_GAIN), effort)
                has_moved |= self._improve_worst(rows, dual, tol, effort)
            if not has_moved:
                return

    def _new_blocks(self, cells: Array, count: int) -> list[Array]:
        """At most `count` runs of cells, the largest first. Cells with near numbers are mostly neighbours.

        The rows are listed cell by cell, in a ring of `count` equal arcs. A run ends at the widest gap of each arc.
        """
        self._rounds += 1
        centres, cell_of = self._divisions[self._rounds % _DIVISIONS].centres, cells[self._rounds % _DIVISIONS]
        gaps = np.linalg.norm(centres - np.roll(centres, -1, axis=0), axis=1)  # after each cell
        ends = np.bincount(cell_of, minlength=len(gaps)).cumsum() * count / len(cell_of)
        arcs = (ends + generator(self._seed, "blocks", self._rounds).random()).astype(np.int64) % count
        widest_first = np.argsort(-gaps, kind="stable")
        borders = np.sort(widest_first[np.unique(arcs[widest_first], return_index=True)[1]])
        block_of = (np.searchsorted(borders, np.arange(len(gaps))) % len(borders)).astype(np.int16)
        return sorted((members for _, members in positions_by_value(block_of[cell_of])), key=len, reverse=True)

    def _improve_worst(self, rows: SharedRows, dual: Dual, tol: float, effort: Effort) -> bool:
        """Working sets on the driver. The worst violators lie along the borders, or in blocks whose biases differ."""
        working = np.empty(0, np.int64)
        for done in range(_WORKING_SETS):
            if not (violation := dual.violation()) >= tol:
                return done > 0
            target = max(0.9 * tol, violation / 10)
            working, part = solve_worst(rows.prepared()[0], dual, working, target, effort, self.sizes.working_set)
            if not dual.adopt(working, part, rows.times):
                return done > 0
        return True


def _round(shares: Partitions[Share], count: int, blocks: list[Array], dual: Dual, tol: float, effort: Effort) -> bool:
    """Solve every block, in `count` shares, and join their steps. Returns whether any row moved."""
    allowed, seconds = effort.steps // len(blocks), effort.deadline - time.monotonic()  # a task has another clock

    def solve_share(share: Share) -> Iterator[_Step]:
        number, rows = share
        for members in blocks[number::count]:
            part = dual.take(members)
            if not part.violation() >= tol:
                continue
            # Centred on the block, float32 mostly suffices. K·Δ has full precision, so later rounds undo the rounding.
            gram = operator.gram_for_gain(rows.kernel, rows.X[members], gain=1, slack=_SINGLE_PRECISION_SLACK)
            block_effort = Effort(allowed, time.monotonic() + seconds)
            solve(gram, part, tol, block_effort, MOST_SMO_ROWS)  # on its whole matrix, it is one compiled step
            if len(moved := np.flatnonzero(part.beta != dual.beta[members])):
                changed, beta = members[moved], part.beta[moved]
                yield _Step(changed, beta, *_compressed(rows.times(changed, beta - dual.beta[changed])), block_effort)

    steps = shares.flat_map(solve_share).collect()
    effort.steps -= len(dual.beta) + sum(allowed - step.effort.steps for step in steps)
    effort.taken += sum(step.effort.taken for step in steps)
    lengths = _step_lengths(steps, dual)
    for step, length in zip(steps, lengths, strict=True):
        before = dual.beta[step.changed]
        dual.beta[step.changed] = step.beta if length == 1 else before + length * (step.beta - before)
        _subtract(dual.gradient, length, step.reached, step.product)
    return bool(lengths.any())


def _compressed(product: Array) -> tuple[Array, Array]:
    reached = np.flatnonzero(product != 0).astype(np.int32)
    return (reached, product[reached]) if 2 * len(reached) < len(product) else (np.empty(0, np.int32), product)


@jit
def _subtract(gradient: Array, length: float, reached: Array, product: Array) -> None:
    for entry in range(len(product)):
        gradient[reached[entry] if len(reached) else entry] -= length * product[entry]


@jit
def _add_by_block(totals: Array, block_of: Array, changes: Array, reached: Array, product: Array) -> None:
    """totals[b] += Δ_bᵀ·product."""
    for entry in range(len(product)):
        row = reached[entry] if len(reached) else entry
        totals[block_of[row]] += changes[row] * product[entry]


@jit
def _ascend(slopes: Array, curvatures: Array, lengths: Array) -> None:
    for _ in range(50):
        for block in range(len(slopes)):
            slope = slopes[block]
            for other in range(len(slopes)):
                slope -= curvatures[block, other] * lengths[other]
            lengths[block] = min(max(lengths[block] + slope / max(curvatures[block, block], 1e-300), 0.0), 1.0)


def _step_lengths(steps: list[_Step], dual: Dual) -> Array:
    """The t in [0, 1] for each block that maximise Σ t·gᵀΔ − ½ (Σ t·Δ)ᵀK(Σ t·Δ), by coordinate ascent."""
    changes, block_of = np.zeros(len(dual.beta)), np.zeros(len(dual.beta), np.int32)
    slopes, lengths, curvatures = np.empty(len(steps)), np.zeros(len(steps)), np.zeros((len(steps), len(steps)))
    for block, step in enumerate(steps):
        changes[step.changed] = change = step.beta - dual.beta[step.changed]
        block_of[step.changed], slopes[block] = block, dual.gradient[step.changed] @ change
    for row, step in zip(curvatures, steps, strict=True):
        _add_by_block(row, block_of, changes, step.reached, step.product)
    _ascend(slopes, curvatures, lengths)
    # Only a whole step puts rows on their bounds, which is worth a little of the gain.
    rounded = np.where(lengths > 0.6, 1, lengths)
    gain, rounded_gain = (t @ slopes - t @ curvatures @ t / 2 for t in (lengths, rounded))
    return rounded if rounded_gain >= 0.7 * gain else lengths
