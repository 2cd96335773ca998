"""The hundred years that a column's years of two digits stand for."""

from __future__ import annotations

from collections.abc import Collection
from datetime import date

import numpy as np

from kernmill.core.arrays import Array

USUAL_FIRST_YEAR = 1969  # as in POSIX and pandas
_YEARS_AHEAD = 10  # that training's dates may be


def years_of(seconds: Array) -> list[int]:
    """The distinct ones, of seconds since 1970."""
    moments = seconds[~np.isnan(seconds)].astype(np.int64).astype("datetime64[s]")
    return list((1970 + np.unique(moments.astype("datetime64[Y]").astype(np.int64))).tolist())


def closest_together(short_years: Collection[int]) -> list[int]:
    """In four digits: from 1900 on, and not far in the future. Of equal spans, the one that ends nearest to today."""
    now = date.today().year
    choices = [[last - (last - year) % 100 for year in short_years] for last in range(1999, now + _YEARS_AHEAD + 1)]
    return min(choices, key=lambda years: (max(years) - min(years), abs(max(years) - now)))


def first_year_around(years: Collection[int]) -> int:
    """Of the hundred years that have these in their middle, unless that reaches far into the future."""
    now = date.today().year
    real = [year for year in years if 1900 <= year < now + 100]  # not 9999, which stands for never
    if not real:
        return USUAL_FIRST_YEAR
    spare = max(0, 99 - (max(real) - min(real))) // 2
    return max(max(real), min(max(real) + spare, now + 2 * _YEARS_AHEAD)) - 99


def in_century(seconds: Array, first_year: int) -> Array:
    """The same days of the year, moved by whole centuries into the hundred years from `first_year`."""
    months = np.nan_to_num(seconds).astype(np.int64).astype("datetime64[s]").astype("datetime64[M]")
    centuries = (1970 + months.astype(np.int64) // 12 - first_year) // 100
    moved = months - (1200 * centuries).astype("timedelta64[M]")
    return np.asarray(seconds + (moved.astype("datetime64[s]") - months.astype("datetime64[s]")).astype(np.int64))
