"""Choosing an SVM's scaling, gamma and C on validation rows: one task for each scaling and gamma."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.scaling import Scaling
from kernmill.learner.options import candidates, first_candidate
from kernmill.learner.problem import Problem
from kernmill.learner.trials import (
    Setting,
    Trial,
    best_of,
    doubt_about,
    has_rare_class,
    merit_of,
    scaling_to_use,
    simplest_near_best,
)
from kernmill.learner.validation import (
    FITTED_ROWS,
    Split,
    mean_square,
    natural_gamma,
    scalings_to_try,
    split_sample,
    untried_setting,
)
from kernmill.metrics.estimates import Judge, Verdicts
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

    verdicts: Verdicts
    margins: Array  # y·f in the row's worst pair

    @staticmethod
    def of(pairs: Pairs, decisions: Array, classes: Array) -> Outcome:
        own = np.take_along_axis(decisions, pairs.number[classes], axis=1) * pairs.sign[classes]
        scores = decisions[:, 0] if len(pairs) == 1 else None
        return Outcome(Verdicts(choose_classes(pairs, decisions), scores), own.min(axis=1))

    @staticmethod
    def concatenate(parts: Sequence[Outcome]) -> Outcome:
        margins = np.concatenate([part.margins for part in parts])
        return Outcome(Verdicts.concatenate([part.verdicts for part in parts]), margins)

    def as_trial(self, setting: Setting, judge: Judge, optimize: str | None) -> Trial:
        # A smoothed accuracy: the plain count is too noisy to tell neighbouring settings apart.
        smooth = judge.mean((1 + np.tanh(4 * self.margins)) / 2)
        auc = judge.estimate("auc", self.verdicts) if optimize is None and has_rare_class(judge) else None
        return Trial(setting, merit_of(judge, self.verdicts, optimize, smooth), self.verdicts, auc)


@dataclass(frozen=True)
class _Search:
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
                Outcome.concatenate(outcomes).as_trial(Setting(scale, gamma, C), split.judge, params.optimize)
            )
            past_the_best = len(trials) > 3 and best_of(trials).setting.C < trials[-2].setting.C
            if not params.C and (not solved or past_the_best):
                break
        return trials


def simplest_best(trials: Sequence[Trial], judge: Judge, optimize: str | None) -> Trial:
    """Under the scaling to use, the smallest C within half a standard error of the best, and then the widest kernel."""
    scale = scaling_to_use(trials)
    trials = [trial for trial in trials if trial.setting.scale == scale]
    best = best_of(trials)
    error = math.sqrt(max(best.value * (1 - best.value), 0) / len(judge))
    tolerance = float(best.merit.values[1:].std()) / 4 if optimize else error / 2
    cost = simplest_near_best(trials, tolerance).setting.C
    ties = [trial for trial in trials if cost == trial.setting.C and trial.value >= best.value - tolerance]
    return min(ties, key=lambda trial: trial.setting.gamma)


@dataclass(frozen=True)
class Tuned:
    setting: Setting
    doubt: str | None = None  # a warning that is due if the setting is used


def tune(problem: Problem, params: SvmParams, deadline: float) -> Tuned:
    if params.is_settled:
        return Tuned(Setting(params.scale or "none", first_candidate(params.gamma), params.cost))
    fitted_rows = min(params.subsample_rows, FITTED_ROWS) if params.method == "kmdr" else FITTED_ROWS
    split = split_sample(problem, params, fitted_rows)
    if not split.folds:
        return Tuned(untried_setting(problem, params))
    best = best_trial(problem, split, params, deadline)
    return Tuned(best.setting, doubt_about(best, split.judge))


def best_trial(problem: Problem, split: Split, params: SvmParams, deadline: float) -> Trial:
    """Three gammas under each scaling, then steps from the best. It spends about half of the time left, at most."""
    deadline = (time.monotonic() + deadline) / 2
    scalings, engine = scalings_to_try(problem, params), problem.blocks

    def first_gammas(name: str) -> Sequence[float]:
        if params.given_gammas:
            return params.given_gammas
        natural = natural_gamma(problem.sample.with_features(scalings[name].apply(problem.sample.X)), params)
        return [natural * factor for factor in (0.25, 1, 4)]

    pending = [(name, gamma) for name in scalings for gamma in first_gammas(name)]
    trials: list[Trial] = []
    for _ in range(1 if params.given_gammas else 4):
        trials += _run_tasks(engine, _Search(params, split, scalings, 0), pending, deadline)
        best = simplest_best(trials, split.judge, params.optimize)
        tried = {(trial.setting.scale, trial.setting.gamma) for trial in trials}
        around = [(best.setting.scale, best.setting.gamma * step) for step in (0.5, 2)]
        pending = [step for step in around if step not in tried]
        if not pending or time.monotonic() > deadline:
            break
    return best


def _run_tasks(
    engine: Partitions[Block], search: _Search, pending: list[tuple[str, float]], deadline: float
) -> list[Trial]:
    waves = math.ceil(len(pending) / engine.cores)
    search = replace(search, seconds=(deadline - time.monotonic()) / waves)
    return engine.spread(pending).flat_map(search.run).collect("Choosing C and gamma")
