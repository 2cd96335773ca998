"""`auto`: the exact SVM, unless it is over its budget or another method is clearly better on validation rows."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kernmill.auto.budget import surplus_support_vectors
from kernmill.auto.challenge import Challenge
from kernmill.auto.contest import Contest, Entry, verdicts_of
from kernmill.auto.options import AutoParams
from kernmill.auto.reporting import with_choice
from kernmill.auto.svm_or_cells import over_budget
from kernmill.cells.neighbourhoods import held_out_rows
from kernmill.cells.options import CellsParams
from kernmill.cells.tuning import Choice, NoTrialCells, Tuner
from kernmill.core.arrays import Array, positions_in
from kernmill.core.errors import warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.learner.model import Model
from kernmill.learner.problem import Problem
from kernmill.learner.sampling import sample_rows
from kernmill.learner.task import Task
from kernmill.learner.trials import Setting, Trial, best_of, doubt_about, has_rare_class
from kernmill.learner.validation import HELD_SHARE, Split, split_sample, untried_setting
from kernmill.logistic import tuning as logistic_tuning
from kernmill.logistic.fit import LogisticFit
from kernmill.logistic.options import LogisticParams
from kernmill.metrics.estimates import Judge
from kernmill.svm import tuning as svm_tuning
from kernmill.svm.fit import fit_setting
from kernmill.svm.options import SvmParams

_LOGISTIC_UP_TO = 10  # classes; with more there is no AUC to win, and its trials cost more than the SVM's fit
_FINAL_ROWS, _FINAL_BYTES = 20_000, 32 << 20  # of the validation rows on which full fits are compared
_CENTRES_BEYOND_BUDGET = 4000  # so many rows can fit more detail, and the rival SVM has far more terms still
_QUICK_ROWS, _QUICK_FITTED = 3500, 1500
_NONE_BETTER = "no other method was clearly better on validation rows"


def fit_auto(data: Partitions[Block], params: AutoParams, task: Task) -> Model:
    return _Chooser(Problem.of(data, params, task), params).choose()


class _Chooser:
    def __init__(self, problem: Problem, params: AutoParams) -> None:
        self._problem, self._contest = problem, Contest(params.optimize)
        self._svm_params = params.as_other(SvmParams)
        self._cells_params = params.as_other(CellsParams, cell_size=params.cell_size)
        self._logistic_params = params.as_other(LogisticParams, centres=params.centres)
        self._tuner = Tuner(problem, params, params.cell_size)
        self._split = split_sample(problem, params)

    def choose(self) -> Model:
        problem, params = self._problem, self._svm_params
        if not self._split.folds:
            return self._svm(untried_setting(problem, params), "there are too few rows to compare methods on")
        challenge = None
        if problem.is_large:  # a quick look, which can spare the tuning of an SVM that has no chance
            rough = self._tuned_svm(split_sample(problem, params, _QUICK_FITTED, _QUICK_ROWS))[0]
            with suppress(NoTrialCells):
                if needed := surplus_support_vectors(problem, params, rough, self._tuner):
                    challenge = Challenge(problem, self._cells_params, self._contest, rough)
                    if reason := challenge.beats_sample_by_far():
                        return self._chosen(challenge.fit(), f"{over_budget(params, needed)}, and {reason}")
        svm, trial = self._tuned_svm(self._split)
        entry = self._enter("svm", trial)
        with suppress(NoTrialCells):
            if needed := surplus_support_vectors(problem, params, svm, self._tuner):
                challenge = challenge or Challenge(problem, self._cells_params, self._contest, svm)
                return self._beyond_budget(svm, challenge, over_budget(params, needed))
        return self._within_budget(svm, entry, trial)

    def _tuned_svm(self, split: Split) -> tuple[Choice, Trial]:
        trial = svm_tuning.best_trial(self._problem, split, self._svm_params, math.inf)
        return Choice.of(self._problem, self._svm_params, trial.setting), trial

    def _within_budget(self, svm: Choice, svm_entry: Entry, svm_trial: Trial) -> Model:
        problem = self._problem
        if len(problem.vocabulary) <= _LOGISTIC_UP_TO and (model := self._logistic_if_better(svm, svm_entry)):
            return model
        with suppress(NoTrialCells):
            if problem.is_large and self._tuner.gains_from_density(svm):
                challenge = Challenge(problem, self._cells_params, self._contest, svm)
                if reason := challenge.beats_local_svm():
                    return self._chosen(challenge.fit(), reason)
        if doubt := doubt_about(svm_trial, self._split.judge):
            warn(doubt)
        return self._svm(svm.setting, _NONE_BETTER)

    def _logistic_if_better(self, svm: Choice, svm_entry: Entry) -> Model | None:
        """It competes under the SVM's scaling, unless a rare class may have hidden a better one from the SVM."""
        problem, params = self._problem, self._logistic_params
        is_narrowed = params.scaling_is_open and not has_rare_class(self._split.judge)
        first = replace(params, scale=svm.setting.scale) if is_narrowed else params
        trial = logistic_tuning.best_trial(problem, self._split, first)
        compared = logistic_tuning.with_all_centres(problem, self._split, params, trial.setting)
        reason = self._contest.win(self._enter("logistic", compared), svm_entry)
        if reason is None:
            return None
        if is_narrowed and len(problem.stats.sensible_scalings()) > 1:
            trial = best_of([trial, logistic_tuning.best_trial(problem, self._split, params)])
        return self._chosen(LogisticFit(problem, params, trial.setting).fit(), reason)

    def _svm(self, setting: Setting, reason: str) -> Model:
        model, fitted = fit_setting(self._problem, self._svm_params, setting, math.inf)
        if fitted.over_budget:  # the samples did not show it
            with suppress(NoTrialCells):
                challenge = Challenge(self._problem, self._cells_params, self._contest, Choice(model.scaling, setting))
                if win := challenge.beats(model):
                    return self._chosen(challenge.fit(), f"{over_budget(self._svm_params, None)}, and {win}")
        if fitted.shortfall:
            warn(fitted.shortfall)
        return self._chosen(model, reason)

    def _beyond_budget(self, svm: Choice, challenge: Challenge, cause: str) -> Model:
        """Samples cannot tell how far each method gets with all the rows, so fit them on all but validation rows."""
        problem, contest = self._problem, self._contest
        rows = self._final_rows()
        rest = self._without(np.union1d(rows.rows, challenge.cells.cells.measured.rows))
        groups = np.arange(len(rows)) % 64
        judge = Judge(rows.labels.codes, len(problem.vocabulary), rows.row_weights, groups, problem.target.place)
        setting = logistic_tuning.best_trial(problem, self._split, self._logistic_params).setting
        detailed = replace(self._logistic_params, centres=self._logistic_params.centres or _CENTRES_BEYOND_BUDGET)
        regression = LogisticFit(rest, detailed, setting)
        logistic, (budgeted, fitted) = regression.fit(), fit_setting(rest, self._svm_params, svm.setting, math.inf)
        where = "rows left out of a full fit" if problem.validation is None else "validation data"
        svm_entry = contest.enter("svm", svm.setting, judge, verdicts_of(budgeted, rows), where)
        logistic_entry = contest.enter("logistic", setting, judge, verdicts_of(logistic, rows), where)

        logistic_win = contest.win(logistic_entry, svm_entry)
        if reason := challenge.beats(logistic if logistic_win else budgeted):
            return self._chosen(challenge.fit(), f"{cause}, and {reason}")
        if logistic_win:
            return self._chosen(
                logistic if rest is problem else regression.fit(problem), f"{cause}, and {logistic_win}"
            )
        # A model cut short by its budget loses nothing by a few missing rows. The exact SVM needs them all.
        if rest is not problem and (not fitted.shortfall or self._tuner.kind == "runs"):
            budgeted, fitted = fit_setting(problem, self._svm_params, svm.setting, math.inf)
        if fitted.shortfall:
            warn(fitted.shortfall)
        return self._chosen(budgeted, _NONE_BETTER)

    def _final_rows(self) -> Block:
        problem = self._problem
        if problem.validation is not None:
            return problem.validation.sample
        is_held = held_out_rows(problem, self._tuner.kind)
        held = problem.blocks.map(lambda block: block.take(is_held(block)))
        size = int(min(_FINAL_ROWS, _FINAL_BYTES / problem.row_bytes, problem.rows / 20))
        return sample_rows(held, int(HELD_SHARE * problem.rows), size, problem.seed, "final comparison")

    def _without(self, numbers: Array) -> Problem:
        problem = self._problem
        if problem.validation is not None:
            return problem
        if self._tuner.kind == "runs":
            return problem.without(held_out_rows(problem, "runs"))
        return problem.without(lambda block: positions_in(numbers, block.rows) >= 0)

    def _enter(self, method: str, trial: Trial) -> Entry:
        rows = "rows of the tuning sample" if self._problem.validation is None else "validation data"
        where = f"{rows}; fitted on {len(self._split.folds[0].fitted):,} rows"
        return self._contest.enter(method, trial.setting, self._split.judge, trial.verdicts, where)

    def _chosen(self, model: Model, reason: str) -> Model:
        return with_choice(model, self._svm_params, self._contest, reason)
