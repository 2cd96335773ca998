"""A column of arrays or Spark ML vectors as a feature matrix, and what every reader of Arrow's columns needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets, owners
from kernmill.core.errors import InputError
from kernmill.data.matrix import Matrix, as_matrix, compact, csr
from kernmill.io.readers.libsvm.scanner import MAX_VALUE


@dataclass
class Faults:
    """The bad rows of one batch. A row is explained by the first check that it failed."""

    bad: Array
    _checks: list[tuple[Array, Callable[[int], str]]] = field(default_factory=list)

    def add(self, mask: Array, describe: Callable[[int], str]) -> None:
        if mask.any():
            self.bad |= mask
            self._checks.append((mask, describe))

    def describe(self, row: int) -> str:
        return next(describe(row) for mask, describe in self._checks if mask[row])


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_plain_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def mask_of(truths: pa.BooleanArray) -> Array:
    return np.asarray(truths.fill_null(False).to_numpy(zero_copy_only=False))


def lengths_of(lists: pa.Array) -> Array:
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)


def floats_of(column: pa.Array) -> Array:
    """NaN stands for a null."""
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def holds_vectors(kind: pa.DataType) -> bool:
    return is_list(kind) or pa.types.is_struct(kind)


def unusable(values: Array) -> Array:
    """NaN fails every comparison, so it is masked along with what is too large."""
    return ~(np.abs(values) <= MAX_VALUE)


def vectors(name: str, column: pa.Array, faults: Faults) -> tuple[Matrix, Array]:
    """The matrix, and each row's number of values (−1 for a sparse vector). Dense and sparse ones may be mixed."""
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
            lambda row: f"the column {name!r} holds a null, NaN or infinity. Replace it with a number.",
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
