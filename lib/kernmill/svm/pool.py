"""The candidates of an SVM: rows held in one process, with their duals."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array, offsets, positions_by_value
from kernmill.core.jit import inlined, jit
from kernmill.core.threads import parallel_each
from kernmill.kernels import operator
from kernmill.kernels.base import Kernel
from kernmill.kernels.operator import Gram
from kernmill.svm.blocks import BlockSolver, SharedRows
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import pairs_of
from kernmill.svm.rule import Rule
from kernmill.svm.solver import SIZES, WHOLE_GRAM_UP_TO, Dual, Effort, Sizes, smo, solve

STEPS_PER_ROW = 2000
_BAND_ROWS = 600
_ROWS_BETWEEN_CHECKS = 20_000
PairSolver = Callable[[Array, Dual, float, Effort], None]  # `solver.solve`, given the rows of one pair


class Duals:
    """`sums` holds y·Σ_j y_j·λ_j·k(x, x_j), the margins without the bias. `steps` counts SMO's, for each pair.

    Where y·f must reach a goal other than 1, the row's sums start at 1 − goal. That is the linear term of ε-SVR and of
    the one-class SVM (Chang & Lin 2011).
    """

    def __init__(self, gram: Gram, classes: Array, class_count: int, bounds: Array, sizes: Sizes = SIZES) -> None:
        self.gram, self.classes, self.bounds, self.sizes = gram, classes, bounds, sizes
        self.pairs = pairs_of(class_count)
        self.multipliers, self.sums = np.zeros((2, len(classes), class_count - 1))
        self.steps = np.zeros(len(self.pairs), np.int64)
        self._class_sizes = np.bincount(classes, minlength=class_count)
        self._pair_sizes = self._class_sizes[self.pairs.lower] + self._class_sizes[self.pairs.upper]

    def solve(
        self, tol: float, deadline: float = math.inf, steps_per_row: int = STEPS_PER_ROW, most_steps: float = math.inf
    ) -> bool:
        """Returns whether every pair got within tol. `most_steps` bounds each pair's."""
        unsolved, for_each_row = np.flatnonzero(~(self.violations() < tol)), Effort(steps_per_row, deadline, most_steps)
        if len(self.pairs) > 1 and self._pair_sizes.max() <= WHOLE_GRAM_UP_TO:
            self._solve_small_pairs(unsolved, tol, for_each_row)
        else:
            self._solve_pairs(unsolved, tol, for_each_row)
        return bool((self.violations() < tol * 1.001).all())

    def _solve_pairs(self, pairs: Array, tol: float, for_each_row: Effort) -> None:
        def solve_here(members: Array, dual: Dual, tol: float, effort: Effort) -> None:
            solve(self.gram if len(members) == len(self.gram) else self.gram.take(members), dual, tol, effort)

        parallel_each(lambda pair: self._solve_pair(pair, tol, for_each_row, solve_here), pairs.tolist())

    def _solve_pair(self, pair: int, tol: float, for_each_row: Effort, solver: PairSolver) -> None:
        members, columns, y = self.pairs.members(pair, self.classes)
        dual = Dual.of(y, self.bounds[members], self.multipliers[members, columns], self.sums[members, columns])
        effort = replace(for_each_row, steps=for_each_row.steps * max(len(members), 1000))
        solver(members, dual, tol, effort)
        self.multipliers[members, columns], self.sums[members, columns] = np.abs(dual.beta), 1 - y * dual.gradient
        self.steps[pair] += effort.taken

    def _solve_small_pairs(self, unsolved: Array, tol: float, for_each_row: Effort) -> None:
        """Pairs that share a Gram matrix are solved in one compiled loop, with no Python for each.

        Many rows are cut into bands of classes. All the pairs between two bands share the matrix of those bands' rows.
        """
        pairs, by_class, starts = self.pairs, self._by_class, offsets(self._class_sizes)
        layout, largest = (pairs.lower, pairs.upper, starts, by_class), int(self._pair_sizes.max())
        state = self.bounds, self.multipliers, self.sums, self.steps
        limits = tol, for_each_row.steps, int(min(for_each_row.most_taken, 2**62))

        def solve_on(matrix: Array, firsts: Array, numbers: Array) -> None:
            def solve_some(some: Array) -> None:
                if not for_each_row.spent:
                    buffers = np.empty(largest * largest, matrix.dtype), np.empty((7, largest))
                    _solve_on_shared_matrix(matrix, firsts, some, *layout, *state, *buffers, *limits)

            parallel_each(solve_some, np.array_split(numbers, 1 + len(numbers) * largest // _ROWS_BETWEEN_CHECKS))

        if len(self.gram) <= self.sizes.one_gram_up_to:
            solve_on(self._matrix_by_class, starts, unsolved)
            return
        band_of = starts[:-1] // _BAND_ROWS

        def solve_between_bands(numbers: Array) -> None:
            is_in = np.isin(band_of, band_of[[pairs.lower[numbers[0]], pairs.upper[numbers[0]]]])
            if not for_each_row.spent:
                rows = by_class[np.repeat(is_in, self._class_sizes)]
                solve_on(self.gram.take(rows).matrix(), offsets(self._class_sizes * is_in), numbers)

        two_bands = band_of[pairs.lower[unsolved]] * (band_of[-1] + 1) + band_of[pairs.upper[unsolved]]
        parallel_each(solve_between_bands, [unsolved[group] for _, group in positions_by_value(two_bands)])

    @property
    def _by_class(self) -> Array:
        return np.argsort(self.classes, kind="stable")

    @cached_property
    def _matrix_by_class(self) -> Array:
        return self.gram.take(self._by_class).matrix()

    def _bias_range(self) -> tuple[Array, Array]:
        """For each pair, the largest gradient that may rise and the smallest that may fall."""
        top, bottom = np.full(len(self.pairs), -np.inf), np.full(len(self.pairs), np.inf)
        rows = self.classes.astype(np.int64), self.bounds, self.multipliers, self.sums
        _narrow_bias_range(*rows, self.pairs.number, self.pairs.sign, top, bottom)
        return top, bottom

    def violations(self) -> Array:
        top, bottom = self._bias_range()
        return top - bottom

    def bias(self) -> Array:
        """The middle of the range, so that every row is within half the violation of its condition."""
        top, bottom = self._bias_range()
        top, bottom = np.where(np.isfinite(top), top, bottom), np.where(np.isfinite(bottom), bottom, top)
        return np.nan_to_num(top / 2 + bottom / 2, posinf=0, neginf=0) if np.isfinite(top).any() else np.zeros(len(top))

    def margins(self) -> Array:
        return self.sums + self.pairs.bias_terms(self.bias(), self.classes)


@jit
def _narrow_bias_range(
    classes: Array,
    bounds: Array,
    multipliers: Array,
    sums: Array,
    number: Array,
    sign: Array,
    top: Array,
    bottom: Array,
) -> None:
    for row in range(len(classes)):
        for column in range(sums.shape[1]):
            pair, y = number[classes[row], column], sign[classes[row], column]
            gradient = y * (1 - sums[row, column])
            is_below, is_above = multipliers[row, column] < bounds[row], multipliers[row, column] > 0
            if np.isnan(gradient):  # so that an overflow never counts as solved
                top[pair] = np.inf
            if is_below if y > 0 else is_above:
                top[pair] = max(top[pair], gradient)
            if is_above if y > 0 else is_below:
                bottom[pair] = min(bottom[pair], gradient)


@jit
def _solve_on_shared_matrix(
    matrix: Array,
    firsts: Array,
    numbers: Array,
    lowers: Array,
    uppers: Array,
    starts: Array,
    by_class: Array,
    bounds: Array,
    multipliers: Array,
    sums: Array,
    steps: Array,
    buffer: Array,
    vectors: Array,
    tol: float,
    steps_per_row: int,
    most_steps: int,
) -> None:
    """The rows of class c are by_class[starts[c]:starts[c + 1]], and they start at firsts[c] in the matrix."""
    for pair in numbers:
        lower, upper = lowers[pair], uppers[pair]
        split = starts[lower + 1] - starts[lower]
        size = split + starts[upper + 1] - starts[upper]
        gram = buffer[: size * size].reshape(size, size)
        beta, gradient, low, high = vectors[0, :size], vectors[1, :size], vectors[2, :size], vectors[3, :size]
        for index in range(size):
            side, rank, y, column = _member(index, split, lower, upper)
            row, values = by_class[starts[side] + rank], matrix[firsts[side] + rank]
            beta[index], gradient[index] = y * multipliers[row, column], y * (1 - sums[row, column])
            low[index], high[index] = min(0.0, y * bounds[row]), max(0.0, y * bounds[row])
            _copy(values[firsts[lower] :], gram[index, :split])
            _copy(values[firsts[upper] :], gram[index, split:])
        steps[pair] += smo(gram, beta, gradient, low, high, vectors[4:], tol, min(steps_per_row * size, most_steps))
        for index in range(size):
            side, rank, y, column = _member(index, split, lower, upper)
            row = by_class[starts[side] + rank]
            multipliers[row, column], sums[row, column] = abs(beta[index]), 1 - y * gradient[index]


@inlined
def _member(index: int, split: int, lower: int, upper: int) -> tuple[int, int, float, int]:
    """A pair's row: its class, its rank in that class, its y, and the column of its multiplier."""
    if index < split:
        return lower, index, -1.0, upper - 1
    return upper, index - split, 1.0, lower


@inlined
def _copy(source: Array, target: Array) -> None:
    """Indices from 0 cannot be negative, so this loop vectorises."""
    for index in range(len(target)):
        target[index] = source[index]


class Pool(Duals):
    """A row's bound is C times its weight."""

    def __init__(
        self, kernel: Kernel, rows: Examples, C: float, tol: float = 1e-3, in_tasks: BlockSolver | None = None
    ) -> None:
        """A looser `tol` than the usual lets float32 serve a larger C. Without `in_tasks`, all is solved here."""
        self.kernel, self.rows = kernel, rows
        # A few heavy rows seldom reach their bounds, since the other class must balance them.
        usual_bound = C * (1.0 if rows.weights is None else float(np.quantile(rows.weights, 0.9)))
        gain = usual_bound * math.sqrt(min(len(rows), 10_000))
        gram = operator.gram_for_gain(kernel, rows.X, gain, slack=max(tol / 1e-3, 1))
        super().__init__(
            gram, rows.classes, rows.class_count, C * rows.row_weights, in_tasks.sizes if in_tasks else SIZES
        )
        self.sums += rows.shifts
        self._precision, self.in_tasks = gram.precision, in_tasks

    def _solve_pairs(self, pairs: Array, tol: float, for_each_row: Effort) -> None:
        """Large pairs take turns, since each has work for every core."""
        is_large = (self._pair_sizes[pairs] >= self.sizes.blocks_from) & (self.in_tasks is not None)
        super()._solve_pairs(pairs[~is_large], tol, for_each_row)
        for pair in pairs[is_large].tolist():
            with progress.step("Solving in blocks"):
                self._solve_pair(pair, tol, for_each_row, self._solve_in_tasks)

    def _solve_in_tasks(self, members: Array, dual: Dual, tol: float, effort: Effort) -> None:
        assert self.in_tasks is not None
        X = self.rows.X if len(members) == len(self.rows) else self.rows.X[members]
        self.in_tasks.solve(SharedRows(self.kernel, X, self._precision), self._cells[:, members], dual, tol, effort)

    @cached_property
    def _cells(self) -> Array:
        assert self.in_tasks is not None
        return self.in_tasks.cells_of(self.rows.X)

    def succeeded_by(self, rows: Examples, C: float) -> Pool:
        """An unsolved pool of other rows, which goes on counting this one's steps."""
        pool = Pool(self.kernel, rows, C, in_tasks=self.in_tasks)
        pool.steps += self.steps
        return pool

    def start_near(self, keys: Array, multipliers: Array) -> None:
        """Feasible ones: within their bounds, and with each pair's heavier class scaled down so that Σ y·λ = 0.

        The free multipliers give way first. One that left its bound by a rounding error would be a gross violator.
        """
        np.add.at(self.multipliers, np.searchsorted(self.rows.keys, keys), multipliers)
        np.minimum(self.multipliers, self.bounds[:, None], out=self.multipliers)
        sides = 2 * self.pairs.number[self.classes] + (self.pairs.sign[self.classes] > 0)
        free = self.multipliers * (self.multipliers < self.bounds[:, None])
        parts = free, self.multipliers - free
        totals = [np.bincount(sides.ravel(), own.ravel(), 2 * len(self.pairs)).reshape(-1, 2) for own in parts]
        excess = np.sum(totals, axis=0) - np.sum(totals, axis=0).min(axis=1, keepdims=True)
        for part, total in zip(parts, totals, strict=True):
            taken = np.minimum(excess, total)
            self.multipliers -= part * (taken / total.clip(min=1e-300)).ravel()[sides]
            excess -= taken

    def raise_cost(self, C: float) -> None:
        """Move on to a larger C. The multipliers stay feasible."""
        self.bounds = C * self.rows.row_weights

    def rule(self) -> Rule:
        return Rule.of(self.kernel, self.rows, self.multipliers, self.bias())
