"""The columns of an array that is in memory, summarised as a table's are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernmill.core.errors import assume
from kernmill.data.columns.number import NumberColumn
from kernmill.data.matrix import Matrix, is_sparse, to_dense
from kernmill.data.schema import WIDE_FROM, ColumnSummary, Schema

_ROWS = 500


def with_medians_in_gaps(X: Matrix, schema: Schema | None) -> Matrix:
    """For a model of a matrix that had none, as far as it knows its features' usual values."""
    if schema is None or is_sparse(X) or len(schema.summaries) != X.shape[1] or not (is_gap := np.isnan(X)).any():
        return X
    assume(f"missing values were filled in: {is_gap.sum():,} in X, each with its column's median.")
    return np.where(is_gap, [_median(summary) for summary in schema.summaries], X).astype(X.dtype)


def _median(summary: ColumnSummary) -> float:
    counts = np.cumsum(summary.counts[: len(summary.values)])
    return float(summary.values[int(np.searchsorted(counts, counts[-1] / 2))])


def with_summaries(schema: Schema, X: Matrix) -> Schema:
    if X.shape[1] >= WIDE_FROM:
        return schema
    sample = to_dense(X[np.unique(np.linspace(0, X.shape[0] - 1, _ROWS).astype(np.int64))])
    summaries = (NumberColumn(schema.feature_name(index)).summary(column) for index, column in enumerate(sample.T))
    return replace(schema, summaries=tuple(summaries))
