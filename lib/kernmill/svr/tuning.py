"""Choosing the scaling, gamma and C of an ε-SVR on validation rows: one task for each scaling and gamma."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernmill.data.scaling import Scaling
from kernmill.learner.effort import Budget
from kernmill.learner.gamma_search import GammaSearch, Pending
from kernmill.learner.options import candidates, first_candidate
from kernmill.learner.problem import Problem
from kernmill.learner.trials import Setting, Trial, Tuned, best_of, simplest_near_best
from kernmill.learner.validation import Split, first_gammas, mean_square, scalings_to_try, split_sample, untried_setting
from kernmill.svm.examples import Examples
from kernmill.svm.options import SvmParams
from kernmill.svm.pool import Pool
from kernmill.svm.tuning import COSTS, STEPS_PER_ROW, TOL
from kernmill.svr.sides import both_sides

_FITTED_ROWS = 3000
_TIE = 0.01  # of the least error


@dataclass(frozen=True)
class _Trials:
    """What every task shares. The label is standardised, and `unit` is its deviation."""

    params: SvmParams
    epsilon: float
    unit: float
    split: Split
    scalings: dict[str, Scaling]
    seconds: float

    def run(self, scale_and_gamma: tuple[str, float]) -> list[Trial]:
        """Up the values of C, warm, until the error has stopped falling."""
        (scale, gamma), params, split, unit = scale_and_gamma, self.params, self.split, self.unit
        deadline = time.monotonic() + self.seconds
        rows = split.rows.with_features(self.scalings[scale].apply(split.rows.X))
        kernel, truth = params.kernel_at(gamma), split.target.truth(rows.labels)[:, 0]
        usual = [float(f"{cost * unit / kernel.typical_value(mean_square(rows)):.3g}") for cost in COSTS]
        costs = candidates(params.C) or usual
        sides = [both_sides(rows.take(fold.fitted), truth[fold.fitted], self.epsilon / unit) for fold in split.folds]
        pools = [Pool(kernel, Examples.by_number(own), costs[0] / unit, TOL) for own in sides]
        trials: list[Trial] = []
        for C in costs:
            predicted, solved = [], True
            for pool, fold in zip(pools, split.folds, strict=True):
                pool.raise_cost(C / unit)
                solved &= pool.solve(TOL, deadline, STEPS_PER_ROW)
                predicted.append(pool.rule().decisions(rows.X[fold.measured])[:, 0])
            errors = np.abs(truth[split.measured] - np.concatenate(predicted))
            trials.append(Trial(Setting(scale, gamma, C), split.bootstrap.mean(-(errors**params.error_power))))
            if not params.C and (not solved or _simplest_best(trials) is not trials[-1]):
                break
        return trials


def _simplest_best(trials: Sequence[Trial]) -> Trial:
    return simplest_near_best(trials, _TIE * abs(best_of(trials).value))


def tune(problem: Problem, params: SvmParams, epsilon: float, unit: float, budget: Budget) -> Tuned:
    if params.is_settled:
        return Tuned(Setting(params.scale or "none", first_candidate(params.gamma), params.cost))
    split, scalings = split_sample(problem, params, _FITTED_ROWS), scalings_to_try(problem, params)
    if not split.folds:
        return Tuned(untried_setting(problem, params))

    def run(pending: Pending) -> list[Trial]:
        waves = math.ceil(len(pending) / problem.blocks.cores)
        trials = _Trials(params, epsilon, unit, split, scalings, budget.seconds_left / waves)
        return problem.blocks.spread(pending).flat_map(trials.run).collect("Tuning the SVM")

    first = first_gammas(problem.sample, scalings, params, (0.25, 1, 4))
    search = GammaSearch(run, (1 / 2, 2), pick=_simplest_best)
    return Tuned(_simplest_best(search.trials(first, bool(params.given_gammas), budget)).setting)
