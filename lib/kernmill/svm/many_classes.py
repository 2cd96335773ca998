"""A rule's sums among many classes, taken class by class in float64, since a support vector counts in few of the pairs.

The margin of a row z of class a against class c is  Σ_{j in a} λ_j[c]·k(z, x_j) − Σ_{j in c} λ_j[a]·k(z, x_j).
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from kernmill.core.arrays import Array, offsets, positions_by_value
from kernmill.core.threads import parallel_each, stop_if_abandoned
from kernmill.data.matrix import Csr, Matrix, csr
from kernmill.kernels.base import Kernel
from kernmill.kernels.operator import KernelValues
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import Pairs

_VALUES_PER_TILE = 1 << 20


class ManyClasses:
    def __init__(self, kernel: Kernel, support: Examples, multipliers: Array) -> None:
        order = np.argsort(support.classes, kind="stable")
        self._values = KernelValues(kernel, support.X[order])
        self._multipliers, self._order = multipliers, order
        self._starts = offsets(np.bincount(support.classes, minlength=support.class_count))
        self._classes = support.classes[order]
        self._step = max(16, _VALUES_PER_TILE // len(order))

    def in_all_pairs(self, X: Matrix, pairs: Pairs) -> Array:
        """rows × pairs: the decision values without the bias."""
        result = np.zeros((len(pairs), X.shape[0]))
        for piece, tile in self._values.tiles(X, self._step):
            stop_if_abandoned()
            for own, (first, last) in enumerate(pairwise(self._starts)):
                sums = self._multipliers[self._order[first:last]].T @ tile[first:last]
                result[pairs.number[own], piece] += pairs.sign[own, :, None] * sums
        return result.T

    def in_own_pairs(self, rows: Examples) -> Array:
        """The margins without the bias, laid out like the multipliers."""
        result = np.zeros((len(rows), self._multipliers.shape[1]))

        def of_class(group: tuple[int, Array]) -> None:
            own, members = group
            inside, against = slice(*self._starts[own : own + 2]), self._against(own)
            own_multipliers = self._multipliers[self._order[inside]]
            for piece, tile in self._values.tiles(rows.X[members], min(self._step, len(members))):
                stop_if_abandoned()
                result[members[piece]] = tile[inside].T @ own_multipliers - np.delete(against @ tile, own, axis=0).T

        parallel_each(of_class, list(positions_by_value(rows.classes)))
        return result

    def _against(self, own: int) -> Csr:
        """classes × support vectors: each one's multiplier in its pair with this class. The class's own are no use."""
        columns = np.where(self._classes < own, own - 1, own).clip(max=self._multipliers.shape[1] - 1)
        return csr(self._multipliers[self._order, columns], np.arange(len(columns)), self._starts, len(columns))
