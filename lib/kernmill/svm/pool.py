"""The candidates of an SVM: rows held in one process, with their duals."""

from __future__ import annotations

import math

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.kernels import operator
from kernmill.kernels.base import Kernel
from kernmill.svm.blocks import BlockSolver, SharedRows
from kernmill.svm.duals import Duals
from kernmill.svm.examples import Examples
from kernmill.svm.rule import Rule
from kernmill.svm.solver import SIZES, Dual, Effort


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
        self.in_tasks.solve(SharedRows(self.kernel, self.rows.X[members], self._precision), dual, tol, effort)

    def succeeded_by(self, rows: Examples, C: float) -> Pool:
        """An unsolved pool of other rows, which goes on counting this one's steps."""
        pool = Pool(self.kernel, rows, C, in_tasks=self.in_tasks)
        pool.steps += self.steps
        return pool

    def raise_cost(self, C: float) -> None:
        """Move on to a larger C. The multipliers stay feasible."""
        self.bounds = C * self.rows.row_weights

    def rule(self) -> Rule:
        return Rule.of(self.kernel, self.rows, self.multipliers, self.bias())
