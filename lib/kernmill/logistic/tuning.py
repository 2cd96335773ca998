"""Choosing the scaling, gamma and C of `logistic` by log loss on validation rows, with few centres."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.hashing import lottery
from kernmill.data.blocks import Block
from kernmill.data.matrix import content_hashes, to_csr, used_columns
from kernmill.data.scaling import Scaling
from kernmill.kernels.base import Kernel
from kernmill.learner.effort import Budget
from kernmill.learner.gamma_search import GammaSearch, Pending
from kernmill.learner.options import candidates, first_candidate
from kernmill.learner.problem import Problem
from kernmill.learner.sampling import quotas
from kernmill.learner.trials import Setting, Trial, Tuned, best_of, merit_of, no_skill_warning
from kernmill.learner.validation import (
    Split,
    first_gammas,
    mean_square,
    natural_gamma,
    scalings_to_try,
    split_sample,
    untried_setting,
)
from kernmill.logistic.options import LogisticParams
from kernmill.metrics.estimates import Estimate, ValidationScores
from kernmill.metrics.names import LOWER_IS_BETTER
from kernmill.stages.losses import Logistic, Softmax
from kernmill.stages.nystroem import Basis, Columns, Limits, Nystroem, Objective, Sample, fit_sample
from kernmill.stages.rows import Rows
from kernmill.targets.base import Target

TRIAL_CENTRES = 400
_COSTS = tuple(5.0**power for power in range(-1, 8))
_FIRST_GAMMA = 0.25  # times the natural one: a smooth loss likes a wider kernel than the hinge does


def draw_centres(rows: Block, count: int, target: Target, seed: int) -> Block:
    """Distinct rows of the sample. A rare class gets more than its share, since the boundary lies around it."""
    distinct = np.unique(content_hashes(rows.X), return_index=True)[1]
    shuffled = distinct[np.argsort(lottery(rows.rows[distinct], seed, "centres"))]
    classes = target.strata(rows.labels)[shuffled]
    shares = quotas(np.bincount(classes), count, rare_rows=count)
    chosen = np.concatenate([shuffled[classes == code][:share] for code, share in enumerate(shares)])
    return rows.take(np.sort(shuffled[np.isin(shuffled, chosen)][:count]))  # with too many classes, some get none


def nystroem_basis(kernel: Kernel, rows: Block, count: int, target: Target, seed: int) -> Basis:
    return Nystroem(kernel, Rows.as_given(draw_centres(rows, count, target, seed), target))


def trial_basis(kernel: Kernel, rows: Block, target: Target, params: LogisticParams) -> Basis:
    if kernel.is_linear:
        return Columns(kernel, used_columns(to_csr(rows.X))[0])
    return nystroem_basis(kernel, rows, min(params.centre_count, TRIAL_CENTRES), target, params.seed)


def sample_of(rows: Block, basis: Basis, target: Target, C: float = 1.0) -> Sample:
    loss = Softmax if target.one_label_a_row and target.outputs > 1 else Logistic
    return Sample.of(Objective(basis, loss(least_curvature=1e-6), C=C), Rows.as_given(rows, target))


def sample_limits(target: Target) -> Limits:
    return Limits(sample_tol=1e-3, sample_rounds=25, steps_per_round=12 * min(target.outputs, 3))


@dataclass(frozen=True)
class Trials:
    """What every task shares."""

    params: LogisticParams
    target: Target
    split: Split
    scalings: dict[str, Scaling]

    def run(self, scale_and_gamma: tuple[str, float]) -> list[Trial]:
        """Up the values of C, warm, until the merit has stopped rising."""
        (scale, gamma), params, split = scale_and_gamma, self.params, self.split
        rows = split.rows.with_features(self.scalings[scale].apply(split.rows.X))
        kernel = params.kernel_at(gamma)
        # The centres' labels are not used, so one basis serves every fold.
        basis = trial_basis(kernel, rows.take(split.folds[0].fitted), self.target, params)
        whole = sample_of(rows, basis, self.target)
        fitted = [whole.take(fold.fitted) for fold in split.folds]
        measured = [whole.take(fold.measured) for fold in split.folds]
        unit = kernel.typical_value(mean_square(rows)) * rows.row_weights.mean()
        parameters, limits = [sample.constant_parameters() for sample in fitted], sample_limits(self.target)
        trials: list[Trial] = []
        for C in candidates(params.C) or [float(f"{cost / unit:.3g}") for cost in _COSTS]:
            parameters = [
                fit_sample(own.with_cost(C), limits, start)[0].parameters
                for own, start in zip(fitted, parameters, strict=True)
            ]
            logits = np.concatenate(list(map(Sample.sums, measured, parameters)))
            trials.append(self._judged(Setting(scale, gamma, C), logits, whole.truth[split.measured]))
            if not params.C and self._has_levelled(trials):
                break
        return trials

    def _has_levelled(self, trials: list[Trial]) -> bool:
        patience = 2 if self.params.optimize else 1  # a metric that counts is noisier
        if len(trials) <= max(patience, 2):
            return False
        before = best_of(trials[:-patience]).value
        return best_of(trials[-patience:]).value < before + 1e-3 * abs(before)

    def _judged(self, setting: Setting, logits: Array, truth: Array) -> Trial:
        losses, optimize = self.target.losses(logits, truth), self.params.optimize
        predictions = self.target.predictions(logits, np.ones(len(self.target.vocabulary)))
        if self.target.one_label_a_row:
            validation_scores = ValidationScores(
                predictions.chosen, predictions.scores if self.target.outputs == 1 else None
            )
            bootstrap = self.split.bootstrap
            return Trial(
                setting, merit_of(bootstrap, validation_scores, optimize, bootstrap.mean(-losses)), validation_scores
            )
        smooth = self.split.bootstrap.mean(-losses / len(self.target.vocabulary))
        if optimize is None:
            return Trial(setting, smooth)
        labels = self.split.rows.labels.take(self.split.measured)
        value = (
            self.target.by_position().evaluation(labels, np.ones(labels.rows), predictions).metrics()[optimize] or 0.0
        )
        return Trial(setting, Estimate(smooth.values / 100 + (-value if optimize in LOWER_IS_BETTER else value)))


def first_gamma(rows: Block, params: LogisticParams) -> float:
    return natural_gamma(rows, params) * _FIRST_GAMMA


def tune(problem: Problem, params: LogisticParams, budget: Budget) -> Tuned:
    if params.is_settled:
        return Tuned(Setting(params.scale or "none", first_candidate(params.gamma), params.cost))
    split, scalings = split_sample(problem, params), scalings_to_try(problem, params)
    if not split.folds:
        return Tuned(untried_setting(problem, params))
    trials = Trials(params, problem.target, split, scalings)

    def run(pending: Pending) -> list[Trial]:
        return problem.blocks.spread(pending).flat_map(trials.run).collect()

    bootstrap = split.bootstrap if problem.target.one_label_a_row else None
    first = first_gammas(split.rows, scalings, params, [_FIRST_GAMMA])
    with progress.step("Tuning logistic regression"):
        best = best_of(GammaSearch(run, (1 / 3, 3), bootstrap).trials(first, bool(params.given_gammas), budget))
    return Tuned(
        best.setting, no_skill_warning(best.validation_scores, bootstrap, ranking_will_do=True) if bootstrap else None
    )
