"""Exact local fits of what the earlier stages have left. A row is scored by its own cell alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kernmill.core.arrays import Array, offsets, positions_in
from kernmill.core.partitions import Partitions
from kernmill.data.matrix import Matrix, to_dense
from kernmill.kernels.cell_index import CellIndex
from kernmill.kernels.learned import LearnedKernel
from kernmill.kernels.operator import KernelExpansion
from kernmill.learner.parts import Part, Shard
from kernmill.learner.terms import Term, sum_of
from kernmill.stages.cells.fit import Division, LocalSolver, fit_cells
from kernmill.stages.cells.scoring import Cells, Region
from kernmill.stages.exact import ExactFit, fit_exactly
from kernmill.stages.losses import Loss
from kernmill.stages.stage import Fit, Rows, TrainingRows

_MOST_CORNERS = 12
_TYPICAL_DISTANCE = 0.3


@dataclass(frozen=True)
class CellSpace:
    """A Euclidean space whose distances are about the learned ones, in which the rows are divided into cells.

    A number is stretched by its factor. A category goes to one of its corners, by its code modulo their count.
    """

    factors: Array  # of each coordinate
    corners: Array  # of each category

    @staticmethod
    def of(kernel: LearnedKernel, category_values: list[int]) -> CellSpace:
        """For numbers a typical δ apart, w·δ + v·δ² = (w/δ + v)·δ². Two corners are √2 apart."""
        count = kernel.numbers
        of_numbers = kernel.linear_weights[:count] / _TYPICAL_DISTANCE + kernel.squared_weights[:count]
        of_categories = (kernel.linear_weights[count:] + kernel.squared_weights[count:]) / 2
        corners = np.minimum(np.array(category_values, np.int64), _MOST_CORNERS)
        return CellSpace(np.sqrt(np.append(of_numbers, of_categories)), corners)

    @property
    def numbers(self) -> int:
        return len(self.factors) - len(self.corners)

    def points(self, Z: Array) -> Array:
        count, starts = self.numbers, self.numbers + offsets(self.corners)
        points = np.zeros((len(Z), starts[-1]))
        points[:, :count] = Z[:, :count] * self.factors[:count]
        places = starts[:-1] + Z[:, count:].astype(np.int64) % self.corners
        np.put_along_axis(points, places, self.factors[count:], axis=1)
        return points


@dataclass(frozen=True)
class GpRegion(Region):
    """Cell c sums over the shard's rows members[starts[c]:starts[c + 1]], each with its row of `coefficients`."""

    rows: Shard
    members: Array
    coefficients: Array

    @property
    def nbytes(self) -> int:
        return to_dense(self.rows.X).nbytes + self.members.nbytes + self.coefficients.nbytes + 3 * self.rows.keys.nbytes

    def to_shard(self) -> Shard:
        arrays = {"number": np.array([self.number]), "starts": self.starts, "members": self.members}
        return replace(self.rows, arrays=arrays | {"coefficients": self.coefficients.ravel()} | self.index.to_arrays())

    @staticmethod
    def from_shard(shard: Shard) -> GpRegion:
        arrays, rows = shard.arrays, replace(shard, arrays={})
        coefficients = arrays["coefficients"].reshape(len(arrays["members"]), -1)
        index = CellIndex.from_arrays(arrays)
        return GpRegion(int(arrays["number"][0]), index, arrays["starts"], rows, arrays["members"], coefficients)


@dataclass(frozen=True)
class CellSums(Cells[GpRegion]):
    kind = "learned_cells"

    kernel: LearnedKernel
    space: CellSpace

    def points(self, X: Matrix) -> Matrix:
        return self.space.points(to_dense(X))

    def cell_values(self, region: GpRegion, cell: int, X: Matrix) -> Array:
        span = slice(region.starts[cell], region.starts[cell + 1])
        rows = to_dense(region.rows.X[region.members[span]])
        return KernelExpansion(self.kernel, rows, region.coefficients[span])(to_dense(X))

    def training_rows(self) -> tuple[LearnedKernel, Partitions[Shard]]:
        return replace(self.kernel.joint_part(), scale=1.0), self.regions.map(lambda region: region.rows)

    def to_part(self) -> Part:
        settings, arrays = self.kernel.stored()
        settings |= {"outputs": self.outputs, "bytes": self.nbytes}
        arrays |= {"factors": self.space.factors, "corners": self.space.corners} | self.index.to_arrays()
        return Part(self.kind, settings, arrays, self.regions.map(GpRegion.to_shard), keeps_partitions=True)

    @classmethod
    def from_part(cls, part: Part) -> Self:
        space, index = CellSpace(part.arrays["factors"], part.arrays["corners"]), CellIndex.from_arrays(part.arrays)
        regions, settings = part.shards.map(GpRegion.from_shard), part.settings
        kernel = LearnedKernel.restored(settings, part.arrays)
        return cls(index, regions, settings["bytes"], settings["outputs"], kernel, space)


_IDLE_SHARE = 0.01
_UNDONE = 0.3  # of a row's pull on the earlier fit; measured against rows that were really left out
_CAPPED_AT = 4  # cell sizes, for a cell that cannot be split

_Cell = tuple[Array, Array, ExactFit]  # with the positions of its rows in the region, and among the measured keys
_Summary = tuple[int, Array, Array]  # stored rows, positions among the measured keys, and their left-out sums


@dataclass(frozen=True)
class GpSolver(LocalSolver[Rows, _Cell, GpRegion, _Summary]):
    kernel: LearnedKernel
    loss: Loss
    earlier: list[Term]
    space: CellSpace
    cell_size: int
    measured_keys: Array  # ascending

    def points(self, X: Matrix) -> Matrix:
        return self.space.points(to_dense(X))

    def cell_fitter(self, rows: Rows) -> Callable[[Array, Array], _Cell]:
        earlier_sums = sum_of(self.earlier, rows.X)
        places = positions_in(self.measured_keys, rows.keys)
        idle_share = _IDLE_SHARE if self.loss.gives_logits else 0  # under least squares, a row that fits still counts

        def fit_cell(inside: Array, halo: Array) -> _Cell:
            inside = inside[: _CAPPED_AT * self.cell_size]
            members, measured = np.append(inside, halo), np.flatnonzero(places[inside] >= 0)
            fit = fit_exactly(self.kernel, rows.take(members), earlier_sums[members], self.loss, measured, idle_share)
            return members, places[inside[measured]], fit

        return fit_cell

    def region(self, number: int, index: CellIndex, rows: Rows, fits: list[_Cell]) -> tuple[GpRegion, _Summary]:
        members, measured, exact = zip(*fits, strict=True)
        used, positions = np.unique(np.concatenate(members), return_inverse=True)
        coefficients = np.concatenate([fit.coefficients for fit in exact]).astype(np.float32)
        starts = offsets([len(own) for own in members])
        region = GpRegion(number, index, starts, rows.take(used).as_shard(), positions.astype(np.int32), coefficients)
        return region, (len(used), np.concatenate(measured), np.concatenate([fit.left_out for fit in exact]))


def cells_stage(
    kernel: LearnedKernel,
    space: CellSpace,
    division: Division,
    sources: dict[int, int],
    rows: TrainingRows,
    earlier: Fit,
) -> Fit:
    """`sources` numbers the blocks by their first rows."""
    solver = GpSolver(kernel, rows.loss, list(earlier.terms.values()), space, division.cell_size, rows.measured.keys)
    blocks = rows.data.map(lambda part: (sources[int(part.block.rows[0])], part.merged()))
    fitted = fit_cells(solver, division, blocks, len(sources))
    counts, measured, sums = zip(*fitted.summaries, strict=True)
    left_out = np.zeros_like(rows.measured.truth, np.float64)
    left_out[np.concatenate(measured)] = np.concatenate(sums)
    # A row pulls the earlier fit toward itself, and the cells, fitted to its neighbours, undo a part of that.
    left_out += _UNDONE * earlier.shared_pull
    term = CellSums(fitted.index, fitted.regions, fitted.nbytes, left_out.shape[1], kernel, space)
    return Fit({"cells": term}, left_out, details={"model_rows": sum(counts), "cells": fitted.count})


def with_cell_weight(fit: Fit, weight: float) -> Fit:
    """One stage's fit. That of the cells is multiplied by the weight."""
    if not isinstance(term := fit.terms.get("cells"), CellSums):
        return fit
    terms: dict[str, Term] = {"cells": replace(term, kernel=term.kernel.times(weight))}
    return Fit(terms, weight * fit.left_out, details=fit.details | {"cell_weight": weight}) if weight else Fit()
