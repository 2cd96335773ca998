"""Columns that move with time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, columns_of

_MOVES_FROM = 0.85  # a rank correlation; a column that steps once, half way, has 0.87
_FEWEST_ROWS = 30


def moving_with(order: Array, sample: Block, kinds: Sequence[Column]) -> list[int]:
    """The indices of the dates and numbers that rise or fall with `order`, which has a number for each row."""
    columns = enumerate(zip(kinds, columns_of(sample, kinds), strict=True))
    ordered = ((index, values) for index, (column, values) in columns if column.is_plain or column.is_date)
    return [index for index, values in ordered if abs(correlation_of_ranks(values, order)) >= _MOVES_FROM]


def correlation_of_ranks(values: Array, order: Array) -> float:
    """Spearman's, over the rows that have a value; 0 if they are few."""
    is_present = ~np.isnan(values)
    ranks = [_ranks(values[is_present]), _ranks(order[is_present])]
    if is_present.sum() < _FEWEST_ROWS or not all(map(np.ptp, ranks)):
        return 0
    return float(np.corrcoef(ranks)[0, 1])


def _ranks(values: Array) -> Array:
    ascending = np.sort(values)
    return np.searchsorted(ascending, values, "left") + np.searchsorted(ascending, values, "right")
