"""One shuffle of the rows into regions, and in each region's task the fit of every cell with its halo."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from kernmill.core import shuffle
from kernmill.core.arrays import Array
from kernmill.core.hashing import lottery
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map
from kernmill.data.matrix import Matrix
from kernmill.kernels.cell_index import CellIndex
from kernmill.stages.cells.division import Division
from kernmill.stages.cells.scoring import R


class KeyedRows(shuffle.Rows, Protocol):
    """Copies of a row have one key."""

    @property
    def keys(self) -> Array: ...

    @property
    def X(self) -> Matrix: ...

    def merged(self) -> Self:
        """One row for each key."""


K = TypeVar("K", bound=KeyedRows)
F = TypeVar("F")  # the fit of one cell
S = TypeVar("S")  # what the driver is told of a region's fits


class LocalSolver(ABC, Generic[K, F, R, S]):
    """Every task has a copy."""

    def points(self, X: Matrix) -> Matrix:
        """The rows in the space that is divided."""
        return X

    def prepared(self, rows: K) -> K:
        """A region's rows, stored as the solver needs them."""
        return rows

    @abstractmethod
    def cell_fitter(self, rows: K) -> Callable[[Array, Array], F]:
        """It takes the positions among a region's rows of a cell's own, in random order, and of its halo."""

    @abstractmethod
    def region(self, number: int, index: CellIndex, rows: K, fits: list[F]) -> tuple[R, S]:
        """The cells' fits, packed as the model stores them."""


@dataclass(frozen=True)
class FittedCells(Generic[R, S]):
    index: CellIndex  # of the regions
    regions: Partitions[R]
    nbytes: int
    count: int  # of cells
    summaries: list[S]


def fit_cells(
    solver: LocalSolver[K, F, R, S], division: Division, blocks: Partitions[tuple[int, K]], block_count: int
) -> FittedCells[R, S]:
    """Each block comes with its number in range(block_count), and with its copies merged."""

    def address(numbered: tuple[int, K]) -> shuffle.Addressed[K]:
        source, rows = numbered
        positions, regions = division.addresses(solver.points(rows.X))
        return shuffle.Addressed(source, rows.take(positions), regions)

    def fit_region(group: tuple[int, list[K]]) -> tuple[R, S]:
        number, pieces = group
        rows = solver.prepared(type(pieces[0]).stacked(pieces).merged())
        index, cells = division.cells_of(number, solver.points(rows.X), rows.keys)
        fit_cell, tickets = solver.cell_fitter(rows), lottery(rows.keys, division.seed, "within cells")
        shuffled = [(inside[np.argsort(tickets[inside])], halo) for inside, halo in cells]
        return solver.region(number, index, rows, list(parallel_map(lambda cell: fit_cell(*cell), shuffled)))

    count = len(division.regions)
    groups = shuffle.to_targets(blocks.map(address), block_count, count).group(count)
    fitted = groups.map(fit_region).cache("Fitting the cells")
    outlines = fitted.map(lambda own: (own[0].number, own[0].nbytes, len(own[0].index), own[1])).collect()
    numbers, nbytes, cells, summaries = zip(*outlines, strict=True)

    # A region that no row fell into leaves the index, and the later ones are renumbered.
    kept = np.array(numbers)
    regions = fitted.map(lambda own: replace(own[0], number=int(np.searchsorted(kept, own[0].number))))
    return FittedCells(division.regions.keeping(kept), regions, sum(nbytes), sum(cells), list(summaries))
