"""Seeing from samples that the exact SVM will not fit its budget of support vectors."""

from __future__ import annotations

import math

import numpy as np

from kernmill.cells.tuning import Choice, NoTrialCells, Tuner
from kernmill.core.hashing import lottery
from kernmill.data.blocks import Block
from kernmill.learner.options import ClassifierParams
from kernmill.learner.problem import Problem
from kernmill.svm.examples import Examples
from kernmill.svm.linear.fit import suits
from kernmill.svm.options import SvmParams
from kernmill.svm.pool import Pool
from kernmill.svm.rule import Rule
from kernmill.svm.tuning import STEPS_PER_ROW, TOL

_SMALL, _LARGE = 1000, 4000
_SURELY = 1.2  # times the budget; nearer than that, the exact SVM gets its try


def sample_svm(rows: Block, params: ClassifierParams, choice: Choice) -> Rule:
    """A rough SVM on rows that the driver holds."""
    examples = Examples.by_content(rows.with_features(choice.scaling.apply(rows.X)))
    pool = Pool(params.kernel_at(choice.setting.gamma), examples, choice.setting.C, TOL)
    pool.solve(TOL, steps_per_row=STEPS_PER_ROW)
    return pool.rule()


def surplus_support_vectors(problem: Problem, params: SvmParams, choice: Choice, tuner: Tuner) -> int | None:
    """About how many support vectors the exact SVM needs, if two separate estimates both put that over the budget."""
    limit = _SURELY * params.budget
    if problem.rows <= limit or suits(params.kernel_at(1), problem.rows, len(problem.vocabulary)):
        return None

    # 1. On samples, s(n) ≈ s(m)·(n / m)^p. The power is 1 where noise makes the support vectors, and less otherwise.
    large = problem.draw(_LARGE, "budget", in_proportion=True)
    small = large.take(np.sort(np.argsort(lottery(large.rows, params.seed, "budget"))[: len(large) * _SMALL // _LARGE]))
    few = max(len(sample_svm(small, params, choice)), 1)
    if few / len(small) * problem.rows <= limit:
        return None
    more = len(sample_svm(large, params, choice))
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
