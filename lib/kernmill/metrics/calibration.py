"""Calibration: a regularised logistic or softmax regression on the evidence of rows that were not fitted.

With logits = evidence · slopes + intercepts, and θ the slopes and the intercepts, it minimises
Σ weight · cross-entropy(targets, logits) + Σ precision · (θ − θ₀)² / 2.
"""

from __future__ import annotations

import numpy as np
from scipy.special import log_softmax

from kernmill.core.arrays import Array
from kernmill.data.matrix import Matrix


def platt_smoothing(classes: Array) -> Array:
    """The probability that each row's target gives to other classes than its own (Platt 1999)."""
    return 1 / (np.bincount(classes)[classes] + 2)


def fit_logits(
    evidence: Matrix,
    targets: Array,
    weights: Array,
    start: Array,
    *,
    is_softmax: bool = False,
    with_intercepts: bool = False,
    least_slopes: Array | float = -np.inf,
    precisions: tuple[float, float] = (0.0, 0.0),
    tolerances: tuple[float, float] = (1e-10, 1e-10),
    most_steps: int = 15_000,
) -> tuple[Array, Array, float]:
    """The slopes, an intercept for each output, and the objective.

    `targets` are rows × outputs, and `evidence` has a row for each of their entries. θ₀ is `start` for the slopes, and
    0 for the intercepts. `precisions` are of these two, and `tolerances` of the objective's change and its gradient.
    """
    from scipy.optimize import minimize

    count, outputs = len(start), targets.shape[1]
    prior_mean, precision = np.append(start, np.zeros(outputs)), np.repeat(precisions, [count, outputs])

    def objective(theta: Array) -> tuple[float, Array]:
        logits = (evidence @ theta[:count]).reshape(targets.shape) + theta[count:]
        losses, probabilities = (_softmax_losses if is_softmax else _logistic_losses)(logits, targets)
        residuals, pull = (probabilities - targets) * weights[:, None], precision * (theta - prior_mean)
        gradient = np.append(residuals.ravel() @ evidence, residuals.sum(axis=0))
        return float((weights @ losses).sum() + pull @ (theta - prior_mean) / 2), gradient + pull

    bounds = [(least, np.inf) for least in np.broadcast_to(least_slopes, count)]
    bounds += [(-np.inf, np.inf) if with_intercepts else (0, 0)] * outputs
    options = {"ftol": tolerances[0], "gtol": tolerances[1], "maxiter": most_steps}
    found = minimize(objective, prior_mean, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return found.x[:count], found.x[count:], float(found.fun)


def _softmax_losses(logits: Array, targets: Array) -> tuple[Array, Array]:
    """Each entry's term of the cross-entropy, and its probability."""
    logs = log_softmax(logits, axis=1)
    return -targets * logs, np.exp(logs)


def _logistic_losses(logits: Array, targets: Array) -> tuple[Array, Array]:
    """The same for independent outputs. log(1 + eᶻ) is written out, since `np.logaddexp` is not vectorised."""
    softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
    return softplus - targets * logits, np.exp(logits - softplus)
