"""A column of numbers as features that a few extreme values cannot dominate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array

_KNOTS = 256
VIEW_WEIGHT = 0.7  # of each of the two views of a number, so that together they have a variance of about 1


def median_of(sample: Array) -> float:
    present = sample[~np.isnan(sample)]
    return float(np.median(present.astype(np.float64))) if len(present) else 0.0


@dataclass(frozen=True)
class NumberEncoder:
    """A squashed z-score and a standardised rank; for a column of two values, just 0 or 1. A gap is the median."""

    median: float
    centre: float
    unit: float
    knots: Array  # ascending values; none for a column of two values
    ranks: Array  # of the knots
    flags_gaps: bool

    @staticmethod
    def fit(sample: Array, has_gaps: bool) -> NumberEncoder:
        values, median = np.sort(sample[~np.isnan(sample)]).astype(np.float64), median_of(sample)
        distinct = np.unique(values) if len(values) else np.zeros(1)
        if len(distinct) <= 2:
            unit = float(distinct[-1] - distinct[0]) or max(abs(median), 1.0)
            return NumberEncoder(median, float(distinct[0]), unit, np.empty(0), np.empty(0), has_gaps)
        knots = np.unique(np.quantile(values, np.linspace(0, 1, _KNOTS), method="nearest"))
        middles = (np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")) / 2
        own = np.interp(values, knots, middles)
        ranks = (middles - own.mean()) / own.std()
        return NumberEncoder(median, float(values.mean()), float(values.std()) or 1.0, knots, ranks, has_gaps)

    @property
    def width(self) -> int:
        return (2 if len(self.knots) else 1) + self.flags_gaps

    def apply(self, column: Array) -> Array:
        is_gap = np.isnan(column)
        values = np.where(is_gap, self.median, column.astype(np.float64))
        units = (values - self.centre) / self.unit
        if len(self.knots):
            squashed = units / np.hypot(1, units / 3)  # u / √(1 + u²/9), which stays within ±3
            features = [VIEW_WEIGHT * squashed, VIEW_WEIGHT * np.interp(values, self.knots, self.ranks)]
        else:
            features = [np.clip(units, -3, 3)]
        if self.flags_gaps:
            features.append(is_gap)
        return np.column_stack(features)
