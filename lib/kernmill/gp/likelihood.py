"""How likely a batch's labels are when each is predicted from all the others (Rasmussen and Williams 2006, 5.4.2).

With A = (K + noise / weights)⁻¹ and α = A·(Y − mean), row i's prediction without it is Yᵢ − αᵢ / Aᵢᵢ. Those are scored
by the target's own loss. The marginal likelihood would take the labels for Gaussian, and so reward a noise of 0
wherever one class is sure.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kernmill.core import lapack
from kernmill.core.arrays import Array
from kernmill.core.jit import jit, vectorised
from kernmill.kernels import operator
from kernmill.kernels.learned import LearnedKernel
from kernmill.targets.base import Target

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
    by_weights: Array  # w, v and a
    by_scale: float
    by_noise: float
    by_coordinates: Array
    by_link: Array  # the sharpness, and then the biases


@jit
def _score_chances(
    truth: Array, weights: Array, errors: Array, link: Array, is_softmax: bool, slopes: Array, scratch: Array
) -> tuple[float, float]:
    """The log-likelihood and the squared error. `slopes` gets the derivatives by the predictions.

    The logits are link[0] · logits_of(soft_chances(prediction)) + link[1:]. scratch[0] gets the derivatives by `link`.
    """
    value = squares = 0.0
    by_link, evidence, steepness, logits = scratch[0], scratch[1], scratch[2], scratch[3]
    for row in range(len(truth)):
        for output in range(truth.shape[1]):
            predicted = np.float64(truth[row, output] - errors[row, output])
            near_zero, near_one = math.hypot(predicted, SOFTNESS), math.hypot(1 - predicted, SOFTNESS)
            yes, no = predicted + near_zero, 1 - predicted + near_one
            evidence[output] = math.log(yes / (yes + no if is_softmax else no))
            steepness[output] = (1 / near_zero + 1 / near_one) * (no / (yes + no) if is_softmax else 1.0)
            logits[output] = link[0] * evidence[output] + link[1 + output]
        normaliser = -math.inf
        for output in range(truth.shape[1] if is_softmax else 0):
            normaliser = np.logaddexp(normaliser, logits[output])
        for output in range(truth.shape[1]):
            y, logit = truth[row, output], logits[output]
            normaliser = normaliser if is_softmax else np.logaddexp(0.0, logit)
            chance = math.exp(logit - normaliser)
            value += weights[row] * (y * logit - normaliser * (y if is_softmax else 1.0))
            squares += weights[row] * (y - 2 * y * chance + chance**2)
            by_logit = weights[row] * (y - chance)
            slopes[row, output] = by_logit * link[0] * steepness[output]
            by_link[0] += by_logit * evidence[output]
            by_link[1 + output] += by_logit
    return value, squares


def _score(batch: Batch, errors: Array, target: Target, link: Array) -> tuple[float, float, Array, Array]:
    """The log-likelihood, the mean squared error, and the derivatives by the predictions and by the link."""
    weight = float(batch.weights.sum())
    if not target.has_names:  # Gaussian errors, whose variance is their own mean square: −½ · Σ w · log(that)
        variance = float(batch.weights @ errors[:, 0] ** 2) / weight + _LEAST_VARIANCE
        return -weight * math.log(variance) / 2, variance, batch.weights[:, None] / variance * errors, np.zeros(2)
    slopes, scratch, is_softmax = np.empty(errors.shape), np.zeros((4, len(link))), target.has_classes and len(link) > 2
    value, squares = _score_chances(batch.truth, batch.weights, errors, link, is_softmax, slopes, scratch)
    return value, squares / weight / errors.shape[1], slopes, scratch[0]


@vectorised
def _fill_matrix(joint: Array, additive: Array, noises: Array, matrix: Array) -> None:
    for row in range(len(matrix)):
        for column in range(len(matrix)):
            matrix[row, column] = joint[row, column] + additive[row, column]
        matrix[row, row] += noises[row]


@vectorised
def _scale_by_sign(inverse: Array, u: Array, errors: Array, scaled: Array) -> int:
    """Row i times √|cᵢ|, with c = −Σ u·errors. Those of a positive c come first, and their count is returned."""
    first, last = 0, len(inverse)
    for row in range(len(inverse)):
        c = 0.0
        for output in range(u.shape[1]):
            c -= u[row, output] * errors[row, output]
        first, last = (first + 1, last) if c > 0 else (first, last - 1)
        source, target, root = inverse[row], scaled[first - 1 if c > 0 else last], np.float32(math.sqrt(abs(c)))
        for column in range(len(source)):
            target[column] = source[column] * root
    return first


def likelihood(
    batch: Batch, target: Target, mean: Array, kernel: LearnedKernel, noise: float, link: Array
) -> Likelihood:
    """Most of it is in a few compiled calls, since batches run side by side and Python's lock would make them queue."""
    rows = batch.coordinates
    joint, additive = operator.values_by_part(kernel, rows)
    inverse = np.empty((len(rows), len(rows)), np.float32)
    _fill_matrix(joint, additive, noise / batch.weights + LEAST_NOISE * kernel.diagonal, inverse)
    lapack.invert(inverse)
    alpha, diagonal = inverse @ (batch.truth - mean).astype(np.float32), inverse.diagonal()[:, None]
    errors = alpha / diagonal
    value, squared_error, by_predicted, by_link = _score(batch, errors, target, link)

    # dA = −A·dK·A, so with u = by_predicted / Aᵢᵢ the derivative by K is A·u·αᵀ − A·diag(Σ u·errors)·A, made symmetric.
    u, scaled = (by_predicted / diagonal).astype(np.float32), np.empty_like(inverse)
    slopes = lapack.signed_gram(scaled, _scale_by_sign(inverse, u, errors, scaled), inverse @ u, alpha / 2)
    by_weights, by_scale, by_coordinates = operator.gradients(kernel, rows, joint, slopes)
    of_floor, by_noise = LEAST_NOISE * float(slopes.trace()), float(slopes.diagonal() @ (1 / batch.weights))
    by_weights[2] += of_floor
    return Likelihood(value, squared_error, by_weights, by_scale + of_floor, by_noise, by_coordinates, by_link)
