"""scikit-learn's SVC, SVR and OneClassSVM, with Kernmill's solver and kernel sums in LIBSVM's place.

scikit-learn's base class checks the input and works out gamma. It calls DropIn's methods where it would call LIBSVM.
SVC's attributes are in LIBSVM's signs, which favour the lower class of a pair: ours, negated.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config, svm
from sklearn.svm._base import BaseLibSVM

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.threads import use_threads
from kernmill.data.matrix import Matrix, as_matrix, row_norms, to_dense
from kernmill.kernels.base import Kernel
from kernmill.kernels.names import kernel_class
from kernmill.kernels.operator import KernelExpansion
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import pairs_of, votes
from kernmill.svm.platt import Sigmoids, cross_validated_sigmoids
from kernmill.svm.regression import goals_of
from kernmill.svm.row_by_row import RowProblem, Solution
from kernmill.svm.rule import Rule
from kernmill.workflows.estimator_options import in_python_words

_LARGEST_C = 1e15  # stands for infinity
_FEW_ROWS = 8  # LIBSVM scores so few before we have laid out the support vectors


class DropIn(BaseLibSVM):
    def _solve(self, X: Any, y: Array, sample_weight: Array, random_seed: int) -> None:
        raise NotImplementedError

    def _scored(self, X: Any, labels: bool) -> Array:
        """What LIBSVM predicts, or else its decision values."""
        raise NotImplementedError

    def _dense_fit(
        self, X: Any, y: Array, sample_weight: Array, solver_type: int, kernel: str, random_seed: int
    ) -> None:
        if callable(self.kernel):
            self._BaseLibSVM__Xfit = X  # where the base class looks for the training rows
            X = self._compute_kernel(X)
        self._probA, self._probB = np.empty((2, 0))
        with in_python_words(), use_threads(None), progress.listening(_Printer(self.verbose)):
            self._solve(X, y, sample_weight, random_seed)
        self._warn_from_fit_status()

    _sparse_fit = _dense_fit

    @property
    def _kernel_object(self) -> Kernel | None:
        """None where the user gives the kernel's values."""
        if callable(self.kernel) or self.kernel == "precomputed":
            return None
        if self.kernel == "poly" and self.degree == 0:  # every value is 1
            return kernel_class("rbf")(0.0)
        return kernel_class(self.kernel)(float(self._gamma), int(self.degree), float(self.coef0))

    @property
    def _most_steps(self) -> float:
        return math.inf if self.max_iter == -1 else float(self.max_iter)

    def _bounds(self, X: Matrix, sample_weight: Array, C: float) -> Array:
        """On each row's multiplier. It checks the rows too."""
        if self._kernel_object is None and X.shape[0] != X.shape[1]:
            raise InputError(f"the kernel's values among the training rows must be square, not of shape {X.shape}.")
        with np.errstate(over="ignore"):
            if not np.isfinite(row_norms(X, "l2")).all():
                raise InputError("The dual coefficients or intercepts are not finite for values so large. Scale X.")
        weights = sample_weight if len(sample_weight) else np.ones(X.shape[0])
        if weights.ndim != 1 or not np.isfinite(weights).all():
            raise InputError("sample_weight must hold one finite number for each row.")
        bounds = min(C, _LARGEST_C) * weights.clip(min=0)
        if not (bounds > 0).any():
            raise InputError("Invalid input - all samples have zero or negative weights.")
        return bounds

    def _keep_solution(self, X: Any, solution: Solution, support: Array, coefficients: Array, bias: Array) -> None:
        self.support_ = support.astype(np.int32)
        self.support_vectors_ = X[support] if self._kernel_object else np.empty((0, 0))
        if sparse.issparse(self.support_vectors_):
            self.support_vectors_ = _sparse_class()(self.support_vectors_)
        self.dual_coef_ = _with_zeros_stored(coefficients.T) if self._sparse else np.ascontiguousarray(coefficients.T)
        self.intercept_ = bias
        self.fit_status_ = int(not solution.is_optimal)
        self._num_iter = solution.steps.clip(max=np.iinfo(np.int32).max).astype(np.int32)

    def _is_left_to_libsvm(self, X: Any) -> bool:
        return self._kernel_object is None or X.shape[0] <= _FEW_ROWS or not len(self.support_)

    def _dense_predict(self, X: Any) -> Array:
        return super()._dense_predict(X) if self._is_left_to_libsvm(X) else self._scored(X, labels=True)

    def _sparse_predict(self, X: Any) -> Array:
        return super()._sparse_predict(X) if self._is_left_to_libsvm(X) else self._scored(X, labels=True)

    def _dense_decision_function(self, X: Any) -> Array:
        return super()._dense_decision_function(X) if self._is_left_to_libsvm(X) else self._scored(X, labels=False)

    def _sparse_decision_function(self, X: Any) -> Array:
        return super()._sparse_decision_function(X) if self._is_left_to_libsvm(X) else self._scored(X, labels=False)


class _Printer(progress.Listener):
    def __init__(self, verbose: object) -> None:
        self._verbose = verbose

    def note(self, text: str) -> None:
        if self._verbose:
            print(text)


def _sparse_class() -> Any:
    """As scikit-learn's own attributes have, whatever X is. Its older versions cannot slice a sparse array."""
    return sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix


def _with_zeros_stored(values: Array) -> Any:
    """LIBSVM reads a sparse `dual_coef_` as if it were dense."""
    rows, width = values.shape
    indices, indptr = np.tile(np.arange(width, dtype=np.int32), rows), np.arange(rows + 1, dtype=np.int32) * width
    return _sparse_class()((values.ravel(), indices, indptr), shape=values.shape)


class SVC(DropIn, svm.SVC):
    """A drop-in replacement for `sklearn.svm.SVC`: the same parameters, defaults, attributes and optimum.

    It tunes nothing and has no budget. It is always exact, or warns as scikit-learn does. `shrinking` and
    `cache_size` are accepted, and have no effect. It uses the available cores, and no more than `OMP_NUM_THREADS`.

    Examples:
        >>> from kernmill.sklearn import SVC
        >>> SVC(C=10, gamma="scale").fit([[0, 0], [1, 1]], ["no", "yes"]).predict([[2, 2]]).tolist()
        ['yes']
    """

    __module__ = "kernmill.sklearn"

    def _solve(self, X: Any, y: Array, sample_weight: Array, random_seed: int) -> None:
        problem = self._problem(as_matrix(X), y.astype(np.int32), sample_weight)
        self._keep(X, problem, problem.solve())
        if getattr(self, "probability", False) not in (False, "deprecated"):
            sigmoids = cross_validated_sigmoids(problem, random_seed)
            self._probA, self._probB = -sigmoids.slopes, sigmoids.intercepts

    def _problem(self, X: Matrix, classes: Array, sample_weight: Array) -> RowProblem:
        bounds = self._bounds(X, sample_weight, self.C) * self.class_weight_[classes]
        if len(np.unique(classes[bounds > 0])) < 2:
            raise InputError("Invalid input - all samples with positive weights belong to the same class.")
        return RowProblem(self._kernel_object, X, classes, len(self.classes_), bounds, self.tol, self._most_steps)

    def _keep(self, X: Any, problem: RowProblem, solution: Solution) -> None:
        support = np.flatnonzero(solution.multipliers.any(axis=1))
        support = support[np.argsort(problem.classes[support], kind="stable")]
        classes = problem.classes[support]
        self._n_support = np.bincount(classes, minlength=problem.class_count).astype(np.int32)
        signed = 0.0 - solution.multipliers[support] * pairs_of(problem.class_count).sign[classes]
        self._keep_solution(X, solution, support, signed, 0.0 - solution.bias)

    def _rule(self) -> Rule:
        """From the attributes, so that an edited `dual_coef_` or an older pickle scores as it would in LIBSVM."""
        kernel, count = self._kernel_object, len(self.classes_)
        assert kernel is not None
        classes = np.repeat(np.arange(count), self._n_support)
        support = Examples(self.support_, as_matrix(self.support_vectors_), classes, count)
        multipliers = -to_dense(self._dual_coef_).T * pairs_of(count).sign[classes]
        return Rule(kernel, support, multipliers, -self._intercept_, exact=True)

    def _scored(self, X: Any, labels: bool) -> Array:
        rule, X, parts = self._rule(), as_matrix(X), []
        with in_python_words(), use_threads(None):
            for start in range(0, X.shape[0], rule.batch_rows):
                decisions = rule.decisions(X[start : start + rule.batch_rows])
                parts.append(votes(rule.pairs, decisions).argmax(axis=1) if labels else -decisions)
        return np.concatenate(parts)

    def _dense_predict_proba(self, X: Any) -> Array:
        X = self._compute_kernel(X)
        theirs = self._sparse_decision_function(X) if self._sparse else self._dense_decision_function(X)
        return Sigmoids(-self._probA, self._probB).probabilities(pairs_of(len(self.classes_)), -theirs)

    _sparse_predict_proba = _dense_predict_proba


class _OneSum(DropIn):
    """f(z) = Σ dual_coef_ · k(z, support vector) + intercept_."""

    def _keep(self, X: Any, solution: Solution, coefficients: Array, bias: Array) -> None:
        support = np.flatnonzero(coefficients)
        self._n_support = np.full(2, len(support), np.int32)  # as LIBSVM leaves it
        self._keep_solution(X, solution, support, coefficients[support, None], bias)

    def _scored(self, X: Any, labels: bool) -> Array:
        kernel = self._kernel_object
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
        bounds = np.tile(self._bounds(matrix, sample_weight, self.C), 2)
        sides = np.arange(2, dtype=np.int32).repeat(len(y))
        goals = goals_of(np.tile(y - centre, 2), sides, self.epsilon)
        solution = RowProblem(self._kernel_object, matrix, sides, 2, bounds, self.tol, self._most_steps, goals).solve()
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
        limits, total = (self.tol, self._most_steps), self.nu * bounds.sum()
        solution = RowProblem(self._kernel_object, matrix, sides, 2, bounds, *limits, np.zeros(rows), total).solve()
        self._keep(X, solution, solution.multipliers[:, 0], solution.bias)

    def _scored(self, X: Any, labels: bool) -> Array:
        values = super()._scored(X, labels)
        return np.where(values > 0, 1.0, -1.0) if labels else values
