"""A region: a few dozen neighbouring cells, which one task trains and one shard stores."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from kernmill.cells.cell import Cell
from kernmill.core.arrays import Array, offsets, positions_by_value
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, matrix_bytes
from kernmill.kernels.base import Kernel
from kernmill.kernels.cell_index import CellIndex
from kernmill.learner.parts import Shard
from kernmill.svm.examples import Examples
from kernmill.svm.rule import Rule

_CELL_BITS = 24  # a stored row's key is its region's number, and then its cell's in these last bits


@dataclass(frozen=True)
class KeptRows:
    """A cell's support vectors, and after them a few of its rows with no multiplier.

    Those tell the class of a cell that has only one, and an export is checked on them.
    """

    rows: Examples  # under the model's classes
    multipliers: Array  # one for each other class of the cell
    bias: Array


@dataclass(frozen=True)
class Region:
    """Cell c has the rows starts[c]:starts[c + 1]. Multipliers are padded with zeros to the widest cell's."""

    number: int
    kernel: Kernel
    index: CellIndex
    starts: Array
    rows: Examples
    multipliers: Array
    bias_starts: Array
    bias: Array
    _cells: dict[int, Cell] = field(default_factory=dict, init=False, repr=False, compare=False)  # made on demand

    @staticmethod
    def of(number: int, kernel: Kernel, index: CellIndex, cells: list[KeptRows]) -> Region:
        width = max(1, *(cell.multipliers.shape[1] for cell in cells))
        padded = [np.pad(cell.multipliers, ((0, 0), (0, width - cell.multipliers.shape[1]))) for cell in cells]
        return Region(
            number,
            kernel,
            index,
            offsets([len(cell.rows) for cell in cells]),
            Examples.stacked([cell.rows for cell in cells]),
            np.concatenate(padded),
            offsets([len(cell.bias) for cell in cells]),
            np.concatenate([cell.bias for cell in cells]),
        )

    @property
    def is_support(self) -> Array:
        return np.asarray(self.multipliers.any(axis=1))

    @property
    def nbytes(self) -> int:
        return matrix_bytes(self.rows.X) + self.multipliers.nbytes + self.index.centres.nbytes + 20 * len(self.rows)

    def cell(self, number: int) -> Cell:
        if number not in self._cells:
            own = np.arange(self.starts[number], self.starts[number + 1])
            rows = self.rows.take(own)
            classes, own_classes = np.unique(rows.classes, return_inverse=True)
            rule = None
            if len(classes) > 1:
                support = Examples(own, rows.X, own_classes, len(classes))
                bias = self.bias[self.bias_starts[number] : self.bias_starts[number + 1]]
                rule = Rule.of(self.kernel, support, self.multipliers[own, : len(classes) - 1], bias)
            self._cells[number] = Cell(classes, rule)
        return self._cells[number]

    def decisions(self, X: Matrix) -> Array:
        """rows × pairs, each row by its nearest cell."""
        classes = self.rows.class_count
        decisions = np.empty((X.shape[0], classes * (classes - 1) // 2))
        for number, own in positions_by_value(self.index.cell_of(X)):
            decisions[own] = self.cell(number).decisions(X[own], classes)
        return decisions

    def to_shard(self) -> Shard:
        rows = self.rows
        cells = np.repeat(np.arange(len(self.index)), np.diff(self.starts))
        labels = Labels(tuple(range(rows.class_count)), rows.classes.astype(np.int32))
        arrays = self.index.to_arrays() | {"bias_starts": self.bias_starts, "bias": self.bias}
        return Shard(
            (self.number << _CELL_BITS) + cells,
            rows.X,
            labels,
            rows.weights,
            self.multipliers,
            arrays=arrays,
            origins=rows.origins,
        )

    @staticmethod
    def from_shard(shard: Shard, kernel: Kernel) -> Region:
        assert shard.coefficients is not None
        number, cells = int(shard.keys[0] >> _CELL_BITS), shard.keys & ((1 << _CELL_BITS) - 1)
        rows = Examples(
            np.arange(len(cells)), shard.X, shard.labels.codes, len(shard.labels.names), shard.weights, shard.origins
        )
        index, starts = CellIndex.from_arrays(shard.arrays), offsets(np.bincount(cells))
        return Region(
            number, kernel, index, starts, rows, shard.coefficients, shard.arrays["bias_starts"], shard.arrays["bias"]
        )
