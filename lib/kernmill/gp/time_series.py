"""A structural time series (Harvey 1989): shocks that fade, a level that wanders, slopes that drift, and a season.

Each is a Gaussian process, and their variances are the most probable ones given the series. The forecast is then the
best linear predictor (kriging). Only differences enter, so the level's start needs no prior. Times are in spans of
the series, and its last is 0.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from kernmill.core.arrays import Array

# The median of each prior, of which only the ratios count. Slopes have one for each memory.
_SHOCKS, _LEVEL, _SLOPES, _SEASON = (0.1, 0.1), 0.2, {0.1: 0.5, 2.0: 0.5}, 0.15
_BRIEF, _SLOW = 0.005, 0.02  # the shocks' memories
_PRIOR_DEVIATION = 1.5  # of a variance's logarithm
_HARMONICS, _HARMONIC_DECAY = 6, 1.5  # the k-th has the variance of the first, over k to that power
_BINS = 60  # a fitted series is smooth at a finer scale, whatever the data was
_FEWEST_BINS = 2.5  # in a cycle that can be seen
_LEAST_SEEN = 0.75  # of a period; in less, a lasting shift would pass for a season


@dataclass(frozen=True)
class Predictor:
    weights: Array  # horizons × times
    variances: Array  # of its error at each horizon


def predictor(times: Array, products: Array, period: float | None, horizons: Array) -> Predictor:
    """`products` is times × times: the mean of y(s)·y(t) over some series that share one model."""
    cycles = period / np.arange(1, _HARMONICS + 1) if period and period <= 1 / _LEAST_SEEN else np.empty(0)
    cycles = cycles[cycles * _BINS >= _FEWEST_BINS]
    bins = np.minimum(np.floor(-times * _BINS + 1e-9), _BINS - 1)
    components, steps = _covariances(times, times, cycles), _steps(times, bins)
    variances = _most_probable(steps @ components @ steps.T, steps @ products @ steps.T)

    steps = _steps(times, np.append(bins[:-1], -1))  # the last value counts by itself, so that a forecast starts there
    within, last = np.tensordot(variances, components, 1), np.eye(len(times))[-1]
    across = np.tensordot(variances, _covariances(horizons, times, cycles), 1)
    weights = last + np.linalg.solve(steps @ within @ steps.T, steps @ (across - within[-1]).T).T @ steps
    return Predictor(weights, (within[0, 0] + (weights * (weights @ within - 2 * across)).sum(axis=1)).clip(min=0))


def _covariances(first: Array, second: Array, cycles: Array) -> Array:
    """components × first × second, for variances of 1. They hold for sums whose weights add up to 0."""
    lags = np.abs(first[:, None] - second)
    # Matérn's, of order 1/2 and 3/2. The first is rough, so that no sudden step passes for a steep slope.
    shocks = [np.exp(-lags / _BRIEF), (1 + lags / _SLOW) * np.exp(-lags / _SLOW)]
    slopes = [-memory * (lags + memory * np.exp(-lags / memory)) for memory in _SLOPES]  # each slope is AR(1)
    season = np.cos(2 * np.pi * lags[:, :, None] / cycles) @ np.arange(1.0, len(cycles) + 1) ** -_HARMONIC_DECAY
    return np.array([*shocks, -lags / 2, *slopes, season])


def _steps(times: Array, bins: Array) -> Array:
    """The weights that give the differences between the means of neighbouring bins."""
    means = (bins == np.unique(bins)[:, None]) * np.gradient(times)
    return np.diff(means / means.sum(axis=1, keepdims=True), axis=0)


def _most_probable(components: Array, products: Array) -> Array:
    """With K = Σ vᵢ·componentᵢ, the best common factor on the n steps' variances is tr(K⁻¹·products) / n."""
    medians = np.array([*_SHOCKS, _LEVEL, *_SLOPES.values(), _SEASON])

    def variances_at(deviations: Array) -> Array:
        return np.asarray(medians * np.exp(_PRIOR_DEVIATION * deviations))

    def inverse_and_factor(deviations: Array) -> tuple[Array, float]:
        inverse = np.linalg.inv(np.tensordot(variances_at(deviations), components, 1))
        return inverse, float(np.vdot(inverse, products)) / len(products)

    def minus_log_posterior(deviations: Array) -> tuple[float, Array]:
        inverse, factor = inverse_and_factor(deviations)
        value = len(products) * np.log(factor / products.trace()) - np.linalg.slogdet(inverse)[1]
        by_variances = np.tensordot(components, inverse - inverse @ products @ inverse / factor, 2)
        gradient = _PRIOR_DEVIATION * variances_at(deviations) * by_variances
        return float(value + deviations @ deviations) / 2, gradient / 2 + deviations

    start = np.zeros(len(medians))
    found = minimize(minus_log_posterior, start, jac=True, method="L-BFGS-B", bounds=[(-4, 4)] * len(start)).x
    return variances_at(found) * inverse_and_factor(found)[1]
