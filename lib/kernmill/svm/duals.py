"""The dual problem of every pair of classes, over rows that one process holds."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.jit import jit
from kernmill.core.threads import parallel_each
from kernmill.kernels.operator import Gram
from kernmill.svm.pairs import pairs_of
from kernmill.svm.small_pairs import SmallPairs
from kernmill.svm.solver import WHOLE_GRAM_UP_TO, Dual, Effort, solve

STEPS_PER_ROW = 2000
SolveMembers = Callable[[Array, Dual, float, Effort], None]  # `solver.solve`, for the rows of one pair


class Duals:
    """`sums` holds y·Σ_j y_j·λ_j·k(x, x_j), the margins without the bias. `steps` counts SMO's, for each pair.

    Where y·f must reach a goal other than 1, the row's sums start at 1 − goal. That is the linear term of ε-SVR and of
    the one-class SVM (Chang & Lin 2011).
    """

    def __init__(self, gram: Gram, classes: Array, class_count: int, bounds: Array) -> None:
        self.gram, self.classes, self.bounds = gram, classes, bounds
        self.pairs = pairs_of(class_count)
        self.multipliers, self.sums = np.zeros((2, len(classes), class_count - 1))
        self.steps = np.zeros(len(self.pairs), np.int64)
        largest_pair = np.sort(np.bincount(classes, minlength=class_count))[-2:].sum()
        has_small_pairs = class_count > 2 and largest_pair <= WHOLE_GRAM_UP_TO
        self._small_pairs = SmallPairs(gram, classes, self.pairs, class_count) if has_small_pairs else None

    def solve(
        self, tol: float, deadline: float = math.inf, steps_per_row: int = STEPS_PER_ROW, most_steps: float = math.inf
    ) -> bool:
        """Returns whether every pair got within tol. `most_steps` bounds each pair's."""
        unsolved, for_each_row = np.flatnonzero(~(self.violations() < tol)), Effort(steps_per_row, deadline, most_steps)
        if self._small_pairs:
            self._small_pairs.solve(unsolved, self.bounds, self.multipliers, self.sums, self.steps, tol, for_each_row)
        else:
            self._solve_pairs(unsolved, tol, for_each_row)
        return bool((self.violations() < tol * 1.001).all())

    def _solve_pairs(self, pairs: Array, tol: float, for_each_row: Effort) -> None:
        parallel_each(lambda pair: self._solve_pair(pair, tol, for_each_row, self._solve_here), pairs.tolist())

    def _solve_pair(self, pair: int, tol: float, for_each_row: Effort, solve_members: SolveMembers) -> None:
        lower, upper = self.pairs.lower[pair], self.pairs.upper[pair]
        members = np.flatnonzero((self.classes == lower) | (self.classes == upper))
        is_upper = self.classes[members] == upper
        y, places = np.where(is_upper, 1.0, -1.0), (members, np.where(is_upper, lower, upper - 1))
        bounds = y * self.bounds[members]
        dual = Dual(y * self.multipliers[places], y * (1 - self.sums[places]), bounds.clip(max=0), bounds.clip(min=0))
        effort = replace(for_each_row, steps=for_each_row.steps * max(len(members), 1000))
        solve_members(members, dual, tol, effort)
        self.multipliers[places], self.sums[places] = np.abs(dual.beta), 1 - y * dual.gradient
        self.steps[pair] += effort.taken

    def _solve_here(self, members: Array, dual: Dual, tol: float, effort: Effort) -> None:
        solve(self.gram if len(members) == len(self.gram) else self.gram.take(members), dual, tol, effort)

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

    def bias_terms(self, bias: Array) -> Array:
        """What the bias adds to each entry of `sums` to make it a margin."""
        return self.pairs.bias_terms(bias, self.classes)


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
