"""The pairs of classes in LIBSVM's layout, and their votes. Two classes are the case of one pair.

A row of class c has one multiplier for each other class, in class order.
In the pair (a, b) with a < b, y = +1 for b.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.jit import jit


@dataclass(frozen=True)
class Pairs:
    lower: Array
    upper: Array
    number: Array  # classes × (classes − 1): the pair of each multiplier
    sign: Array  # and its y

    def __len__(self) -> int:
        return len(self.lower)

    def members(self, pair: int, classes: Array) -> tuple[Array, Array, Array]:
        """Which rows of these classes the pair has, the columns of their multipliers, and their y."""
        lower, upper = self.lower[pair], self.upper[pair]
        rows = np.flatnonzero((classes == lower) | (classes == upper))
        is_upper = classes[rows] == upper
        return rows, np.where(is_upper, lower, upper - 1), np.where(is_upper, 1.0, -1.0)

    def bias_terms(self, bias: Array, classes: Array) -> Array:
        """What the bias adds to the margins of rows of these classes."""
        return (self.sign * bias[self.number])[classes]


@cache
def pairs_of(classes: int) -> Pairs:
    lower, upper = np.triu_indices(classes, 1)
    number, sign = np.empty((classes, classes - 1), np.int64), np.empty((classes, classes - 1))
    number[lower, upper - 1] = number[upper, lower] = np.arange(len(lower))
    sign[lower, upper - 1], sign[upper, lower] = -1, 1
    return Pairs(lower, upper, number, sign)


def tally(pairs: Pairs, decisions: Array) -> tuple[Array, Array]:
    """rows × classes: the votes, and the sums of the decision values in each class's favour."""
    shape = len(pairs.number), len(decisions)
    counts, sums = np.zeros(shape, np.int64), np.zeros(shape)
    _add_votes(np.ascontiguousarray(decisions.T, np.float64), pairs.lower, pairs.upper, counts, sums)
    return counts.T.copy(), sums.T.copy()


def votes(pairs: Pairs, decisions: Array) -> Array:
    return tally(pairs, decisions)[0]


@jit
def _add_votes(decisions: Array, lowers: Array, uppers: Array, counts: Array, sums: Array) -> None:
    """As in LIBSVM, a decision of exactly 0 goes to the upper class."""
    for pair in range(len(decisions)):
        lower, upper = lowers[pair], uppers[pair]
        for row in range(decisions.shape[1]):
            value = decisions[pair, row]
            counts[upper, row] += value >= 0
            counts[lower, row] += value < 0
            sums[upper, row] += value
            sums[lower, row] -= value
