"""A column of arrays or Spark ML vectors, taken apart so that each row can be judged by its own length."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.columns.values import floats_of, is_list, is_plain_number, lengths_of, mask_of

MOST_LENGTH = 10_000  # of a vector beside other columns, since it is held dense


def holds_numeric_vectors(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        is_ml_vector = {"size", "indices", "values"} <= {part.name for part in kind}
        return is_ml_vector and holds_numeric_vectors(kind.field("values").type)
    if not is_list(kind):
        return False
    entry = kind.value_type
    return bool(is_plain_number(entry) or pa.types.is_decimal(entry) or pa.types.is_null(entry))


@dataclass(frozen=True)
class VectorCells:
    name: str
    lists: pa.Array  # each row's stored values
    index_lists: pa.Array | None  # null in a dense row
    is_null: Array
    is_sparse: Array
    lengths: Array  # a sparse vector's is its stated size

    @staticmethod
    def of(name: str, column: pa.Array) -> VectorCells:
        if not holds_numeric_vectors(column.type):
            raise InputError(
                f"the column {name!r} holds {column.type}, which is no vector of numbers. "
                f"Convert it, or train without it, by --ignore-col {shlex.quote(name)}."
            )
        if is_list(column.type):
            all_dense = np.zeros(len(column), bool)
            return VectorCells(name, column, None, mask_of(column.is_null()), all_dense, lengths_of(column))
        lists, index_lists, sizes = (pc.struct_field(column, part) for part in ("values", "indices", "size"))
        is_sparse = mask_of(index_lists.is_valid())
        lengths = np.where(is_sparse, np.nan_to_num(floats_of(sizes)).astype(np.int64), lengths_of(lists))
        return VectorCells(name, lists, index_lists, mask_of(lists.is_null()), is_sparse, lengths)

    def dense(self, length: int) -> Array:
        """rows × length, with zeros in the rows that are null or of another length."""
        X, fits = np.zeros((len(self.lengths), length)), self.lengths == length
        if (is_whole := fits & ~self.is_sparse).any():
            X[is_whole] = floats_of(self.lists.filter(is_whole).flatten()).reshape(-1, length)
        if (is_scattered := fits & self.is_sparse).any():
            lists = self.lists.filter(is_scattered)
            rows = np.repeat(np.flatnonzero(is_scattered), lengths_of(lists))
            X[rows, self.sparse_indices(is_scattered, length)] = floats_of(lists.flatten())
        return X

    def sparse_indices(self, rows: Array, limit: float = np.inf) -> Array:
        """Of the sparse rows under this mask, end to end."""
        assert self.index_lists is not None
        index_lists = self.index_lists.filter(rows)
        indices, are_as_many = floats_of(index_lists.flatten()), lengths_of(index_lists) == lengths_of(self.lists)[rows]
        if not (are_as_many.all() and ((indices >= 0) & (indices < limit)).all()):
            raise InputError(
                f"the column {self.name!r} has a sparse vector whose indices do not fit its values or its size. "
                "Build it again."
            )
        return indices.astype(np.int64)
