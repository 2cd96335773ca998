"""How a fit's paths are continued, as learned from forecasts of each path's own later moments.

A forecast is a mean of levels, which are exponentially weighted means of the path, plus a share of its slopes. A level
of short memory follows what lasts, and one of long memory forgets accidents. For each horizon, their shares are those
that would have erred least from all earlier cuts (stacking; Breiman 1996). That needs no further fit.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from scipy.optimize import nnls

from kernmill.core.arrays import Array
from kernmill.core.threads import spans
from kernmill.gp.coordinates import Coordinates
from kernmill.learner.task import Task
from kernmill.learner.terms import Term, sum_of
from kernmill.stages.forecast import Forecast, Timeline
from kernmill.stages.losses import loss_for
from kernmill.stages.stage import Fit, Rows
from kernmill.targets.base import Target

# Times are in spans of the training rows.
_MOMENTS = np.append(np.linspace(0, 1, 120), 2.0 ** -np.arange(7, 12))  # before the end
_LEVEL_MEMORIES, _SLOPE_MEMORIES = np.array([0.002, 0.03, 0.1, 0.3, 10]), np.array([0.15, 10])
_TESTED_HORIZONS = (0.02, 0.06, 0.15, 0.3)
_FARTHEST = 0.5  # it takes the shares of the last horizon that was tested
_EARLIEST_CUT = -0.6
_PENALTY = 0.2  # on the squared shares, times the error of the best level
# The fit has seen the rows that its backtest forecasts, and a row's neighbours in time share its noise. For numbers and
# many classes, real forecasts of nine tables added about so many times the backtest's error. Two classes needed none.
_OPTIMISM = 6
_PATH_ROWS, _PATH_OUTPUTS = 256, 2048
_STRAY_SHARE = 0.002  # of the rows, whose early times do not count toward the span
_YEAR = 366


def timeline_of(task: Task, inputs: Array, coordinates: Coordinates, X: Array) -> tuple[Timeline, Array] | None:
    """From a sample, whose first columns are the features in `inputs`. Also the moments' times, in spans after the end.

    A time of year is a season once it has come round again. Until then, it only tells the time.
    """

    def extent(column: int) -> float:
        return float(np.fmax.reduce(X[:, column]) - np.fmin.reduce(X[:, column]))

    def is_season(column: int) -> bool:
        is_time_of_year = bool(task.slots) and task.slots[inputs[column]].part == "time of year"
        return is_time_of_year and extent(column - 3) > _YEAR  # its date's first slot

    clock = np.searchsorted(inputs, task.clock.features).tolist()
    columns = np.array([column for column in clock if column in coordinates.features and not is_season(column)])
    if not clock or clock[0] not in columns or not extent(clock[0]) > 0:
        return None
    sign = -1.0 if task.clock.counts_down else 1.0
    times = sign * X[:, clock[0]].astype(np.float64)
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
    times = times[order]
    end = float(times[-1])
    start = float(times[min(int(_STRAY_SHARE * len(times)), int(np.searchsorted(times, end)) - 1)])
    span, rows = end - start, np.unique(np.searchsorted(times, np.interp(_MOMENTS, [0, 1], [end, start])))
    places = np.searchsorted(coordinates.features, columns)
    moments = np.ascontiguousarray(coordinates.apply(X[order[rows]])[:, places])
    return Timeline(inputs[columns], places, moments, sign * end, sign * span), (times[rows] - end) / span


def backtested(timeline: Timeline, times: Array, fit: Fit, measured: Rows, target: Target) -> Forecast:
    outputs = measured.truth.shape[1]
    some = measured.X[: np.clip(_PATH_ROWS * 16 // outputs, 16, _PATH_ROWS)]
    products = _path_products(timeline, fit.terms.values(), some, outputs)
    shares, errors = map(list, zip(*(_stacked(times, products, horizon) for horizon in _TESTED_HORIZONS), strict=True))
    horizons = np.array([0, *_TESTED_HORIZONS, _FARTHEST])
    parts = _parts(times, np.full(len(horizons) - 1, len(times) - 1), horizons[1:])
    weights = np.einsum("hp,hpt->ht", np.array([*shares, shares[-1]]), parts)
    variances = np.maximum.accumulate([0, *errors, errors[-1] * _FARTHEST / _TESTED_HORIZONS[-1]])
    noise = loss_for(target).noise(fit.left_out, measured.truth, measured.weights)
    noise /= _OPTIMISM if target.is_softmax or not target.has_names else 1
    return Forecast(timeline, horizons, weights, np.sqrt(1 + variances / noise))


def _path_products(timeline: Timeline, terms: Collection[Term], Z: Array, outputs: int) -> Array:
    """moments × moments: the mean of f(x, s)·f(x, t) over the rows and the outputs, with each path's end as its 0."""
    units = np.eye(len(timeline.moments))
    pieces = spans(len(units), max(_PATH_OUTPUTS // outputs, 1))
    paths = np.hstack([sum_of(timeline.changes(terms, units[own]), Z) for own in pieces])
    if paths.shape[1] < len(units) * outputs:  # the model is all cells
        return np.zeros(units.shape)
    paths = paths.reshape(len(Z), len(units), outputs).transpose(1, 0, 2).reshape(len(units), -1)
    return np.asarray(paths @ paths.T / paths.shape[1])


def _parts(times: Array, cuts: Array, horizons: Array) -> Array:
    """cuts × parts × moments: the weights that give each level, and each slope times the horizon, up to the cut."""
    ages = (times[cuts, None] - times)[:, None]
    memories = np.append(_LEVEL_MEMORIES, _SLOPE_MEMORIES)[:, None]
    weights = (ages >= 0) * np.gradient(times) * np.exp(-np.abs(ages) / memories)
    weights /= weights.sum(axis=2, keepdims=True)
    levels, of_slopes = np.split(weights, [len(_LEVEL_MEMORIES)], axis=1)
    centred = times - (of_slopes @ times)[:, :, None]
    slopes = of_slopes * centred / (of_slopes * centred**2).sum(axis=2, keepdims=True).clip(min=1e-12)
    return np.concatenate([levels, slopes * horizons[:, None, None]], axis=1)


def _stacked(times: Array, products: Array, horizon: float) -> tuple[Array, float]:
    """The parts' shares, and their mean squared error. The levels' sum to 1, and the slopes' to at most 1."""
    is_level = np.arange(len(_LEVEL_MEMORIES) + len(_SLOPE_MEMORIES)) < len(_LEVEL_MEMORIES)
    cuts = np.flatnonzero((times >= _EARLIEST_CUT) & (times <= -0.75 * horizon))
    if not len(cuts) or not products.any():
        return np.eye(len(is_level))[0], 0.0
    later = np.maximum(np.abs(times - times[cuts, None] - horizon).argmin(axis=1), cuts + 1)
    errors = _parts(times, cuts, times[later] - times[cuts])
    errors[np.arange(len(cuts)), :, later] -= is_level
    lengths = np.gradient(times)[cuts]
    covariance = np.tensordot(lengths / lengths.sum(), errors @ products @ errors.transpose(0, 2, 1), 1)
    unit = covariance.diagonal()[is_level].min() + 1e-9 * covariance.trace() + 1e-300
    root = np.linalg.cholesky(covariance / unit + _PENALTY * np.eye(len(is_level))).T
    shares = nnls(np.vstack([root, 1e3 * is_level]), np.append(np.zeros(len(root)), 1e3))[0]
    shares /= np.where(is_level, shares[is_level].sum(), max(shares[~is_level].sum(), 1))
    return shares, max(float(shares @ covariance @ shares), 0.0)
