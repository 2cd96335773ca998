"""A column of dates, given as days since 1970, as a trend and its cycles."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.encoding.numbers import NumberEncoder

CYCLE_WEIGHT = 0.5
PERIODS = np.array([365.2425, 7, 1])  # in days: the time of the year, of the week and of the day


@dataclass(frozen=True)
class DateEncoder(NumberEncoder):
    """The date as a number, a point on a circle for each cycle, and a flag for the weekend."""

    @staticmethod
    def fit(sample: Array, has_gaps: bool) -> DateEncoder:
        return DateEncoder(**vars(NumberEncoder.fit(sample, has_gaps)))

    @property
    def width(self) -> int:
        return super().width + 2 * len(PERIODS) + 1

    def apply(self, column: Array) -> Array:
        days = column.astype(np.float64)
        angles = 2 * np.pi * (days[:, None] / PERIODS % 1)
        is_weekend = (np.floor(days) + 3) % 7 >= 5  # day 0 was a Thursday
        cycles = np.column_stack([np.sin(angles), np.cos(angles), is_weekend])
        return np.hstack([super().apply(column), CYCLE_WEIGHT * np.nan_to_num(cycles)])
