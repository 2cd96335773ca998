"""Successive halving over candidates and rows, and what the report says of it.

All are tried on few rows, and measured on the same held-out ones. Those that could still win get four times as many.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kernmill.core import progress
from kernmill.core.errors import assume, warn
from kernmill.data.schema import Schema
from kernmill.learner.fold_fits import fit_folds
from kernmill.learner.held_out import HeldOut
from kernmill.learner.model import Model
from kernmill.learner.options import LearnerParams
from kernmill.learner.parts import Json
from kernmill.learner.problem import Problem
from kernmill.learner.task import Budget
from kernmill.learner.trainer import AnyTrainer
from kernmill.metrics.estimates import Estimate
from kernmill.metrics.names import LOWER_IS_BETTER, spoken
from kernmill.search.large_svm import LargeSvmTrainer
from kernmill.targets.base import Target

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

    def share_for(self, share: float) -> float:
        """What it takes in the round of that share."""
        return min(max(share, self.least_share), self.most_share, self.trainer.most_share)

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
        _try(alive, share, budget)
        if not all(candidate.held for candidate in alive):  # there are too few rows to hold any out
            continue
        alive = [own for own in alive if not any(_is_beyond_reach(other, own, alive) for other in alive)] or alive
        if len(alive) == 1 or budget.is_spent:
            break
    return _preferred([own for own in alive if own.held] or alive[:1])


def _shares(problem: Problem) -> list[float]:
    rounds = int(math.log(max(problem.rows / problem.task.sizes.first_trial_rows, 1), _GROWTH))
    return [float(_GROWTH) ** -left for left in range(rounds, -1, -1)]


def _try(candidates: Sequence[Candidate], share: float, budget: Budget) -> None:
    """One round. The fits of those that get more rows run side by side."""
    grown = [own for own in candidates if own.share_for(share) > own.share]
    for own in grown:
        own.share = own.share_for(share)
    if grown:
        with progress.step(". ".join(map(_trial_in_words, grown))):
            fit_folds((own.trainer.pending_trial(own.share) for own in grown), budget)
            for own in grown:
                own.held = own.trainer.trial(own.share, budget)
    for own in candidates:
        if own.held:
            trainer = own.trainer
            params, by_time = trainer.params, trainer.task.splitter.kind == "time"
            own.rounds.append(
                own.held.deciding_estimates(trainer.problem.target, params.optimize, by_time, params.seed)
            )


def _trial_in_words(candidate: Candidate) -> str:
    tuned = candidate.trainer.tune()
    setting = f", with gamma {tuned.gamma:g} and C {tuned.params.cost:g}," if tuned else ""
    return f"Trying {candidate.name}{setting} on {candidate.fitted_rows:,} rows"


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


_NOT_MEASURED = dict.fromkeys(("auc", "accuracy", "rows", "measured_on"))


def report_validation(model: Model, winner: Candidate, held: HeldOut) -> None:
    """Under the model's own decision. A method that is not tuned has yet to warn if it has learned nothing."""
    trainer, target = winner.trainer, winner.trainer.problem.target.under(model.params)
    is_unwarned = trainer.tune() is None or not target.has_names
    if is_unwarned and (warning := held.warning(target, trainer.params.seed)):
        warn(warning)
    decided = replace(held, predictions=target.decided(held.predictions, model.decision, model.has_probabilities))
    model.details["validation"] = _measurement(winner, decided, target)


def report_choice(model: Model, params: LearnerParams, winner: Candidate, candidates: Sequence[Candidate]) -> None:
    cause = _over_budget(candidates[0]) if winner.trainer.params.method != "svm" else None
    if params.method == "svm" and model.params["method"] == "cells":
        assume(
            f"this is not the exact SVM: {cause}. It is one SVM for each cell of the feature space (--method cells). "
            "For one SVM, state --max-support-vectors."
        )
        model.details |= {"converged": False, "returned": "cells"}
    reasons = ", and ".join(filter(None, [cause, _reason(winner, candidates)]))
    model.details["choice"] = f"Chose {winner.name.replace('the SVM', 'svm')}, because {reasons}."
    tried = [_entry(own, _measurement(own, own.held, own.trainer.problem.target)) for own in candidates if own.held]
    model.details["candidates"] = tried or [_entry(winner, model.details.get("validation", _NOT_MEASURED))]


def _over_budget(first: Candidate) -> str | None:
    svm = first.trainer
    if not isinstance(svm, LargeSvmTrainer) or not (needed := svm.estimate_excess()):
        return None
    budget = svm.task.sizes.support_vectors
    return f"the exact SVM would need about {needed:,} support vectors, over its budget of {budget:,}"


def _reason(winner: Candidate, candidates: Sequence[Candidate]) -> str:
    first, task = candidates[0], winner.trainer.task
    rows = "validation rows" if task.splitter.is_random else _rows_in_words(winner)
    if len(candidates) == 1:
        return "it is the first choice for such data, and no other was tried"
    if not winner.held or not first.held:
        return "there are too few rows to compare methods on"
    if winner is first:
        return f"no other method was clearly better on {rows}"
    last = min(len(winner.rounds), len(first.rounds)) - 1
    ours, theirs = winner.rounds[last], first.rounds[last]
    metric = max(ours, key=lambda name: ours[name].value - theirs[name].value)
    figures = f"{abs(ours[metric].value):.3f} against {abs(theirs[metric].value):.3f}"
    rival = f"{first.name} of {first.fitted_rows:,} rows" if winner.least_share > first.share else first.name
    return f"its {spoken(metric)} on {rows} is clearly better than that of {rival} ({figures})"


def _rows_in_words(candidate: Candidate) -> str:
    task = candidate.trainer.task
    return task.splitter.in_words if task.validation is None else "rows of the validation data"


def _measurement(candidate: Candidate, held: HeldOut, target: Target) -> Json:
    params = candidate.trainer.params
    figures = held.figures(target, params.optimize, params.seed)
    return {**figures, "rows": len(held.rows), "measured_on": _rows_in_words(candidate)}


def _entry(candidate: Candidate, measurement: Json) -> Json:
    trainer = candidate.trainer
    tuned = trainer.tune()
    setting = {name: tuned and getattr(tuned.params, name) for name in ("scale", "gamma", "C")}
    fitted = {"name": candidate.name, "fitted_rows": candidate.fitted_rows or trainer.problem.rows}
    return {"method": trainer.params.method, **setting, **measurement, **fitted}
