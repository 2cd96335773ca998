"""The tuner of fixed kernels: it chooses the scaling, gamma and C on folds.

Every scaling gets the learner's first gammas, and one scaling stays. Its gamma is then climbed until the best has both
its neighbours. Each pair of a scaling and a gamma is one task, which goes up the values of C with warm starts.
"""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import ClassVar, Generic, TypeVar

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, row_norms
from kernmill.data.scaling import ColumnStats, Scaling
from kernmill.data.summary import training_rows
from kernmill.kernels.base import Kernel
from kernmill.kernels.radial import RadialKernel, squared_gradients
from kernmill.learner.folds import Fold, Folds, sample_folds
from kernmill.learner.held_out import no_skill_warning
from kernmill.learner.options import ClassifierParams, LearnerParams, candidates, first_candidate
from kernmill.learner.problem import Problem
from kernmill.learner.task import Budget
from kernmill.metrics.estimates import BootstrapScorer, Estimate, ValidationScores
from kernmill.metrics.names import LOWER_IS_BETTER
from kernmill.targets.base import Target

P = TypeVar("P", bound=ClassifierParams)

RARE_BELOW = 0.05  # of the rows; the overall error then hardly moves, whatever a model makes of that class
_TUNING_SHARE = 0.3  # of the seconds that are left
_ROUNDS = {"quick": 1, "normal": 4, "thorough": 8}
_GRADIENT_ROWS = 4000


@dataclass(frozen=True)
class Grid:
    """Where a learner's search starts, and how it moves."""

    gammas: tuple[float, ...]  # times the natural one
    gamma_step: float
    costs: tuple[float, ...]  # ascending, for kernel values and weights of about 1
    last_costs: tuple[float, ...] = ()  # tried only at the best gamma
    patience: int = 2  # values of C in a row that do not gain `least_gain`, after which no larger one is tried
    least_gain: float = 0.0  # as a share of the merit
    fitted_rows: int = 6000  # in a fold of the sample


@dataclass(frozen=True)
class Outcome:
    """How one fit did on the measured rows of its fold."""

    scores: ValidationScores
    merits: Array  # of each row, by a smooth measure for which larger is better
    is_solved: bool = True


@dataclass(frozen=True)
class Trial:
    """`merit` is what tuning maximises: `--optimize`, or else the learner's smooth measure."""

    scale: str
    gamma: float
    C: float
    merit: Estimate
    scores: ValidationScores | None = None
    auc: Estimate | None = None  # where a rare class may hide from the merit

    @property
    def value(self) -> float:
        """Rounded, so that the last bits of a sum decide nothing."""
        return round(self.merit.value, 5)


@dataclass(frozen=True)
class TrialSolver(ABC, Generic[P]):
    """What a learner gives the tuner. Every task has a copy."""

    params: P
    target: Target
    grid: Grid
    gives_probabilities: ClassVar[bool] = False  # so that a good ranking is of use, whatever the accuracy

    @abstractmethod
    def path(
        self, kernel: Kernel, fitted: Block, measured: Block, costs: Sequence[float], deadline: float
    ) -> Iterator[Outcome]:
        """One for each C, for as long as they are asked for."""

    def expansion(self, kernel: Kernel, fitted: Block, C: float) -> tuple[Matrix, Array] | None:
        """The centres and the coefficients of one fit, for a learned scaling. None if the fit is constant."""
        raise NotImplementedError

    def tolerance(self, best: Trial, bootstrap: BootstrapScorer) -> float:
        """A simpler setting is taken if its merit is this near the best."""
        return 0.0


@dataclass(frozen=True)
class Tuned(Generic[P]):
    params: P  # with one scale, gamma and C
    scaling: Scaling
    warning: str | None = None  # due if the setting is used

    @property
    def gamma(self) -> float:
        return first_candidate(self.params.gamma)

    @property
    def kernel(self) -> Kernel:
        return self.params.kernel_at(self.gamma)


@dataclass(frozen=True)
class Attempt:
    scaling: Scaling
    gamma: float
    costs: Sequence[float]


class Tuner(Generic[P]):
    def __init__(self, problem: Problem, solver: TrialSolver[P]) -> None:
        self.problem, self.solver, self.params = problem, solver, solver.params
        self.budget = problem.task.budget.share(_TUNING_SHARE)

    def tune(self) -> Tuned[P]:
        """On folds of the tuning sample."""
        params = self.params
        if params.is_settled:
            return self.tuned(params.scale or "none", first_candidate(params.gamma), params.cost)
        if params.scale == "learned":
            scalings = [self.problem.scaling("learned", centred=False)]
        else:
            stats = ColumnStats.of(self.problem.sample)
            names = stats.sensible_scalings() if params.scaling_is_open else [params.scale or "none"]
            scalings = [Scaling.of(name, stats, centred=not params.kernel_class.is_radial) for name in names]
        if folds := sample_folds(self.problem, params, self.solver.grid.fitted_rows):
            with progress.step(f"Tuning {params.method}"):
                return self.tuned_as(self.search(folds, scalings), folds)
        gamma = natural_gamma(scaled(self.problem.sample, scalings[0]), params)
        return self.tuned(scalings[0].name, (*params.given_gammas, gamma)[0], params.cost)

    def tuned(self, scale: str | Scaling, gamma: float, C: float) -> Tuned[P]:
        """A scaling that is given by name is fitted to all the rows."""
        if isinstance(scale, str):
            scale = self.problem.scaling(scale, centred=not self.params.kernel_class.is_radial)
        return Tuned(replace(self.params, scale=scale.name, gamma=gamma, C=C), scale)

    def tuned_as(self, trial: Trial, folds: Folds, scaling: Scaling | None = None) -> Tuned[P]:
        warning = self._no_skill(trial, folds, self.solver.gives_probabilities)
        return replace(self.tuned(scaling or trial.scale, trial.gamma, trial.C), warning=warning)

    def search(self, folds: Folds, scalings: Sequence[Scaling]) -> Trial:
        grid, pick = self.solver.grid, partial(self._simplest_near_best, folds)
        first = [attempt for scaling in scalings for attempt in self.first_attempts(folds, scaling, grid.gammas)]
        trials = self.run(folds, first)
        scaling = next(scaling for scaling in scalings if scaling.name == scaling_to_use(trials))
        trials = [trial for trial in trials if trial.scale == scaling.name]

        def run(gammas: Sequence[float], costs: Sequence[float] = grid.costs) -> list[Trial]:
            return self.run(folds, [self.attempt(folds, scaling, gamma, costs) for gamma in gammas])

        if not self.params.given_gammas:
            if not self.budget.is_spent and self._no_skill(best_of(trials), folds, ranking_will_do=True):
                # A kernel this wide may miss fine detail, and so may its neighbours.
                trials += run([rounded(trials[0].gamma * factor) for factor in (27, 243)])
            trials = climbed(trials, run, (1 / grid.gamma_step, grid.gamma_step), pick, self.budget)
        if grid.last_costs and not self.params.C:
            trials += run([pick(trials).gamma], grid.last_costs)
        return pick(trials)

    def first_attempts(self, folds: Folds, scaling: Scaling, factors: Sequence[float]) -> list[Attempt]:
        """At the given gammas, or at these multiples of the natural one."""
        gammas = self.params.given_gammas
        if not gammas:
            inner = (scaled(folds.rows.take(fold.inner), scaling) for fold in folds.folds)
            natural = rounded(np.median([natural_gamma(rows, self.params) for rows in inner]))
            gammas = tuple(natural * factor for factor in factors)
        return [self.attempt(folds, scaling, gamma, self.solver.grid.costs) for gamma in gammas]

    def attempt(self, folds: Folds, scaling: Scaling, gamma: float, costs: Sequence[float]) -> Attempt:
        """At the given values of C, or at these in the units of the kernel and the weights."""
        kernel, summary = self.params.kernel_at(gamma), self.problem.summary
        unit = float(f"{summary.total_weight / summary.rows:.1g}")
        if not kernel.is_radial:
            unit *= kernel.typical_value(_mean_square(scaled(folds.rows, scaling)))
        return Attempt(scaling, gamma, candidates(self.params.C) or [rounded(cost / unit) for cost in costs])

    def run(self, folds: Folds, attempts: Sequence[Attempt]) -> list[Trial]:
        seconds = self.budget.seconds_left / math.ceil(len(attempts) / self.problem.blocks.cores)
        return self.problem.blocks.spread(attempts).flat_map(partial(_trials, self.solver, folds, seconds)).collect()

    def gradient_sizes(self, folds: Folds, scaling: Scaling, trial: Trial) -> Array:
        """For each of the scaling's columns, the root of the sum over the folds of the mean square of ∂f/∂x."""
        solver, kernel, width = self.solver, self.params.kernel_at(trial.gamma), int(scaling.columns[-1]) + 1
        assert isinstance(kernel, RadialKernel)

        def squares(fold: Fold) -> Array:
            expansion = solver.expansion(kernel, scaled(folds.rows.take(fold.fitted), scaling), trial.C)
            some = fold.inner[:: 1 + len(fold.inner) * len(folds.folds) // _GRADIENT_ROWS]
            Z = scaling.apply(folds.rows.X[some])
            return squared_gradients(kernel, *expansion, Z, width) if expansion else np.zeros(width)

        return np.sqrt(np.sum(list(parallel_map(squares, folds.folds)), axis=0))[scaling.columns]

    def _simplest_near_best(self, folds: Folds, trials: Sequence[Trial]) -> Trial:
        """The smallest C, and then the widest kernel."""
        best = best_of(trials)
        least = best.value - self.solver.tolerance(best, folds.bootstrap)
        return min((trial for trial in trials if trial.value >= least), key=attrgetter("C", "gamma"))

    def _no_skill(self, trial: Trial, folds: Folds, ranking_will_do: bool) -> str | None:
        if trial.scores is None or not self.problem.target.has_classes:
            return None
        return no_skill_warning(trial.scores, folds.bootstrap, ranking_will_do)


def _trials(solver: TrialSolver[P], folds: Folds, seconds: float, attempt: Attempt) -> list[Trial]:
    """Up the values of C, until the merit has stopped rising."""
    params, grid, deadline = solver.params, solver.grid, time.monotonic() + seconds
    kernel, rows = params.kernel_at(attempt.gamma), scaled(folds.rows, attempt.scaling)
    paths = [
        solver.path(kernel, rows.take(fold.fitted), rows.take(fold.measured), attempt.costs, deadline)
        for fold in folds.folds
    ]
    patience = 2 if params.optimize else grid.patience  # a metric that counts is noisier
    trials: list[Trial] = []
    for C in attempt.costs:
        outcomes: list[Outcome] = list(parallel_map(next, paths))
        trials.append(_judged(solver, folds, attempt, C, outcomes))
        before, lately = (best_of(part or trials).value for part in (trials[:-patience], trials[-patience:]))
        has_levelled = len(trials) > patience + 1 and lately <= before + grid.least_gain * abs(before)
        if not params.C and (has_levelled or not all(outcome.is_solved for outcome in outcomes)):
            break
    return trials


def _judged(solver: TrialSolver[P], folds: Folds, attempt: Attempt, C: float, outcomes: list[Outcome]) -> Trial:
    target, metric, bootstrap = solver.target, solver.params.optimize, folds.bootstrap
    scores, auc = ValidationScores.concatenate([outcome.scores for outcome in outcomes]), None
    merit = bootstrap.mean(np.concatenate([outcome.merits for outcome in outcomes]))
    if metric and target.has_classes:  # a little of the smooth measure settles ties
        merit = Estimate(bootstrap.aimed_at(metric, scores).values + merit.values / 100)
    elif metric and target.has_names:
        assert scores.scores is not None
        labels = folds.rows.labels.take(folds.measured)
        predictions = target.predictions(scores.scores, np.ones(len(target.vocabulary)))
        value = target.by_position().evaluation(labels, np.ones(labels.rows), predictions).metrics()[metric] or 0.0
        merit = Estimate((-value if metric in LOWER_IS_BETTER else value) + merit.values / 100)
    elif target.has_classes and bootstrap.can_rank and bootstrap.class_shares.min() < RARE_BELOW:
        auc = bootstrap.estimate("auc", scores)
    return Trial(attempt.scaling.name, attempt.gamma, C, merit, scores, auc)


def best_of(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=attrgetter("value"))


def climbed(
    trials: list[Trial],
    run: Callable[[Sequence[float]], list[Trial]],
    steps: Sequence[float],
    pick: Callable[[Sequence[Trial]], Trial] = best_of,
    budget: Budget = Budget(),  # noqa: B008  (it is frozen)
) -> list[Trial]:
    """`steps` are factors on the best gamma: one down, one up, and any more that a pass can share."""
    for _ in range(_ROUNDS[budget.level]):
        best, tried = pick(trials).gamma, [trial.gamma for trial in trials]
        is_new = [not np.isclose(best * step, tried, 0.05, 0).any() for step in steps]
        if not any(is_new[:2]) or budget.is_spent:
            break
        trials = trials + run([rounded(best * step) for step in np.compress(is_new, steps)])
    return trials


def scaling_to_use(trials: Sequence[Trial], errors: float = 2) -> str:
    """The best scaling, if it beats none by so many standard errors. With a rare class, doing so in AUC will do too."""
    bests = {trial.scale: best_of([other for other in trials if other.scale == trial.scale]) for trial in trials}
    winner = best_of(trials)
    if "none" not in bests or winner.merit.lead_over(bests["none"].merit) > errors:
        return winner.scale
    aucs = {scale: trial.auc for scale, trial in bests.items() if trial.auc is not None}
    ranker = max(aucs, key=lambda scale: aucs[scale].value, default="none")
    return ranker if aucs and aucs[ranker].lead_over(aucs["none"]) > errors else "none"


def scaled(rows: Block, scaling: Scaling) -> Block:
    return rows.with_features(scaling.apply(rows.X))


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _mean_square(rows: Block) -> float:
    return float(np.average(row_norms(rows.X, "l2") ** 2, weights=rows.row_weights)) or 1.0


def natural_gamma(rows: Block, params: ClassifierParams) -> float:
    """Where a search starts: the gamma under which typical kernel arguments are of size 1 or 2."""
    kernel = params.kernel_class
    if issubclass(kernel, RadialKernel):
        return rounded(kernel.natural_gamma(_typical_squared_distance(rows)))
    return rounded(1 / _mean_square(rows))


def _typical_squared_distance(rows: Block) -> float:
    """The mean; or the median, where a few far rows make up most of the mean, as far as precision allows."""
    mean, half = ColumnStats.of(rows).mean_squared_distance, max(len(rows) // 2, 1)
    squares = row_norms(rows.X[:half] - rows.X[-half:], "l2") ** 2
    median = float(np.median(squares[squares > 0])) if squares.any() else mean
    return max(median, mean * len(rows) * 1e-8) if mean > 10 * median else mean


def gamma_by_rule(rule: str, blocks: Partitions[Block], params: LearnerParams) -> float:
    """auto: 1 / features. scale: 1 / (features · the variance of all the values)."""
    if not isinstance(params, ClassifierParams):
        raise InputError(f"--gamma {rule} is an SVM's rule, which does not suit SML. Give a number, or leave it out.")
    if params.scale == "learned":
        raise InputError(f"--gamma {rule} cannot go with --scale learned. Give a number, or leave it out.")
    blocks, summary = training_rows(blocks)
    width = max(summary.width, 1)
    if rule == "auto":
        return 1 / width
    scaling = Scaling.fit(params.scale or "none", blocks, centred=True)

    def unweighted_stats(block: Block) -> ColumnStats:
        return ColumnStats.of(replace(block, X=scaling.apply(block.X), weights=None))

    stats = blocks.map(unweighted_stats).total(ColumnStats.merge)
    overall = stats.mean.sum() / width
    between_columns = ((stats.mean - overall) ** 2).sum() + (width - len(stats.columns)) * overall**2
    spread = float(stats.squares.sum() / stats.weight + between_columns)  # features · variance
    return 1 / spread if spread > 0 else 1.0
