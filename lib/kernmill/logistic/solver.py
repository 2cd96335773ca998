"""Minimising Σ w·loss + ‖β‖² / 2C by L-BFGS, started from the curvature of a sample.

The true Hessian costs rows × features². That of a sample costs no pass, and leaves L-BFGS only the difference to learn.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh

from kernmill.core.arrays import Array
from kernmill.core.threads import threaded_blas
from kernmill.data.matrix import Matrix, is_sparse, to_dense
from kernmill.learner import lbfgs
from kernmill.learner.lbfgs import LossSums, Solution
from kernmill.logistic.loss import logits_of, loss_sums
from kernmill.targets.base import Target

_FULL_CURVATURE_UP_TO = 2000  # sparse columns; beyond that, only the diagonal is kept
_STEPS_PER_CURVATURE = 12
_ROUNDS_IN_MEMORY = 25


@dataclass(frozen=True)
class Sample:
    """Rows whose features are at hand."""

    target: Target
    features: Matrix
    truth: Array
    weights: Array

    def sums(self, parameters: Array) -> LossSums:
        return loss_sums(self.target, self.features, self.truth, self.weights, parameters)

    def take(self, rows: Array) -> Sample:
        return Sample(self.target, self.features[rows], self.truth[rows], self.weights[rows])

    def prior(self) -> Array:
        """The parameters of the best constant model."""
        shares = (self.weights @ self.truth + 0.5 * self.weights.mean()) / (self.weights.sum() + self.weights.mean())
        parameters = np.zeros((self.features.shape[1] + 1, self.target.outputs))
        parameters[-1] = self.target.logits_of(shares)
        return parameters


class Curvature:
    """For output k the Hessian is taken as c_k·G + I/C, where G = Σ w·p(1 − p)·(φ − μ)(φ − μ)ᵀ over all the outputs.

    Centring on the mean μ separates the intercept. With one output this is the sample's own Hessian.
    """

    def __init__(self, sample: Sample, parameters: Array, C: float) -> None:
        features = sample.features
        chances = sample.target.chances(logits_of(features, parameters))
        curvatures = (chances * (1 - chances) + 1e-6) * sample.weights[:, None]
        self._totals = curvatures.sum(axis=0)
        row_shares = curvatures.sum(axis=1) / self._totals.sum()
        self._mean = np.asarray(features.T @ row_shares.astype(features.dtype), np.float64)
        self._factor, self._directions = None, None
        if is_sparse(features) and features.shape[1] > _FULL_CURVATURE_UP_TO:
            spreads = (features * features).T @ row_shares - self._mean**2
        else:
            covariance = self._covariance(features, row_shares)
            if sample.target.outputs == 1:
                # The last term stays clear of float32 rounding in the covariance.
                ridge = 1 / C + 1e-6 * self._totals[0] * covariance.diagonal()
                self._factor = cho_factor(self._totals[0] * covariance + np.diag(ridge), check_finite=False)
                return
            spreads, self._directions = eigh(covariance, driver="evd", check_finite=False)
        self._eigenvalues = spreads.clip(min=0)[:, None] * self._totals + 1 / C

    def _covariance(self, features: Matrix, row_shares: Array) -> Array:
        total = np.zeros((features.shape[1], features.shape[1]))
        for start in range(0, len(row_shares), 2048):
            rows = slice(start, start + 2048)
            centred = to_dense(features[rows]) - self._mean.astype(features.dtype)
            centred *= np.sqrt(row_shares[rows, None]).astype(features.dtype)
            total += centred.T @ centred
        return total

    def solve(self, gradient: Array) -> Array:
        """H⁻¹·gradient."""
        centred = gradient[:-1] - np.outer(self._mean, gradient[-1])
        if self._factor is not None:
            step = cho_solve(self._factor, centred, check_finite=False)
        elif self._directions is not None:
            step = self._directions @ (self._directions.T @ centred / self._eigenvalues)
        else:
            step = centred / self._eigenvalues
        return np.vstack([step, gradient[-1] / self._totals - self._mean @ step])


def minimise(
    sums_at: Callable[[Array], LossSums],
    start: Array,
    C: float,
    curvature: Curvature,
    tol: float,
    most_steps: int,
    deadline: float = math.inf,
) -> Solution:
    def penalised(parameters: Array) -> LossSums:
        sums, weights = sums_at(parameters), parameters[:-1]
        sums.gradient[:-1] += weights / C
        return LossSums(sums.loss + float((weights**2).sum()) / (2 * C), sums.gradient)

    return lbfgs.minimise(penalised, start, curvature.solve, tol, most_steps, deadline)


def fit_sample(sample: Sample, C: float, tol: float, start: Array | None = None) -> Solution:
    """The optimum on the sample alone. The curvature is taken anew every few steps."""
    parameters = sample.prior() if start is None else start
    with threaded_blas(sample.features.shape[0] * sample.features.shape[1]):
        for _ in range(_ROUNDS_IN_MEMORY):
            curvature = Curvature(sample, parameters, C)
            solution = minimise(
                sample.sums, parameters, C, curvature, tol, _STEPS_PER_CURVATURE * min(sample.target.outputs, 3)
            )
            parameters = solution.parameters
            if solution.converged:
                break
    return solution
