"""Training of `logistic`: the optimum on a sample, and then passes over all the rows to finish it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, warn
from kernmill.core.threads import threaded_blas
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels
from kernmill.data.matrix import content_hashes
from kernmill.learner.effort import Budget
from kernmill.learner.held_out import HeldOut
from kernmill.learner.lbfgs import LossSums, Solution
from kernmill.learner.problem import Problem
from kernmill.learner.terms import Constant, KernelSum
from kernmill.learner.trainer import TUNING_SHARE, Trainer
from kernmill.learner.trials import Setting, Tuned
from kernmill.logistic.basis import Basis, Columns, Nystroem
from kernmill.logistic.centres import draw_centres
from kernmill.logistic.loss import loss_sums
from kernmill.logistic.model import LogisticModel
from kernmill.logistic.options import LogisticParams
from kernmill.logistic.solver import Curvature, fit_sample, minimise
from kernmill.logistic.tuning import sample_of, tune
from kernmill.svm.calibration import Calibration

_TOL, _FOLD_MODEL_TOL = 1e-6, 1e-5
_FEWEST_TO_CALIBRATE = 100
_MOST_PASSES = 300
_SAMPLE_VALUES = 20_000_000  # float32 features of the sample on the driver
_MOST_WEIGHTS = 1 << 24  # L-BFGS keeps about 25 copies of them on the driver


class LogisticTrainer(Trainer[LogisticParams, LogisticModel]):
    @cached_property
    def tuned(self) -> Tuned:
        return tune(self.problem, self.params, self.task.budget.share(TUNING_SHARE))

    @cached_property
    def _solver(self) -> LogisticFit:
        return LogisticFit(self.problem, self.params, self.tuned.setting)

    def fold_models(self, rows: Problem, budget: Budget) -> list[LogisticModel]:
        return [self._solver.fit(rows, _FOLD_MODEL_TOL, budget)]

    def fit(self, held: Sequence[HeldOut]) -> LogisticModel:
        slope, class_weights = self._slope_and_weights(held)
        return replace(self._solver.fit(self.problem, _TOL, self.task.budget), slope=slope, class_weights=class_weights)

    @property
    def needs_calibration(self) -> bool:
        """Under a penalty, no formula takes class weights out of the probabilities. Nor does the fit see later rows."""
        is_off = bool(np.ptp(self.problem.class_weights)) or not self.task.splitter.is_random
        return is_off and self.problem.target.one_label_a_row

    def calibrated(self, held: Sequence[HeldOut]) -> HeldOut:
        slope, class_weights = self._slope_and_weights(held)
        return replace(held[0], predictions=self.problem.target.predictions(held[0].outputs, class_weights, slope))

    def _slope_and_weights(self, held: Sequence[HeldOut]) -> tuple[float, Array]:
        if not (held and self.needs_calibration) or len(held[0].rows) < _FEWEST_TO_CALIBRATE:
            return 1.0, self.problem.class_weights
        rows, logits = held[0].rows, held[0].predictions.scores
        if logits.ndim == 1:
            logits = np.column_stack([np.zeros_like(logits), logits])
        evidence = np.stack([logits, np.zeros_like(logits)], axis=2)
        found = Calibration.fit(evidence, rows.labels.codes, rows.row_weights, with_intercepts=True)
        return found.slopes[0], np.exp(-np.array(found.intercepts))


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

    def fit(self, rows: Problem, tol: float, budget: Budget) -> LogisticModel:
        with progress.step("Fitting logistic regression"):
            if self._parameters is None:
                is_everything = len(self._rows) == rows.rows
                self._parameters = fit_sample(
                    self._sample, self._params.cost, tol if is_everything else 1e-3
                ).parameters
            solution = self._finish(rows, self._parameters, tol, budget.deadline)
        self._parameters = solution.parameters
        if not solution.converged:
            remedy = "Raise --effort." if budget.is_spent else "Scale the features (--scale standard), or lower C."
            warn(f"logistic regression stopped short of its optimum after {solution.evaluations} passes. {remedy}")
        return self._model(solution)

    def _finish(self, problem: Problem, start: Array, tol: float, deadline: float) -> Solution:
        blocks = problem.scaled(self._scaling)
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

        standing_for_all = replace(self._sample, weights=self._sample.weights * problem.rows / len(self._rows))
        with threaded_blas(len(self._rows) * basis.size):
            curvature = Curvature(standing_for_all, start, C)
        return minimise(sums_at, start, C, curvature, tol, _MOST_PASSES, deadline)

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
