"""`svm` as users get it: tuned at the data's real density, and giving way to cells beyond its default budget."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress

from kernmill.auto.budget import surplus_support_vectors
from kernmill.auto.challenge import Challenge
from kernmill.auto.contest import Contest
from kernmill.auto.reporting import with_choice
from kernmill.cells.options import CELL_SIZE, CellsParams
from kernmill.cells.tuning import Choice, NoTrialCells, Tuner
from kernmill.core.errors import warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.learner.model import Model
from kernmill.learner.problem import Problem
from kernmill.learner.task import Task
from kernmill.svm.fit import deadline_of, fit_setting, fit_svm
from kernmill.svm.options import SvmParams
from kernmill.svm.tuning import tune


def fit_svm_or_cells(data: Partitions[Block], params: SvmParams, task: Task) -> Model:
    if params.method != "svm":
        return fit_svm(data, params, task)
    deadline = deadline_of(params)
    return _LargeSvm(Problem.of(data, params, task), params, deadline).fit()


class _LargeSvm:
    def __init__(self, problem: Problem, params: SvmParams, deadline: float) -> None:
        self._problem, self._params, self._deadline = problem, params, deadline
        self._contest, self._tuner = Contest(params.optimize), Tuner(problem, params, CELL_SIZE)
        self._may_use_cells = params.max_support_vectors is None and problem.is_large
        self._challenge: Challenge | None = None

    def fit(self) -> Model:
        problem, params = self._problem, self._params
        tuned = tune(problem, params, self._deadline)
        svm, doubt = Choice.of(problem, params, tuned.setting), tuned.doubt
        needed = self._surplus(svm)
        if not needed and (denser := self._tuned_at_density(svm)):
            svm, doubt, needed = denser, None, self._surplus(denser)
        if needed and (cells := self._cells_instead(svm, needed, Challenge.beats_sample_by_far)):
            return cells
        model, fitted = fit_setting(problem, params, svm.setting, self._deadline)
        # The SVM has seen the validation rows, which can only favour it.
        if fitted.over_budget and (cells := self._cells_instead(svm, needed, lambda challenge: challenge.beats(model))):
            return cells
        for warning in filter(None, (doubt, fitted.shortfall)):
            warn(warning)
        return model

    def _cells_params(self) -> CellsParams:
        is_stated = self._params.tol != SvmParams.tol
        return self._params.as_other(CellsParams, tol=self._params.tol if is_stated else None)

    def _surplus(self, svm: Choice) -> int | None:
        return surplus_support_vectors(self._problem, self._params, svm, self._tuner) if self._may_use_cells else None

    def _tuned_at_density(self, svm: Choice) -> Choice | None:
        problem, params = self._problem, self._params
        if not problem.is_large or params.is_settled or params.time_limit or params.kernel_class.is_linear:
            return None
        with suppress(NoTrialCells):
            if denser := self._tuner.gains_from_density(svm):
                challenge = Challenge(problem, params.as_other(CellsParams), Contest(params.optimize), svm, denser)
                return denser if challenge.beats_local_svm() else None
        return None

    def _cells_instead(self, svm: Choice, needed: int | None, wins: Callable[[Challenge], str | None]) -> Model | None:
        if not self._may_use_cells or time.monotonic() > self._deadline:
            return None
        try:
            self._challenge = self._challenge or Challenge(self._problem, self._cells_params(), self._contest, svm)
            has_time = self._deadline == math.inf or time.monotonic() + self._challenge.seconds() < self._deadline
            reason = wins(self._challenge) if has_time else None  # cells cannot be cut short
        except NoTrialCells:
            return None
        if reason is None:
            return None
        cause, model = over_budget(self._params, needed), self._challenge.fit()
        warn(f"this is not the exact SVM: {cause}. It is one SVM for each cell of the feature space (--method cells).")
        model.details |= {"converged": False, "returned": "cells"}
        return with_choice(model, self._params, self._contest, f"{cause}, and {reason}")


def over_budget(params: SvmParams, needed: int | None) -> str:
    if needed is None:
        return f"the exact SVM needs more than {params.budget:,} support vectors"
    return f"the exact SVM would need about {needed:,} support vectors, over its budget of {params.budget:,}"
