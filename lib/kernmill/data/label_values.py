"""The distinct values of a label that is a number, and which of them lie far from all the others."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array

_KEPT = 1000  # at each end
_MOST_OUTLIERS, _TAIL, _SHORTEST_TAIL = 5, 50, 5  # distinct values
_SIGNIFICANCE = 1e-4
_LEAST_RATIO, _SURE_RATIO = 3, 1000


@dataclass(frozen=True)
class LabelValues:
    """In ascending order. Of many, only the smallest and the largest are kept."""

    values: Array
    counts: Array
    first_rows: Array

    @staticmethod
    def of(numbers: Array, rows: Array) -> LabelValues:
        values, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
        return LabelValues(values, counts, rows[firsts])._ends()

    def merge(self, other: LabelValues) -> LabelValues:
        values, counts, rows = (np.append(array, vars(other)[name]) for name, array in vars(self).items())
        order = np.lexsort((rows, values))
        distinct, starts = np.unique(values[order], return_index=True)
        return LabelValues(distinct, np.add.reduceat(counts[order], starts), rows[order][starts])._ends()

    def take(self, indices: Array) -> LabelValues:
        return LabelValues(self.values[indices], self.counts[indices], self.first_rows[indices])

    def _ends(self) -> LabelValues:
        return self if len(self.values) <= 2 * _KEPT else self.take(np.r_[:_KEPT, -_KEPT:0])

    @property
    def _centre(self) -> float:
        if len(self.values) == 2 * _KEPT:
            return float(self.values[_KEPT - 1 : _KEPT + 1].mean())
        return float(self.values[np.searchsorted(self.counts.cumsum(), self.counts.sum() / 2)])

    def outliers(self) -> LabelValues:
        """The few values beyond a gap that the tail of the others does not explain, the farthest first.

        With the distances from the centre in descending order, i · log(dᵢ / dᵢ₊₁) is exponential in a Pareto tail
        (Rényi). Its mean is Hill's estimate of how heavy the tail is, so heavy tails may have wide gaps.
        """
        distances = np.abs(self.values - self._centre)
        order = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]
        gaps = -np.diff(np.log(distances[order[: _MOST_OUTLIERS + _TAIL + 1]]))
        for count in range(min(_MOST_OUTLIERS, len(gaps)), 0, -1):
            tail = gaps[count : count + _TAIL]
            hill = float(np.mean(np.arange(1, len(tail) + 1) * tail)) if len(tail) >= _SHORTEST_TAIL else math.inf
            widest = np.clip(-math.log(_SIGNIFICANCE) * hill, math.log(_LEAST_RATIO), math.log(_SURE_RATIO))
            if gaps[count - 1] > widest:
                return self.take(order[:count])
        return self.take(order[:0])
