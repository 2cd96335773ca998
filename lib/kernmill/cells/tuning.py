"""Choosing a scaling, gamma and C on trial cells, and learning column weights there."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from kernmill.cells.neighbourhoods import gather, held_out_sides
from kernmill.cells.trials import Attempt, TrialCells
from kernmill.core import progress
from kernmill.core.errors import warn
from kernmill.data.scaling import Scaling
from kernmill.kernels.gradients import MOST_COLUMNS, relative_weights
from kernmill.learner.gamma_search import GammaSearch, Pending
from kernmill.learner.options import ClassifierParams, candidates, first_candidate
from kernmill.learner.problem import Problem
from kernmill.learner.trainer import TUNING_SHARE
from kernmill.learner.trials import Setting, Trial, Tuned, best_of, no_skill_warning, scaling_to_use, simplest_near_best
from kernmill.learner.validation import untried_setting
from kernmill.metrics.estimates import Estimate

_QUICK_COSTS = (3.0, 30.0)  # enough to compare scalings and gammas
_OTHER_COSTS = (0.3, 1.0, 10.0, 100.0)
_FINE_DETAIL = 8  # times the natural gamma: detail within a cell, which small steps from there would not find
_LEARNING_ROUNDS = 4
_NUMBERS_BESIDE_FLAGS = 1 / 6  # the deviation at which cells part by the flags first


@dataclass(frozen=True)
class Choice(Tuned):
    """Its scaling may be one that was learned on the way."""

    scaling: Scaling = field(kw_only=True)

    @staticmethod
    def of(problem: Problem, params: ClassifierParams, setting: Setting) -> Choice:
        return Choice(setting, scaling=problem.scaling(setting.scale, centred=not params.kernel_class.is_radial))


@dataclass(frozen=True)
class _Tried:
    scaling: Scaling
    cells: TrialCells
    trial: Trial


class NoTrialCells(Exception):
    """The data is too small to hold rows out."""


def warn_of_gap(on_random: Estimate, on_runs: Estimate) -> None:
    """The two accuracies come from different rows, so their errors add up."""
    error = np.hypot(on_random.values[1:].std(), on_runs.values[1:].std())
    if on_random.value - on_runs.value > max(2.5 * error, 0.05):
        warn(
            f"neighbouring rows of this data are alike: validation accuracy is {on_random.value:.1%} on random rows, "
            f"and {on_runs.value:.1%} on long runs of consecutive rows. Expect the lower figure on a new place, period "
            "or user. --time-col, --group-col or --validation runs tunes for that, and "
            "--validation random ends this warning."
        )


class Tuner:
    """Cells make use of near neighbours, so they are tuned on random rows unless runs are asked for."""

    def __init__(self, problem: Problem, params: ClassifierParams, cell_size: int) -> None:
        self._problem, self._params, self._cell_size = problem, params, cell_size
        self._budget = problem.task.budget.share(TUNING_SHARE)

    def trial_cells(self, scaling: Scaling, purpose: str = "tuning", in_runs: bool = False) -> TrialCells:
        """Another purpose draws other anchors."""
        cells = gather(self._problem, scaling, self._cell_size, held_out_sides(self._problem, in_runs), purpose)
        if cells is None:
            raise NoTrialCells
        return TrialCells(self._problem, self._params, cells)

    def choose(self) -> Choice:
        params, scalings = self._params, self._scalings()
        scaling = scalings[0]
        if params.is_settled:
            return Choice(Setting(scaling.name, first_candidate(params.gamma), params.cost), scaling=scaling)
        try:
            with progress.step("Tuning on trial cells"):
                if params.scaling_is_open:
                    tried = self._best_plain_scaling(scalings)
                    tried = self._learn(tried) if self._can_learn else tried
                    scaling, cells = tried.scaling, tried.cells
                else:
                    cells = self.trial_cells(scaling)
                best = self.best_trial(scaling, cells)
                return Choice(best.setting, no_skill_warning(best.validation_scores, cells.bootstrap), scaling=scaling)
        except NoTrialCells:
            return Choice.of(self._problem, params, untried_setting(self._problem, params))

    def gains_from_density(self, current: Choice) -> Choice | None:
        """Under the same scaling, a gamma and C that are clearly better on trial cells, if a quick look finds one."""
        cells = self.trial_cells(current.scaling)
        (before,) = cells.run([Attempt(current.scaling, current.setting.gamma, [current.setting.C])])
        natural = cells.natural_gamma(current.scaling)
        gammas = self._params.given_gammas or (natural, _FINE_DETAIL * natural)
        quick = cells.run([self._attempt(current.scaling, cells, _QUICK_COSTS, gamma) for gamma in gammas])
        if best_of(quick).merit.lead_over(before.merit) <= 1:
            return None
        best = self.best_trial(current.scaling, cells)
        return Choice(best.setting, scaling=current.scaling) if best.merit.clearly_beats(before.merit) else None

    def compare_validations(self, choice: Choice) -> None:
        """Warns if the choice does much worse on runs than on random rows."""
        problem, accuracies = self._problem, []
        is_open = self._params.validation == "auto" and problem.task.splitter.is_random and problem.validation is None
        if not (is_open and problem.is_large) or problem.task.budget.is_spent:
            return
        for in_runs in (False, True):
            cells = self.trial_cells(choice.scaling, "comparison", in_runs)
            (trial,) = cells.run([Attempt(choice.scaling, choice.setting.gamma, [choice.setting.C])])
            assert trial.validation_scores is not None
            accuracies.append(cells.bootstrap.estimate("accuracy", trial.validation_scores))
        warn_of_gap(*accuracies)

    def learned_scaling(self) -> Scaling:
        """For `--scale learned`, whose parameters here are the defaults."""
        scalings = [scaling for scaling in self._scalings() if scaling.name != "sqrt-idf"]
        return self._learn(self._best_plain_scaling(scalings)).scaling.over(self._problem.stats.columns)

    def _scalings(self) -> list[Scaling]:
        problem, params = self._problem, self._params
        centred = not params.kernel_class.is_radial
        if not params.scaling_is_open:
            return [problem.scaling(params.scale or "none", centred)]
        stats = problem.stats
        scalings = [problem.scaling(name, centred) for name in stats.sensible_scalings()]
        if self._can_learn and stats.is_flag.any() and not stats.is_flag.all():
            standard = problem.scaling("standard", centred)
            as_flags = 1 / (stats.largest * standard.factors)
            scalings.append(standard.reweighted(np.where(stats.is_flag, as_flags, _NUMBERS_BESIDE_FLAGS)))
        return scalings

    @property
    def _can_learn(self) -> bool:
        stats = self._problem.stats
        return self._params.kernel_class.is_radial and stats.is_dense and stats.columns[-1] < MOST_COLUMNS

    def _attempt(
        self, scaling: Scaling, cells: TrialCells, costs: tuple[float, ...], gamma: float | None = None
    ) -> Attempt:
        gamma = gamma or (self._params.given_gammas or [cells.natural_gamma(scaling)])[0]
        unit = cells.unit_cost(scaling, gamma)
        return Attempt(scaling, gamma, candidates(self._params.C) or [cost * unit for cost in costs])

    def _quick_trial(self, scaling: Scaling, cells: TrialCells) -> Trial:
        return best_of(cells.run([self._attempt(scaling, cells, _QUICK_COSTS)]))

    def _tried(self, scaling: Scaling) -> _Tried:
        """A scaling also shapes the cells, so it must be tried on its own. The anchors stay the same."""
        cells = self.trial_cells(scaling)
        return _Tried(scaling, cells, self._quick_trial(scaling, cells))

    def _best_plain_scaling(self, scalings: list[Scaling]) -> _Tried:
        tried = self._tried(scalings[0])
        trials = [tried.trial]
        for scaling in scalings[1:]:  # the driver keeps the cells of the best so far, and no others
            if self._budget.is_spent:
                break
            other = self._tried(scaling)
            trials.append(other.trial)
            if scaling_to_use(trials, errors=1) == scaling.name:
                tried = other
        return tried

    def _learn(self, start: _Tried) -> _Tried:
        """Multiply each column by the size of the cells' gradients along it, for as long as that validates better.

        Flags keep their factors: within a cell they seldom vary, so their gradients say nothing.
        """
        stats, current = self._problem.stats, start
        numbers = ~stats.is_flag
        for _ in range(_LEARNING_ROUNDS if numbers.sum() > 1 else 0):
            scaling, weights = current.scaling.over(stats.columns), np.ones(len(numbers))
            weights[numbers] = relative_weights(current.cells.gradient_sizes(scaling, current.trial.setting)[numbers])
            learned = scaling.reweighted(weights)
            # On the same cells a small gain shows. They suit the old scaling, so once learning has paid, a tie will do.
            gain = self._quick_trial(learned, current.cells).merit.lead_over(current.trial.merit)
            if gain <= (1 if current is start else 0) or self._budget.is_spent:
                break
            tried = self._tried(learned)
            if current.trial.merit.clearly_beats(tried.trial.merit):  # it dropped a column that parted the old cells
                break
            current = tried
        return current

    def best_trial(self, scaling: Scaling, cells: TrialCells) -> Trial:
        """From the natural gamma, in steps of 2 towards the best; then every C there."""
        natural = cells.natural_gamma(scaling)
        given = self._params.given_gammas

        def run(pending: Pending) -> list[Trial]:
            return cells.run([self._attempt(scaling, cells, _QUICK_COSTS, gamma) for _, gamma in pending])

        first = {scaling.name: given or (natural / 2, natural, _FINE_DETAIL * natural)}
        trials = GammaSearch(run, (1 / 2, 2)).trials(first, bool(given), self._budget)
        if not self._params.C:
            trials += cells.run([self._attempt(scaling, cells, _OTHER_COSTS, best_of(trials).setting.gamma)])
        best_merit = best_of(trials).value
        return simplest_near_best(trials, np.sqrt(max(best_merit * (1 - best_merit), 0) / len(cells.bootstrap)) / 8)
