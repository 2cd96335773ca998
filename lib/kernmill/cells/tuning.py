"""Tuning on trial cells, where a scaling also shapes the folds, and where column weights can be learned."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Generic

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import positions_in
from kernmill.core.errors import warn
from kernmill.core.threads import parallel_map
from kernmill.data.scaling import Scaling
from kernmill.kernels.radial import MOST_COLUMNS, relative_weights
from kernmill.learner.folds import Fold, Folds, has_trial_cells, trial_cells
from kernmill.learner.problem import Problem
from kernmill.learner.tuner import Attempt, Grid, P, Trial, Tuned, Tuner, best_of, scaled, scaling_to_use
from kernmill.metrics.estimates import BootstrapScorer
from kernmill.svm.examples import content_keys
from kernmill.svm.trials import SvmTrials, rough_rule

# The largest gamma is for detail within a cell, which small steps from the natural one would not find.
_GRID = Grid(gammas=(0.5, 1, 8), gamma_step=2, costs=(3, 30), last_costs=(0.3, 1, 10, 100))
_LEARNING_ROUNDS = 4
_NUMBERS_BESIDE_FLAGS = 1 / 6  # the deviation at which cells part by the flags first


class _CellTrials(SvmTrials[P]):
    def tolerance(self, best: Trial, bootstrap: BootstrapScorer) -> float:
        """Trial cells have the real density, so a small lead is likelier to last."""
        return super().tolerance(best, bootstrap) / 4


@dataclass(frozen=True)
class _Tried:
    scaling: Scaling
    cells: Folds
    trial: Trial


class CellTuner(Tuner[P], Generic[P]):
    """Cells make use of near neighbours, so they are tuned on random rows unless runs are asked for.

    All but `tune` need a problem that has trial cells.
    """

    def __init__(self, problem: Problem, params: P, cell_size: int) -> None:
        super().__init__(problem, _CellTrials(params, problem.target, _GRID))
        self._cell_size = cell_size

    def tune(self) -> Tuned[P]:
        if self.params.is_settled or not has_trial_cells(self.problem):
            return super().tune()
        scalings = self._scalings()
        with progress.step("Tuning on trial cells"):
            if self.params.scaling_is_open:
                tried = self._best_plain_scaling(scalings)
                tried = self._learn(tried) if self._can_learn else tried
                scaling, cells = tried.scaling, tried.cells
            else:
                scaling, cells = scalings[0], self._cells(scalings[0])
            return self.tuned_as(self.search(cells, [scaling]), cells, scaling)

    def denser_than(self, current: Tuned[P]) -> Tuned[P] | None:
        """Under the same scaling, a gamma and C that are clearly better on trial cells, if a quick look finds one."""
        scaling, cells = current.scaling, self._cells(current.scaling)
        before = self._trial_of(current, cells)
        if self._quick_trial(scaling, cells, _GRID.gammas[1:]).merit.lead_over(before.merit) <= 1:
            return None
        best = self.search(cells, [scaling])
        return self.tuned(scaling, best.gamma, best.C) if best.merit.clearly_beats(before.merit) else None

    def costs_of(self, tuned: Tuned[P]) -> tuple[float, float]:
        """The share of the rows that are support vectors, and the seconds that a cell takes."""
        cells = self._cells(tuned.scaling)

        def measure(fold: Fold) -> tuple[float, float]:
            started = time.monotonic()
            fitted, inner = (scaled(cells.rows.take(rows), tuned.scaling) for rows in (fold.fitted, fold.inner))
            rule, keys = rough_rule(tuned.kernel, fitted, tuned.params.cost), content_keys(inner.X, inner.labels.codes)
            support = np.count_nonzero(positions_in(np.unique(keys), rule.support.keys) >= 0) if rule else 0
            return support / len(inner), time.monotonic() - started

        shares, seconds = np.array(list(parallel_map(measure, cells.folds))).T
        return float(np.average(shares, weights=[fold.share for fold in cells.folds])), float(seconds.mean())

    def compare_validations(self, tuned: Tuned[P]) -> None:
        """Warns if the setting does much worse on runs than on random rows."""
        problem, accuracies = self.problem, []
        is_open = self.params.validation == "auto" and problem.task.splitter.is_random and problem.validation is None
        if self.params.is_settled or not (is_open and problem.is_large) or problem.task.budget.is_spent:
            return
        for in_runs in (False, True):
            cells = trial_cells(problem, self.params, tuned.scaling, self._cell_size, "comparison", in_runs)
            scores = self._trial_of(tuned, cells).scores
            assert scores is not None
            accuracies.append(cells.bootstrap.estimate("accuracy", scores))
        on_random, on_runs = accuracies
        error = np.hypot(on_random.values[1:].std(), on_runs.values[1:].std())  # they come from different rows
        if on_random.value - on_runs.value > max(2.5 * error, 0.05):
            warn(
                f"neighbouring rows of this data are alike: validation accuracy is {on_random.value:.1%} on random "
                f"rows, and {on_runs.value:.1%} on long runs of consecutive rows. Expect the lower figure on a new "
                "place, period or user. --time-col, --group-col or --validation runs tunes for that, and "
                "--validation random ends this warning."
            )

    def learned_scaling(self) -> Scaling:
        """For `--scale learned`, whose parameters here are the defaults."""
        scalings = [scaling for scaling in self._scalings() if scaling.name != "sqrt-idf"]
        return self._learn(self._best_plain_scaling(scalings)).scaling.over(self.problem.stats.columns)

    def _cells(self, scaling: Scaling) -> Folds:
        return trial_cells(self.problem, self.params, scaling, self._cell_size)

    def _trial_of(self, tuned: Tuned[P], cells: Folds) -> Trial:
        return self.run(cells, [Attempt(tuned.scaling, tuned.gamma, [tuned.params.cost])])[0]

    def _quick_trial(self, scaling: Scaling, cells: Folds, factors: tuple[float, ...] = (1,)) -> Trial:
        return best_of(self.run(cells, self.first_attempts(cells, scaling, factors)))

    def _tried(self, scaling: Scaling) -> _Tried:
        """On cells of its own, around the same anchors."""
        cells = self._cells(scaling)
        return _Tried(scaling, cells, self._quick_trial(scaling, cells))

    def _scalings(self) -> list[Scaling]:
        problem, centred = self.problem, not self.params.kernel_class.is_radial
        if not self.params.scaling_is_open:
            return [problem.scaling(self.params.scale or "none", centred)]
        stats = problem.stats
        scalings = [problem.scaling(name, centred) for name in stats.sensible_scalings()]
        if self._can_learn and stats.is_flag.any() and not stats.is_flag.all():
            standard = problem.scaling("standard", centred)
            as_flags = 1 / (stats.largest * standard.factors)
            scalings.append(standard.reweighted(np.where(stats.is_flag, as_flags, _NUMBERS_BESIDE_FLAGS)))
        return scalings

    @property
    def _can_learn(self) -> bool:
        stats = self.problem.stats
        return self.params.kernel_class.is_radial and stats.is_dense and stats.columns[-1] < MOST_COLUMNS

    def _best_plain_scaling(self, scalings: list[Scaling]) -> _Tried:
        tried = self._tried(scalings[0])
        trials = [tried.trial]
        for scaling in scalings[1:]:  # the driver keeps the cells of the best so far, and no others
            if self.budget.is_spent:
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
        stats, current = self.problem.stats, start
        numbers = ~stats.is_flag
        for _ in range(_LEARNING_ROUNDS if numbers.sum() > 1 else 0):
            scaling, weights = current.scaling.over(stats.columns), np.ones(len(numbers))
            weights[numbers] = relative_weights(self.gradient_sizes(current.cells, scaling, current.trial)[numbers])
            learned = scaling.reweighted(weights)
            # On the same cells a small gain shows. They suit the old scaling, so once learning has paid, a tie will do.
            gain = self._quick_trial(learned, current.cells).merit.lead_over(current.trial.merit)
            if gain <= (1 if current is start else 0) or self.budget.is_spent:
                break
            tried = self._tried(learned)
            if current.trial.merit.clearly_beats(tried.trial.merit):  # it dropped a column that parted the old cells
                break
            current = tried
        return current
