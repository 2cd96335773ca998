"""scikit-learn's SVC with Kernmill's solver and kernel sums in LIBSVM's place.

Its attributes are in LIBSVM's signs, which favour the lower class of a pair: ours, negated.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import svm

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.threads import use_threads
from kernmill.data.matrix import Matrix, as_matrix, to_dense
from kernmill.sklearn._drop_in import DropIn
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import pairs_of, votes
from kernmill.svm.platt import Sigmoids, cross_validated_sigmoids
from kernmill.svm.row_by_row import RowProblem, Solution
from kernmill.svm.rule import Rule
from kernmill.workflows.estimator_options import in_python_words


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
        if self._fits_sigmoids:
            sigmoids = cross_validated_sigmoids(problem, random_seed)
            self._probA, self._probB = -sigmoids.slopes, sigmoids.intercepts

    @property
    def _fits_sigmoids(self) -> bool:
        return getattr(self, "probability", False) not in (False, "deprecated")

    def _problem(self, X: Matrix, classes: Array, sample_weight: Array) -> RowProblem:
        bounds = self._bounds(X, sample_weight, self.C) * self.class_weight_[classes]
        if len(np.unique(classes[bounds > 0])) < 2:
            raise InputError("Invalid input - all samples with positive weights belong to the same class.")
        return RowProblem(self._own_kernel, X, classes, len(self.classes_), bounds, self.tol, self._most_steps)

    def _keep(self, X: Any, problem: RowProblem, solution: Solution) -> None:
        support = np.flatnonzero(solution.multipliers.any(axis=1))
        support = support[np.argsort(problem.classes[support], kind="stable")]
        classes = problem.classes[support]
        self._n_support = np.bincount(classes, minlength=problem.class_count).astype(np.int32)
        signed = 0.0 - solution.multipliers[support] * pairs_of(problem.class_count).sign[classes]
        self._keep_solution(X, solution, support, signed, 0.0 - solution.bias)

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

    def _dense_predict_proba(self, X: Any) -> Array:
        X = self._compute_kernel(X)
        theirs = self._sparse_decision_function(X) if self._sparse else self._dense_decision_function(X)
        return Sigmoids(-self._probA, self._probB).probabilities(pairs_of(len(self.classes_)), -theirs)

    _sparse_predict_proba = _dense_predict_proba
