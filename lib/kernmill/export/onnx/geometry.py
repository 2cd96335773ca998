"""Scaling, kernel values and the nearest cells."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array, owners
from kernmill.core.errors import InputError
from kernmill.data.matrix import Matrix, select_columns, to_csr, used_columns
from kernmill.data.onnx_graph import Graph, Value
from kernmill.data.scaling import Scaling
from kernmill.kernels.base import Kernel
from kernmill.kernels.cell_index import BRANCHES_SEARCHED, CellIndex


def _argument(kernel: Kernel, products: Value) -> Value:
    return float(kernel.gamma) * products + float(kernel.coef0)


# A radial kernel's form gives ln k from ‖x − z‖². Any other gives k from ⟨x, z⟩.
_FORMS: dict[str, Callable[[Kernel, Value], Value]] = {
    "rbf": lambda kernel, squares: -float(kernel.gamma) * squares,
    "laplace": lambda kernel, squares: -float(kernel.gamma) * squares.then("Sqrt"),
    "linear": lambda kernel, products: products,
    "poly": lambda kernel, products: _argument(kernel, products).then("Pow", float(kernel.degree)),
    "sigmoid": lambda kernel, products: _argument(kernel, products).then("Tanh"),
}


def kernel_form(kernel: Kernel, given: Value) -> Value:
    if kernel.name not in _FORMS:
        raise InputError(f"the {kernel.name} kernel has no ONNX form. Serve this model with kernmill.load.")
    return _FORMS[kernel.name](kernel, given)


FAR = 1e300  # an exponent or a distance that counts for nothing


def scaled(X: Value, scaling: Scaling, width: int) -> Value:
    if scaling.name == "none":
        return X
    X.graph.check_room(2 * width)
    if len(scaling.centre):
        X = X - np.pad(scaling.centre, (0, width - len(scaling.centre)))
    if scaling.name == "sqrt-idf":
        X = X.then("Sign") * X.then("Abs").then("Sqrt")
    X = X * scaling.factors_of(np.arange(width))
    return normalised(X, "l2") if scaling.name == "sqrt-idf" else X


def normalised(X: Value, norm: str) -> Value:
    if norm == "none":
        return X
    sizes = X.then("Abs")
    norms = {"l2": (X * X).sum().then("Sqrt"), "l1": sizes.sum(), "max": sizes.max()}[norm]
    return X / (norms > 0.0).choose(norms, 1.0)


@dataclass(frozen=True)
class Centres:
    """Rows of a model, dense over the columns that any of them uses, and less their mean."""

    kernel: Kernel
    columns: Array
    mean: Array  # over all the columns
    rows: Value
    squares: Value

    @staticmethod
    def of(graph: Graph, kernel: Kernel, X: Matrix, width: int) -> Centres:
        columns = np.union1d(used_columns(to_csr(X))[0], [0])
        graph.check_room(width)
        rows, mean = graph.dense(select_columns(X, columns)), np.zeros(width)
        is_zero = ~rows.any(axis=1)
        if kernel.is_radial and len(rows):
            mean[columns] = rows.mean(axis=0)
        rows -= mean[columns]
        squares = (rows**2).sum(axis=1) + kernel.unit_rows * is_zero
        return Centres(kernel, columns, mean, graph.constant(rows), graph.constant(squares))

    def between(self, start: Value, stop: Value) -> Centres:
        own = self.rows.rows_between(start, stop), self.squares.rows_between(start, stop)
        return Centres(self.kernel, self.columns, self.mean, *own)

    def _products(self, Z: Value) -> Value:
        return Z.take(self.columns).then("Gemm", self.rows, transB=1)

    def squared_distances(self, Z: Value) -> Value:
        """Among unit rows, one of all zeros counts as of length 1."""
        shifted = Z - self.mean
        squares = (shifted * shifted).sum()
        if self.kernel.unit_rows:
            squares = squares + Z.then("Abs").sum().equals(0.0).astype(float)
        return (squares + self.squares - 2.0 * self._products(shifted)).at_least(0.0)

    def kernel_values(self, Z: Value) -> Value:
        if self.kernel.is_radial:
            return kernel_form(self.kernel, self.squared_distances(Z)).then("Exp")
        return kernel_form(self.kernel, self._products(Z))


def _distances(rows: Value, centres: Array) -> Value:
    """Squared, less a constant of the row."""
    origin = centres.mean(axis=0)
    return (rows - origin) @ (-2 * (centres - origin).T) + ((centres - origin) ** 2).sum(axis=1)


def cell_distances(Z: Value, index: CellIndex, count: int) -> Value:
    """rows × cells, for a search of `count` cells. Those in a branch that it would not look at are FAR."""
    rows = Z.take(index.columns)
    distances = _distances(rows, index.centres)
    if not index.searches_by_branch(count):
        return distances
    is_searched = (-_distances(rows, index.hubs)).is_among_largest(min(BRANCHES_SEARCHED, len(index.hubs)))
    return is_searched.take(owners(index.branch_starts)).choose(distances, FAR)
