"""Training of `logistic`: one Nyström stage with an intercept, at the setting that tuning chose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, warn
from kernmill.core.threads import threaded_blas
from kernmill.learner.effort import Budget
from kernmill.learner.held_out import HeldOut
from kernmill.learner.problem import Problem
from kernmill.learner.trainer import TUNING_SHARE, Trainer
from kernmill.learner.trials import Setting, Tuned
from kernmill.logistic.model import LogisticModel
from kernmill.logistic.options import LogisticParams
from kernmill.logistic.tuning import nystroem_basis, sample_limits, sample_of, tune
from kernmill.stages.nystroem import Basis, Columns, NystroemFit, fit_nystroem
from kernmill.stages.rows import Rows
from kernmill.svm.calibration import Calibration

_TOL, _FOLD_MODEL_TOL = 1e-6, 1e-5
_FEWEST_TO_CALIBRATE = 100
_MOST_PASSES = 300
_SAMPLE_VALUES = 20_000_000  # float32 features of the sample on the driver
_TRUTH_VALUES = 1 << 24  # rows × outputs that a pass holds at once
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
            self._sample = sample_of(self._rows, self._choose_basis(), self._target, self._params.cost)

    def _choose_basis(self) -> Basis:
        params = self._params
        if not self._kernel.is_linear:
            return nystroem_basis(self._kernel, self._rows, params.centre_count, self._target, params.seed)
        columns = self._problem.stats.columns
        if len(columns) * self._target.outputs > _MOST_WEIGHTS:
            raise InputError(
                f"a linear model of {len(columns):,} features and {self._target.outputs:,} labels has more than "
                f"{_MOST_WEIGHTS:,} weights, which is the limit. Hash to fewer features, or use --kernel rbf."
            )
        return Columns(self._kernel, columns)

    def fit(self, rows: Problem, tol: float, budget: Budget) -> LogisticModel:
        target, step = self._target, _TRUTH_VALUES // self._target.outputs
        data = rows.scaled(self._scaling).flat_map(
            lambda block: (Rows.as_given(piece, target) for piece in block.pieces(step))
        )
        limits = replace(sample_limits(target), tol=tol, passes=_MOST_PASSES, deadline=budget.deadline)
        if len(self._rows) == rows.rows:
            limits = replace(limits, sample_tol=tol)
        weight = self._sample.weights.mean() * rows.rows
        with progress.step("Fitting logistic regression"):
            fit = fit_nystroem(self._sample, data, limits, totals=(weight, np.array([weight])), start=self._parameters)
        solution, self._parameters = fit.solution, fit.solution.parameters
        if not solution.converged:
            remedy = "Raise --effort." if budget.is_spent else "Scale the features (--scale standard), or lower C."
            warn(f"logistic regression stopped short of its optimum after {solution.evaluations} passes. {remedy}")
        return self._model(fit)

    def _model(self, fit: NystroemFit) -> LogisticModel:
        count = self._target.outputs if self._kernel.is_linear else self._sample.objective.basis.size
        details = {"model_rows": count, "converged": fit.solution.converged, "passes": fit.solution.evaluations}
        terms = {"rows": fit.basis_term, "constant": fit.effects_term}
        problem, params = self._problem, self._params.as_reported() | {"probability": True}
        return LogisticModel(
            problem.task.target_type, problem.vocabulary, self._scaling, terms, problem.class_weights, params, details
        )
