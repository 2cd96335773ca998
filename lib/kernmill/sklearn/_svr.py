"""scikit-learn's SVR and OneClassSVM with Kernmill's solver and kernel sums in LIBSVM's place."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import svm

from kernmill.core.arrays import Array
from kernmill.core.threads import use_threads
from kernmill.data.matrix import as_matrix, to_dense
from kernmill.kernels.operator import KernelExpansion
from kernmill.sklearn._drop_in import DropIn
from kernmill.svm.row_by_row import RowProblem, Solution
from kernmill.svr.sides import goals_of
from kernmill.workflows.estimator_options import in_python_words


class _OneSum(DropIn):
    """f(z) = Σ dual_coef_ · k(z, support vector) + intercept_."""

    def _keep(self, X: Any, solution: Solution, coefficients: Array, bias: Array) -> None:
        support = np.flatnonzero(coefficients)
        self._n_support = np.full(2, len(support), np.int32)  # as LIBSVM leaves it
        self._keep_solution(X, solution, support, coefficients[support, None], bias)

    def _in_batches(self, X: Any, labels: bool) -> Array:
        kernel = self._own_kernel
        assert kernel is not None
        with in_python_words(), use_threads(None):
            sums = KernelExpansion(kernel, as_matrix(self.support_vectors_), to_dense(self._dual_coef_).T, exact=True)
            return np.asarray(sums(as_matrix(X))[:, 0] + self._intercept_)


class SVR(_OneSum, svm.SVR):
    """A drop-in replacement for `sklearn.svm.SVR`: the same parameters, defaults, attributes and optimum.

    What `SVC` says of tuning, budgets and cores holds here too.

    Examples:
        >>> from kernmill.sklearn import SVR
        >>> SVR(kernel="linear", C=10, epsilon=0).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(2).tolist()
        [7.0]
    """

    __module__ = "kernmill.sklearn"

    def _solve(self, X: Any, y: Array, sample_weight: Array, random_seed: int) -> None:
        matrix, centre = as_matrix(X), float(np.median(y))
        bounds, sides = (
            np.tile(self._bounds(matrix, sample_weight, self.C), 2),
            np.arange(2, dtype=np.int32).repeat(len(y)),
        )
        goals = goals_of(np.tile(y - centre, 2), sides, self.epsilon)
        solution = RowProblem(self._own_kernel, matrix, sides, 2, bounds, self.tol, self._most_steps, goals).solve()
        pushing_down, pushing_up = solution.multipliers.reshape(2, -1)
        self._keep(X, solution, pushing_up - pushing_down, solution.bias + centre)


class OneClassSVM(_OneSum, svm.OneClassSVM):
    """A drop-in replacement for `sklearn.svm.OneClassSVM`: the same parameters, defaults, attributes and optimum.

    What `SVC` says of tuning, budgets and cores holds here too.
    """

    __module__ = "kernmill.sklearn"

    def _solve(self, X: Any, y: Array, sample_weight: Array, random_seed: int) -> None:
        """It minimises ½·λᵀKλ with Σ λ = nu · Σ weights, so every row is of the class +1, with a goal of 0."""
        matrix, rows = as_matrix(X), X.shape[0]
        bounds, sides = self._bounds(matrix, sample_weight, 1.0), np.ones(rows, np.int32)
        limits = self.tol, self._most_steps
        problem = RowProblem(
            self._own_kernel, matrix, sides, 2, bounds, *limits, np.zeros(rows), self.nu * bounds.sum()
        )
        solution = problem.solve()
        self._keep(X, solution, solution.multipliers[:, 0], solution.bias)

    def _in_batches(self, X: Any, labels: bool) -> Array:
        values = super()._in_batches(X, labels)
        return np.where(values > 0, 1.0, -1.0) if labels else values
