"""How likely a batch's labels are when each is predicted from all the others (Rasmussen and Williams 2006, 5.4.2).

With A = (K + noise / weights)⁻¹ and α = A·(Y − mean), row i's prediction without it is Yᵢ − αᵢ / Aᵢᵢ. Those are scored
by the target's own loss. The marginal likelihood would take the labels for Gaussian, and so reward a noise of 0
wherever one class is sure.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernmill.core import lapack
from kernmill.core.arrays import Array
from kernmill.gp.link import soft_chances, soft_slopes
from kernmill.kernels import operator
from kernmill.kernels.learned import LearnedKernel
from kernmill.targets.base import Target
from kernmill.targets.numbers import Numbers

SOFTNESS = 0.15
_LEAST_VARIANCE = 1e-8
LEAST_NOISE = 1e-4  # times k(x, x), so that float32 can factor the matrix


@dataclass(frozen=True)
class Batch:
    coordinates: Array
    truth: Array
    weights: Array


@dataclass(frozen=True)
class Likelihood:
    """Its logarithm, and that one's derivatives."""

    value: float
    squared_error: float  # of the predicted chances, for each row and output
    by_kernel: LearnedKernel
    by_noise: float
    by_coordinates: Array
    by_sharpness: float
    by_biases: Array


@dataclass(frozen=True)
class _Fit:
    """The log-likelihood of some predictions."""

    value: float
    squared_error: float
    by_predicted: Array
    by_sharpness: float
    by_biases: Array


def _fit_of_chances(batch: Batch, predicted: Array, target: Target, sharpness: float, biases: Array) -> _Fit:
    """The logits are sharpness · logits_of(soft_chances(prediction)) + biases."""
    truth, soft = batch.truth, soft_chances(predicted, SOFTNESS)
    evidence = target.logits_of(soft)
    logits = sharpness * evidence + biases
    chances = target.chances(logits)
    by_logits = batch.weights[:, None] * (truth - chances)
    return _Fit(
        value=-float(batch.weights @ target.losses(logits, truth)),
        squared_error=float(np.average((truth - 2 * truth * chances + chances**2).mean(axis=1), weights=batch.weights)),
        by_predicted=by_logits * sharpness * target.logit_slopes(soft) * soft_slopes(predicted, SOFTNESS),
        by_sharpness=float((by_logits * evidence).sum()),
        by_biases=by_logits.sum(axis=0),
    )


def _fit_of_numbers(batch: Batch, predicted: Array) -> _Fit:
    """Gaussian errors, whose variance is their own mean square: −½ · Σ w · log(that)."""
    errors = batch.truth - predicted
    variance = float(np.average(errors[:, 0] ** 2, weights=batch.weights)) + _LEAST_VARIANCE
    value = -float(batch.weights.sum() * np.log(variance)) / 2
    return _Fit(value, variance, batch.weights[:, None] * errors / variance, 0.0, np.zeros(1))


def likelihood(
    batch: Batch, target: Target, mean: Array, kernel: LearnedKernel, noise: float, sharpness: float, biases: Array
) -> Likelihood:
    rows, truth = batch.coordinates, batch.truth
    joint, additive = operator.values_by_part(kernel, rows)
    matrix = joint.copy() if additive is None else joint + additive
    matrix[np.diag_indices(len(rows))] += noise / batch.weights + LEAST_NOISE * kernel.diagonal
    inverse = lapack.inverse(matrix)
    diagonal = inverse.diagonal()[:, None]
    errors = inverse @ (truth - mean).astype(np.float32) / diagonal
    if isinstance(target, Numbers):
        fit = _fit_of_numbers(batch, truth - errors)
    else:
        fit = _fit_of_chances(batch, truth - errors, target, sharpness, biases)

    # dA = −A·dK·A, so with u = by_predicted / Aᵢᵢ the derivative by K is A·u·αᵀ − A·diag(Σ u·errors)·A, made symmetric.
    u = (fit.by_predicted / diagonal).astype(np.float32)
    half = inverse * (-0.5 * (u * errors).sum(axis=1))
    slopes = half @ inverse + 0.5 * (inverse @ u) @ (errors * diagonal).T
    slopes = slopes + slopes.T
    by_kernel, by_coordinates = operator.gradients(kernel, rows, joint, slopes)
    of_floor = LEAST_NOISE * float(slopes.trace())
    return Likelihood(
        value=fit.value,
        squared_error=fit.squared_error,
        by_kernel=replace(
            by_kernel, additive_weights=by_kernel.additive_weights + of_floor, scale=by_kernel.scale + of_floor
        ),
        by_noise=float(slopes.diagonal() @ (1 / batch.weights)),
        by_coordinates=by_coordinates,
        by_sharpness=fit.by_sharpness,
        by_biases=fit.by_biases,
    )
