"""The conditions that a user sets for a run, such as accuracy>=0.98."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kernmill.core.errors import InputError
from kernmill.metrics.names import LABEL_METRICS, METRICS, PROBABILITY_METRICS, TARGET_METRICS

if TYPE_CHECKING:
    from kernmill.metrics.evaluation import Evaluation

Metrics = Mapping[str, float | None]  # None where a metric is undefined on the data

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt, "==": operator.eq}
_MEASURE = r"\s* (?P<metric> \w+ ) (?: \[ (?P<label> .+ ) \] )? \s*"
_COMPARISON = r"(?P<comparison> [<>=]= | [<>] ) \s* (?P<bound> -? (?: \d+\.?\d* | \.\d+ ) (?: e-?\d+ )? ) \s*"


class Rejected(InputError):
    """A requirement or a gate was not met."""


@dataclass(frozen=True)
class Measure:
    """A metric of the whole model, or of one label."""

    metric: str
    label: str | None = None

    @staticmethod
    def parse(text: str) -> Measure:
        match = re.fullmatch(_MEASURE, text, re.VERBOSE)
        if match is None or match["metric"] not in METRICS:
            raise InputError(f"there is no metric {text.strip()!r}. Use one of {', '.join(METRICS)}.")
        if match["label"] and match["metric"] not in LABEL_METRICS:
            raise InputError(f"{match['metric']} is no metric of one label. Use one of {', '.join(LABEL_METRICS)}.")
        return Measure(match["metric"], match["label"])

    def value(self, evaluations: Sequence[Evaluation]) -> float | None:
        """The mean, over folds if there are several; None if it is undefined in any."""
        if self.label is not None and all(own.vocabulary.place_of_stated(self.label) < 0 for own in evaluations):
            known = evaluations[0].vocabulary.listed()
            raise InputError(f"{self.metric}[{self.label}] names none of the model's labels ({known}). Correct it.")
        values = [value for value in map(self.value_in, evaluations) if value is not None]
        return sum(values) / len(values) if values and len(values) == len(evaluations) else None

    def value_in(self, evaluation: Evaluation) -> float | None:
        if self.label is None:
            return evaluation.metrics().get(self.metric)
        place = evaluation.vocabulary.place_of_stated(self.label)
        return evaluation.of_label(place)[self.metric] if place >= 0 else None

    def is_about_target(self, evaluation: Evaluation) -> bool:
        return self.label is None and self.metric in TARGET_METRICS and evaluation.target_label is not None

    def name(self, evaluation: Evaluation) -> str:
        if self.is_about_target(evaluation):
            return f"{self.metric} of {evaluation.vocabulary.spoken(evaluation.place)}"
        return self.metric if self.label is None else f"{self.metric}[{self.label}]"

    def remedy_if_undefined(self, evaluation: Evaluation) -> str:
        if self.metric in PROBABILITY_METRICS and evaluation.reliability is None:
            return " (train with --probability)"
        if self.metric == "interval_coverage":
            return " (state --prediction-interval)"
        if self.metric == "cost":
            return " (state --error-costs)"
        if self.label is None and self.metric in LABEL_METRICS and evaluation.target_label is None:
            return f" (name a label, as in {self.metric}[LABEL])"
        return ""


@dataclass(frozen=True)
class Limit:
    comparison: str
    bound: float

    def allows(self, value: float) -> bool:
        return bool(_COMPARISONS[self.comparison](value, self.bound))

    def __str__(self) -> str:
        return f"{self.comparison} {self.bound:g}"


@dataclass(frozen=True)
class Requirement:
    measure: Measure
    limit: Limit

    @staticmethod
    def parse(text: str) -> Requirement:
        match = re.fullmatch(f"(?P<measure> {_MEASURE} ) {_COMPARISON}", text, re.VERBOSE)
        if match is None:
            raise InputError(
                f"the requirement {text!r} should look like 'accuracy>=0.98' or 'recall[fraud]>=0.9'. "
                "Quote it in a shell."
            )
        return Requirement(Measure.parse(match["measure"]), Limit(match["comparison"], float(match["bound"])))

    def complaint(self, evaluations: Sequence[Evaluation]) -> str | None:
        value, example = self.measure.value(evaluations), evaluations[0]
        if value is not None and self.limit.allows(value):
            return None
        shown = f"undefined{self.measure.remedy_if_undefined(example)}" if value is None else f"{value:.6g}"
        if value is None and any(self.measure.value_in(fold) is not None for fold in evaluations):
            shown = "undefined in some folds, which have too few rows of it (use fewer --folds)"
        return f"{self.measure.name(example)} is {shown}, not {self.limit}"


@dataclass(frozen=True)
class DriftRequirement:
    column: str | None  # None: every column
    limit: Limit | None  # on the stability index; None: there must be no warning of drift

    @staticmethod
    def parse(text: str) -> DriftRequirement:
        match = re.fullmatch(f"{_MEASURE} (?: {_COMPARISON} )?", text, re.VERBOSE)
        if match is None or match["comparison"] not in (None, "<", "<="):
            raise InputError(
                f"the requirement {text!r} should look like 'drift', 'drift<=0.25' or 'drift[age]<=0.5'. "
                "Quote it in a shell."
            )
        limit = Limit(match["comparison"], float(match["bound"])) if match["comparison"] else None
        return DriftRequirement(match["label"], limit)


@dataclass(frozen=True)
class Requirements:
    metrics: tuple[Requirement, ...] = ()
    drift: tuple[DriftRequirement, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.metrics or self.drift)


NO_REQUIREMENTS = Requirements()


def parse_requirements(texts: Sequence[str]) -> Requirements:
    of_drift = [text for text in texts if re.match(r"\s*drift\b", text)]
    metrics = tuple(Requirement.parse(text) for text in texts if text not in of_drift)
    return Requirements(metrics, tuple(map(DriftRequirement.parse, of_drift)))


def enforce(requirements: Sequence[Requirement], evaluations: Sequence[Evaluation], is_target_stated: bool) -> None:
    if not is_target_stated:
        refuse_unclear_gates([requirement.measure for requirement in requirements], evaluations[0])
    if complaints := list(filter(None, (requirement.complaint(evaluations) for requirement in requirements))):
        raise Rejected("; ".join(complaints) + ".")


def refuse_unclear_gates(measures: Iterable[Measure], evaluation: Evaluation) -> None:
    """For a model whose target was not stated."""
    from kernmill.targets.decision import refuse_unclear_target  # `--help` needs no NumPy

    if names := list(dict.fromkeys(own.metric for own in measures if own.is_about_target(evaluation))):
        share = evaluation.actual[evaluation.place] / evaluation.rows
        refuse_unclear_target(f"the gate on {' and '.join(names)}", evaluation.vocabulary, share)
