"""`--scale learned`: each column is weighted by how much a small model's output changes along it.

This is the diagonal of the average gradient outer product, as in recursive feature machines.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from kernmill.cells.tuning import NoTrialCells, Tuner
from kernmill.core import progress
from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.scaling import Scaling
from kernmill.kernels.gradients import MOST_COLUMNS, relative_weights, squared_gradients
from kernmill.kernels.rbf import Rbf
from kernmill.learner.options import ClassifierParams, LearnerParams
from kernmill.learner.problem import Problem
from kernmill.learner.task import Task
from kernmill.learner.terms import KernelSum
from kernmill.learner.trials import Trial, best_of
from kernmill.learner.validation import split_sample
from kernmill.logistic.options import LogisticParams
from kernmill.logistic.tuning import Trials, first_gamma, sample_limits, sample_of, trial_basis
from kernmill.stages.cells.options import CELL_SIZE
from kernmill.stages.nystroem import fit_nystroem

_ROUNDS = 3
_GRADIENT_ROWS = 2000


@dataclass(frozen=True)
class Round:
    scaling: Scaling
    trial: Trial


def learn_scaling(data: Partitions[Block], params: LearnerParams, task: Task) -> Scaling:
    """The small model has the RBF kernel and settings of its own, whatever the method that the scaling is for."""
    own = params.as_other(LogisticParams, kernel="rbf", scale=None, gamma=None, C=None)
    problem = Problem.of(data, own, task)
    stats = problem.stats
    if stats.columns.max(initial=0) >= MOST_COLUMNS:
        raise InputError(
            f"--scale learned takes up to {MOST_COLUMNS:,} features, and the data has {stats.columns[-1] + 1:,}. "
            "For sparse counts, use --scale sqrt-idf."
        )
    if not len(stats.columns):
        return Scaling("learned")
    with progress.step("Learning the scaling"):
        scaling = _from_cells(problem, own) or _from_logistic(problem, own)
    # As with `standard`: only an RBF kernel on rows as they are does not notice a shift.
    ignores_shifts = isinstance(params, ClassifierParams) and params.kernel_class.is_radial
    return scaling if ignores_shifts else replace(scaling, centre=problem.scaling("standard", centred=True).centre)


def _from_cells(problem: Problem, params: LogisticParams) -> Scaling | None:
    if problem.is_large and problem.target.has_classes and (~problem.stats.is_flag).sum() > 1:
        with suppress(NoTrialCells):
            return Tuner(problem, params, CELL_SIZE).learned_scaling()
    return None


def _from_logistic(problem: Problem, params: LogisticParams) -> Scaling:
    """From the best plain scaling, a few rounds damped by a square root. The round that validates best is kept."""
    split, target, columns = split_sample(problem, params), problem.target, problem.stats.columns
    names = [name for name in problem.stats.sensible_scalings() if name != "sqrt-idf"]
    starts = [problem.scaling(name, centred=False).over(columns) for name in names]
    if not split.folds:
        return starts[-1]

    def measured(scaling: Scaling) -> Round:
        gamma = first_gamma(split.rows.with_features(scaling.apply(split.rows.X)), params)
        return Round(scaling, best_of(Trials(params, target, split, {"learned": scaling}).run(("learned", gamma))))

    rounds = [max(problem.blocks.spread(starts).map(measured).collect(), key=_value)]
    for _ in range(_ROUNDS):
        scaling, setting = rounds[-1].scaling, rounds[-1].trial.setting
        rows = split.rows.take(split.folds[0].fitted)
        rows = rows.with_features(scaling.apply(rows.X))
        basis = trial_basis(params.kernel_at(setting.gamma), rows, target, params)
        term = fit_nystroem(sample_of(rows, basis, target, setting.C), None, sample_limits(target)).basis_term
        assert isinstance(term, KernelSum)
        Z = rows.X[:: 1 + len(rows) // _GRADIENT_ROWS]
        squares = squared_gradients(Rbf(setting.gamma), term.centres, term.coefficients, Z, int(columns[-1]) + 1)
        rounds.append(measured(scaling.reweighted(relative_weights(np.sqrt(squares[columns])) ** 0.5)))
    return max(rounds, key=_value).scaling


def _value(own: Round) -> float:
    return own.trial.value
