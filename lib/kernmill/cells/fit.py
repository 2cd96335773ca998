"""Training of `cells`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import math
from kernmill.learner.candidate import Candidate
from kernmill.learner.held_out import HeldOut
from kernmill.svm.calibration import AWAITED
from kernmill.cells.model import CellsModel
from kernmill.cells.options import CellsParams
from kernmill.cells.training import Trained, Trainer
from kernmill.cells.tuning import Choice, NoTrialCells, Tuner
from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary
from kernmill.data.predictions import Scored
from kernmill.learner.holdout import Holdout
from kernmill.learner.options import BROADCAST_LIMIT
from kernmill.learner.problem import Problem
from kernmill.learner.task import CLASSES, Task
from kernmill.svm.calibration import Calibration, evidence
from kernmill.svm.pairs import pairs_of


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


def fit_cells(data: Partitions[Block], params: CellsParams, task: Task = CLASSES) -> CellsModel:
    problem = Problem.of(data, params, task)
    return CellsCandidate(problem, params, Tuner(problem, params, params.cell_size).choose()).finish()


class CellsCandidate(Candidate[CellsParams, CellsModel]):
    tuned: Choice

    def fit(self, rows: Problem) -> CellsModel:
        if rows is not self.problem:
            return replace(_fit_choice(rows, self.params, self.tuned), calibration=AWAITED)
        if not self.params.is_settled:
            with suppress(NoTrialCells):
                Tuner(rows, self.params, self.params.cell_size).compare_validations(self.tuned)
        return _fit_choice(rows, self.params, self.tuned)

    def _calibration(self, held: HeldOut | None) -> Calibration:
        return Calibration.of_held_out(held, with_intercepts=bool(np.ptp(self.problem.class_weights)))

    def calibrated(self, model: CellsModel, held: HeldOut | None) -> CellsModel:
        return replace(model, calibration=self._calibration(held))

    def with_probabilities(self, held: HeldOut) -> HeldOut:
        return self._calibration(held).applied_to(held)

    def seconds(self) -> float:
        """A generous guess at the time of one fit, which cannot be cut short. It may raise NoTrialCells."""
        problem, size, choice = self.problem, self.params.cell_size, self.tuned
        cells = Tuner(problem, self.params, size).trial_cells(choice.scaling)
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
