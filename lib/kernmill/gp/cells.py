"""Exact local fits of what the earlier stages have left. A row is scored by its own cell alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from kernmill.core.arrays import Array, offsets, positions_in
from kernmill.core.partitions import Partitions
from kernmill.data.matrix import Matrix, to_dense
from kernmill.kernels.cell_index import CellIndex
from kernmill.kernels.learned import LearnedKernel
from kernmill.kernels.operator import KernelExpansion
from kernmill.learner.parts import Part, Shard
from kernmill.learner.terms import CentreSum, Term, sum_of
from kernmill.stages.additive import NO_EFFECTS
from kernmill.stages.bases import Nystroem
from kernmill.stages.cells.fit import Division, LocalSolver, fit_cells
from kernmill.stages.cells.scoring import Cells, Region
from kernmill.stages.exact import Pulls, fit_exactly
from kernmill.stages.losses import Loss
from kernmill.stages.nystroem import Limits, Objective, Sample, fit_nystroem
from kernmill.stages.stage import Fit, Rows, TrainingRows, folds_at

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
        points = np.empty((len(Z), starts[-1]))
        np.multiply(Z[:, :count], self.factors[:count], out=points[:, :count])
        points[:, count:] = 0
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
_DOUBT = 1  # standard errors in a cell's favour; most cells have too few rows to show a small gain
_LIMITS = Limits(sample_tol=1e-3, sample_rounds=1, steps_per_round=10)


@dataclass(frozen=True)
class LocalFit:
    kept: Array  # positions of the rows that carry weight
    coefficients: Array
    left_out: Array  # for each of the cell's own rows


@dataclass(frozen=True)
class CellDesign:
    """A cell is fitted exactly, or if it has `centres`, on so many of its rows."""

    kernel: LearnedKernel
    own_rows: int  # its halo has as many again
    centres: int | None = None
    row_price: float = 0.0  # the loss that a cell must save for each row that it stores

    def fit(self, rows: Rows, loss: Loss, own_rows: int, pulls: Pulls | None = None) -> LocalFit:
        """The cell's own rows are the last, in random order. Few centres cannot follow the `pulls` of single ids."""
        own = np.arange(len(rows) - own_rows, len(rows))
        if self.centres is None:
            idle_share = _IDLE_SHARE if loss.gives_logits else 0  # under least squares, a row that fits still counts
            fit = fit_exactly(self.kernel, rows, loss, own, idle_share, pulls)
            kept = np.flatnonzero(fit.coefficients.any(axis=1))
            return LocalFit(kept, fit.coefficients[kept], fit.left_out)
        basis = Nystroem(self.kernel, rows.take(np.arange(len(rows))[-self.centres :]))
        on_centres = fit_nystroem(
            Sample.of(Objective(basis, loss, NO_EFFECTS), rows), None, _LIMITS, with_left_out=True
        )
        term, order = cast(CentreSum, on_centres.basis_term), np.argsort(rows.keys)
        kept = order[np.searchsorted(rows.keys[order], term.shard.keys)]
        return LocalFit(kept, term.coefficients, on_centres.left_out[own])


_Cell = tuple[LocalFit, Array]  # of the region's rows and the measured ones, with their positions among the measured
_Summary = tuple[int, int, Array, Array]  # stored rows, cells that pay, positions among the measured, and their sums


@dataclass(frozen=True)
class GpSolver(LocalSolver[Rows, _Cell, GpRegion, _Summary]):
    design: CellDesign
    loss: Loss
    space: CellSpace
    measured_keys: Array  # ascending
    fold_pulls: Sequence[Sequence[Term]]

    def points(self, X: Matrix) -> Matrix:
        return self.space.points(to_dense(X))

    def cell_fitter(self, rows: Rows) -> Callable[[Array, Array], _Cell]:
        places = positions_in(self.measured_keys, rows.keys)

        def fit_cell(inside: Array, halo: Array) -> _Cell:
            inside = inside[: _CAPPED_AT * self.design.own_rows]
            members, is_measured = np.append(halo, inside), places[inside] >= 0
            own = rows.take(members)
            fit = self.design.fit(own, self.loss, len(inside), self._pulls(own, places[inside]))
            # The measured rows have no say, so that they can still judge the result.
            saved = rows.gains(self.loss, fit.left_out, inside)[~is_measured]
            most_saved = (saved.sum() + _DOUBT * np.sqrt(saved.dot(saved))) * len(inside)
            price = self.design.row_price * len(fit.kept) * len(saved)
            if not len(fit.kept) or (price and most_saved < price):
                fit = LocalFit(np.array([-1]), np.zeros((1, rows.truth.shape[1])), 0 * fit.left_out)  # never no row
            return LocalFit(members[fit.kept], fit.coefficients, fit.left_out[is_measured]), places[inside[is_measured]]

        return fit_cell

    def _pulls(self, rows: Rows, places: Array) -> Pulls | None:
        """`places` are those of the cell's own rows among the measured ones."""
        if not self.fold_pulls or self.design.centres or (places < 0).all():
            return None
        of_folds = np.stack([sum_of(terms, rows.X) for terms in self.fold_pulls], axis=1)
        return Pulls(of_folds, folds_at(places, len(self.fold_pulls)))

    def region(self, number: int, index: CellIndex, rows: Rows, fits: list[_Cell]) -> tuple[GpRegion, _Summary]:
        cells, measured = zip(*fits, strict=True)
        used, positions = np.unique(np.concatenate([cell.kept for cell in cells]), return_inverse=True)
        coefficients = np.concatenate([cell.coefficients for cell in cells]).astype(np.float32)
        starts, paying = (
            offsets([len(cell.kept) for cell in cells]),
            sum(bool(cell.coefficients.any()) for cell in cells),
        )
        region = GpRegion(number, index, starts, rows.take(used).as_shard(), positions.astype(np.int32), coefficients)
        return region, (len(used), paying, np.concatenate(measured), np.concatenate([cell.left_out for cell in cells]))


def cells_stage(
    design: CellDesign, space: CellSpace, division: Division, sources: dict[int, int], rows: TrainingRows, earlier: Fit
) -> Fit:
    """`sources` numbers the blocks by their first rows."""
    solver = GpSolver(design, rows.loss, space, rows.measured.keys, earlier.fold_pulls)
    blocks = rows.data.map(lambda part: (sources[int(part.block.rows[0])], part.merged()))
    fitted = fit_cells(solver, division, blocks, len(sources))
    counts, paying, measured, sums = zip(*fitted.summaries, strict=True)
    if not sum(paying) and earlier.keeps_rows:
        return Fit()
    left_out = np.zeros_like(rows.measured.truth, np.float64)
    left_out[np.concatenate(measured)] = np.concatenate(sums)
    # A row pulls the earlier fit toward itself, and the cells, fitted to its neighbours, undo a part of that.
    left_out += _UNDONE * earlier.shared_pull * (left_out != 0)
    term = CellSums(fitted.index, fitted.regions, fitted.nbytes, left_out.shape[1], design.kernel, space)
    return Fit({"cells": term}, left_out, details={"model_rows": sum(counts), "cells": sum(paying)})


def with_cell_weight(fit: Fit, weight: float) -> Fit:
    """One stage's fit. That of the cells is multiplied by the weight."""
    if not isinstance(term := fit.terms.get("cells"), CellSums):
        return fit
    terms: dict[str, Term] = {"cells": replace(term, kernel=term.kernel.times(weight))}
    return Fit(terms, weight * fit.left_out, details=fit.details | {"cell_weight": weight}) if weight else Fit()
