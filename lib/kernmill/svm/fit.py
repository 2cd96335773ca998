"""Training of `svm`, `kmdr` and `ss-kmdr`: what they share before and after."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from functools import partial

import numpy as np
from kernmill.data.predictions import Predictions
from kernmill.learner.candidate import Candidate
from kernmill.learner.held_out import HeldOut, score_held_rows
from kernmill.svm.calibration import AWAITED, Calibration, held_parts
from kernmill.core import progress
from kernmill.core.errors import warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import row_norms
from kernmill.kernels.base import Kernel
from kernmill.learner.holdout import Holdout
from kernmill.learner.problem import Problem
from kernmill.learner.sampling import TrainingSet
from kernmill.learner.task import CLASSES, Task
from kernmill.learner.trials import Setting
from kernmill.svm.exact import Fitted, fit_exact
from kernmill.svm.kmdr import fit_kmdr, fit_smart
from kernmill.svm.linear import fit as linear
from kernmill.svm.model import SvmModel
from kernmill.svm.options import SvmParams
from kernmill.svm.rule import Rule
from kernmill.svm.tuning import tune


_CLEARLY_LIKELIER = 5.4  # half of the χ² that chance passes once in a thousand


def fit_svm(data: Partitions[Block], params: SvmParams, task: Task = CLASSES) -> SvmModel:
    problem = Problem.of(data, params, with_time_limit(task, params))
    return SvmCandidate(problem, params, tune(problem, params, problem.task.budget.share(0.5))).finish()


def with_time_limit(task: Task, params: SvmParams) -> Task:
    return replace(task, budget=task.budget.within(params.time_limit if params.method == "svm" else None))


class SvmCandidate(Candidate[SvmParams, SvmModel]):
    _drawn: SvmModel | None = None  # the model of all the rows, if it comes from random samples

    def fit(self, rows: Problem) -> SvmModel:
        setting, is_final = self.tuned.setting, rows is self.problem
        if is_final and self._drawn:
            return self._drawn
        params = replace(self.params, C=setting.C, gamma=setting.gamma, scale=setting.scale)
        kernel, budget = params.kernel_at(setting.gamma), self.problem.task.budget
        scaling = self.problem.scaling(setting.scale, centred=not kernel.is_radial)
        training = replace(rows.training, blocks=rows.scaled(scaling))
        deadline = budget.deadline if is_final else budget.share(1 / (1 + self.problem.holdout.folds)).deadline
        fitted = _fit_rule(training, kernel, params, deadline)
        rule = fitted.rule
        if len(rule) and (advice := kernel.advice(row_norms(rule.support.X, "l2").max() ** 2)):
            warn(advice)
        if fitted.shortfall:
            warn(fitted.shortfall)
        is_exact = params.method == "svm"
        defaults = {"max_support_vectors": params.budget} if is_exact else {"sample_size": params.subsample_rows}
        details = {"support_vectors": len(rule)} | fitted.details
        calibration = None if is_final else AWAITED
        return SvmModel(rows.vocabulary, scaling, rule, calibration, params.as_reported() | defaults, details)

    def held_out(self, share: float = 1) -> HeldOut | None:
        """Other samples give another rule, so a drawn one answers for itself, except on its support vectors."""
        held, problem = super().held_out(share), self.problem
        if held is None or self.params.method == "svm" or not problem.task.splitter.is_random:
            return held
        self._drawn = self.fit(problem)
        waiting = replace(self._drawn, calibration=AWAITED)
        own = score_held_rows(problem.without_class_weights(problem.blocks), problem.holdout, lambda _: waiting)
        assert own is not None
        is_fresh = ~np.isin(held.rows.rows, self._drawn.rule.support.keys) & (not problem.task.splitter.has_copies)
        picks = np.where(is_fresh, len(held.rows) + np.searchsorted(own.rows.rows, held.rows.rows), np.arange(len(is_fresh)))
        return replace(held, predictions=Predictions.concatenate([held.predictions, own.predictions]).take(picks))

    def _calibration(self, held: HeldOut | None) -> Calibration:
        calibration = Calibration.of_held_out(held, with_intercepts=bool(np.ptp(self.problem.class_weights)))
        if held and self.params.method != "svm" and len(self.problem.vocabulary) == 2:
            freer = Calibration.of_held_out(held, with_intercepts=True)  # a drawn boundary can be far off
            parts = held_parts(held)
            if freer.log_likelihood(*parts) - calibration.log_likelihood(*parts) > _CLEARLY_LIKELIER:
                return freer
        return calibration

    def calibrated(self, model: SvmModel, held: HeldOut | None) -> SvmModel:
        return replace(model, calibration=self._calibration(held))

    def with_probabilities(self, held: HeldOut) -> HeldOut:
        return self._calibration(held).applied_to(held)


def _fit_rule(data: TrainingSet, kernel: Kernel, params: SvmParams, deadline: float) -> Fitted:
    if params.method == "svm":
        fit = linear.fit_linear if linear.suits(kernel, data.rows, len(data.counts)) else fit_exact
        return fit(data, kernel, params, deadline)
    return Fitted((fit_kmdr if params.method == "kmdr" else fit_smart)(data, kernel, params))
