"""`svm` on large data: it is tuned at the real density, and samples show whether it will fit its budget."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from kernmill.cells.tuning import Choice, NoTrialCells, Tuner
from kernmill.core.hashing import lottery
from kernmill.data.blocks import Block
from kernmill.learner.options import ClassifierParams
from kernmill.learner.problem import Problem
from kernmill.learner.trainer import TUNING_SHARE
from kernmill.learner.trials import Tuned
from kernmill.stages.cells.options import CELL_SIZE
from kernmill.svm.examples import Examples
from kernmill.svm.fit import SvmTrainer
from kernmill.svm.linear.fit import suits
from kernmill.svm.options import SvmParams
from kernmill.svm.pool import Pool
from kernmill.svm.rule import Rule
from kernmill.svm.tuning import STEPS_PER_ROW, TOL, tune

_SMALL, _LARGE = 1000, 4000
_SURELY = 1.2  # times the budget; nearer than that, the exact SVM gets its try


class LargeSvmTrainer(SvmTrainer):
    @cached_property
    def tuned(self) -> Tuned:
        return self._denser or self._of_sample

    @property
    def gained_from_density(self) -> bool:
        return self._denser is not None

    @cached_property
    def surplus(self) -> int | None:
        """About how many support vectors it needs, if that is well over a budget that the user has not stated."""
        if not self._is_large or self.params.max_support_vectors is not None:
            return None
        return self._surplus_of_sample or (self._surplus_at(self._denser) if self._denser else None)

    @property
    def _is_large(self) -> bool:
        return self.params.method == "svm" and self.problem.is_large and not self.task.budget.is_spent

    @property
    def _tuner(self) -> Tuner:
        return Tuner(self.problem, self.params, CELL_SIZE)

    @cached_property
    def _of_sample(self) -> Choice:
        tuned = tune(self.problem, self.params, self.task.budget.share(TUNING_SHARE))
        return replace(Choice.of(self.problem, self.params, tuned.setting), warning=tuned.warning)

    @cached_property
    def _surplus_of_sample(self) -> int | None:
        return self._surplus_at(self._of_sample) if self.params.max_support_vectors is None else None

    @cached_property
    def _denser(self) -> Choice | None:
        """A narrower kernel would only need more support vectors, so one that is over its budget stays as it is."""
        params = self.params
        if not self._is_large or params.is_settled or self.task.budget.has_deadline or params.kernel_class.is_linear:
            return None
        with suppress(NoTrialCells):
            return None if self._surplus_of_sample else self._tuner.gains_from_density(self._of_sample)
        return None

    def _surplus_at(self, choice: Choice) -> int | None:
        return _surplus_support_vectors(self.problem, self.params, choice, self._tuner)


def _sample_svm(rows: Block, params: ClassifierParams, choice: Choice) -> Rule:
    """A rough SVM on rows that the driver holds."""
    examples = Examples.by_content(rows.with_features(choice.scaling.apply(rows.X)))
    pool = Pool(params.kernel_at(choice.setting.gamma), examples, choice.setting.C, TOL)
    pool.solve(TOL, steps_per_row=STEPS_PER_ROW)
    return pool.rule()


def _surplus_support_vectors(problem: Problem, params: SvmParams, choice: Choice, tuner: Tuner) -> int | None:
    """About how many support vectors the exact SVM needs, if two separate estimates both put that over the budget."""
    limit = _SURELY * params.budget
    if problem.rows <= limit or suits(params.kernel_at(1), problem.rows, len(problem.vocabulary)):
        return None

    # 1. On samples, s(n) ≈ s(m)·(n / m)^p. The power is 1 where noise makes the support vectors, and less otherwise.
    large = problem.draw(_LARGE, "budget", in_proportion=True)
    small = large.take(np.sort(np.argsort(lottery(large.rows, params.seed, "budget"))[: len(large) * _SMALL // _LARGE]))
    few = max(len(_sample_svm(small, params, choice)), 1)
    if few / len(small) * problem.rows <= limit:
        return None
    more = len(_sample_svm(large, params, choice))
    power = min(math.log(max(more, 1) / few) / math.log(len(large) / len(small)), 1)
    from_samples = more * (problem.rows / len(large)) ** power
    if from_samples <= limit:
        return None

    # 2. In trial cells, at the data's real density.
    try:
        from_cells = tuner.trial_cells(choice.scaling).size(choice.scaling, choice.setting).support_share * problem.rows
    except NoTrialCells:
        return None
    estimate = min(from_samples, from_cells)
    return int(float(f"{estimate:.2g}")) if estimate > limit else None
