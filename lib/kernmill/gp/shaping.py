"""The coordinates while they are learned. They start with knots at quantiles and at the cuts of one small tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from kernmill.core.arrays import Array, offsets
from kernmill.core.jit import jit
from kernmill.core.threads import parallel_map, spans
from kernmill.gp.coordinates import Coordinates
from kernmill.gp.projection import squashed
from kernmill.stages.additive import locate

MOST_DIRECTIONS = 16
NATS_PER_WEIGHT = 80  # of the labels' information, for each number in a direction
_WHITENING_FLOOR = 0.05
_TASK_ROWS = 4096


class Shaping:
    """`stretches` are the logarithms of factors on the rises between knots. `mixing` is of whitened numbers."""

    def __init__(
        self,
        first: Coordinates,
        X: Array,
        truth: Array,
        nats: float,
        random: np.random.Generator,
        unmixed: Sequence[int],
    ) -> None:
        """The `unmixed` features enter no direction."""
        pieces = spans(len(X), _TASK_ROWS)
        numbers = np.concatenate(list(parallel_map(lambda span: first.numbers_of(X[span]), pieces)))
        knot_counts = np.diff(first.knot_starts)
        mixed = np.flatnonzero((knot_counts > 2) & ~np.isin(first.features, unmixed))
        self.directions = (
            int(min(MOST_DIRECTIONS, len(mixed), nats / NATS_PER_WEIGHT / len(mixed))) if len(mixed) > 1 else 0
        )
        mixed = mixed if self.directions else mixed[:0]
        some = numbers[:, mixed]
        self._first = first = replace(
            first, mixed=mixed, centres=some.mean(axis=0), units=some.std(axis=0).clip(min=1e-300)
        )

        # Rises are held as numbers × the most rises of any, with zeros after a number's own.
        self._is_knot = np.arange(knot_counts.max(initial=2)) < knot_counts[:, None]
        heights = np.ones(self._is_knot.shape)
        heights[self._is_knot] = first.heights
        self._first_rises = np.diff(heights, axis=1).clip(min=0)

        def located(span: slice) -> tuple[Array, Array, Array]:
            below, shares = locate(numbers[span], first.knot_starts, first.knots)
            rises = (below - first.knot_starts[:-1]).astype(np.int32)
            return rises, shares.astype(np.float32), first.mixed_values(numbers[span])

        self._rise_of, self._fractions, values = map(np.concatenate, zip(*parallel_map(located, pieces), strict=True))
        self._flags = np.ascontiguousarray(np.isnan(X[:, first.flagged]))
        self._codes = np.ascontiguousarray(X[:, first.categories], np.float32)
        self._mean = values.mean(axis=0)
        centred = values - self._mean
        spreads, axes = np.linalg.eigh(centred.T @ centred / len(X))
        self._whitening = axes / np.sqrt(spreads + _WHITENING_FLOOR) @ axes.T
        self._whitened = centred.astype(np.float32) @ self._whitening.astype(np.float32)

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

    def rises(self, stretches: Array) -> Array:
        rises = self._first_rises * np.exp(stretches)
        return rises / rises.sum(axis=1, keepdims=True)

    def coordinates(self, rises: Array, mixing: Array, rows: Array) -> Array:
        result = np.empty((len(rows), self.number_count + self._codes.shape[1]), np.float32)
        directions = self._whitened[rows] @ mixing.astype(np.float32)
        _fill_coordinates(
            rows,
            self._rise_of,
            self._fractions,
            rises,
            rises.cumsum(axis=1),
            self._flags,
            directions,
            self._codes,
            result,
        )
        return result

    def gradients(self, rises: Array, rows: Array, coordinates: Array, slopes: Array) -> tuple[Array, Array]:
        """By the stretches and by the mixing, from the `slopes` by the rows' coordinates."""
        within, by_stretch = np.zeros((2, *rises.shape))
        _add_by_stretches(rows, self._rise_of, self._fractions, rises, slopes, within, by_stretch)
        directions = coordinates[:, self.direction_places]
        return by_stretch, self._whitened[rows].T @ (slopes[:, self.direction_places] * directions * (1 - directions))

    def finished(self, stretches: Array, mixing: Array) -> Coordinates:
        """For any rows."""
        heights = np.pad(self.rises(stretches).cumsum(axis=1), ((0, 0), (1, 0)))[self._is_knot].clip(max=1)
        mixing = self._whitening @ mixing
        return replace(self._first, heights=heights, mixing=mixing.ravel(), shifts=-self._mean @ mixing)


_QUANTILES, _EVEN_STEPS = 24, 8  # knots of a number
_ALL_VALUES_UP_TO = 128  # a number with so few has a knot at each, since one exact amount may matter
_TREE_ROWS, _TREE_OUTPUTS = 10_000, 8
_TREE_CATEGORIES = 30  # the tree leaves out a column with more
_LEAVES, _FEWEST_ROWS = 32, 5


@jit
def _fill_coordinates(
    rows: Array,
    rise_of: Array,
    fractions: Array,
    rises: Array,
    heights: Array,
    flags: Array,
    directions: Array,
    codes: Array,
    result: Array,
) -> None:
    """`heights` are those at the end of each rise, and `directions` are before their sigmoid."""
    for number, row in enumerate(rows):
        out = result[number]
        for column in range(len(rises)):
            rise = rise_of[row, column]
            out[column] = heights[column, rise] - (1 - fractions[row, column]) * rises[column, rise]
        out = out[len(rises) :]
        for column in range(flags.shape[1]):
            out[column] = flags[row, column]
        out = out[flags.shape[1] :]
        for column in range(directions.shape[1]):
            out[column] = 1 / (1 + np.exp(-directions[number, column]))
        for column in range(codes.shape[1]):
            out[directions.shape[1] + column] = codes[row, column]


@jit
def _add_by_stretches(
    rows: Array, rise_of: Array, fractions: Array, rises: Array, slopes: Array, within: Array, result: Array
) -> None:
    """A rise lifts the rows beyond it wholly, and those within it by their fraction. The rises then sum to 1 again."""
    for number, row in enumerate(rows):
        for column in range(len(rises)):
            within[column, rise_of[row, column]] += slopes[number, column]
            result[column, rise_of[row, column]] += slopes[number, column] * fractions[row, column]
    for column in range(len(rises)):
        beyond = mean = 0.0
        for rise in range(rises.shape[1] - 1, -1, -1):
            result[column, rise] += beyond
            beyond += within[column, rise]
            mean += result[column, rise] * rises[column, rise]
        for rise in range(rises.shape[1]):
            result[column, rise] = rises[column, rise] * (result[column, rise] - mean)


def first_coordinates(X: Array, truth: Array, is_category: Array, random: np.random.Generator) -> Coordinates:
    """From distinct rows in random order. There are no directions yet, and constant features are left out."""
    some_truth = truth[:_TREE_ROWS]
    if truth.shape[1] > _TREE_OUTPUTS:
        some_truth = some_truth @ random.normal(size=(truth.shape[1], _TREE_OUTPUTS))
    widest = some_truth[:, some_truth.var(axis=0).argmax()]
    columns = list(parallel_map(lambda index: _Column.of(X[:, index], is_category[index], widest), range(X.shape[1])))
    varies = np.array([column.ascending[0] < column.ascending[-1] for column in columns])
    is_flagged = np.array([column.has_some_gaps for column in columns])
    if not (varies | is_flagged).any():  # the kernel needs a coordinate
        is_flagged[0] = True

    features = np.flatnonzero(varies & ~is_category)
    keys, orders = np.array([column.keys for column in columns]), np.array([column.order for column in columns])
    cuts = tree_cuts(keys, orders, np.ascontiguousarray(some_truth.round(6), np.float64))

    def warp_of(feature: int) -> tuple[Array, Array]:
        return _first_warp(columns[feature].ascending, np.array([value for index, value in cuts if index == feature]))

    warps, medians = list(parallel_map(warp_of, features.tolist())), np.array([column.median for column in columns])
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


@dataclass(frozen=True)
class _Column:
    """Its gaps count as the median. `keys` order its first rows for the tree, as `order` lists them."""

    ascending: Array
    median: float
    has_some_gaps: bool
    keys: Array
    order: Array

    @staticmethod
    def of(values: Array, is_category: bool, truth: Array) -> _Column:
        """A category's values are ordered by their mean truth."""
        values = values.astype(np.float64)
        ascending = np.sort(values)
        present = int(np.searchsorted(ascending, np.nan))
        median = float(ascending[[(present - 1) // 2, present // 2]].mean()) if present else 0.0
        if present < len(values):
            ascending = np.sort(values := np.nan_to_num(values, nan=median))
        keys = values[: len(truth)]
        if is_category:
            _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
            keys = (np.bincount(codes, truth) / counts)[codes] * (len(counts) <= _TREE_CATEGORIES)
        return _Column(ascending, median, 0 < present < len(values), keys, np.argsort(keys).astype(np.int32))


def _first_warp(ascending: Array, cuts: Array) -> tuple[Array, Array]:
    """Knots and heights: the mean of the rank and the squashed z-score, with a small step at each cut."""
    values = ascending[np.append(True, ascending[1:] > ascending[:-1])]
    above_cuts = np.searchsorted(values, cuts)
    knots = values
    if len(values) > _ALL_VALUES_UP_TO:
        shares = np.append([0.002, 0.998], np.linspace(0, 1, _QUANTILES))
        low, high, *quantiles = ascending[np.round(shares * (len(ascending) - 1)).astype(np.int64)]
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


def tree_cuts(columns: Array, orders: Array, truth: Array) -> list[tuple[int, float]]:
    """Each cut of one small tree: its feature, and the value just above it. Quantiles would miss an exact limit.

    `columns` is features × rows, and `orders` sorts each. A leaf is a range of every order, which this rearranges.
    """
    sums, spare, is_below = np.empty((2, truth.shape[1])), np.empty(len(truth), np.int32), np.empty(len(truth), bool)
    leaves, cuts = [(*_best_cut(columns, orders, truth, 0, len(truth), sums), 0, len(truth))], []
    while len(leaves) < _LEAVES:
        gain, feature, middle, first, last = leaves.pop(leaves.index(max(leaves, key=itemgetter(0))))
        if gain <= 1e-9:
            break
        cuts.append((feature, float(columns[feature, orders[feature, middle]])))
        is_below[orders[feature, first:middle]], is_below[orders[feature, middle:last]] = True, False
        _partition(orders, first, last, is_below, spare)
        leaves += [
            (*_best_cut(columns, orders, truth, *side, sums), *side) for side in ((first, middle), (middle, last))
        ]
    return cuts


@jit
def _best_cut(
    columns: Array, orders: Array, truth: Array, first: int, last: int, sums: Array
) -> tuple[float, int, int]:
    """Its gain, its feature and its position.

    With S the sum of the centred truth over the first i of n rows, the squared error falls by ‖S‖²·n / i(n − i).
    """
    count, mean, running, best = last - first, sums[0], sums[1], (0.0, 0, 0)
    mean[:] = 0
    for row in orders[0, first:last]:
        for output in range(len(mean)):
            mean[output] += truth[row, output] / count
    for feature in range(len(columns)):
        order, values = orders[feature, first:last], columns[feature]
        if values[order[0]] == values[order[-1]]:
            continue
        running[:] = 0
        for below in range(1, count - _FEWEST_ROWS + 1):
            square = 0.0
            for output in range(len(mean)):
                running[output] += truth[order[below - 1], output] - mean[output]
                square += running[output] ** 2
            is_better = square * count > best[0] * below * (count - below)
            if is_better and below >= _FEWEST_ROWS and values[order[below]] > values[order[below - 1]]:
                best = square * count / (below * (count - below)), feature, first + below
    return best


@jit
def _partition(orders: Array, first: int, last: int, is_below: Array, spare: Array) -> None:
    """In that range of each order, the rows below the cut come first. Each side keeps its order."""
    for order in orders:
        kept, moved = first, 0
        for row in order[first:last]:
            order[kept] = spare[moved] = row
            kept, moved = kept + is_below[row], moved + 1 - is_below[row]
        for index in range(moved):
            order[kept + index] = spare[index]
