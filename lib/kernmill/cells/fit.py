"""Training of `cells`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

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
    tuner = Tuner(problem, params, params.cell_size)
    choice = tuner.choose()
    if tuner.measures_both_ways and not params.is_settled and problem.is_large:
        with suppress(NoTrialCells):
            tuner.compare_validations(choice)
    return fit_choice(problem, params, choice)


def fit_choice(problem: Problem, params: CellsParams, choice: Choice) -> CellsModel:
    scaling, setting = choice.scaling, choice.setting
    kernel = params.kernel_at(setting.gamma)
    if choice.doubt:
        warn(choice.doubt)
    calibration = _calibrate(problem, params, choice) if params.probability else None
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
    return CellsModel(problem.vocabulary, scaling, kernel, index, regions, nbytes, calibration, resolved, details)


def _calibrate(problem: Problem, params: CellsParams, choice: Choice) -> Calibration:
    """On training rows that are held out. Validation data may be too few, or of other frequencies."""
    calibrate = _by_further_fits if len(problem.vocabulary) == 2 else _by_trial_cells
    if calibration := calibrate(problem, params, choice):
        return calibration
    raise InputError("there are too few rows to calibrate probabilities on. Add rows, or leave out --probability.")


def _by_further_fits(problem: Problem, params: CellsParams, choice: Choice) -> Calibration | None:
    """Trial cells would hold too few rows of a rare class."""
    holdout, parts = Holdout.plan(problem.rows, Vocabulary((0, 1)), problem.training.counts, params.seed), []

    def held(scored: Scored) -> tuple[Array, Array, Array]:
        block, predictions = scored
        return predictions.scores, block.labels.codes, block.row_weights

    with progress.step("Calibrating"), progress.listening(progress.Listener()):
        for fold in range(holdout.folds):
            is_held = partial(holdout.is_held, fold=fold)
            if problem.training.without(is_held):
                model = fit_choice(
                    problem.without(is_held), replace(params, probability=False), replace(choice, doubt=None)
                )
                rows = problem.blocks.map(partial(holdout.measured, fold=fold)).filter(len)
                parts += [part for wave in model.score(rows, BROADCAST_LIMIT) for part in wave.map(held).collect()]
    if not parts:
        return None
    scores, classes, weights = map(np.concatenate, zip(*parts, strict=True))
    class_weights = problem.class_weights
    return Calibration.fit(
        evidence(pairs_of(2), scores[:, None]), classes, weights / class_weights[classes], bool(np.ptp(class_weights))
    )


def _by_trial_cells(problem: Problem, params: CellsParams, choice: Choice) -> Calibration | None:
    if problem.validation is not None:
        problem = replace(problem, task=replace(problem.task, validation=None))
    try:
        cells = Tuner(problem, params, params.cell_size).trial_cells(choice.scaling, "calibration")
    except NoTrialCells:
        return None
    return cells.calibration(choice.scaling, choice.setting)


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
