"""One shuffle of the rows into regions, and in each region's task its cells, their halos and their SVMs."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernmill.cells.cell import CellSolver
from kernmill.cells.division import Division
from kernmill.cells.region import KeptRows, Region
from kernmill.core.arrays import Array
from kernmill.core.hashing import lottery
from kernmill.core.partitions import Partitions
from kernmill.core.shuffle import Addressed, to_targets
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, compact, to_dense
from kernmill.data.scaling import Scaling
from kernmill.kernels.base import Kernel
from kernmill.learner.problem import Problem
from kernmill.learner.sampling import quotas
from kernmill.svm.examples import Examples

_CAPPED_AT = 10
_CHECK_ROWS = 8
_DENSE_UP_TO = 128  # columns


@dataclass(frozen=True)
class Trained:
    region: Region
    stalled_cells: int
    left_out_rows: int  # by the cap on a cell that cannot be split


@dataclass(frozen=True)
class Trainer:
    """What every task shares."""

    kernel: Kernel
    C: float
    tol: float
    division: Division

    @staticmethod
    def plan(problem: Problem, scaling: Scaling, kernel: Kernel, C: float, tol: float, cell_size: int) -> Trainer:
        def draw(size: int) -> Matrix:
            return scaling.apply(problem.draw(size, "regions", in_proportion=True).X)

        return Trainer(kernel, C, tol, Division.plan(draw, problem.rows, problem.row_bytes, cell_size, problem.seed))

    def train(self, blocks: Partitions[Block], sources: dict[int, int]) -> Partitions[Trained]:
        """`sources` numbers the scaled blocks by their first rows."""
        addressed = blocks.map(lambda block: self._address(block, sources[int(block.rows[0])]))
        pieces = to_targets(addressed, len(sources), len(self.division.regions))
        return pieces.group(len(self.division.regions)).map(lambda group: self._train_region(*group))

    def _address(self, block: Block, source: int) -> Addressed[Examples]:
        rows = Examples.by_content(block)  # copies cannot be split, so they are merged before they travel
        positions, regions = self.division.addresses(rows.X)
        return Addressed(source, rows.take(positions), regions)

    def _train_region(self, number: int, pieces: list[Examples]) -> Trained:
        rows = Examples.stacked(pieces).merged()
        rows = replace(rows, X=compact(to_dense(rows.X) if rows.X.shape[1] <= _DENSE_UP_TO else rows.X))
        index, members = self.division.cells_of(number, rows.X, rows.keys)
        fits = list(parallel_map(lambda cell: self._train_cell(rows, *cell), members))
        region = Region.of(number, self.kernel, index, [kept for kept, _ in fits])
        left_out = sum(max(len(inside) - _CAPPED_AT * self.division.cell_size, 0) for inside, _ in members)
        return Trained(region, sum(not solved for _, solved in fits), left_out)

    def _train_cell(self, region_rows: Examples, inside: Array, halo: Array) -> tuple[KeptRows, bool]:
        inside = inside[np.argsort(lottery(region_rows.keys[inside], self.division.seed, "within cells"))]
        rows = region_rows.take(np.sort(np.append(self._capped(inside, region_rows.classes[inside]), halo)))
        cell, solved = CellSolver(self.kernel, rows, self.C, self.tol).solve(self.C)
        spare = region_rows.take(inside[:_CHECK_ROWS] if len(inside) else halo[:1])
        if cell.rule is None:
            return KeptRows(spare, np.zeros((len(spare), 0)), np.empty(0)), solved
        support = replace(cell.rule.support, classes=cell.classes[cell.rule.support.classes])
        # A class that has no support vector must still show among the kept rows.
        others = rows.take(~np.isin(rows.classes, support.classes))
        spare = Examples.stacked([spare, others.take(np.unique(others.classes, return_index=True)[1])])
        kept = replace(Examples.stacked([support, spare]), class_count=rows.class_count)
        return KeptRows(kept, np.pad(cell.rule.multipliers, ((0, len(spare)), (0, 0))), cell.rule.bias), solved

    def _capped(self, shuffled: Array, classes: Array) -> Array:
        if len(shuffled) <= _CAPPED_AT * self.division.cell_size:
            return shuffled
        shares = quotas(np.bincount(classes), _CAPPED_AT * self.division.cell_size)
        return np.concatenate([shuffled[classes == code][:share] for code, share in enumerate(shares)])
