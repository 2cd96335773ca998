"""The coordinates that learning starts from."""

from __future__ import annotations

import numpy as np

from kernmill.core.arrays import Array, offsets
from kernmill.gp.coordinates import Coordinates
from kernmill.gp.projection import squashed
from kernmill.gp.tree_cuts import tree_cuts

_QUANTILES, _EVEN_STEPS = 24, 8  # knots of a number
_ALL_VALUES_UP_TO = 128  # a number with so few has a knot at each, since one exact amount may matter
_TREE_ROWS, _TREE_OUTPUTS = 10_000, 8
_TREE_CATEGORIES = 30  # the tree leaves out a column with more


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
