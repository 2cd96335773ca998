"""Training of `cells`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from kernmill.cells.model import CellsModel
from kernmill.cells.options import CellsParams
from kernmill.cells.region import SvmCells, SvmSolver
from kernmill.cells.tuning import Choice, NoTrialCells, Tuner
from kernmill.core.errors import warn
from kernmill.data.matrix import Matrix
from kernmill.learner.effort import Budget
from kernmill.learner.held_out import HeldOut
from kernmill.learner.problem import Problem
from kernmill.stages.cells.division import Division
from kernmill.stages.cells.fit import fit_cells
from kernmill.svm.calibrating import CalibratedTrainer
from kernmill.svm.calibration import AWAITED
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import pairs_of


class CellsTrainer(CalibratedTrainer[CellsParams, CellsModel]):
    @cached_property
    def tuned(self) -> Choice:
        return self._tuner.choose()

    @property
    def _tuner(self) -> Tuner:
        return Tuner(self.problem, self.params, self.params.cell_size)

    def fold_models(self, rows: Problem, budget: Budget) -> list[CellsModel]:
        return [replace(_fit_choice(rows, self.params, self.tuned), calibration=AWAITED)]

    def fit(self, held: Sequence[HeldOut]) -> CellsModel:
        if not self.params.is_settled:
            with suppress(NoTrialCells):
                self._tuner.compare_validations(self.tuned)
        model = _fit_choice(self.problem, self.params, self.tuned)
        return replace(model, calibration=self.calibration(held)) if self.needs_calibration else model

    def seconds(self) -> float:
        """A generous guess at the time of one fit, which cannot be cut short. It may raise NoTrialCells."""
        problem, size, choice = self.problem, self.params.cell_size, self.tuned
        cells = self._tuner.trial_cells(choice.scaling)
        seconds_per_cell = cells.size(choice.scaling, choice.setting).seconds_per_cell
        return 3 * seconds_per_cell * math.ceil(problem.rows / size) / problem.blocks.cores


def _fit_choice(problem: Problem, params: CellsParams, choice: Choice) -> CellsModel:
    scaling, setting = choice.scaling, choice.setting
    kernel, sources = params.kernel_at(setting.gamma), problem.summary.block_numbers()

    def draw(size: int) -> Matrix:
        return scaling.apply(problem.draw(size, "regions", in_proportion=True).X)

    division = Division.plan(draw, problem.rows, problem.row_bytes, params.cell_size, problem.seed)
    blocks = problem.scaled(scaling).map(lambda block: (sources[int(block.rows[0])], Examples.by_content(block)))
    fitted = fit_cells(SvmSolver(kernel, setting.C, params.tol, params.cell_size), division, blocks, len(sources))
    support_vectors, stalled, left_out = np.sum(fitted.summaries, axis=0).tolist()
    _warn_of_shortfalls(stalled, left_out)

    cells = SvmCells(fitted.index, fitted.regions, fitted.nbytes, len(pairs_of(len(problem.vocabulary))))
    resolved = replace(params, C=setting.C, gamma=setting.gamma, scale=scaling.name).as_reported()
    details = {"cells": fitted.count, "support_vectors": support_vectors}
    return CellsModel(problem.vocabulary, scaling, kernel, cells, None, resolved, details)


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
