"""One shuffle of the rows into regions, and in each region's task the exact fit of every cell with its halo."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernmill.cells.division import Division
from kernmill.core.arrays import Array, offsets, positions_in
from kernmill.core.hashing import lottery
from kernmill.core.partitions import Partitions
from kernmill.core.shuffle import Addressed, to_targets
from kernmill.core.threads import parallel_map
from kernmill.gp.cell_space import CellSpace
from kernmill.gp.cells import CellSums, Region
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.terms import Term
from kernmill.stages.exact import ExactFit, fit_exactly
from kernmill.stages.losses import Loss
from kernmill.stages.rows import Rows

_IDLE_SHARE = 0.01
_CAPPED_AT = 4  # cell sizes, for a cell that cannot be split


@dataclass(frozen=True)
class CellFit:
    term: CellSums
    left_out: Array  # the measured rows' sums, each without its own row
    cells: int
    rows: int


@dataclass(frozen=True)
class _Fitted:
    region: Region
    measured: Array  # positions among the measured keys
    left_out: Array


@dataclass(frozen=True)
class CellFitter:
    """What every task shares. `earlier` are the terms whose residuals the cells fit."""

    kernel: LearnedKernel
    loss: Loss
    earlier: list[Term]
    space: CellSpace
    division: Division
    measured_keys: Array  # ascending

    def fit(self, data: Partitions[Rows], sources: dict[int, int], outputs: int) -> CellFit:
        """`sources` numbers the blocks by their first rows."""
        count = len(self.division.regions)
        addressed = data.map(lambda rows: self._address(rows, sources[int(rows.block.rows[0])]))
        groups = to_targets(addressed, len(sources), count).group(count)
        fitted = groups.map(lambda group: self._fit_region(*group)).cache("Fitting the cells")

        def outline(own: _Fitted) -> tuple[tuple[int, int, int, int], Array, Array]:
            region = own.region
            return (region.number, region.nbytes, len(region.index), len(region.rows.keys)), own.measured, own.left_out

        left_out, sizes = np.zeros((len(self.measured_keys), outputs)), []
        for own_sizes, measured, own_left_out in fitted.map(outline).collect():
            sizes.append(own_sizes)
            left_out[measured] = own_left_out
        numbers, nbytes, cells, rows = np.array(sizes).T

        # A region that no row fell into leaves the index, and the others close up.
        regions = fitted.map(lambda own: replace(own.region, number=int(np.searchsorted(numbers, own.region.number))))
        index = self.division.regions.keeping(numbers)
        term = CellSums(self.kernel, self.space, index, regions, outputs, int(nbytes.sum()))
        return CellFit(term, left_out, int(cells.sum()), int(rows.sum()))

    def _address(self, rows: Rows, source: int) -> Addressed[Rows]:
        rows = rows.merged()  # copies cannot be split, so they are merged before they travel
        positions, regions = self.division.addresses(self.space.points(rows.X))
        return Addressed(source, rows.take(positions), regions)

    def _fit_region(self, number: int, pieces: list[Rows]) -> _Fitted:
        rows = Rows.stacked(pieces).merged()
        index, cells = self.division.cells_of(number, self.space.points(rows.X), rows.keys)
        earlier_sums = np.sum([term.values(rows.X) for term in self.earlier], axis=0)
        places = positions_in(self.measured_keys, rows.keys)

        idle_share = _IDLE_SHARE if self.loss.gives_logits else 0  # under least squares, a row that fits still counts

        def fit_cell(cell: tuple[Array, Array]) -> tuple[Array, Array, ExactFit]:
            inside, halo = cell
            drawn = np.argsort(lottery(rows.keys[inside], self.division.seed, "within cells"))
            inside = inside[drawn[: _CAPPED_AT * self.division.cell_size]]
            members, measured = np.append(inside, halo), np.flatnonzero(places[inside] >= 0)
            fit = fit_exactly(self.kernel, rows.take(members), earlier_sums[members], self.loss, measured, idle_share)
            return members, places[inside[measured]], fit

        members, measured, fits = zip(*parallel_map(fit_cell, cells), strict=True)
        used, positions = np.unique(np.concatenate(members), return_inverse=True)
        coefficients = np.concatenate([fit.coefficients for fit in fits]).astype(np.float32)
        starts = offsets([len(own) for own in members])
        region = Region(number, index, rows.take(used).as_shard(), starts, positions.astype(np.int32), coefficients)
        return _Fitted(region, np.concatenate(measured), np.concatenate([fit.left_out for fit in fits]))
