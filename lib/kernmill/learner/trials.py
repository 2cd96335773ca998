"""Settings that were tried on validation rows, and which of them to take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from kernmill.metrics.estimates import Estimate, Judge, Verdicts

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
    verdicts: Verdicts | None = None  # for one label a row
    auc: Estimate | None = None  # where a rare class may hide from the merit

    @property
    def value(self) -> float:
        """Rounded, so that the last bits of a sum decide nothing."""
        return round(self.merit.value, 5)


@dataclass(frozen=True)
class Tuned:
    setting: Setting
    doubt: str | None = None  # a warning that is due if the setting is used


def merit_of(judge: Judge, verdicts: Verdicts, optimize: str | None, smooth: Estimate) -> Estimate:
    """A little of the smooth measure settles ties in a metric that counts."""
    if optimize is None:
        return smooth
    return Estimate(judge.aimed_at(optimize, verdicts).values + smooth.values / 100)


def best_of(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=attrgetter("value"))


def has_rare_class(judge: Judge) -> bool:
    """The overall error then hardly moves, whatever a model makes of that class."""
    return judge.can_rank and judge.class_shares.min() < RARE_BELOW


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


def doubt_about(verdicts: Verdicts | None, judge: Judge, ranking_will_do: bool = False) -> str | None:
    """The warning that is due if a model has learned nothing."""
    assert verdicts is not None
    error, baseline_error = 1 - judge.estimate("accuracy", verdicts).value, 1 - judge.class_shares.max()
    if len(judge) < JUDGED_FROM or error <= 0.95 * baseline_error:
        return None
    if ranking_will_do and judge.can_rank:
        auc = judge.estimate("auc", verdicts)
        if auc.lead_over(Estimate(np.full_like(auc.values, 0.5))) > 3:
            return None
    return (
        "on validation rows, no setting did clearly better than always predicting the commonest label. "
        "Check the features for sentinels and ids; for a rare class, try --class-weight balanced."
    )
