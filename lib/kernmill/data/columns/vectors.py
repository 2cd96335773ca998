"""A column of arrays, written lists or Spark ML vectors as a feature matrix."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets, owners
from kernmill.core.errors import InputError
from kernmill.data.columns.values import (
    floats_of,
    holds_vectors,
    is_plain_number,
    lengths_of,
    mask_of,
    simplified,
    unusable,
    without_gaps,
)
from kernmill.data.columns.vector_text import parsed_lists
from kernmill.data.faults import Faults
from kernmill.data.matrix import Matrix, as_matrix, compact, csr


def vectors(name: str, column: pa.Array, faults: Faults) -> tuple[Matrix, Array]:
    """The matrix, and each row's number of values (−1 for a sparse vector). Dense and sparse ones may be mixed."""
    if not holds_vectors(column.type):
        column = parsed_lists(name, without_gaps(simplified(name, column), ()).cast(pa.string()), faults)
    lists, index_lists, width = column, None, 0
    if pa.types.is_struct(column.type):
        if not {"size", "indices", "values"} <= {part.name for part in column.type}:
            raise InputError(f"the column {name!r} is neither an array nor an ML vector. Choose with --features-col.")
        lists, index_lists, sizes = (pc.struct_field(column, part) for part in ("values", "indices", "size"))
        width = int(pc.max(sizes).as_py() or 0)
    kind = lists.type.value_type
    if not (is_plain_number(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)):
        raise InputError(f"the column {name!r} holds arrays of {kind}, not of numbers. Choose with --features-col.")
    values, lengths = floats_of(lists.flatten()), lengths_of(lists)
    indptr, missing = offsets(lengths), mask_of(lists.is_null())
    sparse_rows = np.zeros(len(lists), bool) if index_lists is None else mask_of(index_lists.is_valid())
    faults.add(missing, lambda row: f"the column {name!r} is null. Fill it in, or drop the row.")
    bad = unusable(values)
    if bad.any():
        faults.add(
            np.diff(offsets(bad)[indptr]) > 0,
            lambda row: f"the column {name!r} holds a null, NaN or infinity, or a number beyond ±3.4e38. Replace it.",
        )
        values = np.where(bad, 0, values)
    dense_lengths = np.where(sparse_rows | missing, -1, lengths)
    if not sparse_rows.any() and (lengths == lengths[0]).all():
        return compact(values.reshape(len(lengths), lengths[0])), dense_lengths
    # A dense row's indices count from 0, and a sparse row states its own.
    rows = owners(indptr)
    indices = np.arange(len(values)) - indptr[rows]
    if index_lists is not None and sparse_rows.any():
        stated = np.asarray(index_lists.flatten().fill_null(-1), np.int64)
        if not np.array_equal(lengths_of(index_lists), lengths * sparse_rows) or stated.min(initial=0) < 0:
            raise InputError(f"the column {name!r} has a sparse vector whose indices do not fit its values.")
        indices[sparse_rows[rows]] = stated
    width = max(width, int(indices.max(initial=-1)) + 1)
    X = as_matrix(csr(values, indices, indptr, width))
    return compact(X), dense_lengths
