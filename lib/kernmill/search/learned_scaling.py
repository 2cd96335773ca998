"""`--scale learned`: each column is weighted by how much a small model's output changes along it.

This is the diagonal of the average gradient outer product, as in recursive feature machines.
"""

from __future__ import annotations

from dataclasses import replace

from kernmill.cells.tuning import CellTuner
from kernmill.core import progress
from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.scaling import Scaling
from kernmill.kernels.radial import MOST_COLUMNS, relative_weights
from kernmill.learner.folds import has_trial_cells, sample_folds
from kernmill.learner.options import CELL_SIZE, ClassifierParams, LearnerParams, LogisticParams
from kernmill.learner.problem import Problem
from kernmill.learner.task import Task
from kernmill.learner.tuner import Trial, Tuner, best_of
from kernmill.logistic import LOGISTIC_GRID, LogisticTrials

_ROUNDS = 3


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
        if problem.is_large and problem.target.has_classes and (~stats.is_flag).sum() > 1 and has_trial_cells(problem):
            scaling = CellTuner(problem, own, CELL_SIZE).learned_scaling()
        else:
            scaling = _from_logistic(problem, own)
    # As with `standard`: only an RBF kernel on rows as they are does not notice a shift.
    ignores_shifts = isinstance(params, ClassifierParams) and params.kernel_class.is_radial
    return scaling if ignores_shifts else replace(scaling, centre=problem.scaling("standard", centred=True).centre)


def _from_logistic(problem: Problem, params: LogisticParams) -> Scaling:
    """From the best plain scaling, a few rounds damped by a square root. The round that validates best is kept."""
    tuner = Tuner(problem, LogisticTrials(params, problem.target, LOGISTIC_GRID))
    names = [name for name in problem.stats.sensible_scalings() if name != "sqrt-idf"]
    starts = [problem.scaling(name, centred=False).over(problem.stats.columns) for name in names]
    if (folds := sample_folds(problem, params, LOGISTIC_GRID.fitted_rows)) is None:
        return starts[-1]

    def tried(scaling: Scaling) -> tuple[Scaling, Trial]:
        return scaling, best_of(tuner.run(folds, tuner.first_attempts(folds, scaling, LOGISTIC_GRID.gammas)))

    rounds = [max(map(tried, starts), key=lambda pair: pair[1].value)]
    for _ in range(_ROUNDS):
        sizes = tuner.gradient_sizes(folds, *rounds[-1])
        rounds.append(tried(rounds[-1][0].reweighted(relative_weights(sizes) ** 0.5)))
    return max(rounds, key=lambda pair: pair[1].value)[0]
