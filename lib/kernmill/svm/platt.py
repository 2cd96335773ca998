"""LIBSVM's probabilities: Platt's sigmoid for each pair of classes, coupled as by Wu, Lin & Weng (2004)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from kernmill.core.arrays import Array
from kernmill.data.matrix import csr
from kernmill.metrics.calibration import fit_logits, platt_smoothing
from kernmill.svm.pairs import Pairs, pairs_of
from kernmill.svm.row_by_row import RowProblem

_FOLDS = 5
_LEAST_PROBABILITY = 1e-7
_ENTRIES_PER_STEP = 1 << 20


@dataclass(frozen=True)
class Sigmoids:
    """P(upper class | the pair) = sigmoid(slope·f + intercept)."""

    slopes: Array
    intercepts: Array

    @staticmethod
    def fit(pairs: Pairs, classes: Array, held_out: Array) -> Sigmoids:
        """`held_out` has each row's decision values in its own pairs, from an SVM that was not fitted on the row."""
        count, numbers = len(pairs), pairs.number[classes].ravel()
        sizes = np.bincount(classes, minlength=len(pairs.number))
        smoothing = platt_smoothing(classes)[:, None]
        targets = np.where(pairs.sign[classes] > 0, 1 - smoothing, smoothing).reshape(-1, 1)
        shares = 1 / (sizes[pairs.lower] + sizes[pairs.upper])[numbers]
        # All the pairs in one fit: a decision value is in its pair's column, and a 1 in that of its pair's intercept.
        values = np.column_stack([held_out.ravel(), np.ones(len(numbers))]).ravel()
        columns = np.column_stack([numbers, count + numbers]).ravel()
        evidence = csr(values, columns, 2 * np.arange(len(numbers) + 1), 2 * count)
        both = fit_logits(evidence, targets, shares, np.zeros(2 * count), tolerances=(1e-12, 1e-12))[0]
        return Sigmoids(both[:count], both[count:])

    def probabilities(self, pairs: Pairs, decisions: Array) -> Array:
        of_upper = expit(self.slopes * decisions + self.intercepts).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        if len(pairs) == 1:
            return np.hstack([1 - of_upper, of_upper])
        pieces = np.array_split(of_upper, 1 + of_upper.size // _ENTRIES_PER_STEP)
        return np.concatenate([_coupled(pairs, piece) for piece in pieces])


def cross_validated_sigmoids(problem: RowProblem, seed: int) -> Sigmoids:
    """On the decision values of five-fold cross-validation, as in LIBSVM."""
    pairs, rows = pairs_of(problem.class_count), np.flatnonzero(problem.bounds > 0)
    rows = np.random.default_rng(seed).permutation(rows)
    rows = rows[np.argsort(problem.classes[rows], kind="stable")]
    folds, held_out = np.arange(len(rows)) % _FOLDS, np.empty((len(rows), problem.class_count - 1))
    for fold in np.unique(folds):
        own = rows[folds == fold]
        solution = problem.without(np.isin(np.arange(len(problem.classes)), own)).solve()
        held_out[folds == fold] = problem.own_decisions(solution, own)
    return Sigmoids.fit(pairs, problem.classes[rows], held_out)


def _coupled(pairs: Pairs, of_upper: Array) -> Array:
    """Minimise Σ_ij (r_ji·p_i − r_ij·p_j)² with Σ p = 1, where r_ij = P(i | i or j). It is one linear system a row."""
    rows, count = len(of_upper), len(pairs.number)
    wins = np.zeros((rows, count, count))
    wins[:, pairs.upper, pairs.lower], wins[:, pairs.lower, pairs.upper] = of_upper, 1 - of_upper
    system = np.ones((rows, count + 1, count + 1))
    system[:, :count, :count] = -wins * wins.transpose(0, 2, 1)
    diagonal = np.arange(count)
    system[:, diagonal, diagonal], system[:, count, count] = (wins**2).sum(axis=1), 0
    right = np.zeros((rows, count + 1, 1))
    right[:, count] = 1
    return np.linalg.solve(system, right)[:, :count, 0].clip(min=np.finfo(float).tiny)
