"""Whether equal rows are copies of one observation, or separate ones in a table that has few possible rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.matrix import is_sparse, select_columns, to_dense

_SPARSE_COLUMNS = 200  # the fullest


def arise_by_chance(sample: Block, rows: int, more_than: float) -> bool:
    """Whether a row would have more equals than that among so many, even if the columns were independent."""
    shares, copies = sample.row_weights / sample.row_weights.sum(), float(rows)
    for column in _columns(sample):
        copies *= float((np.bincount(np.unique(column, return_inverse=True)[1], shares) ** 2).sum())
        if copies <= more_than:
            return False
    return True


def _columns(rows: Block) -> Iterator[Array]:
    X = rows.X
    if is_sparse(X):
        used, counts = np.unique(X.indices, return_counts=True)
        X = select_columns(X, np.sort(used[np.argsort(-counts, kind="stable")[:_SPARSE_COLUMNS]]))
    yield from to_dense(X).T
    if rows.strings:
        from kernmill.data.strings import text_hashes  # it imports pyarrow, which libsvm input can do without

        yield from map(text_hashes, rows.strings)
