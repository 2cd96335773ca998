"""A large two-class dual, solved in tasks by parallel block minimisation (Hsieh, Si & Dhillon 2016).

In a round the rows are divided into blocks of neighbours. A task solves a block as if the others stood still,
and gives its step Δ with the change K·Δ in every row's gradient. The driver joins the steps by a line search.
A step keeps its own block's Σβ, so every round draws new borders. See `smo` for the notation.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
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
from kernmill.svm.solver import SHRINKS_BELOW, SHRUNK_GAIN, Dual, Effort, solve, solve_worst

IN_TASKS_FROM = 30_000  # rows of a pair of classes; fewer take the driver less time than a few jobs
BLOCK_ROWS = 3500
MOST_BLOCKS = 32  # the driver holds a gradient for each; beyond that, the blocks grow
_TASKS_A_CORE = 3  # enough for the cores to end together; on Spark a task costs about as much as a block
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

    def _gram_and_columns(self) -> tuple[ComputedGram, Columns]:
        with self._lock:
            if self._prepared is None:
                gram = operator.gram(self.kernel, self.X, self.dtype)
                self._prepared = gram, gram.columns(cache_bytes=0)
            return self._prepared

    @property
    def gram(self) -> ComputedGram:
        return self._gram_and_columns()[0]

    def times(self, changed: Array, steps: Array) -> Array:
        """K[:, changed] @ steps."""
        return self._gram_and_columns()[1].times(changed, steps)


Seat = tuple[int, SharedRows]  # a share of the work by its number, and the rows; a task takes one or several


@dataclass(frozen=True)
class _Step:
    """One block's."""

    changed: Array
    beta: Array  # of those rows, after the step
    product: Array  # K·Δ, for all the rows
    effort: Effort  # what is left of the task's


@dataclass(frozen=True)
class _Round:
    """What every task shares. A task's clock is not the driver's, so it gets seconds and no deadline."""

    blocks: list[Array]
    seats: int
    dual: Dual
    target: float
    steps: int
    seconds: float

    def run(self, seat: Seat) -> Iterator[_Step]:
        number, rows = seat
        for members in self.blocks[number :: self.seats]:
            yield from self._step(rows, members)

    def _step(self, rows: SharedRows, members: Array) -> Iterator[_Step]:
        part, kernel, X = self.dual.take(members), rows.kernel, rows.X[members]
        if not part.violation() >= self.target:
            return
        # Centred on the block, float32 mostly suffices. K·Δ has the full precision, so later rounds undo the rounding.
        gram = operator.gram_for_gain(kernel, X, gain=1, slack=_SINGLE_PRECISION_SLACK)
        effort = Effort(self.steps, time.monotonic() + self.seconds)
        solve(gram, part, self.target, effort)
        moved = np.flatnonzero(part.beta != self.dual.beta[members])
        if len(moved):
            changed, beta = members[moved], part.beta[moved]
            yield _Step(changed, beta, rows.times(changed, beta - self.dual.beta[changed]), effort)


class BlockSolver:
    """The blocks follow the rows and the seed alone, so the answer is the same on any number of cores."""

    def __init__(self, engine: Partitions[Any], seed: int) -> None:
        self._engine, self._seed, self._rounds = engine, seed, 0

    def solve(self, rows: SharedRows, dual: Dual, tol: float, effort: Effort) -> None:
        """As `solver.solve`, which takes over where no more than two blocks of rows are likely to move."""
        if len(rows) <= 2 * BLOCK_ROWS:
            solve(rows.gram, dual, tol, effort)
            return
        # The rows are shipped once, so that each worker keeps what it has prepared of them from round to round.
        count = _block_count(rows)
        numbers = self._engine.spread(range(count), min(count, _TASKS_A_CORE * self._engine.cores))
        seats = numbers.map(lambda number: (number, rows))
        while not effort.spent and (violation := dual.violation()) >= tol:
            active = dual.likely_to_move()
            if len(active) < SHRINKS_BELOW * len(rows):
                part = dual.take(active)
                self.solve(rows.take(active), part, max(tol, violation / SHRUNK_GAIN), effort)
                has_moved = dual.adopt(active, part, partial(_times_in_tasks, seats, rows))
            else:
                has_moved = self._round(seats, rows, dual, max(tol / 2, violation / 10), effort)
                has_moved |= _improve_worst(rows, dual, tol, effort)
            if not has_moved:
                return

    def _round(self, seats: Partitions[Seat], rows: SharedRows, dual: Dual, target: float, effort: Effort) -> bool:
        """Returns whether any row moved."""
        blocks, seconds = self._blocks(rows), effort.deadline - time.monotonic()
        work = _Round(blocks, _block_count(rows), dual, target, effort.steps // len(blocks), seconds)
        steps = seats.flat_map(work.run).collect()
        effort.steps -= len(rows) + sum(work.steps - step.effort.steps for step in steps)
        effort.taken += sum(step.effort.taken for step in steps)
        lengths = _step_lengths(steps, dual)
        for step, length in zip(steps, lengths, strict=True):
            before = dual.beta[step.changed]
            dual.beta[step.changed] = step.beta if length == 1 else before + length * (step.beta - before)
            dual.gradient -= length * step.product
        return bool(lengths.any())

    def _blocks(self, rows: SharedRows) -> list[Array]:
        """The largest first, so that the cores end together."""
        self._rounds += 1
        random, count, X = generator(self._seed, "blocks", self._rounds), _block_count(rows), rows.X
        sample = np.sort(random.choice(len(rows), min(count * SAMPLE_ROWS_PER_CELL, len(rows)), replace=False))
        index = CellIndex.build(X[sample], count, int(random.integers(1 << 31)))
        return sorted((members for _, members in positions_by_value(index.cell_of(X))), key=len, reverse=True)


def _block_count(rows: SharedRows) -> int:
    """The division may give a few more or fewer."""
    return min(math.ceil(len(rows) / BLOCK_ROWS), MOST_BLOCKS)


def _times_in_tasks(seats: Partitions[Seat], rows: SharedRows, changed: Array, steps: Array) -> Array:
    """K[:, changed] @ steps."""
    if len(changed) <= BLOCK_ROWS // 2:
        return rows.times(changed, steps)
    shares = np.array_split(np.arange(len(changed)), _block_count(rows))

    def of_share(seat: Seat) -> Array:
        number, shared = seat
        return shared.times(changed[shares[number]], steps[shares[number]])

    return reduce(np.add, seats.map(of_share).collect())  # in one order, however the seats share their tasks


def _step_lengths(steps: list[_Step], dual: Dual) -> Array:
    """The t in [0, 1] for each block that maximise Σ t·gᵀΔ − ½ (Σ t·Δ)ᵀK(Σ t·Δ), by coordinate ascent."""
    slopes, curvatures = np.empty(len(steps)), np.empty((len(steps), len(steps)))
    for place, step in enumerate(steps):
        change = step.beta - dual.beta[step.changed]
        slopes[place] = dual.gradient[step.changed] @ change
        curvatures[place] = [other.product[step.changed] @ change for other in steps]
    lengths = np.zeros(len(steps))
    for _ in range(50):
        for place, row in enumerate(curvatures):
            newton = (slopes[place] - row @ lengths) / max(row[place], 1e-300)
            lengths[place] = min(max(lengths[place] + newton, 0), 1)
    # Only a whole step puts rows on their bounds, which is worth a little of the gain.
    rounded = np.where(lengths > 0.6, 1, lengths)
    gain, rounded_gain = (own @ slopes - own @ curvatures @ own / 2 for own in (lengths, rounded))
    return rounded if rounded_gain >= 0.7 * gain else lengths


def _improve_worst(rows: SharedRows, dual: Dual, tol: float, effort: Effort) -> bool:
    """A few working sets on the driver. The worst violators lie along the borders, or in blocks whose biases differ."""
    working = np.empty(0, np.int64)
    for done in range(_WORKING_SETS):
        if not dual.violation() >= tol:
            return done > 0
        working, part = solve_worst(rows.gram, dual, working, tol, effort)
        if not dual.adopt(working, part, rows.times):
            return done > 0
    return True
