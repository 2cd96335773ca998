"""What the report says of the search, and of how well the model validated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kernmill.core.errors import assume, warn
from kernmill.learner.held_out import HeldOut
from kernmill.learner.model import Model
from kernmill.learner.options import LearnerParams
from kernmill.learner.parts import Json
from kernmill.metrics.names import spoken
from kernmill.search.halving import Candidate
from kernmill.search.large_svm import LargeSvmTrainer

_NOT_MEASURED = dict.fromkeys(("auc", "accuracy", "rows", "measured_on"))


def report_validation(model: Model, winner: Candidate, held: HeldOut) -> None:
    """Under the model's own decision. A method that is not tuned has yet to warn if it has learned nothing."""
    trainer, target = winner.trainer, winner.trainer.problem.target
    is_unwarned = trainer.tune() is None or not target.has_names
    if is_unwarned and (warning := held.warning(target, trainer.params.seed)):
        warn(warning)
    decided = replace(held, predictions=target.decided(held.predictions, model.decision, model.has_probabilities))
    model.details["validation"] = _measurement(winner, decided)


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
    tried = [_entry(own, _measurement(own, own.held)) for own in candidates if own.held]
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
        if len({own.trainer.params.method for own in candidates}) > 1:
            return f"no other method was clearly better on {rows}"
        return f"{candidates[1].name} was not clearly better on {rows}"
    last = min(len(winner.rounds), len(first.rounds)) - 1
    ours, theirs = winner.rounds[last], first.rounds[last]
    metric = max(ours, key=lambda name: ours[name].value - theirs[name].value)
    figures = f"{abs(ours[metric].value):.3f} against {abs(theirs[metric].value):.3f}"
    rival = f"{first.name} of {first.fitted_rows:,} rows" if winner.least_share > first.share else first.name
    return f"its {spoken(metric)} on {rows} is clearly better than that of {rival} ({figures})"


def _rows_in_words(candidate: Candidate) -> str:
    task = candidate.trainer.task
    return task.splitter.in_words if task.validation is None else "rows of the validation data"


def _measurement(candidate: Candidate, held: HeldOut) -> Json:
    params = candidate.trainer.params
    figures = held.figures(candidate.trainer.problem.target, params.optimize, params.seed)
    return {**figures, "rows": len(held.rows), "measured_on": _rows_in_words(candidate)}


def _entry(candidate: Candidate, measurement: Json) -> Json:
    trainer = candidate.trainer
    tuned = trainer.tune()
    setting = {name: tuned and getattr(tuned.params, name) for name in ("scale", "gamma", "C")}
    fitted = {"name": candidate.name, "fitted_rows": candidate.fitted_rows or trainer.problem.rows}
    return {"method": trainer.params.method, **setting, **measurement, **fitted}
