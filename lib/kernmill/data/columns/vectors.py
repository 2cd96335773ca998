"""A column of arrays, written lists or Spark ML vectors as a feature matrix."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array, offsets, owners
from kernmill.core.errors import InputError
from kernmill.data.columns.values import (
    floats_of,
    holds_vectors,
    is_list,
    lengths_of,
    simplified,
    unusable,
    without_gaps,
)
from kernmill.data.columns.vector_cells import VectorCells, holds_numeric_vectors
from kernmill.data.columns.vector_text import parsed_lists
from kernmill.data.faults import Faults
from kernmill.data.matrix import Matrix, as_matrix, compact, csr


def vectors(name: str, column: pa.Array, faults: Faults) -> tuple[Matrix, Array]:
    """The matrix, and each row's number of values (−1 for a sparse vector). Dense and sparse ones may be mixed."""
    if not holds_vectors(column.type):
        column = parsed_lists(name, without_gaps(simplified(name, column), ()).cast(pa.string()), faults)
    if not holds_numeric_vectors(column.type):
        problem = "is neither an array nor an ML vector"
        if is_list(column.type):
            problem = f"holds arrays of {column.type.value_type}, not of numbers"
        raise InputError(f"the column {name!r} {problem}. Choose with --features-col.")
    cells = VectorCells.of(name, column)
    values, counts = floats_of(cells.lists.flatten()), lengths_of(cells.lists)
    indptr = offsets(counts)
    faults.add(cells.is_null, lambda row: f"the column {name!r} is null. Fill it in, or drop the row.")
    bad = unusable(values)
    if bad.any():
        faults.add(
            np.diff(offsets(bad)[indptr]) > 0,
            lambda row: f"the column {name!r} holds a null, NaN or infinity, or a number beyond ±3.4e38. Replace it.",
        )
        values = np.where(bad, 0, values)
    dense_lengths = np.where(cells.is_sparse | cells.is_null, -1, counts)
    if not cells.is_sparse.any() and (counts == counts[0]).all():
        return compact(values.reshape(len(counts), counts[0])), dense_lengths
    # A dense row's indices count from 0, and a sparse row states its own.
    rows = owners(indptr)
    indices = np.arange(len(values)) - indptr[rows]
    if cells.is_sparse.any():
        indices[cells.is_sparse[rows]] = cells.sparse_indices(cells.is_sparse)
    width = max(int(cells.lengths.max()), int(indices.max(initial=-1)) + 1)
    return compact(as_matrix(csr(values, indices, indptr, width))), dense_lengths
