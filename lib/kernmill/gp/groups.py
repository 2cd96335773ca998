"""How much the rows of a group repeat one another. Learning would take such rows for independent evidence."""

from __future__ import annotations

import numpy as np

from kernmill.core.arrays import Array
from kernmill.stages.rows import Rows


def thinned(sample: Rows) -> Rows:
    """Groups are subsampled to their effective size, which for m rows is m / (1 + (m − 1)·ρ) (Moulton 1986).

    ρ is the product of the correlations within groups, of the features and of the labels.
    """
    if sample.block.groups is None:
        return sample
    _, group, sizes = np.unique(sample.block.groups, return_inverse=True, return_counts=True)
    alike = _correlation_within(np.nan_to_num(sample.X), group) * _correlation_within(sample.truth, group)
    worth = np.round(sizes / (1 + (sizes - 1) * alike))
    order = np.argsort(group, kind="stable")
    is_kept = np.arange(len(order)) - np.searchsorted(group[order], group[order]) < worth[group[order]]
    return sample.take(np.sort(order[is_kept]))


def _correlation_within(values: Array, group: Array) -> float:
    """1 − the variance within groups over the whole variance, as a mean over the columns that vary."""
    sizes, correlations = np.bincount(group), []
    for column in values.T.astype(np.float64):
        if np.ptp(column) and len(column) > len(sizes):
            deviations = column - (np.bincount(group, column) / sizes)[group]
            correlations.append(1 - (deviations**2).sum() / (len(column) - len(sizes)) / column.var(ddof=1))
    return max(float(np.mean(correlations)), 0.0) if correlations else 0.0
