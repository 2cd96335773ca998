"""Screening many columns for those that the label depends on: each by itself, and each pair as a product."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from kernmill.core.arrays import Array

_BINS = 8
_MOST_OUTPUTS = 4
_PAIRS_UP_TO = 2000  # columns; their matrix of products is on the driver
_SWEEPS = 2


class Screen:
    """Z has standardised columns, of which at most `most` are picked. Each test lets about one in by chance."""

    def __init__(self, Z: Array, outputs: Array, most: int) -> None:
        self._Z, self._bins, self._most = Z, _Bins(Z), most
        self._leading = np.linalg.svd(outputs - outputs.mean(axis=0), full_matrices=False)[2][:_MOST_OUTPUTS].T
        self._outputs = outputs @ self._leading
        self._related = self._bins.related_to(self._outputs)
        self.many_matter = len(self._related) > most

    def relevant_columns(self, linear_fit: Array) -> Array:
        """`linear_fit` is that of all the columns, from models that did not see the row."""
        if self.many_matter:  # they matter together, which the linear fit has
            residuals, found = self._outputs - linear_fit @ self._leading, self._related[:0]
        else:
            residuals, found = self._bins.without_effects(self._outputs, self._related), self._related
        # With less noise left, weaker effects show. If those too are many, they matter together, as components do.
        for more in (self._bins.related_to(residuals), _in_products(self._Z, residuals)):
            if len(both := np.union1d(found, more)) <= self._most:
                found = both
        return found


class _Bins:
    """Each column in bins of about equal counts."""

    def __init__(self, Z: Array) -> None:
        rows, width = Z.shape
        borders = np.sort(Z[:2000], axis=0)[np.arange(1, _BINS) * min(rows, 2000) // _BINS]
        self._codes = sum((border < Z).view(np.int8) for border in borders) + _BINS * np.arange(width, dtype=np.int32)
        entries = np.ones(Z.size, np.float32), self._codes.ravel(), np.arange(rows + 1) * width
        self._members = sparse.csr_array(entries, shape=(rows, _BINS * width)).T
        self._counts = self._members @ np.ones(rows, np.float32)

    def related_to(self, residuals: Array) -> Array:
        """By the analysis of variance."""
        scores = ((residuals - residuals.mean(axis=0)) / (residuals.std(axis=0) + 1e-12)).astype(np.float32)
        squares = ((self._members @ scores) ** 2).sum(axis=1) / np.maximum(self._counts, 1)
        statistics, filled = (own.reshape(-1, _BINS).sum(axis=1) for own in (squares, self._counts > 0))
        return np.flatnonzero(statistics > chdtri(np.maximum(filled - 1, 1) * scores.shape[1], 1 / len(statistics)))

    def without_effects(self, residuals: Array, columns: Array) -> Array:
        """By backfitting the bins' means."""
        for column in np.tile(columns, _SWEEPS):
            own = slice(_BINS * column, _BINS * (column + 1))
            codes = self._codes[:, column] - own.start
            sums = np.column_stack([np.bincount(codes, output, _BINS) for output in residuals.T])
            residuals = residuals - (sums / np.maximum(self._counts[own, None], 1))[codes]
        return residuals


def _in_products(Z: Array, residuals: Array) -> Array:
    """The columns of the pairs whose product goes with the first output."""
    width = Z.shape[1]
    if width > _PAIRS_UP_TO:
        return np.empty(0, np.int64)
    centred = (Z - Z.mean(axis=0)).astype(np.float32)
    weighted = centred * (residuals[:, :1] - residuals[:, 0].mean()).astype(np.float32)
    statistics = np.triu((weighted.T @ centred) ** 2 / ((weighted**2).T @ centred**2 + 1e-30), 1)
    return np.unique(np.nonzero(statistics > chdtri(1, 1 / width**2)))
