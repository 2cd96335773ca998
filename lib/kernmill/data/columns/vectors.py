"""Vectors as arrays, written lists or Spark ML vectors, and a column of them as a feature matrix."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets, owners
from kernmill.core.errors import InputError, quoted
from kernmill.data.blocks import Faults
from kernmill.data.columns.values import (
    floats_of,
    holds_vectors,
    is_list,
    is_plain_number,
    lengths_of,
    mask_of,
    simplified,
    unusable,
    without_gaps,
)
from kernmill.data.matrix import Matrix, as_matrix, compact, csr

_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|nan|NaN|inf|Infinity)|None|null"
_ENTRY = rf"(?:{_NUMBER}|np\.\w+\((?:{_NUMBER})\)|\.\.\.)"  # NumPy 2 writes its scalars as np.float32(0.5)
_ENTRIES = rf"\s*(?:{_ENTRY}(?:(?:\s*,\s*|\s+){_ENTRY})*)?\s*"
_TUPLE = rf"\({_ENTRY}(?:, {_ENTRY})+\)"  # with its blanks, since (1,234) is an accountant's minus
_LIST = rf"^(?:\[{_ENTRIES}\]|\{{{_ENTRIES}\}}|array\(\[{_ENTRIES}\](?:,\s*dtype=\w+)?\)|{_TUPLE})$"


def list_lengths(text: pa.Array) -> Array:
    """0 for a value that is no list."""
    is_list = pc.match_substring_regex(text, _LIST)
    if not is_list.true_count:
        return np.zeros(len(text), np.int64)
    return lengths_of(_entries(pc.if_else(is_list, text, None)))


def parsed_lists(name: str, text: pa.Array, faults: Faults, remedy: str = "") -> pa.Array:
    """Lists of float64. A gap is null, and so is a value that goes to `faults`."""
    is_list, is_cut = mask_of(pc.match_substring_regex(text, _LIST)), mask_of(pc.match_substring(text, "..."))

    def describe(row: int) -> str:
        subject = f"{quoted(text[row].as_py())} in the column {name!r}"
        if is_list[row]:
            return (
                f"{subject} lacks numbers, which NumPy has replaced by '...'. Write the arrays as lists, or to Parquet."
            )
        return f"{subject} is no vector. Write a list of numbers, such as [0.5, 2].{remedy}"

    is_whole = is_list & ~is_cut
    faults.add(mask_of(text.is_valid()) & ~is_whole, describe)
    entries = _entries(pc.if_else(is_whole, text, None))
    flat = entries.flatten()
    numbers = pc.if_else(pc.is_in(flat, pa.array(["None", "null"])), None, flat).cast(pa.float64())
    return pa.LargeListArray.from_arrays(offsets(lengths_of(entries)), numbers, mask=pa.array(~is_whole))


def _entries(lists: pa.Array) -> pa.Array:
    """Of values that are lists or null. An empty list has no entry."""
    bare = pc.replace_substring_regex(lists, r"^array|np\.\w+|dtype=\w+", "")
    for mark in ",()":
        bare = pc.replace_substring(bare, mark, " ")
    bare = pc.ascii_trim(bare, "[]{} \t\r\n\f")
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(bare, ""), None, bare))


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
