"""The exact SVM with no budget, as one multiplier for each of the caller's rows. The drop-in estimators rest on it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array, positions_in
from kernmill.core.partitions import LocalPartitions
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import BLOCK_BYTES, Block
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.matrix import Matrix, matrix_bytes
from kernmill.data.summary import training_rows
from kernmill.kernels import operator
from kernmill.kernels.base import Kernel
from kernmill.kernels.operator import GivenGram, Gram
from kernmill.learner.sampling import TrainingSet
from kernmill.svm.exact import fit_exact
from kernmill.svm.examples import Examples, keys_of
from kernmill.svm.linear.fit import suits
from kernmill.svm.linear.solver import solve_rows
from kernmill.svm.options import SvmParams
from kernmill.svm.pairs import pairs_of
from kernmill.svm.pool import Duals
from kernmill.svm.rule import Rule, signed_weights

_ONE_POOL_UP_TO = 1500  # rows: so few are solved in float64 before a pass would have begun
_MOST_PASSES = 500
_COMPARED_ROWS = 500


@dataclass(frozen=True)
class Solution:
    multipliers: Array  # rows × (classes − 1)
    bias: Array
    steps: Array
    is_optimal: bool


@dataclass(frozen=True)
class RowProblem:
    """With no kernel, X is the Gram matrix. Only the rows whose bound is positive take part.

    The rows may outnumber X's, which then repeat.
    """

    kernel: Kernel | None
    X: Matrix
    classes: Array
    class_count: int
    bounds: Array
    tol: float
    most_steps: float = math.inf
    goals: Array | None = None  # what each row's y·f must reach, if not 1
    total: float = 0.0  # Σ y·λ, for rows of one class

    def without(self, is_left_out: Array) -> RowProblem:
        return replace(self, bounds=np.where(is_left_out, 0, self.bounds))

    def solve(self) -> Solution:
        rows = np.flatnonzero(self.bounds > 0)
        has_every_class = len(np.unique(self.classes[rows])) == self.class_count
        if self.kernel and len(rows) > _ONE_POOL_UP_TO and has_every_class and self.most_steps == math.inf:
            is_linear = self.goals is None and suits(self.kernel, len(rows), self.class_count)
            part = self._by_weight_vectors(rows) if is_linear else self._in_passes(self.kernel, rows)
        else:
            part = self._in_one_pool(rows)
        multipliers = np.zeros((len(self.classes), self.class_count - 1))
        multipliers[rows] = part.multipliers
        return replace(part, multipliers=multipliers)

    def own_decisions(self, solution: Solution, rows: Array) -> Array:
        """These rows' decision values in their own pairs, laid out like the multipliers."""
        pairs, classes = pairs_of(self.class_count), self.classes[rows]
        everything = Examples(np.arange(len(self.classes)), self.X, self.classes, self.class_count)
        if self.kernel:
            rule = Rule.of(self.kernel, everything, solution.multipliers, solution.bias)
            return rule.margins(everything.take(rows)) * pairs.sign[classes]
        decisions = self.X[rows] @ signed_weights(self.classes, solution.multipliers) + solution.bias
        return np.take_along_axis(decisions, pairs.number[classes], axis=1)

    def _in_one_pool(self, rows: Array) -> Solution:
        duals = Duals(self._gram(rows), self.classes[rows], self.class_count, self.bounds[rows])
        if self.goals is not None:
            duals.sums += 1 - self.goals[rows, None]
        if self.total:
            _fill_to_total(duals, self.total)
        is_solved = duals.solve(self.tol, most_steps=self.most_steps)
        is_optimal = is_solved and duals.steps.max() < self.most_steps
        return Solution(duals.multipliers, duals.bias(), duals.steps, is_optimal)

    def _gram(self, rows: Array) -> Gram:
        if self.kernel is None:
            return GivenGram(np.asarray(self.X), rows % self.X.shape[0])
        X = self.X[rows % self.X.shape[0]]
        gram = operator.gram(self.kernel, X)
        gram.refuse_overflow()
        return gram

    def _by_weight_vectors(self, rows: Array) -> Solution:
        pairs, classes = pairs_of(self.class_count), self.classes[rows]
        multipliers = np.zeros((len(rows), self.class_count - 1))

        def solve(pair: int) -> tuple[float, int, bool]:
            members, columns, y = pairs.members(pair, classes)
            optimum = solve_rows(self.X[rows[members]], y, self.bounds[rows[members]], self.tol, math.inf)
            multipliers[members, columns] = optimum.multipliers
            return optimum.plane.bias, optimum.steps, optimum.is_solved

        bias, steps, solved = map(np.array, zip(*parallel_map(solve, range(len(pairs))), strict=True))
        return Solution(multipliers, bias, steps, bool(solved.all()))

    def _in_passes(self, kernel: Kernel, rows: Array) -> Solution:
        names, C = tuple(range(self.class_count)), float(np.median(self.bounds[rows]))
        weights = self.bounds / C if np.ptp(self.bounds[rows]) else None
        numbers, count = np.arange(len(self.classes)), self.X.shape[0]
        X = self.X if count == len(numbers) else self.X[numbers % count]
        whole = Block(numbers, X, Labels(names, self.classes, numbers=self.goals), weights)
        blocks = [whole.take(part) for part in np.array_split(rows, 1 + matrix_bytes(X) // BLOCK_BYTES)]
        data = TrainingSet.counted(*training_rows(LocalPartitions(blocks)), Vocabulary(names))
        params = SvmParams(C=C, tol=self.tol, max_support_vectors=len(rows), max_passes=_MOST_PASSES)
        fitted = fit_exact(data, kernel, params, math.inf)
        assert fitted.steps is not None
        keys = np.concatenate(data.blocks.map(keys_of).collect())
        multipliers = _among_copies(fitted.rule, keys, self.bounds[rows])
        return Solution(multipliers, fitted.rule.bias, fitted.steps, fitted.shortfall is None)


def _fill_to_total(duals: Duals, total: float) -> None:
    """A feasible start. The rows that are least like the others will end at their bounds, so those are filled first."""
    count, columns = len(duals.gram), duals.gram.columns()
    some = np.arange(0, count, 1 + count // _COMPARED_ROWS)
    order = np.argsort(columns.times(some, np.ones(len(some))), kind="stable")
    bounds = duals.bounds[order]
    duals.multipliers[order, 0] = (total - (bounds.cumsum() - bounds)).clip(0, bounds)
    filled = np.flatnonzero(duals.multipliers)
    duals.sums[:, 0] += columns.times(filled, duals.multipliers[filled, 0])


def _among_copies(rule: Rule, keys: Array, bounds: Array) -> Array:
    """Copies of a row were solved as one. They take its multiplier in turn, each up to its own bound."""
    owner = positions_in(rule.support.keys, keys)
    rows = np.flatnonzero(owner >= 0)
    rows = rows[np.argsort(owner[rows], kind="stable")]
    owner, bounds = owner[rows], bounds[rows]
    before = np.cumsum(bounds) - bounds
    taken_by_earlier_copies = before - before[np.searchsorted(owner, owner)]
    whole = rule.multipliers[owner]
    shares = (whole - taken_by_earlier_copies[:, None]).clip(0, bounds[:, None])
    multipliers = np.zeros((len(keys), rule.multipliers.shape[1]))
    multipliers[rows] = np.where(shares > 1e-9 * whole, shares, 0)  # less is only the rounding of the sums
    return multipliers
