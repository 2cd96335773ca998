"""Settings that were tried on validation rows, and which of them to take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from kernmill.metrics.estimates import BootstrapScorer, Estimate, ValidationScores

JUDGED_FROM = 100  # held-out rows, which can tell a model from a constant
RARE_BELOW = 0.05


@dataclass(frozen=True)
class Setting:
    scale: str
    gamma: float
    C: float

    def __str__(self) -> str:
        return f"gamma {self.gamma:g} and C {self.C:g}"


@dataclass(frozen=True)
class Trial:
    """`merit` is what tuning maximises: `--optimize`, or else the learner's own smooth measure."""

    setting: Setting
    merit: Estimate
    validation_scores: ValidationScores | None = None  # for one label a row
    auc: Estimate | None = None  # where a rare class may hide from the merit

    @property
    def value(self) -> float:
        """Rounded, so that the last bits of a sum decide nothing."""
        return round(self.merit.value, 5)


@dataclass(frozen=True)
class Tuned:
    setting: Setting
    warning: str | None = None  # a warning that is due if the setting is used


def merit_of(
    bootstrap: BootstrapScorer, validation_scores: ValidationScores, optimize: str | None, smooth: Estimate
) -> Estimate:
    """A little of the smooth measure settles ties in a metric that counts."""
    if optimize is None:
        return smooth
    return Estimate(bootstrap.aimed_at(optimize, validation_scores).values + smooth.values / 100)


def best_of(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=attrgetter("value"))


def has_rare_class(bootstrap: BootstrapScorer) -> bool:
    """The overall error then hardly moves, whatever a model makes of that class."""
    return bootstrap.can_rank and bootstrap.class_shares.min() < RARE_BELOW


def simplest_near_best(trials: Sequence[Trial], tolerance: float) -> Trial:
    """Of the trials within the tolerance of the best, that with the smallest C."""
    ties = [trial for trial in trials if trial.value >= best_of(trials).value - tolerance]
    return min(ties, key=lambda trial: (trial.setting.C, -trial.value, trial.setting.gamma))


def scaling_to_use(trials: Sequence[Trial], errors: float = 2) -> str:
    """The best scaling, if it beats none by so many standard errors. With a rare class, doing so in AUC will do too."""
    scales = dict.fromkeys(trial.setting.scale for trial in trials)
    bests = {scale: best_of([trial for trial in trials if trial.setting.scale == scale]) for scale in scales}
    winner = best_of(trials)
    if "none" not in bests or winner.merit.lead_over(bests["none"].merit) > errors:
        return winner.setting.scale
    aucs = {scale: trial.auc for scale, trial in bests.items() if trial.auc is not None}
    if "none" in aucs:
        ranker = max(aucs, key=lambda scale: aucs[scale].value)
        if aucs[ranker].lead_over(aucs["none"]) > errors:
            return ranker
    return "none"


def no_skill_warning(
    validation_scores: ValidationScores | None, bootstrap: BootstrapScorer, ranking_will_do: bool = False
) -> str | None:
    """The warning that is due if a model has learned nothing."""
    assert validation_scores is not None
    error, baseline_error = (
        1 - bootstrap.estimate("accuracy", validation_scores).value,
        1 - bootstrap.class_shares.max(),
    )
    if len(bootstrap) < JUDGED_FROM or error <= 0.95 * baseline_error:
        return None
    if ranking_will_do and bootstrap.can_rank:
        auc = bootstrap.estimate("auc", validation_scores)
        if auc.lead_over(Estimate(np.full_like(auc.values, 0.5))) > 3:
            return None
    return (
        "on validation rows, no setting did clearly better than always predicting the commonest label. "
        "Check the features for sentinels and ids; for a rare class, try --class-weight balanced."
    )
