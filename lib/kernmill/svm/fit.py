"""Training of `svm`, `kmdr` and `ss-kmdr`: what they share before and after."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernmill.core.errors import warn
from kernmill.data.matrix import row_norms
from kernmill.data.predictions import Predictions
from kernmill.kernels.base import Kernel
from kernmill.learner.effort import Budget
from kernmill.learner.held_out import HeldOut, joined_folds, scored_fold
from kernmill.learner.problem import Problem
from kernmill.learner.sampling import TrainingSet
from kernmill.learner.trainer import once
from kernmill.learner.tuner import Tuned, Tuner
from kernmill.svm.calibrating import CalibratedTrainer, held_parts
from kernmill.svm.calibration import AWAITED, Calibration
from kernmill.svm.exact import Fitted, fit_exact
from kernmill.svm.kmdr import fit_kmdr, fit_smart
from kernmill.svm.linear import fit as linear
from kernmill.svm.model import SvmModel
from kernmill.svm.options import SvmParams
from kernmill.svm.trials import SVM_GRID, SvmTrials

_CLEARLY_LIKELIER = 5.4  # half of the χ² that chance passes once in a thousand


class SvmTrainer(CalibratedTrainer[SvmParams, SvmModel]):
    @once
    def tune(self) -> Tuned[SvmParams]:
        params, grid = self.params, SVM_GRID
        if params.method == "kmdr":
            grid = replace(grid, fitted_rows=min(params.subsample_rows, grid.fitted_rows))
        return Tuner(self.problem, SvmTrials(params, self.problem.target, grid)).tune()

    def fold_models(self, rows: Problem, budget: Budget) -> list[SvmModel]:
        return [replace(self._model_of(rows, budget), calibration=AWAITED)]

    def fit(self, held: Sequence[HeldOut]) -> SvmModel:
        return replace(self._of_all_rows(), calibration=self.calibration(held) if self.needs_calibration else None)

    @once
    def _of_all_rows(self) -> SvmModel:
        return self._model_of(self.problem, self.task.budget)

    def _model_of(self, rows: Problem, budget: Budget) -> SvmModel:
        tuned = self.tune()
        params, kernel, scaling = tuned.params, tuned.kernel, tuned.scaling
        if params.method == "svm":
            params = replace(params, max_support_vectors=params.max_support_vectors or self.task.sizes.support_vectors)
        else:
            params = replace(params, sample_size=params.subsample_rows)
        fitted = _fit_rule(replace(rows.training, blocks=rows.scaled(scaling)), kernel, params, budget.deadline)
        rule = fitted.rule
        if len(rule) and (advice := kernel.advice(row_norms(rule.support.X, "l2").max() ** 2)):
            warn(advice)
        fitted.tell_of_shortfall()
        details = {"support_vectors": len(rule)} | fitted.details
        return SvmModel(rows.vocabulary, scaling, rule, None, params.as_reported(), details)

    def further_fits(self, share: float, budget: Budget) -> list[HeldOut]:
        """Other samples give another rule, so a drawn one answers for itself, except on its support vectors."""
        held, splitter = super().further_fits(share, budget), self.task.splitter
        is_row_alone = splitter.is_random and not splitter.has_copies and self.task.encoded_from is None
        if not held or self.params.method == "svm" or not is_row_alone:
            return held
        problem, drawn = self.problem, replace(self._of_all_rows(), calibration=AWAITED)
        rows, holdout = problem.without_class_weights(problem.blocks), problem.holdout
        (own,) = joined_folds(scored_fold([drawn], rows, holdout, fold) for fold in range(holdout.folds))
        numbers = held[0].rows.rows
        is_fresh = ~np.isin(numbers, drawn.rule.support.keys)
        picks = np.where(is_fresh, len(numbers) + np.searchsorted(own.rows.rows, numbers), np.arange(len(numbers)))
        both = Predictions.concatenate([held[0].predictions, own.predictions])
        return [replace(held[0], predictions=both.take(picks))]

    def calibration(self, held: Sequence[HeldOut]) -> Calibration:
        calibration = super().calibration(held)
        if held and self.params.method != "svm" and len(self.problem.vocabulary) == 2:
            parts = held_parts(held[0])
            freer = Calibration.fit(*parts, with_intercepts=True)  # a drawn boundary can be far off
            if freer.log_likelihood(*parts) - calibration.log_likelihood(*parts) > _CLEARLY_LIKELIER:
                return freer
        return calibration


def _fit_rule(data: TrainingSet, kernel: Kernel, params: SvmParams, deadline: float) -> Fitted:
    if params.method == "svm":
        fit = linear.fit_linear if linear.suits(kernel, data.rows, len(data.counts)) else fit_exact
        return fit(data, kernel, params, deadline)
    return Fitted((fit_kmdr if params.method == "kmdr" else fit_smart)(data, kernel, params))
