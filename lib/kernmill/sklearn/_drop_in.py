"""What the drop-in estimators share.

scikit-learn's base class checks the input and works out gamma. It calls the methods below where it would call LIBSVM.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.svm._base import BaseLibSVM

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.threads import use_threads
from kernmill.data.matrix import Matrix, row_norms
from kernmill.kernels.base import Kernel
from kernmill.kernels.names import kernel_class
from kernmill.svm.row_by_row import Solution
from kernmill.workflows.estimator_options import in_python_words

_LARGEST_C = 1e15  # stands for infinity
_FEW_ROWS = 8  # LIBSVM scores so few before we have laid out the support vectors


class DropIn(BaseLibSVM):
    def _solve(self, X: Any, y: Array, sample_weight: Array, random_seed: int) -> None:
        raise NotImplementedError

    def _in_batches(self, X: Any, labels: bool) -> Array:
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
    def _own_kernel(self) -> Kernel | None:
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
        if self._own_kernel is None and X.shape[0] != X.shape[1]:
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
        self.support_vectors_ = X[support] if self._own_kernel else np.empty((0, 0))
        if sparse.issparse(self.support_vectors_):
            self.support_vectors_ = _sparse_class()(self.support_vectors_)
        self.dual_coef_ = _with_zeros_stored(coefficients.T) if self._sparse else np.ascontiguousarray(coefficients.T)
        self.intercept_ = bias
        self.fit_status_ = int(not solution.is_optimal)
        self._num_iter = solution.steps.clip(max=np.iinfo(np.int32).max).astype(np.int32)

    def _is_left_to_libsvm(self, X: Any) -> bool:
        return self._own_kernel is None or X.shape[0] <= _FEW_ROWS or not len(self.support_)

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
