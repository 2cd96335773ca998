"""Training of `svm`, `kmdr` and `ss-kmdr`: what they share before and after."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from functools import partial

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
from kernmill.svm.held_out import calibrate
from kernmill.svm.kmdr import fit_kmdr, fit_smart
from kernmill.svm.linear import fit as linear
from kernmill.svm.model import SvmModel
from kernmill.svm.options import SvmParams
from kernmill.svm.rule import Rule
from kernmill.svm.tuning import tune


def fit_svm(data: Partitions[Block], params: SvmParams, task: Task = CLASSES) -> SvmModel:
    deadline = deadline_of(params)
    problem = Problem.of(data, params, task)
    tuned = tune(problem, params, deadline)
    if tuned.doubt:
        warn(tuned.doubt)
    model, fitted = fit_setting(problem, params, tuned.setting, deadline)
    if fitted.shortfall:
        warn(fitted.shortfall)
    return model


def deadline_of(params: SvmParams) -> float:
    return time.monotonic() + (params.time_limit if params.time_limit and params.method == "svm" else math.inf)


def fit_setting(problem: Problem, params: SvmParams, setting: Setting, deadline: float) -> tuple[SvmModel, Fitted]:
    """The caller warns of a shortfall, unless it finds a better model."""
    params = replace(params, C=setting.C, gamma=setting.gamma, scale=setting.scale)
    kernel = params.kernel_at(setting.gamma)
    scaling = problem.scaling(setting.scale, centred=not kernel.is_radial)
    training = replace(problem.training, blocks=problem.scaled(scaling))
    stand_ins = _further_fits(training, kernel, params, deadline) if params.probability else {}
    fitted = _fit_rule(training, kernel, params, deadline)
    rule, calibration = fitted.rule, None
    if params.probability:
        drawn_rule = None if params.method == "svm" else rule
        calibration = calibrate(training, _holdout(training, params), stand_ins, drawn_rule, problem.class_weights)
    if len(rule) and (advice := kernel.advice(row_norms(rule.support.X, "l2").max() ** 2)):
        warn(advice)
    defaults = (
        {"max_support_vectors": params.budget} if params.method == "svm" else {"sample_size": params.subsample_rows}
    )
    details = {"support_vectors": len(rule)} | fitted.details
    return SvmModel(problem.vocabulary, scaling, rule, calibration, params.as_reported() | defaults, details), fitted


def _fit_rule(data: TrainingSet, kernel: Kernel, params: SvmParams, deadline: float) -> Fitted:
    if params.method == "svm":
        fit = linear.fit_linear if linear.suits(kernel, data.rows, len(data.counts)) else fit_exact
        return fit(data, kernel, params, deadline)
    return Fitted((fit_kmdr if params.method == "kmdr" else fit_smart)(data, kernel, params))


def _holdout(data: TrainingSet, params: SvmParams) -> Holdout:
    return Holdout.plan(data.rows, Vocabulary(tuple(range(len(data.counts)))), data.counts, params.seed)


def _further_fits(data: TrainingSet, kernel: Kernel, params: SvmParams, deadline: float) -> dict[int, Rule]:
    """By fold. The model itself is fitted on every row, so asking for probabilities changes no prediction."""
    holdout, deadline, rules = _holdout(data, params), (time.monotonic() + deadline) / 2, {}
    for fold in range(holdout.folds):
        if rest := data.without(partial(holdout.is_held, fold=fold)):
            with progress.listening(progress.Listener()):
                rules[fold] = _fit_rule(rest, kernel, params, deadline).rule
    return rules
