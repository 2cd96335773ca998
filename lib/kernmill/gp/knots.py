"""Piecewise linear functions of many columns at once. Column j has the knots knots[starts[j]:starts[j + 1]]."""

from __future__ import annotations

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.jit import jit


def locate(values: Array, starts: Array, knots: Array) -> tuple[Array, Array]:
    """For each value, the knot below it and its share of the way to the next. Beyond the ends, it is at the end.

    Every column has at least two knots.
    """
    below, shares = np.empty(values.shape, np.int32), np.empty(values.shape)
    arguments = (values, np.float64), (starts, np.int64), (knots, np.float64)  # each other type would compile anew
    _locate(*(np.require(array, dtype, ["C", "W"]) for array, dtype in arguments), below, shares)
    return below, shares


@jit
def _locate(values: Array, starts: Array, knots: Array, below: Array, shares: Array) -> None:
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            value, first = values[row, column], starts[column]
            spans = starts[column + 1] - first - 1
            while spans > 1:  # a binary search with no branch to mispredict
                half = spans >> 1
                first += half * (knots[first + half] <= value)
                spans -= half
            share = (value - knots[first]) / (knots[first + 1] - knots[first])
            below[row, column], shares[row, column] = first, 0.0 if share < 0 else 1.0 if share > 1 else share
