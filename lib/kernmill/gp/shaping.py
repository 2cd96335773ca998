"""The coordinates while they are learned. They start with knots at quantiles and at the cuts of one small tree."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from kernmill.core.arrays import Array, offsets
from kernmill.gp.coordinates import Coordinates
from kernmill.gp.projection import squashed
from kernmill.stages.additive import locate

MOST_DIRECTIONS = 16
NATS_PER_WEIGHT = 80  # of the labels' information, for each number in a direction
_WHITENING_FLOOR = 0.05


class Shaping:
    """`stretches` are the logarithms of factors on the rises between knots. `mixing` is of whitened numbers."""

    def __init__(self, first: Coordinates, X: Array, truth: Array, nats: float, random: np.random.Generator) -> None:
        numbers = first.numbers_of(X)
        knot_counts = np.diff(first.knot_starts)
        mixed = np.flatnonzero(knot_counts > 2)
        self.directions = (
            int(min(MOST_DIRECTIONS, len(mixed), nats / NATS_PER_WEIGHT / len(mixed))) if len(mixed) > 1 else 0
        )
        mixed = mixed if self.directions else mixed[:0]
        units = numbers[:, mixed].std(axis=0).clip(min=1e-300)
        self._first = first = replace(first, mixed=mixed, centres=numbers[:, mixed].mean(axis=0), units=units)

        # Rises are held as numbers × the most rises of any, with zeros after a number's own.
        self._is_knot = np.arange(knot_counts.max(initial=2)) < knot_counts[:, None]
        heights = np.ones(self._is_knot.shape)
        heights[self._is_knot] = first.heights
        self._first_rises = np.diff(heights, axis=1).clip(min=0)
        below, shares = locate(numbers, first.knot_starts, first.knots)
        first_places = np.arange(len(knot_counts)) * self._first_rises.shape[1]
        self._rise_of = (below - first.knot_starts[:-1] + first_places).astype(np.int32)
        self._fractions = shares.astype(np.float32)
        self._flags, self._codes = np.isnan(X[:, first.flagged]), X[:, first.categories].astype(np.float32)
        values = first.mixed_values(numbers)
        self._mean = values.mean(axis=0)
        spreads, axes = np.linalg.eigh((values - self._mean).T @ (values - self._mean) / len(X))
        self._whitening = axes / np.sqrt(spreads + _WHITENING_FLOOR) @ axes.T
        self._whitened = (values - self._mean) @ self._whitening

        self.first_stretches = np.zeros_like(self._first_rises)
        self.first_mixing = self._first_mixing(truth, random)
        self.number_count = len(first.features) + len(first.flagged) + self.directions
        self.direction_places = slice(self.number_count - self.directions, self.number_count)

    def _first_mixing(self, truth: Array, random: np.random.Generator) -> Array:
        """Up to half are the best linear predictors of the truth, and the others are random."""
        if not self.directions:
            return np.empty((0, 0))
        axes = np.linalg.svd(self._whitened.T @ (truth - truth.mean(axis=0)), full_matrices=False)[0]
        linear = axes[:, : max(1, min(self.directions // 2, truth.shape[1] - 1))]
        others = random.normal(size=(len(axes), self.directions - linear.shape[1]))
        return np.linalg.qr(np.hstack([linear, others]))[0]

    def _rises(self, stretches: Array) -> Array:
        rises = self._first_rises * np.exp(stretches)
        return rises / rises.sum(axis=1, keepdims=True)

    def coordinates(self, stretches: Array, mixing: Array, rows: Array) -> Array:
        rises, places = self._rises(stretches), self._rise_of[rows]
        warped = (rises.cumsum(axis=1) - rises).take(places) + self._fractions[rows] * rises.take(places)
        parts = [warped, self._flags[rows], expit(self._whitened[rows] @ mixing), self._codes[rows]]
        return np.ascontiguousarray(np.hstack(parts, dtype=np.float32))

    def gradients(self, stretches: Array, rows: Array, coordinates: Array, slopes: Array) -> tuple[Array, Array]:
        """By the stretches and by the mixing, from the `slopes` by the rows' coordinates."""
        rises, places = self._rises(stretches), self._rise_of[rows].ravel()
        of_warps = slopes[:, : len(rises)]
        within = np.bincount(places, of_warps.ravel(), rises.size).reshape(rises.shape)
        partly = np.bincount(places, (of_warps * self._fractions[rows]).ravel(), rises.size).reshape(rises.shape)
        # A rise lifts the rows beyond it wholly, and those within it by their fraction.
        by_rise = within.sum(axis=1, keepdims=True) - within.cumsum(axis=1) + partly
        by_stretch = rises * (by_rise - (by_rise * rises).sum(axis=1, keepdims=True))

        directions = coordinates[:, self.direction_places]
        return by_stretch, self._whitened[rows].T @ (slopes[:, self.direction_places] * directions * (1 - directions))

    def finished(self, stretches: Array, mixing: Array) -> Coordinates:
        """For any rows."""
        heights = np.pad(self._rises(stretches).cumsum(axis=1), ((0, 0), (1, 0)))[self._is_knot].clip(max=1)
        mixing = self._whitening @ mixing
        return replace(self._first, heights=heights, mixing=mixing.ravel(), shifts=-self._mean @ mixing)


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
