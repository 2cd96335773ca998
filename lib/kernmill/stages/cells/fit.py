"""One shuffle of the rows into regions. Each region's task divides it into cells, and fits each with a halo."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from kernmill.core import shuffle
from kernmill.core.arrays import Array, positions_by_value
from kernmill.core.hashing import lottery
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map
from kernmill.data.matrix import Matrix
from kernmill.kernels.cell_index import SAMPLE_ROWS_PER_CELL, CellIndex
from kernmill.learner.problem import Problem
from kernmill.stages.cells.scoring import R

REGION_BYTES = 48 << 20
_SAMPLE_ROWS_PER_REGION = 300
_GUEST_SHARE = 0.7  # copies sent across region borders, for each row
_NEAR_REGIONS, _NEAR_CELLS = 3, 4
_SPLIT_AGAIN_ABOVE = 3  # cell sizes


@dataclass(frozen=True)
class Division:
    regions: CellIndex
    guest_distance: float  # a row nearer than this to another region goes there too, for the halos
    cell_size: int
    seed: int

    @staticmethod
    def plan(
        draw: Callable[[int], Matrix], rows: float, row_bytes: float, cell_size: int, problem: Problem
    ) -> Division:
        """Draws the regions' borders from a sample. `draw` gives about as many points as it is asked for."""
        seed, most_cells = problem.seed, problem.task.sizes.cells_per_region
        region_rows = np.clip(REGION_BYTES / row_bytes, 4 * cell_size, most_cells * cell_size)
        count = max(rows / region_rows, 1)
        sample = draw(int(_SAMPLE_ROWS_PER_REGION * count))
        regions = CellIndex.build(sample, count, seed)
        borders = regions.border_distances(regions.nearest(sample, _NEAR_REGIONS))[:, 1:]
        guest_distance = float(np.quantile(borders, _GUEST_SHARE / borders.shape[1])) if borders.size else 0.0
        return Division(regions, guest_distance, cell_size, seed)

    def addresses(self, X: Matrix) -> tuple[Array, Array]:
        """Positions of rows, and a region for each: their own, and those that they are guests of."""
        nearest = self.regions.nearest(X, _NEAR_REGIONS)
        goes = self.regions.border_distances(nearest) < self.guest_distance
        goes[:, 0] = True
        return np.nonzero(goes)[0], nearest.cells[goes]

    def cells_of(self, number: int, X: Matrix, keys: Array) -> tuple[CellIndex, list[tuple[Array, Array]]]:
        """For the distinct rows that a region was sent: its cells, and each one's own rows and halo."""
        outside = self._distances_from_region(X, number)
        own = np.flatnonzero(outside == outside.min())
        index = self._divide(X[own], keys[own])
        return index, members(index, X, own, outside, self.cell_size)

    def _distances_from_region(self, X: Matrix, number: int) -> Array:
        """0 for the region's own rows, and for its guests the distance to its border."""
        nearest = self.regions.nearest(X, _NEAR_REGIONS)
        borders = self.regions.border_distances(nearest)
        return np.where(nearest.cells == number, borders, self.guest_distance).min(axis=1)

    def _sample(self, X: Matrix, keys: Array) -> Matrix:
        size = max(len(keys) * SAMPLE_ROWS_PER_CELL // self.cell_size, 1)
        return X[np.sort(np.argsort(lottery(keys, self.seed, "cells"))[:size])]

    def _divide(self, X: Matrix, keys: Array) -> CellIndex:
        """Cells that each have a row. In many dimensions one centre can draw far too many, and is split again."""
        index = CellIndex.build(self._sample(X, keys), len(keys) / self.cell_size, self.seed)
        for _ in range(3):
            cells = dict(positions_by_value(index.cell_of(X)))
            crowded = [cell for cell, own in cells.items() if len(own) > _SPLIT_AGAIN_ABOVE * self.cell_size]
            if not crowded:
                break
            for cell in reversed(crowded):
                own = cells[cell]
                index = index.with_cell_split(
                    cell, self._sample(X[own], keys[own]), len(own) / self.cell_size, self.seed
                )
        return index.keeping(np.unique(index.cell_of(X)))


def members(index: CellIndex, X: Matrix, own: Array, outside: Array, cell_size: int) -> list[tuple[Array, Array]]:
    """For each cell, its own rows and its halo: as many others, those nearest to its border."""
    nearest = index.nearest(X, _NEAR_CELLS)
    distances = np.maximum(index.border_distances(nearest), outside[:, None])
    is_inside = np.zeros(distances.shape, bool)
    is_inside[own, 0] = True
    result = []
    for _, entries in positions_by_value(nearest.cells.ravel()):
        inside, others = entries[is_inside.ravel()[entries]], entries[~is_inside.ravel()[entries]]
        size = int(np.clip(len(inside), cell_size // 2, _SPLIT_AGAIN_ABOVE * cell_size))
        halo = others[np.argsort(distances.ravel()[others], kind="stable")[:size]]
        result.append((inside // distances.shape[1], halo // distances.shape[1]))
    return result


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
