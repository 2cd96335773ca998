"""scikit-learn's SVC with Kernmill's solver and kernel sums in LIBSVM's place.

The base class checks the input and works out gamma and the class weights. It calls the methods below where it would
call LIBSVM. Its attributes are in LIBSVM's signs, which favour the lower class of a pair: ours, negated.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.threads import use_threads
from kernmill.data.matrix import Matrix, as_matrix, row_norms, to_dense
from kernmill.kernels.base import Kernel
from kernmill.kernels.names import kernel_class
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import pairs_of, votes
from kernmill.svm.platt import Sigmoids, cross_validated_sigmoids
from kernmill.svm.row_by_row import RowProblem, Solution
from kernmill.svm.rule import Rule
from kernmill.workflows.wording import in_python_words

_LARGEST_C = 1e15  # stands for infinity
_FEW_ROWS = 8  # LIBSVM scores so few before we have laid out the support vectors


class SVC(svm.SVC):
    """A drop-in replacement for `sklearn.svm.SVC`: the same parameters, defaults, attributes and optimum.

    It tunes nothing and has no budget. It is always exact, or warns as scikit-learn does. `shrinking` and
    `cache_size` are accepted, and have no effect. It uses the available cores, and no more than `OMP_NUM_THREADS`.

    Examples:
        >>> from kernmill.sklearn import SVC
        >>> SVC(C=10, gamma="scale").fit([[0, 0], [1, 1]], ["no", "yes"]).predict([[2, 2]]).tolist()
        ['yes']
    """

    __module__ = "kernmill.sklearn"

    def _dense_fit(
        self, X: Any, y: Array, sample_weight: Array, solver_type: int, kernel: str, random_seed: int
    ) -> None:
        if callable(self.kernel):
            self._BaseLibSVM__Xfit = X  # where the base class looks for the training rows
            X = self._compute_kernel(X)
        with in_python_words(), use_threads(None), progress.listening(_Printer(self.verbose)):
            problem = self._problem(as_matrix(X), y.astype(np.int32), sample_weight)
            self._keep(X, problem, problem.solve())
            self._probA, self._probB = np.empty((2, 0))
            if self._fits_sigmoids:
                sigmoids = cross_validated_sigmoids(problem, random_seed)
                self._probA, self._probB = -sigmoids.slopes, sigmoids.intercepts
        self._warn_from_fit_status()

    _sparse_fit = _dense_fit

    @property
    def _fits_sigmoids(self) -> bool:
        return getattr(self, "probability", False) not in (False, "deprecated")

    @property
    def _own_kernel(self) -> Kernel | None:
        """None where the user gives the kernel's values."""
        if callable(self.kernel) or self.kernel == "precomputed":
            return None
        if self.kernel == "poly" and self.degree == 0:  # every value is 1
            return kernel_class("rbf")(0.0)
        return kernel_class(self.kernel)(float(self._gamma), int(self.degree), float(self.coef0))

    def _problem(self, X: Matrix, classes: Array, sample_weight: Array) -> RowProblem:
        kernel = self._own_kernel
        if kernel is None and X.shape[0] != X.shape[1]:
            raise InputError(f"the kernel's values among the training rows must be square, not of shape {X.shape}.")
        with np.errstate(over="ignore"):
            if not np.isfinite(row_norms(X, "l2")).all():
                raise InputError("The dual coefficients or intercepts are not finite for values so large. Scale X.")
        weights = sample_weight if len(sample_weight) else np.ones(len(classes))
        if weights.ndim != 1 or not np.isfinite(weights).all():
            raise InputError("sample_weight must hold one finite number for each row.")
        bounds = min(self.C, _LARGEST_C) * self.class_weight_[classes] * weights.clip(min=0)
        if not (bounds > 0).any():
            raise InputError("Invalid input - all samples have zero or negative weights.")
        if len(np.unique(classes[bounds > 0])) < 2:
            raise InputError("Invalid input - all samples with positive weights belong to the same class.")
        most_steps = math.inf if self.max_iter == -1 else self.max_iter
        return RowProblem(kernel, X, classes, len(self.classes_), bounds, self.tol, most_steps)

    def _keep(self, X: Any, problem: RowProblem, solution: Solution) -> None:
        support = np.flatnonzero(solution.multipliers.any(axis=1))
        support = support[np.argsort(problem.classes[support], kind="stable")]
        classes = problem.classes[support]
        self.support_ = support.astype(np.int32)
        self._n_support = np.bincount(classes, minlength=problem.class_count).astype(np.int32)
        self.support_vectors_ = X[support] if problem.kernel else np.empty((0, 0))
        signed = 0.0 - solution.multipliers[support] * pairs_of(problem.class_count).sign[classes]
        self.dual_coef_ = _with_zeros_stored(signed.T, X) if self._sparse else np.ascontiguousarray(signed.T)
        self.intercept_ = 0.0 - solution.bias
        self.fit_status_ = int(not solution.is_optimal)
        self._num_iter = solution.steps.clip(max=np.iinfo(np.int32).max).astype(np.int32)

    def _is_left_to_libsvm(self, X: Any) -> bool:
        return self._own_kernel is None or X.shape[0] <= _FEW_ROWS

    def _rule(self) -> Rule:
        """From the attributes, so that an edited `dual_coef_` or an older pickle scores as it would in LIBSVM."""
        kernel, count = self._own_kernel, len(self.classes_)
        assert kernel is not None
        classes = np.repeat(np.arange(count), self._n_support)
        support = Examples(self.support_, as_matrix(self.support_vectors_), classes, count)
        multipliers = -to_dense(self._dual_coef_).T * pairs_of(count).sign[classes]
        return Rule(kernel, support, multipliers, -self._intercept_, exact=True)

    def _in_batches(self, X: Any, labels: bool) -> Array:
        rule, X, parts = self._rule(), as_matrix(X), []
        with in_python_words(), use_threads(None):
            for start in range(0, X.shape[0], rule.batch_rows):
                decisions = rule.decisions(X[start : start + rule.batch_rows])
                parts.append(votes(rule.pairs, decisions).argmax(axis=1) if labels else -decisions)
        return np.concatenate(parts)

    def _dense_predict(self, X: Any) -> Array:
        return super()._dense_predict(X) if self._is_left_to_libsvm(X) else self._in_batches(X, labels=True)

    def _sparse_predict(self, X: Any) -> Array:
        return super()._sparse_predict(X) if self._is_left_to_libsvm(X) else self._in_batches(X, labels=True)

    def _dense_decision_function(self, X: Any) -> Array:
        if self._is_left_to_libsvm(X):
            return super()._dense_decision_function(X)
        return self._in_batches(X, labels=False)

    def _sparse_decision_function(self, X: Any) -> Array:
        if self._is_left_to_libsvm(X):
            return super()._sparse_decision_function(X)
        return self._in_batches(X, labels=False)

    def _dense_predict_proba(self, X: Any) -> Array:
        X = self._compute_kernel(X)
        theirs = self._sparse_decision_function(X) if self._sparse else self._dense_decision_function(X)
        return Sigmoids(-self._probA, self._probB).probabilities(pairs_of(len(self.classes_)), -theirs)

    _sparse_predict_proba = _dense_predict_proba


class _Printer(progress.Listener):
    def __init__(self, verbose: object) -> None:
        self._verbose = verbose

    def note(self, text: str) -> None:
        if self._verbose:
            print(text)


def _with_zeros_stored(values: Array, like: Any) -> Any:
    """LIBSVM reads a sparse `dual_coef_` as if it were dense."""
    rows, width = values.shape
    indices, indptr = np.tile(np.arange(width, dtype=np.int32), rows), np.arange(rows + 1, dtype=np.int32) * width
    kind = sparse.csr_array if isinstance(like, sparse.sparray) else sparse.csr_matrix
    return kind((values.ravel(), indices, indptr), shape=values.shape)
