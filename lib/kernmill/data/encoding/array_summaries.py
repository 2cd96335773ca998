"""The columns of an array that is in memory, summarised as a table's are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernmill.data.columns.number import NumberColumn
from kernmill.data.matrix import Matrix, to_dense
from kernmill.data.schema import WIDE_FROM, Schema

_ROWS = 500


def with_summaries(schema: Schema, X: Matrix) -> Schema:
    if X.shape[1] >= WIDE_FROM:
        return schema
    sample = to_dense(X[np.unique(np.linspace(0, X.shape[0] - 1, _ROWS).astype(np.int64))])
    summaries = (NumberColumn(schema.feature_name(place)).summary(column) for place, column in enumerate(sample.T))
    return replace(schema, summaries=tuple(summaries))
