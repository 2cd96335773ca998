"""Choosing an SVM's scaling, gamma and C on validation rows: one task for each scaling and gamma."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.scaling import Scaling
from kernmill.learner.effort import Budget
from kernmill.learner.gamma_search import GammaSearch, Pending
from kernmill.learner.options import candidates, first_candidate
from kernmill.learner.problem import Problem
from kernmill.learner.trials import (
    Setting,
    Trial,
    Tuned,
    best_of,
    has_rare_class,
    merit_of,
    no_skill_warning,
    simplest_near_best,
)
from kernmill.learner.validation import (
    FITTED_ROWS,
    Split,
    first_gammas,
    mean_square,
    scalings_to_try,
    split_sample,
    untried_setting,
)
from kernmill.metrics.estimates import BootstrapScorer, ValidationScores
from kernmill.svm.examples import Examples
from kernmill.svm.options import SvmParams
from kernmill.svm.pairs import Pairs
from kernmill.svm.pool import Pool
from kernmill.svm.voting import choose_classes

COSTS = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
TOL, STEPS_PER_ROW = 0.02, 50


@dataclass(frozen=True)
class Outcome:
    """How an SVM did on each of some rows."""

    validation_scores: ValidationScores
    margins: Array  # y·f in the row's worst pair

    @staticmethod
    def of(pairs: Pairs, decisions: Array, classes: Array) -> Outcome:
        own = np.take_along_axis(decisions, pairs.number[classes], axis=1) * pairs.sign[classes]
        scores = decisions[:, 0] if len(pairs) == 1 else None
        return Outcome(ValidationScores(choose_classes(pairs, decisions), scores), own.min(axis=1))

    @staticmethod
    def concatenate(parts: Sequence[Outcome]) -> Outcome:
        margins = np.concatenate([part.margins for part in parts])
        return Outcome(ValidationScores.concatenate([part.validation_scores for part in parts]), margins)

    def as_trial(self, setting: Setting, bootstrap: BootstrapScorer, optimize: str | None) -> Trial:
        # A smoothed accuracy: the plain count is too noisy to tell neighbouring settings apart.
        smooth = bootstrap.mean((1 + np.tanh(4 * self.margins)) / 2)
        auc = (
            bootstrap.estimate("auc", self.validation_scores)
            if optimize is None and has_rare_class(bootstrap)
            else None
        )
        return Trial(
            setting, merit_of(bootstrap, self.validation_scores, optimize, smooth), self.validation_scores, auc
        )


@dataclass(frozen=True)
class _Trials:
    """What every task shares."""

    params: SvmParams
    split: Split
    scalings: dict[str, Scaling]
    seconds: float

    def run(self, scale_and_gamma: tuple[str, float]) -> list[Trial]:
        """Up the values of C, warm, until the merit has stopped rising."""
        (scale, gamma), params, split = scale_and_gamma, self.params, self.split
        deadline = time.monotonic() + self.seconds
        rows = split.rows.with_features(self.scalings[scale].apply(split.rows.X))
        kernel, examples = params.kernel_at(gamma), Examples.by_number(rows)
        costs = candidates(params.C) or [cost / kernel.typical_value(mean_square(rows)) for cost in COSTS]
        pools = [
            (Pool(kernel, examples.take(fold.fitted), costs[0]), examples.take(fold.measured)) for fold in split.folds
        ]
        trials: list[Trial] = []
        for C in costs:
            outcomes, solved = list[Outcome](), True
            for pool, measured in pools:
                pool.raise_cost(C)
                solved &= pool.solve(TOL, deadline, STEPS_PER_ROW)
                rule = pool.rule()
                for piece in measured.pieces(rule.batch_rows):
                    outcomes.append(Outcome.of(rule.pairs, rule.decisions(piece.X), piece.classes))
            trials.append(
                Outcome.concatenate(outcomes).as_trial(Setting(scale, gamma, C), split.bootstrap, params.optimize)
            )
            past_the_best = len(trials) > 3 and best_of(trials).setting.C < trials[-2].setting.C
            if not params.C and (not solved or past_the_best):
                break
        return trials


def simplest_best(trials: Sequence[Trial], bootstrap: BootstrapScorer, optimize: str | None) -> Trial:
    """The smallest C within half a standard error of the best, and then the widest kernel."""
    best = best_of(trials)
    error = math.sqrt(max(best.value * (1 - best.value), 0) / len(bootstrap))
    tolerance = float(best.merit.values[1:].std()) / 4 if optimize else error / 2
    cost = simplest_near_best(trials, tolerance).setting.C
    ties = [trial for trial in trials if cost == trial.setting.C and trial.value >= best.value - tolerance]
    return min(ties, key=lambda trial: trial.setting.gamma)


def tune(problem: Problem, params: SvmParams, budget: Budget) -> Tuned:
    if params.is_settled:
        return Tuned(Setting(params.scale or "none", first_candidate(params.gamma), params.cost))
    fitted_rows = min(params.subsample_rows, FITTED_ROWS) if params.method == "kmdr" else FITTED_ROWS
    split, scalings = split_sample(problem, params, fitted_rows), scalings_to_try(problem, params)
    if not split.folds:
        return Tuned(untried_setting(problem, params))

    def run(pending: Pending) -> list[Trial]:
        waves = math.ceil(len(pending) / problem.blocks.cores)
        trials = _Trials(params, split, scalings, budget.seconds_left / waves)
        return problem.blocks.spread(pending).flat_map(trials.run).collect("Tuning the SVM")

    pick = partial(simplest_best, bootstrap=split.bootstrap, optimize=params.optimize)
    first = first_gammas(problem.sample, scalings, params, (0.25, 1, 4))
    best = pick(GammaSearch(run, (1 / 2, 2), split.bootstrap, pick).trials(first, bool(params.given_gammas), budget))
    return Tuned(best.setting, no_skill_warning(best.validation_scores, split.bootstrap))
