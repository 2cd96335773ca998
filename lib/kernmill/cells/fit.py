"""Training of `cells`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernmill.cells.model import CellsModel
from kernmill.cells.options import CellsParams
from kernmill.cells.training import Trained, Trainer
from kernmill.cells.tuning import Choice, NoTrialCells, Tuner
from kernmill.core.errors import warn
from kernmill.learner.effort import Budget
from kernmill.learner.held_out import HeldOut
from kernmill.learner.problem import Problem
from kernmill.svm.calibrating import CalibratedTrainer
from kernmill.svm.calibration import AWAITED


@dataclass(frozen=True)
class _Outline:
    """What the driver keeps of a region."""

    number: int
    cells: int
    support_vectors: int
    nbytes: int
    stalled_cells: int
    left_out_rows: int

    @staticmethod
    def of(trained: Trained) -> _Outline:
        region = trained.region
        support_vectors = int(region.is_support.sum())
        return _Outline(
            region.number,
            len(region.index),
            support_vectors,
            region.nbytes,
            trained.stalled_cells,
            trained.left_out_rows,
        )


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
    kernel = params.kernel_at(setting.gamma)
    trainer = Trainer.plan(problem, scaling, kernel, setting.C, params.tol, params.cell_size)
    trained = trainer.train(problem.scaled(scaling), problem.summary.block_numbers()).cache("Training cells")
    outlines = trained.map(_Outline.of).collect()
    _warn_of_shortfalls(outlines)

    # A region that no row fell into leaves the index, and the others close up.
    numbers = np.array([outline.number for outline in outlines])
    regions = trained.map(lambda own: replace(own.region, number=int(np.searchsorted(numbers, own.region.number))))
    resolved = replace(params, C=setting.C, gamma=setting.gamma, scale=scaling.name).as_reported()
    details = {
        "cells": sum(outline.cells for outline in outlines),
        "support_vectors": sum(outline.support_vectors for outline in outlines),
    }
    nbytes = sum(outline.nbytes for outline in outlines)
    index = trainer.division.regions.keeping(numbers)
    return CellsModel(problem.vocabulary, scaling, kernel, index, regions, nbytes, None, resolved, details)


def _warn_of_shortfalls(outlines: list[_Outline]) -> None:
    if stalled := sum(outline.stalled_cells for outline in outlines):
        warn(
            f"the solver stopped at its iteration limit in {stalled:,} cells, which are not optimal. "
            "Scale the features (--scale standard), or lower C, gamma or the degree."
        )
    if left_out := sum(outline.left_out_rows for outline in outlines):
        warn(
            f"some cells could not be split, and were trained on a sample that leaves out {left_out:,} rows. "
            "Raise --cell-size, or use --method logistic."
        )
