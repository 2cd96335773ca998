"""Which categories have a level for each value, and on which numbers a slope, in what the earlier stages have left.

The rows are split in two by their keys. For each value and half, s = Σ w·a·r and h = Σ w·c·a², with the residuals r,
the curvatures c, and a = 1 or a number. Without an effect the halves' s are independent, whatever the noise is like, so
Σ s·s′ / √(h·h′) has the mean 0. For a slope, a is centred within the value and half, so that no level passes for one.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.hashing import generator, lottery
from kernmill.core.jit import jit
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map
from kernmill.stages.ids.effects import Regressors, codes_of
from kernmill.stages.losses import Loss
from kernmill.stages.stage import Rows

# Standard errors above 0. There are many more slopes to try than levels.
_LEVEL_FROM, _SLOPE_FROM = 2.0, 4.0
_LONE_FROM = 30  # times the mean size of a product: a few values whose levels stand out also suffice
_MIXTURES = 4  # that stand for more outputs
FEWEST_VALUES = 17  # n values can show at most √n standard errors
_SUMS = 1 << 19  # that a task holds; the commonest values, which have the most pairs of rows, stand for the others


def screened(
    data: Partitions[Rows], value_counts: Mapping[int, int], regressors: Regressors, loss: Loss, outputs: int
) -> dict[int, Array]:
    """By the place of each category that has effects: the numbers that it has slopes on, the clearest first."""
    mixing = np.eye(outputs) if outputs <= _MIXTURES else generator(0, "screen").normal(size=(outputs, _MIXTURES))
    shape = 2, regressors.count, mixing.shape[1] + 2
    most = max(_SUMS // len(value_counts) // int(np.prod(shape)), 4 * FEWEST_VALUES)

    def sums_of(rows: Rows) -> list[Array]:
        residuals = rows.weights[:, None] * loss.residuals(rows.sums, rows.truth) @ mixing
        curvatures = rows.weights * loss.curvatures(rows.sums, rows.truth)[:, 0]
        halves, numbers = (lottery(rows.keys, 0, "halves") % np.uint64(2)).astype(np.int32), regressors.values(rows.X)
        result = [np.zeros((min(count, most), *shape)) for count in value_counts.values()]
        for place, sums in zip(value_counts, result, strict=True):
            _add_sums(codes_of(rows.X, place, len(sums)), halves, numbers, residuals, curvatures, sums)
        return result

    def merge(left: list[Array], right: list[Array]) -> list[Array]:
        return [np.add(first, second, out=first) for first, second in zip(left, right, strict=True)]

    kept, totals = {}, data.map(sums_of).total(merge)
    for place, products in zip(value_counts, parallel_map(_products, totals), strict=True):
        scores, of_levels = products.sum(axis=0) / np.sqrt((products**2).sum(axis=0) + 1e-300), products[:, 0]
        has_lone_values = of_levels.max() * np.count_nonzero(of_levels) > _LONE_FROM * np.abs(of_levels).sum()
        slopes = np.argsort(-scores[1:])[: np.count_nonzero(scores[1:] > _SLOPE_FROM)]
        if len(slopes) or scores[0] > _LEVEL_FROM or has_lone_values:
            kept[place] = slopes
    return kept


@jit
def _add_sums(codes: Array, halves: Array, numbers: Array, residuals: Array, curvatures: Array, sums: Array) -> None:
    """For each value, half and regressor: s of each output, then Σ c·a, and then h."""
    for row, code in enumerate(codes):
        for regressor in range(numbers.shape[1] if code else 0):
            own, a = sums[code, halves[row], regressor], numbers[row, regressor]
            for output in range(residuals.shape[1]):
                own[output] += a * residuals[row, output]
            own[-2] += a * curvatures[row]
            own[-1] += a * a * curvatures[row]


def _products(sums: Array) -> Array:
    """s·s′ / √(h·h′), for each value and regressor."""
    s, totals, h = sums[..., :-2], sums[..., -2], sums[..., -1]
    means = totals / np.maximum(h[:, :, :1], 1e-300)
    means[:, :, 0] = 0
    s, spreads = s - means[..., None] * s[:, :, :1], h - means * totals
    spreads = np.where(spreads > 1e-4 * h, spreads, np.inf)  # a number that is constant within the value says nothing
    return np.asarray((s[:, 0] * s[:, 1]).sum(axis=2) / np.sqrt(spreads[:, 0] * spreads[:, 1]))
