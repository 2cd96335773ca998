"""Training of `cells`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kernmill.cells.region import SvmCells, SvmSolver
from kernmill.cells.tuning import CellTuner
from kernmill.core.errors import warn
from kernmill.data.matrix import Matrix
from kernmill.learner.effort import Budget
from kernmill.learner.held_out import HeldOut
from kernmill.learner.options import CellsParams
from kernmill.learner.problem import Problem
from kernmill.learner.trainer import once
from kernmill.learner.tuner import Tuned
from kernmill.stages.cells.division import Division
from kernmill.stages.cells.fit import fit_cells
from kernmill.stages.model import SumModel
from kernmill.svm.examples import Examples
from kernmill.svm.fit import VotingTrainer
from kernmill.svm.pairs import pairs_of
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
