"""The cuts of one small regression tree, grown best first. scikit-learn's would take a second just to import."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array

_LEAVES, _FEWEST_ROWS = 32, 5


@dataclass(frozen=True)
class _Leaf:
    """Its best cut puts the first `below` rows of one feature's order on one side."""

    orders: Array  # features × its rows, ascending in each feature
    gain: float
    feature: int
    below: int


def tree_cuts(columns: Array, truth: Array) -> list[tuple[int, float]]:
    """Each cut's feature, and the middle between the values on its two sides. `columns` is features × rows."""
    leaves, cuts = [_leaf(columns, truth, np.argsort(columns, axis=1))], []
    while len(leaves) < _LEAVES:
        best = leaves.pop(int(np.argmax([leaf.gain for leaf in leaves])))
        if best.gain <= 1e-9:
            break
        order = best.orders[best.feature]
        cuts.append((best.feature, float(columns[best.feature, order[best.below - 1 : best.below + 1]].mean())))
        is_below = np.zeros(len(truth), bool)
        is_below[order[: best.below]] = True
        goes_below = is_below[best.orders]
        for side in (goes_below, ~goes_below):
            leaves.append(_leaf(columns, truth, best.orders[side].reshape(len(columns), -1)))
    return cuts


def _leaf(columns: Array, truth: Array, orders: Array) -> _Leaf:
    """With S the sum of the centred truth over the first i of n rows, the squared error falls by ‖S‖²·n / i(n − i)."""
    count = orders.shape[1]
    if count < 2 * _FEWEST_ROWS:
        return _Leaf(orders, 0.0, 0, 0)
    gains = np.zeros((len(orders), count - 1))
    for output in truth.T:
        gains += (output.take(orders[:, :-1]) - output[orders[0]].mean()).cumsum(axis=1) ** 2
    below = np.arange(1, count)
    gains *= count / (below * (count - below)) * (np.minimum(below, count - below) >= _FEWEST_ROWS)
    values = np.take_along_axis(columns, orders, axis=1)
    gains *= values[:, 1:] > values[:, :-1]
    feature, place = np.unravel_index(gains.argmax(), gains.shape)
    return _Leaf(orders, float(gains[feature, place]), int(feature), int(place) + 1)
