"""`cells`: one SVM for each cell. Its trainer, its local solver, and how a region stores them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from kernmill.cells.tuning import CellTuner
from kernmill.core.arrays import Array, offsets
from kernmill.core.errors import warn
from kernmill.core.partitions import Partitions
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, compact, matrix_bytes, to_dense
from kernmill.kernels.base import Kernel
from kernmill.kernels.cell_index import CellIndex
from kernmill.learner.held_out import HeldOut
from kernmill.learner.options import CellsParams
from kernmill.learner.parts import Part, Shard, kernel_as_json, kernel_from_json
from kernmill.learner.problem import Problem
from kernmill.learner.sampling import quotas
from kernmill.learner.task import Budget
from kernmill.learner.trainer import once
from kernmill.learner.tuner import Tuned
from kernmill.stages.cells.fit import Division, LocalSolver, fit_cells
from kernmill.stages.cells.scoring import Cells, Region
from kernmill.stages.model import SumModel
from kernmill.svm.examples import Examples
from kernmill.svm.fit import VotingTrainer
from kernmill.svm.pairs import pairs_of
from kernmill.svm.rule import Rule
from kernmill.svm.trials import Cell, CellSolver
from kernmill.svm.voting import Votes
from kernmill.targets.classes import Classes


class CellsTrainer(VotingTrainer[CellsParams]):
    @once
    def tune(self) -> Tuned[CellsParams]:
        return self._tuner().tune()

    def _tuner(self) -> CellTuner[CellsParams]:
        return CellTuner(self.problem, self.params, self.params.cell_size)

    def model_of(self, rows: Problem, budget: Budget) -> SumModel:
        return _fitted(rows, self.tune())

    def fit(self, held: Sequence[HeldOut]) -> SumModel:
        self._tuner().compare_validations(self.tune())
        return super().fit(held)

    def estimate_seconds(self) -> float:
        """A generous guess at the time of one fit, which cannot be cut short. It needs trial cells."""
        cells_per_core = math.ceil(self.problem.rows / self.params.cell_size) / self.problem.blocks.cores
        return 3 * self._tuner().costs_of(self.tune())[1] * cells_per_core


def _fitted(problem: Problem, tuned: Tuned[CellsParams]) -> SumModel:
    params, scaling, kernel, sources = tuned.params, tuned.scaling, tuned.kernel, problem.summary.block_numbers()

    def draw(size: int) -> Matrix:
        return scaling.apply(problem.draw(size, "regions", in_proportion=True).X)

    division = Division.plan(draw, problem.rows, problem.row_bytes, params.cell_size, problem)
    blocks = problem.scaled(scaling).map(lambda block: (sources[int(block.rows[0])], Examples.by_content(block)))
    fitted = fit_cells(SvmSolver(kernel, params.cost, params.tol, params.cell_size), division, blocks, len(sources))
    support_vectors, stalled, left_out = np.sum(fitted.summaries, axis=0).tolist()
    _warn_of_shortfalls(stalled, left_out)

    cells = SvmCells(fitted.index, fitted.regions, fitted.nbytes, len(pairs_of(len(problem.vocabulary))), kernel)
    details = {"cells": fitted.count, "support_vectors": support_vectors}
    return SumModel(
        "cells", Classes, problem.vocabulary, scaling, {"rows": cells}, Votes(), params.as_reported(), details
    )


def _warn_of_shortfalls(stalled: int, left_out: int) -> None:
    if stalled:
        warn(
            f"the solver stopped at its iteration limit in {stalled:,} cells, which are not optimal. "
            "Scale the features (--scale standard), or lower C, gamma or the degree."
        )
    if left_out:
        warn(
            f"some cells could not be split, and were trained on a sample that leaves out {left_out:,} rows. "
            "Raise --cell-size, or use --method logistic."
        )


_CELL_BITS = 24  # a stored row's key is its region's number, and then its cell's in these last bits
_CAPPED_AT = 10  # cell sizes, for a cell that cannot be split
_CHECK_ROWS = 8
_DENSE_UP_TO = 128  # columns


@dataclass(frozen=True)
class _CellFit:
    """A cell's support vectors, and after them a few of its rows with no multiplier.

    Those tell the class of a cell that has only one, and an export is checked on them.
    """

    rows: Examples  # under the model's classes
    multipliers: Array  # one for each other class of the cell
    bias: Array
    solved: bool
    left_out_rows: int  # by the cap


@dataclass(frozen=True)
class SvmRegion(Region):
    """Each cell has its own copy of its rows. Multipliers are padded with zeros to the widest cell's."""

    kernel: Kernel
    rows: Examples
    multipliers: Array
    bias_starts: Array
    bias: Array
    _cells: dict[int, Cell] = field(default_factory=dict, init=False, repr=False, compare=False)  # made on demand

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
    def from_shard(shard: Shard, kernel: Kernel) -> SvmRegion:
        assert shard.coefficients is not None
        number, cells = int(shard.keys[0] >> _CELL_BITS), shard.keys & ((1 << _CELL_BITS) - 1)
        rows = Examples(
            np.arange(len(cells)), shard.X, shard.labels.codes, len(shard.labels.names), shard.weights, shard.origins
        )
        index, starts = CellIndex.from_arrays(shard.arrays), offsets(np.bincount(cells))
        return SvmRegion(
            number, index, starts, kernel, rows, shard.coefficients, shard.arrays["bias_starts"], shard.arrays["bias"]
        )


@dataclass(frozen=True)
class SvmCells(Cells[SvmRegion]):
    """Its values are the decisions of the model's pairs of classes."""

    kind = "cells"
    has_copies = True

    kernel: Kernel

    def cell_values(self, region: SvmRegion, cell: int, X: Matrix) -> Array:
        return region.cell(cell).decisions(X, region.rows.class_count)

    def training_rows(self) -> tuple[Kernel, Partitions[Shard]]:
        return self.kernel, self.regions.map(SvmRegion.to_shard)

    def to_part(self) -> Part:
        settings = {"kernel": kernel_as_json(self.kernel), "bytes": self.nbytes, "outputs": self.outputs}
        return Part(self.kind, settings, self.index.to_arrays(), self.training_rows()[1], keeps_partitions=True)

    @classmethod
    def from_part(cls, part: Part) -> Self:
        settings, kernel = part.settings, kernel_from_json(part.settings["kernel"])
        regions = part.shards.map(partial(SvmRegion.from_shard, kernel=kernel))
        return cls(CellIndex.from_arrays(part.arrays), regions, settings["bytes"], settings["outputs"], kernel)


@dataclass(frozen=True)
class SvmSolver(LocalSolver[Examples, _CellFit, SvmRegion, tuple[int, int, int]]):
    kernel: Kernel
    C: float
    tol: float
    cell_size: int

    def prepared(self, rows: Examples) -> Examples:
        return replace(rows, X=compact(to_dense(rows.X) if rows.X.shape[1] <= _DENSE_UP_TO else rows.X))

    def cell_fitter(self, rows: Examples) -> Callable[[Array, Array], _CellFit]:
        return partial(self._fit_cell, rows)

    def _fit_cell(self, region_rows: Examples, inside: Array, halo: Array) -> _CellFit:
        drawn, left_out = inside, max(len(inside) - _CAPPED_AT * self.cell_size, 0)
        if left_out:
            classes = region_rows.classes[inside]
            shares = quotas(np.bincount(classes), len(inside) - left_out)
            drawn = np.concatenate([inside[classes == code][:share] for code, share in enumerate(shares)])
        rows = region_rows.take(np.sort(np.append(drawn, halo)))
        cell, solved = CellSolver(self.kernel, rows, self.C, self.tol).solve(self.C)
        spare = region_rows.take(inside[:_CHECK_ROWS] if len(inside) else halo[:1])
        if cell.rule is None:
            return _CellFit(spare, np.zeros((len(spare), 0)), np.empty(0), solved, left_out)
        support = replace(cell.rule.support, classes=cell.classes[cell.rule.support.classes])
        # A class that has no support vector must still show among the kept rows.
        others = rows.take(~np.isin(rows.classes, support.classes))
        spare = Examples.stacked([spare, others.take(np.unique(others.classes, return_index=True)[1])])
        kept = replace(Examples.stacked([support, spare]), class_count=rows.class_count)
        multipliers = np.pad(cell.rule.multipliers, ((0, len(spare)), (0, 0)))
        return _CellFit(kept, multipliers, cell.rule.bias, solved, left_out)

    def region(
        self, number: int, index: CellIndex, rows: Examples, fits: list[_CellFit]
    ) -> tuple[SvmRegion, tuple[int, int, int]]:
        """The summary counts support vectors, cells that missed the tolerance, and rows that the cap left out."""
        width = max(1, *(fit.multipliers.shape[1] for fit in fits))
        padded = [np.pad(fit.multipliers, ((0, 0), (0, width - fit.multipliers.shape[1]))) for fit in fits]
        kept, starts = Examples.stacked([fit.rows for fit in fits]), offsets([len(fit.rows) for fit in fits])
        bias, bias_starts = np.concatenate([fit.bias for fit in fits]), offsets([len(fit.bias) for fit in fits])
        region = SvmRegion(number, index, starts, self.kernel, kept, np.concatenate(padded), bias_starts, bias)
        support_vectors = int(region.multipliers.any(axis=1).sum())
        return region, (support_vectors, sum(not fit.solved for fit in fits), sum(fit.left_out_rows for fit in fits))
