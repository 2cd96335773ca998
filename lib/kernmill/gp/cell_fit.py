"""The local solver of `gp`: the exact fit of a cell to what the earlier terms have left."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array, offsets, positions_in
from kernmill.data.matrix import Matrix, to_dense
from kernmill.gp.cells import CellSpace, CellSums, GpRegion
from kernmill.kernels.cell_index import CellIndex
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.terms import Term, sum_of
from kernmill.stages.cells.division import Division
from kernmill.stages.cells.fit import LocalSolver, fit_cells
from kernmill.stages.exact import ExactFit, fit_exactly
from kernmill.stages.losses import Loss
from kernmill.stages.rows import Rows
from kernmill.stages.stage import Fit, TrainingRows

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
