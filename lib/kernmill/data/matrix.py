"""Feature matrices, dense or CSR, of any width.

Column j is always the user's feature j, and a narrower matrix has zeros beyond its width. Widths reach 2³¹,
so nothing here allocates by the width of a sparse matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from kernmill.core.arrays import Array, offsets, positions_in
from kernmill.core.hashing import row_hashes

if TYPE_CHECKING:
    from typing_extensions import TypeIs


class Csr(Protocol):
    """What we use of scipy's csr_array. Ours have sorted indices and no stored zeros."""

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]
    nnz: int
    has_sorted_indices: bool
    dtype: np.dtype[Any]
    T: Csr

    def __getitem__(self, rows: Array | slice | tuple[slice, Array]) -> Csr: ...
    def __matmul__(self, other: Matrix) -> Any: ...  # sparse only if both sides are
    def __rmatmul__(self, other: Array) -> Array: ...
    def __mul__(self, other: Csr) -> Csr: ...
    def __add__(self, other: Csr) -> Csr: ...
    def __sub__(self, other: Csr) -> Csr: ...
    def astype(self, dtype: DTypeLike) -> Csr: ...
    def copy(self) -> Csr: ...
    def diagonal(self) -> Array: ...
    def dot(self, other: Array) -> Array: ...
    def sum(self, axis: int) -> Array: ...
    def toarray(self) -> Array: ...
    def tocsr(self) -> Csr: ...
    def check_format(self) -> None: ...
    def eliminate_zeros(self) -> None: ...
    def sort_indices(self) -> None: ...
    def sum_duplicates(self) -> None: ...


Matrix: TypeAlias = Array | Csr  # a dense one is in C order

_DENSE_STORAGE_FROM = 0.4


def csr(values: Array, indices: Array, indptr: Array, width: int) -> Csr:
    index_type = np.int32 if max(width, len(values)) < 2**31 else np.int64
    arrays = (values, indices.astype(index_type, copy=False), indptr.astype(index_type, copy=False))
    return sparse.csr_array(arrays, shape=(len(indptr) - 1, width))


def is_sparse(X: Matrix) -> TypeIs[Csr]:
    return not isinstance(X, np.ndarray)


def to_dense(X: Matrix) -> Array:
    return X.toarray() if is_sparse(X) else X


def as_matrix(X: Any) -> Matrix:
    """The user's array or sparse matrix in our form. The original is left as it was."""
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if not sparse.issparse(X):
        return np.ascontiguousarray(X, dtype)
    X = sparse.csr_array(X, dtype=dtype)
    if not (X.has_canonical_format and X.data.all()):
        X = X.copy()
        X.sum_duplicates()
        X.eliminate_zeros()
    return X


def to_csr(X: Matrix) -> Csr:
    if is_sparse(X):
        return X
    entries = np.flatnonzero(X != 0)
    starts = np.arange(len(X) + 1) * X.shape[1]
    indptr = np.searchsorted(entries, starts)
    return csr(X.take(entries), entries - np.repeat(starts[:-1], np.diff(indptr)), indptr, X.shape[1])


def compact(X: Matrix) -> Matrix:
    """The same values in the cheaper storage, and as float32 where that loses nothing."""
    values = X.data if is_sparse(X) else X.ravel()
    if values.dtype != np.float32:
        with np.errstate(over="ignore"):
            if all(np.array_equal(part, part.astype(np.float32)) for part in (values[:256], values)):
                X = with_values(X, values.astype(np.float32))
    if is_sparse(X) and X.nnz >= _DENSE_STORAGE_FROM * X.shape[0] * X.shape[1] > 0:
        return X.toarray()
    return X


def with_values(X: Matrix, values: Array) -> Matrix:
    return csr(values, X.indices, X.indptr, X.shape[1]) if is_sparse(X) else values.reshape(X.shape)


def widened(X: Matrix, width: int) -> Matrix:
    if X.shape[1] >= width:
        return X
    if is_sparse(X) or width > 2 * X.shape[1] + 16:
        X = to_csr(X)
        return csr(X.data, X.indices, X.indptr, width)
    return np.pad(X, ((0, 0), (0, width - X.shape[1])))


def stack(parts: Sequence[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    width = max(part.shape[1] for part in parts)
    parts = [widened(part, width) for part in parts]
    if not any(map(is_sparse, parts)):
        return np.concatenate([to_dense(part) for part in parts])
    pieces = [to_csr(part) for part in parts]
    return csr(
        np.concatenate([piece.data for piece in pieces]),
        np.concatenate([piece.indices for piece in pieces]),
        offsets(np.concatenate([np.diff(piece.indptr) for piece in pieces])),
        width,
    )


def nonzeros(X: Matrix) -> int:
    return int(X.nnz if is_sparse(X) else np.count_nonzero(X != 0))


def matrix_bytes(X: Matrix) -> int:
    if hasattr(X, "nbytes"):  # an array, or rows that are yet to be parsed
        return int(X.nbytes)
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes


def _is_mostly_unused(X: Csr) -> bool:
    """Whether a table of all its columns would cost more than searching."""
    return X.shape[1] > 16 * X.nnz + 4096


def used_columns(X: Csr) -> tuple[Array, Array]:
    """The columns that a CSR matrix uses, and for each stored value its position among them."""
    if _is_mostly_unused(X):
        return np.unique(X.indices, return_inverse=True)
    used = np.zeros(X.shape[1], bool)
    used[X.indices] = True
    return np.flatnonzero(used), (np.cumsum(used, dtype=np.int32) - 1)[X.indices]


def select_columns(X: Matrix, columns: Array) -> Matrix:
    """X[:, columns] for sorted columns, which may lie beyond X's width."""
    if not is_sparse(X):
        inside = columns[columns < X.shape[1]]
        if len(inside) == len(columns) == X.shape[1]:
            return X
        taken, missing = X.take(inside, axis=1), len(columns) - len(inside)
        return np.pad(taken, ((0, 0), (0, missing))) if missing else taken
    if _is_mostly_unused(X):
        positions = positions_in(columns, X.indices)
    else:
        inside, position_of = columns[: np.searchsorted(columns, X.shape[1])], np.full(X.shape[1], -1, np.int32)
        position_of[inside] = np.arange(len(inside))
        positions = position_of[X.indices]
    kept = positions >= 0
    return csr(X.data[kept], positions[kept], offsets(kept)[X.indptr], len(columns))


def row_norms(X: Matrix, norm: str) -> Array:
    if not is_sparse(X):
        if norm == "l2":
            return np.sqrt(np.einsum("ij,ij->i", X, X, dtype=np.float64))
        return np.abs(X).sum(axis=1, dtype=np.float64) if norm == "l1" else np.abs(X).max(axis=1, initial=0)
    sizes = np.abs(X.data, dtype=np.float64)
    result = np.zeros(X.shape[0])
    filled = np.flatnonzero(np.diff(X.indptr))
    combine = np.maximum if norm == "max" else np.add
    result[filled] = combine.reduceat(sizes**2 if norm == "l2" else sizes, X.indptr[filled])
    return np.sqrt(result) if norm == "l2" else result


def normalised(X: Matrix, norm: str) -> Matrix:
    """Rows of norm 1 in float32; all-zero rows stay so."""
    if norm == "none":
        return X
    norms = row_norms(X, norm).astype(np.float64)
    factors = 1 / np.where(norms > 0, norms, 1)
    if is_sparse(X):
        return with_values(X, (X.data * np.repeat(factors, np.diff(X.indptr))).astype(np.float32))
    return np.multiply(X, factors[:, None], out=np.empty(X.shape, np.float32), casting="same_kind")


def content_hashes(X: Matrix) -> Array:
    """64 bits of each row's values, the same for any storage, width and float type."""
    if is_sparse(X):
        return row_hashes(X.data, X.indices, X.indptr)
    return row_hashes(np.ravel(X), None, np.arange(X.shape[0] + 1) * X.shape[1])
