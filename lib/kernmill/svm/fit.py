"""Training of `svm`, `kmdr` and `ss-kmdr`: what they share before and after."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from kernmill.core.errors import warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.matrix import row_norms
from kernmill.data.predictions import Predictions
from kernmill.kernels.base import Kernel
from kernmill.learner.effort import Budget
from kernmill.learner.held_out import HeldOut, joined_folds, scored_fold
from kernmill.learner.problem import Problem
from kernmill.learner.sampling import TrainingSet
from kernmill.learner.task import Task
from kernmill.learner.trainer import TUNING_SHARE
from kernmill.learner.trials import Tuned
from kernmill.svm.calibrating import CalibratedTrainer, held_parts
from kernmill.svm.calibration import AWAITED, Calibration
from kernmill.svm.exact import Fitted, fit_exact
from kernmill.svm.kmdr import fit_kmdr, fit_smart
from kernmill.svm.linear import fit as linear
from kernmill.svm.model import SvmModel
from kernmill.svm.options import SvmParams
from kernmill.svm.tuning import tune

_CLEARLY_LIKELIER = 5.4  # half of the χ² that chance passes once in a thousand


class SvmTrainer(CalibratedTrainer[SvmParams, SvmModel]):
    def __init__(self, data: Partitions[Block], params: SvmParams, task: Task) -> None:
        limit = params.time_limit if params.method == "svm" else None
        super().__init__(data, params, replace(task, budget=task.budget.within(limit)))

    @cached_property
    def tuned(self) -> Tuned:
        return tune(self.problem, self.params, self.task.budget.share(TUNING_SHARE))

    def fold_models(self, rows: Problem, budget: Budget) -> list[SvmModel]:
        return [replace(self._model_of(rows, budget), calibration=AWAITED)]

    def fit(self, held: Sequence[HeldOut]) -> SvmModel:
        return replace(self._of_all_rows, calibration=self.calibration(held) if self.needs_calibration else None)

    @cached_property
    def _of_all_rows(self) -> SvmModel:
        return self._model_of(self.problem, self.task.budget)

    def _model_of(self, rows: Problem, budget: Budget) -> SvmModel:
        setting = self.tuned.setting
        params = replace(self.params, C=setting.C, gamma=setting.gamma, scale=setting.scale)
        kernel = params.kernel_at(setting.gamma)
        scaling = self.problem.scaling(setting.scale, centred=not kernel.is_radial)
        fitted = _fit_rule(replace(rows.training, blocks=rows.scaled(scaling)), kernel, params, budget.deadline)
        rule = fitted.rule
        if len(rule) and (advice := kernel.advice(row_norms(rule.support.X, "l2").max() ** 2)):
            warn(advice)
        fitted.tell_of_shortfall()
        is_exact = params.method == "svm"
        defaults = {"max_support_vectors": params.budget} if is_exact else {"sample_size": params.subsample_rows}
        details = {"support_vectors": len(rule)} | fitted.details
        return SvmModel(rows.vocabulary, scaling, rule, None, params.as_reported() | defaults, details)

    def further_fits(self, share: float, budget: Budget) -> list[HeldOut]:
        """Other samples give another rule, so a drawn one answers for itself, except on its support vectors."""
        held, splitter = super().further_fits(share, budget), self.task.splitter
        is_row_alone = splitter.is_random and not splitter.has_copies and self.task.encoded_from is None
        if not held or self.params.method == "svm" or not is_row_alone:
            return held
        problem, drawn = self.problem, replace(self._of_all_rows, calibration=AWAITED)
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
