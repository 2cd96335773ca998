"""The coordinates that learning starts from, with knots at quantiles and at the cuts of one small tree."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array, offsets
from kernmill.gp.coordinates import Coordinates
from kernmill.gp.projection import squashed

_QUANTILES, _EVEN_STEPS = 24, 8  # knots of a number
_ALL_VALUES_UP_TO = 128  # a number with so few has a knot at each, since one exact amount may matter
_TREE_ROWS, _TREE_OUTPUTS = 10_000, 8
_TREE_CATEGORIES = 30  # the tree leaves out a column with more
_LEAVES, _FEWEST_ROWS = 32, 5


def first_coordinates(X: Array, truth: Array, is_category: Array, random: np.random.Generator) -> Coordinates:
    """From distinct rows in random order. There are no directions yet, and constant features are left out."""
    is_gap = np.isnan(X)
    medians = np.nanmedian(np.where(is_gap.all(axis=0), 0, X), axis=0).astype(np.float64)
    filled = np.where(is_gap, medians, X)
    varies = np.ptp(filled, axis=0) > 0
    is_flagged: Array = np.ptp(is_gap.view(np.uint8), axis=0) > 0
    if not (varies | is_flagged).any():  # the kernel needs a coordinate
        is_flagged[0] = True

    features = np.flatnonzero(varies & ~is_category)
    cuts = _cuts(filled[:_TREE_ROWS], truth[:_TREE_ROWS], is_category, random)
    warps = [_first_warp(np.sort(filled[:, feature]), cuts[feature]) for feature in features]
    nothing = np.empty(0)
    return Coordinates(
        features=features,
        flagged=np.flatnonzero(is_flagged),
        categories=np.flatnonzero(varies & is_category),
        medians=medians[features],
        knot_starts=offsets([len(knots) for knots, _ in warps]),
        knots=np.concatenate([nothing, *(knots for knots, _ in warps)]),
        heights=np.concatenate([nothing, *(heights for _, heights in warps)]),
        mixed=np.empty(0, np.int64),
        centres=nothing,
        units=nothing,
        mixing=nothing,
        shifts=nothing,
    )


def _cuts(X: Array, truth: Array, is_category: Array, random: np.random.Generator) -> list[Array]:
    """For each feature, the values just above the cuts of one small tree. Quantiles alone would miss an exact limit."""
    if truth.shape[1] > _TREE_OUTPUTS:
        truth = truth @ random.normal(size=(truth.shape[1], _TREE_OUTPUTS))
    widest = truth[:, truth.var(axis=0).argmax()]
    ranks, levels = np.empty(X.shape[::-1], np.float32), []
    for feature, column in enumerate(X.T):
        values, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        levels.append(values)
        if not is_category[feature]:
            ranks[feature] = places
        else:
            ranks[feature] = (np.bincount(places, widest) / counts)[places] * (len(values) <= _TREE_CATEGORIES)
    cuts = tree_cuts(ranks, np.asfortranarray(truth.round(6), np.float64))
    return [
        values[[int(rank) + 1 for own, rank in cuts if own == feature and not is_category[feature]]]
        for feature, values in enumerate(levels)
    ]


def _first_warp(ascending: Array, cuts: Array) -> tuple[Array, Array]:
    """Knots and heights: the mean of the rank and the squashed z-score, with a small step at each cut."""
    values = np.unique(ascending)
    above_cuts = np.searchsorted(values, cuts)
    knots = values
    if len(values) > _ALL_VALUES_UP_TO:
        quantiles = np.quantile(ascending, np.linspace(0, 1, _QUANTILES), method="nearest")
        low, high = np.quantile(ascending, [0.002, 0.998], method="nearest")
        even = np.linspace(low, high, _EVEN_STEPS)
        places = np.concatenate([np.searchsorted(values, even).clip(max=len(values) - 1), above_cuts, above_cuts - 1])
        knots = np.union1d(quantiles, values[places])

    ranks = np.searchsorted(ascending, knots, "left") + np.searchsorted(ascending, knots, "right")
    spread = (ascending - ascending[0]) / (ascending[-1] - ascending[0])  # squares of the values could underflow
    scores = squashed(((knots - ascending[0]) / (ascending[-1] - ascending[0]) - spread.mean()) / spread.std())
    rises = (np.diff(ranks) / np.ptp(ranks) + np.diff(scores) / np.ptp(scores)) / 2
    at_cuts = np.searchsorted(knots, values[above_cuts - 1])
    rises[at_cuts] = np.maximum(rises[at_cuts], 1 / (_QUANTILES + _EVEN_STEPS))
    return knots, np.append(0, rises.cumsum()) / rises.sum()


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
