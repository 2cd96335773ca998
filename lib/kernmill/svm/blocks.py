"""A large two-class dual, solved in tasks by parallel block minimisation (Hsieh, Si & Dhillon 2016).

In a round the rows are divided into blocks of neighbours. A task solves a block as if the others stood still,
and gives its step Δ with the change K·Δ in every row's gradient. The driver joins the steps by a line search.
A step keeps its own block's Σβ, so every round draws new borders. See `solver` for the notation.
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
from kernmill.core.partitions import Partitions
from kernmill.data.matrix import Matrix
from kernmill.kernels import operator
from kernmill.kernels.base import Kernel
from kernmill.kernels.cell_index import SAMPLE_ROWS_PER_CELL, CellIndex
from kernmill.kernels.operator import Columns, ComputedGram
from kernmill.svm.solver import SHRINKS_BELOW, SHRUNK_GAIN, Dual, Effort, Sizes, solve, solve_worst

_MOST_BLOCKS = 32  # the driver holds a gradient for each; beyond that, the blocks grow
_WORKING_SETS = 12  # after a round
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
    product: Array  # K·Δ, for all the rows
    effort: Effort  # what is left of the task's


class BlockSolver:
    """The blocks follow the rows and the seed alone, so the answer is the same on any number of cores."""

    def __init__(self, engine: Partitions[Any], seed: int, sizes: Sizes) -> None:
        self._engine, self._seed, self.sizes, self._rounds = engine, seed, sizes, 0

    def solve(self, rows: SharedRows, dual: Dual, tol: float, effort: Effort) -> None:
        """As `solver.solve`, which takes over where no more than two blocks of rows are likely to move."""
        if len(rows) <= 2 * self.sizes.block_rows:
            solve(rows.prepared()[0], dual, tol, effort)
            return
        count = min(math.ceil(len(rows) / self.sizes.block_rows), _MOST_BLOCKS)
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
                self.solve(rows.take(active), part, max(tol, violation / SHRUNK_GAIN), effort)
                has_moved = dual.adopt(active, part, times)
            else:
                blocks = self._new_blocks(rows.X, count)
                has_moved = _round(shares, count, blocks, dual, max(tol / 2, violation / 10), effort)
                has_moved |= self._improve_worst(rows, dual, tol, effort)
            if not has_moved:
                return

    def _new_blocks(self, X: Matrix, count: int) -> list[Array]:
        """About `count` of them. The largest come first, so that the cores end together."""
        self._rounds += 1
        random, rows = generator(self._seed, "blocks", self._rounds), X.shape[0]
        sample = np.sort(random.choice(rows, min(count * SAMPLE_ROWS_PER_CELL, rows), replace=False))
        index = CellIndex.build(X[sample], count, int(random.integers(1 << 31)))
        return sorted((members for _, members in positions_by_value(index.cell_of(X))), key=len, reverse=True)

    def _improve_worst(self, rows: SharedRows, dual: Dual, tol: float, effort: Effort) -> bool:
        """Working sets on the driver. The worst violators lie along the borders, or in blocks whose biases differ."""
        working = np.empty(0, np.int64)
        for done in range(_WORKING_SETS):
            if not dual.violation() >= tol:
                return done > 0
            working, part = solve_worst(rows.prepared()[0], dual, working, tol, effort, self.sizes.working_set)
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
            solve(gram, part, tol, block_effort)
            if len(moved := np.flatnonzero(part.beta != dual.beta[members])):
                changed, beta = members[moved], part.beta[moved]
                yield _Step(changed, beta, rows.times(changed, beta - dual.beta[changed]), block_effort)

    steps = shares.flat_map(solve_share).collect()
    effort.steps -= len(dual.beta) + sum(allowed - step.effort.steps for step in steps)
    effort.taken += sum(step.effort.taken for step in steps)
    lengths = _step_lengths(steps, dual)
    for step, length in zip(steps, lengths, strict=True):
        before = dual.beta[step.changed]
        dual.beta[step.changed] = step.beta if length == 1 else before + length * (step.beta - before)
        dual.gradient -= length * step.product
    return bool(lengths.any())


def _step_lengths(steps: list[_Step], dual: Dual) -> Array:
    """The t in [0, 1] for each block that maximise Σ t·gᵀΔ − ½ (Σ t·Δ)ᵀK(Σ t·Δ), by coordinate ascent."""
    slopes, curvatures = np.empty(len(steps)), np.empty((len(steps), len(steps)))
    for block, step in enumerate(steps):
        change = step.beta - dual.beta[step.changed]
        slopes[block] = dual.gradient[step.changed] @ change
        curvatures[block] = [other.product[step.changed] @ change for other in steps]
    lengths = np.zeros(len(steps))
    for _ in range(50):
        for block, row in enumerate(curvatures):
            newton = (slopes[block] - row @ lengths) / max(row[block], 1e-300)
            lengths[block] = min(max(lengths[block] + newton, 0), 1)
    # Only a whole step puts rows on their bounds, which is worth a little of the gain.
    rounded = np.where(lengths > 0.6, 1, lengths)
    gain, rounded_gain = (t @ slopes - t @ curvatures @ t / 2 for t in (lengths, rounded))
    return rounded if rounded_gain >= 0.7 * gain else lengths
