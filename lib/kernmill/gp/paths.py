"""A fit's paths through the time of training, and the forecast that they give. That needs no further fit."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.threads import spans
from kernmill.data.schema import DATE_SLOTS, TIME_OF_YEAR, YEAR
from kernmill.gp.coordinates import Coordinates
from kernmill.gp.time_series import predictor
from kernmill.learner.task import Task
from kernmill.learner.terms import Term, sum_of
from kernmill.stages.forecast import Forecast, Timeline
from kernmill.stages.losses import loss_for
from kernmill.stages.stage import Fit, Rows
from kernmill.targets.base import Target

# Times are in spans of the training rows.
_MOMENTS = np.append(np.linspace(0, 1, 120), 2.0 ** -np.arange(7, 12))  # before the end
_HORIZONS = np.append(2.0 ** np.arange(-11, -6), np.arange(1, 65) / 64)
# A path is smoother than the truth, and a row's neighbours in time share its noise. With so many times the variance
# that the paths show, intervals held on later rows of real tables. Many classes take the same, and two need none.
_OPTIMISM = 4
_PATH_ROWS, _PATH_OUTPUTS = 256, 2048
_STRAY_SHARE = 0.002  # of the rows, at each end, whose times may be mistyped
_YEARS_FOR_SEASON = 2
_AFTER_DATE = DATE_SLOTS.index(TIME_OF_YEAR)


@dataclass(frozen=True)
class Paths:
    timeline: Timeline
    times: Array  # of its moments, in spans after the end
    year: float | None  # in spans, if the time is a date

    @staticmethod
    def of(task: Task, inputs: Array, coordinates: Coordinates, X: Array) -> Paths | None:
        """From a sample, whose first columns are the features in `inputs`. None if the rows have no time.

        Until each time of year has come twice, a fit cannot tell its season from that day's level. So it only tells the
        time, and the season is that of the paths.
        """

        def extent(column: int) -> float:
            return float(np.ptp(X[rows, column])) if len(rows := _in_order(X[:, column])) else 0.0

        def is_time_of_year(feature: int) -> bool:
            return feature < len(task.slots) and task.slots[feature] == TIME_OF_YEAR

        def is_season(column: int) -> bool:
            return is_time_of_year(inputs[column]) and extent(column - _AFTER_DATE) > _YEARS_FOR_SEASON * YEAR

        clock = np.searchsorted(inputs, task.clock.features).tolist()
        columns = np.array([column for column in clock if column in coordinates.features and not is_season(column)])
        if not clock or clock[0] not in columns:
            return None
        sign = -1.0 if task.clock.counts_down else 1.0
        times = sign * X[:, clock[0]].astype(np.float64)
        times = times[order := _in_order(times)]
        if not len(times) or times[0] == times[-1]:
            return None
        end = float(times[-1])
        start = float(times[min(int(_STRAY_SHARE * len(times)), int(np.searchsorted(times, end)) - 1)])
        span, rows = end - start, np.unique(np.searchsorted(times, np.interp(_MOMENTS, [0, 1], [end, start])))
        places = np.searchsorted(coordinates.features, columns)
        moments = np.ascontiguousarray(coordinates.apply(X[order[rows]])[:, places])
        timeline = Timeline(inputs[columns], places, moments, sign * end, sign * span)
        is_date = is_time_of_year(task.clock.features[0] + _AFTER_DATE)
        return Paths(timeline, (times[rows] - end) / span, YEAR / span if is_date else None)

    def forecast(self, fit: Fit, measured: Rows, rows: int, target: Target) -> Forecast:
        """The fit has smoothed away the noise of its `rows`. That is put back, or a path's end would seem exact."""
        outputs = measured.truth.shape[1]
        some = measured.X[: np.clip(_PATH_ROWS * 16 // outputs, 16, _PATH_ROWS)]
        loss = loss_for(target)
        noise = loss.noise(fit.left_out, measured.truth, measured.weights)
        products = self._products(fit.terms.values(), some, outputs) + np.diag(noise / rows / np.gradient(self.times))
        found = predictor(self.times, products, self.year, _HORIZONS)
        if not target.has_names:
            noise *= _typical_share(loss.residuals(fit.left_out, measured.truth))
        noise /= _OPTIMISM if target.is_softmax or not target.has_names else 1
        variances = np.maximum.accumulate(np.append(0, found.variances))
        return Forecast(self.timeline, np.append(0, _HORIZONS), found.weights, np.sqrt(1 + variances / noise))

    def _products(self, terms: Collection[Term], Z: Array, outputs: int) -> Array:
        """moments × moments: the mean of f(x, s)·f(x, t) over the rows and outputs, with each path's end as its 0."""
        units = np.eye(len(self.times))
        pieces = spans(len(units), max(_PATH_OUTPUTS // outputs, 1))
        paths = np.hstack([sum_of(self.timeline.combined(terms, units[own] - units[-1]), Z) for own in pieces])
        if paths.shape[1] < len(units) * outputs:  # the model is all cells
            return np.zeros(units.shape)
        paths = paths.reshape(len(Z), len(units), outputs).transpose(1, 0, 2).reshape(len(units), -1).astype(np.float64)
        return np.asarray(paths @ paths.T / paths.shape[1])


def _in_order(times: Array) -> Array:
    """The rows that have a time, but for a few mistyped ones: those further from all the rest than these extend."""
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
    if not (few := int(_STRAY_SHARE * len(order))):
        return order
    first, last = times[order[[few, -1 - few]]]
    return order[np.abs(times[order] - times[order].clip(first, last)) <= last - first] if first < last else order


def _typical_share(residuals: Array) -> float:
    """Of their variance, which a few large ones can decide. An interval follows the others. It is 1 for normal ones."""
    return float(np.clip(np.pi / 2 * np.mean(np.abs(residuals)) ** 2 / (np.mean(residuals**2) + 1e-300), 1e-6, 1))
