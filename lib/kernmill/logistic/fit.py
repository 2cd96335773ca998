"""Training of `logistic`: the optimum on a sample, and then passes over all the rows to finish it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, warn
from kernmill.core.partitions import Partitions
from kernmill.core.threads import threaded_blas
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.matrix import content_hashes
from kernmill.learner.holdout import Holdout
from kernmill.learner.lbfgs import LossSums, Solution
from kernmill.learner.model import Scorer
from kernmill.learner.options import first_candidate
from kernmill.learner.problem import Problem
from kernmill.learner.task import CLASSES, Task
from kernmill.learner.terms import Constant, KernelSum
from kernmill.learner.trials import Setting, doubt_about
from kernmill.learner.validation import split_sample, untried_setting
from kernmill.logistic.basis import Basis, Columns, Nystroem
from kernmill.logistic.centres import draw_centres
from kernmill.logistic.loss import loss_sums
from kernmill.logistic.model import LogisticModel
from kernmill.logistic.options import LogisticParams
from kernmill.logistic.solver import Curvature, fit_sample, minimise
from kernmill.logistic.tuning import best_trial, sample_of
from kernmill.svm.calibration import Calibration

_TOL, _CALIBRATION_TOL = 1e-6, 1e-5
_FEWEST_TO_CALIBRATE = 100
_MOST_PASSES = 300
_SAMPLE_VALUES = 20_000_000  # float32 features of the sample on the driver
_MOST_WEIGHTS = 1 << 24  # L-BFGS keeps about 25 copies of them on the driver


def fit_logistic(data: Partitions[Block], params: LogisticParams, task: Task = CLASSES) -> LogisticModel:
    problem = Problem.of(data, params, task)
    return LogisticFit(problem, params, choose_setting(problem, params)).fit()


def choose_setting(problem: Problem, params: LogisticParams) -> Setting:
    if params.is_settled:
        return Setting(params.scale or "none", first_candidate(params.gamma), params.cost)
    split = split_sample(problem, params)
    if not split.folds:
        return untried_setting(problem, params)
    best = best_trial(problem, split, params)
    if problem.target.one_label_a_row and (doubt := doubt_about(best, split.judge, ranking_will_do=True)):
        warn(doubt)
    return best.setting


def _logits_classes_and_weights(scorer: Scorer, block: Block) -> tuple[Array, Array, Array]:
    logits = scorer(block.X).scores
    if logits.ndim == 1:
        logits = np.column_stack([np.zeros_like(logits), logits])
    return logits, block.labels.codes, block.row_weights


class LogisticFit:
    """One setting with its centres. Each fit starts where the last one ended."""

    def __init__(self, problem: Problem, params: LogisticParams, setting: Setting) -> None:
        self._problem, self._target = problem, problem.target
        self._params = replace(
            params, C=setting.C, gamma=setting.gamma, scale=setting.scale, centres=params.centre_count
        )
        self._kernel = params.kernel_at(setting.gamma)
        self._scaling = problem.scaling(setting.scale, centred=not self._kernel.is_radial)
        rows = problem.draw(max(_SAMPLE_VALUES // max(params.centre_count, 1000), params.centre_count), "logistic")
        self._rows = rows.with_features(self._scaling.apply(rows.X))
        self._parameters: Array | None = None
        with threaded_blas(len(self._rows) * params.centre_count):
            self._basis = self._choose_basis()
            self._sample = sample_of(self._rows, self._basis, self._target)

    def _choose_basis(self) -> Basis:
        params = self._params
        if not self._kernel.is_linear:
            return Nystroem(self._kernel, draw_centres(self._rows, params.centre_count, self._target, params.seed))
        columns = self._problem.stats.columns
        if len(columns) * self._target.outputs > _MOST_WEIGHTS:
            raise InputError(
                f"a linear model of {len(columns):,} features and {self._target.outputs:,} labels has more than "
                f"{_MOST_WEIGHTS:,} weights, which is the limit. Hash to fewer features, or use --kernel rbf."
            )
        return Columns(columns)

    def fit(self, more_rows: Problem | None = None) -> LogisticModel:
        self._problem = more_rows or self._problem
        blocks, C = self._problem.scaled(self._scaling), self._params.cost
        with progress.step("Fitting logistic regression"):
            if self._parameters is None:
                is_everything = len(self._rows) == self._problem.rows
                self._parameters = fit_sample(self._sample, C, _TOL if is_everything else 1e-3).parameters
            solution = self._finish(blocks, self._parameters)
        self._parameters = solution.parameters
        if not solution.converged:
            warn(
                f"logistic regression stopped short of its optimum after {solution.evaluations} passes. "
                "Scale the features (--scale standard), or lower C."
            )
        model = self._model(solution)
        is_weighted = bool(np.ptp(self._problem.class_weights))
        return self._calibrated(model, blocks) if is_weighted and not self._problem.task.earlier_params else model

    def _calibrated(self, model: LogisticModel, blocks: Partitions[Block]) -> LogisticModel:
        """Under a penalty, no formula takes class weights out of the probabilities. Rows left out of refits do."""
        problem, start, parts = self._problem, self._parameters, []
        assert start is not None
        classes = Vocabulary(tuple(range(len(problem.vocabulary))))
        holdout = Holdout.plan(problem.rows, classes, problem.training.counts, problem.seed)
        with progress.step("Calibrating"):
            for fold in range(holdout.folds):
                if problem.training.without(partial(holdout.is_held, fold=fold)):
                    rest = blocks.map(partial(holdout.rest, fold=fold)).filter(len)
                    scorer = self._model(self._finish(rest, start, _CALIBRATION_TOL)).scorer()
                    held = problem.blocks.map(partial(holdout.measured, fold=fold)).filter(len)
                    parts += held.map(partial(_logits_classes_and_weights, scorer)).collect()
        if sum(len(part[1]) for part in parts) < _FEWEST_TO_CALIBRATE:
            return model
        logits, codes, weights = map(np.concatenate, zip(*parts, strict=True))
        evidence = np.stack([logits, np.zeros_like(logits)], axis=2)
        found = Calibration.fit(evidence, codes, weights / problem.class_weights[codes], with_intercepts=True)
        return replace(model, slope=found.slopes[0], class_weights=np.exp(-np.array(found.intercepts)))

    def _finish(self, blocks: Partitions[Block], start: Array, tol: float = _TOL) -> Solution:
        basis, target, raw, C = self._basis, self._target, self._basis.raw, self._params.cost

        def sums_at(parameters: Array) -> LossSums:
            in_raw = np.vstack([basis.to_raw(parameters[:-1]), parameters[-1]])

            def sums_of(block: Block) -> LossSums:
                weights, labels, positions = block.row_weights, block.labels, np.arange(len(block))
                parts = (
                    loss_sums(target, values, target.truth(labels.take(positions[rows])), weights[rows], in_raw)
                    for rows, values in raw.tiles(block.X)
                )
                return reduce(LossSums.merge, parts)

            sums = blocks.map(sums_of).total(LossSums.merge)
            return LossSums(sums.loss, np.vstack([basis.from_raw(sums.gradient[:-1]), sums.gradient[-1]]))

        standing_for_all = replace(self._sample, weights=self._sample.weights * self._problem.rows / len(self._rows))
        with threaded_blas(len(self._rows) * basis.size):
            curvature = Curvature(standing_for_all, start, C)
        return minimise(sums_at, start, C, curvature, tol, _MOST_PASSES)

    def _model(self, solution: Solution) -> LogisticModel:
        centres, coefficients = self._basis.kernel_sum(solution.parameters[:-1])
        details = {"model_rows": centres.shape[0], "converged": solution.converged, "passes": solution.evaluations}
        labels, origins = Labels.absent(centres.shape[0]), None
        if not self._kernel.is_linear:
            hashes, first = np.unique(content_hashes(self._rows.X), return_index=True)
            drawn = self._rows.take(first[np.searchsorted(hashes, content_hashes(centres))])
            labels, origins = drawn.labels, drawn.origins
        terms = {
            "rows": KernelSum(self._kernel, centres, coefficients, labels, origins),
            "constant": Constant(solution.parameters[-1]),
        }
        problem, params = self._problem, self._params.as_reported() | {"probability": True}
        return LogisticModel(
            problem.task.target_type, problem.vocabulary, self._scaling, terms, problem.class_weights, params, details
        )
