"""Successive halving over candidates and rows.

All are tried on few rows, and measured on the same held-out ones. Those that could still win get four times as many.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from kernmill.core import progress
from kernmill.data.schema import Schema
from kernmill.learner.effort import Budget
from kernmill.learner.held_out import HeldOut
from kernmill.learner.problem import Problem
from kernmill.learner.trainer import AnyTrainer
from kernmill.metrics.estimates import Estimate
from kernmill.metrics.names import LOWER_IS_BETTER

_GROWTH = 4
MIN_MARGIN = 2.5  # times the errors; more rows seldom make up for that, and finding out would be slow
_SEARCH_SHARE = 0.4  # of the seconds that are left


@dataclass(eq=False)
class Candidate:
    name: str  # in a sentence
    trainer: AnyTrainer
    schema: Schema
    least_share: float = 0  # of the rows; 1 for a method that was tuned for their full density
    most_share: float = 1  # below 1 for a method that could not make use of them all
    # What the search has seen of it:
    share: float = 0
    held: HeldOut | None = None
    rounds: list[dict[str, Estimate]] = field(default_factory=list)  # the deciding metrics

    @property
    def merits(self) -> list[Estimate]:
        """For each round, the sum of the deciding metrics."""
        return [Estimate(np.sum([own.values for own in found.values()], axis=0)) for found in self.rounds]

    @property
    def shortfall(self) -> float:
        """From perfect, in the last round. A loss comes negated, and any other metric is at most 1."""
        return sum(-own.value if name in LOWER_IS_BETTER else 1 - own.value for name, own in self.rounds[-1].items())

    @property
    def rounds_left(self) -> float:
        return math.log(max(min(self.most_share, self.trainer.most_share) / self.share, 1), _GROWTH)

    @property
    def fitted_rows(self) -> int:
        """At most, since some are held out."""
        return round(self.share * self.trainer.problem.rows)


def search(candidates: Sequence[Candidate], budget: Budget) -> Candidate:
    """The candidates come in the order of preference: a later one must have a lead that is not chance."""
    if len(candidates) == 1:
        return candidates[0]
    alive, budget = list(candidates), budget.share(_SEARCH_SHARE)
    for share in _shares(candidates[0].trainer.problem):
        for place, candidate in enumerate(alive):
            _try(candidate, share, budget.share(1 / (len(alive) - place)))
        if not all(candidate.held for candidate in alive):  # there are too few rows to hold any out
            continue
        alive = [own for own in alive if not any(_is_beyond_reach(other, own, alive) for other in alive)] or alive
        if len(alive) == 1 or budget.is_spent:
            break
    return _preferred([own for own in alive if own.held] or alive[:1])


def _shares(problem: Problem) -> list[float]:
    rounds = int(math.log(max(problem.rows / problem.task.sizes.first_trial_rows, 1), _GROWTH))
    return [float(_GROWTH) ** -left for left in range(rounds, -1, -1)]


def _try(candidate: Candidate, share: float, budget: Budget) -> None:
    trainer = candidate.trainer
    share = min(max(share, candidate.least_share), candidate.most_share, trainer.most_share)
    if share > candidate.share:
        candidate.share = share
        setting = f", with gamma {tuned.gamma:g} and C {tuned.params.cost:g}," if (tuned := trainer.tune()) else ""
        with progress.step(f"Trying {candidate.name}{setting} on {candidate.fitted_rows:,} rows"):
            candidate.held = trainer.trial(share, budget)
    if candidate.held:
        params, by_time = trainer.params, trainer.task.splitter.kind == "time"
        candidate.rounds.append(
            candidate.held.deciding_estimates(trainer.problem.target, params.optimize, by_time, params.seed)
        )


def _is_beyond_reach(rival: Candidate, own: Candidate, order: Sequence[Candidate]) -> bool:
    """Whether the rival is far ahead, or would be preferred even if `own` kept gaining as in the last round."""
    is_rival_cut_short = rival.most_share < own.most_share and own.rounds_left > rival.rounds_left > 0
    if rival is own or is_rival_cut_short or min(len(own.merits), len(rival.merits)) < 2:
        return False
    if own.shortfall > MIN_MARGIN * rival.shortfall and rival.merits[-1].clearly_beats(own.merits[-1]):
        return True
    lead_before, lead = (own.merits[back].value - rival.merits[back].value for back in (-2, -1))
    hoped = Estimate(own.merits[-1].values + max(lead - lead_before, 0) * own.rounds_left)
    if order.index(own) < order.index(rival):
        return rival.merits[-1].clearly_beats(hoped)
    return not hoped.clearly_beats(rival.merits[-1])


def _preferred(candidates: Sequence[Candidate]) -> Candidate:
    best = candidates[0]
    for candidate in candidates[1:]:
        if candidate.merits[-1].clearly_beats(best.merits[-1]):
            best = candidate
    return best
