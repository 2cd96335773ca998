"""The conditions that a user sets for a run, on metrics (accuracy>=0.98) and on the drift of columns (drift<=0.25).

`kernmill --help` imports this module, so it must import no NumPy.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kernmill.core.errors import InputError, warn
from kernmill.metrics.names import LABEL_METRICS, METRICS, PROBABILITY_METRICS, TARGET_METRICS
from kernmill.workflows.report import listed

if TYPE_CHECKING:
    from kernmill.data.encoding.drift import Drift
    from kernmill.data.schema import Schema
    from kernmill.io.readers.dataset import Dataset
    from kernmill.metrics.evaluation import Evaluation
    from kernmill.workflows.runtime import Runtime

_EXAMPLES = "'accuracy>=0.98' or 'recall[fraud]>=0.9'"
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt, "==": operator.eq}
_MEASURE = r"\s* (?P<metric> \w+ ) (?: \[ (?P<label> .+ ) \] )? \s*"
_LIMIT = r"(?P<comparison> [<>=]= | [<>] ) \s* (?P<bound> -? (?: \d+\.?\d* | \.\d+ ) (?: e-?\d+ )? ) \s*"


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

    def value_in(self, evaluation: Evaluation) -> float | None:
        if self.label is None:
            return evaluation.metrics().get(self.metric)
        index = evaluation.vocabulary.place_of_stated(self.label)
        return evaluation.of_label(index)[self.metric] if index >= 0 else None

    def is_about_target(self, evaluation: Evaluation) -> bool:
        return self.label is None and self.metric in TARGET_METRICS and evaluation.target_label is not None

    def name(self, evaluation: Evaluation) -> str:
        if self.is_about_target(evaluation):
            return f"{self.metric} of {evaluation.vocabulary.spoken(evaluation.target_index)}"
        return self.metric if self.label is None else f"{self.metric}[{self.label}]"

    def remedy_if_undefined(self, evaluation: Evaluation) -> str:
        if self.metric in PROBABILITY_METRICS and evaluation.reliability is None:
            return " (train with --probability)"
        if self.metric == "interval_coverage":
            return " (state --prediction-interval)"
        if self.metric == "pinball":
            return " (train with --loss quantile)"
        if self.metric == "deviance":
            return " (it needs a model of the mean, one --loss, and labels that the loss allows)"
        if self.metric == "cost":
            return " (state --error-costs)"
        if self.label is None and self.metric in LABEL_METRICS and evaluation.target_label is None:
            return f" (name a label, as in {self.metric}[LABEL])"
        return ""


@dataclass(frozen=True)
class Requirement:
    """Of drift, the measure's label is a column, and no comparison means that there must be no warning of drift."""

    measure: Measure
    comparison: str | None
    bound: float

    @staticmethod
    def parse(text: str) -> Requirement:
        match = re.fullmatch(f"(?P<measure> {_MEASURE} ) (?: {_LIMIT} )?", text, re.VERBOSE)
        is_drift = re.match(r"\s*drift\b", text)
        if match is None or match["comparison"] not in ((None, "<", "<=") if is_drift else _COMPARISONS):
            examples = "'drift', 'drift<=0.25' or 'drift[age]<=0.5'" if is_drift else _EXAMPLES
            raise InputError(f"the requirement {text!r} should look like {examples}. Quote it in a shell.")
        measure = Measure("drift", match["label"]) if is_drift else Measure.parse(match["measure"])
        return Requirement(measure, match["comparison"], float(match["bound"] or 0))

    def allows(self, value: float) -> bool:
        return self.comparison is None or bool(_COMPARISONS[self.comparison](value, self.bound))

    @property
    def limit(self) -> str:
        return f"{self.comparison} {self.bound:g}"


@dataclass(frozen=True)
class Requirements:
    metrics: tuple[Requirement, ...] = ()
    drift: tuple[Requirement, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.metrics or self.drift)


NO_REQUIREMENTS = Requirements()


def parse_requirements(texts: Sequence[str]) -> Requirements:
    parsed = list(map(Requirement.parse, texts))
    drift = tuple(requirement for requirement in parsed if requirement.measure.metric == "drift")
    return Requirements(tuple(requirement for requirement in parsed if requirement not in drift), drift)


def _reject(failures: Iterable[str | None]) -> None:
    if distinct := dict.fromkeys(filter(None, failures)):
        raise Rejected("; ".join(distinct) + ".")


# Metrics


def enforce(requirements: Sequence[Requirement], folds: Sequence[Evaluation], is_target_stated: bool) -> None:
    """With several folds, a requirement is on their mean."""
    if not is_target_stated:
        refuse_unclear_gates([requirement.measure for requirement in requirements], folds[0])
    _reject(_metric_failure(requirement, folds) for requirement in requirements)


def refuse_unclear_gates(measures: Iterable[Measure], evaluation: Evaluation) -> None:
    """For a model whose target was not stated."""
    from kernmill.targets.decision import refuse_unclear_target

    if names := list(dict.fromkeys(measure.metric for measure in measures if measure.is_about_target(evaluation))):
        share = evaluation.actual[evaluation.target_index] / evaluation.rows
        refuse_unclear_target(f"the gate on {' and '.join(names)}", evaluation.vocabulary, share)


def _metric_failure(requirement: Requirement, folds: Sequence[Evaluation]) -> str | None:
    measure = requirement.measure
    if measure.label is not None and all(fold.vocabulary.place_of_stated(measure.label) < 0 for fold in folds):
        known = folds[0].vocabulary.listed()
        raise InputError(f"{measure.name(folds[0])} names none of the model's labels ({known}). Correct it.")
    values = [value for value in map(measure.value_in, folds) if value is not None]
    if not values:
        shown = f"undefined{measure.remedy_if_undefined(folds[0])}"
    elif len(values) < len(folds):
        shown = "undefined in some folds, which have too few rows of it (use fewer --folds)"
    elif requirement.allows(mean := sum(values) / len(values)):
        return None
    else:
        shown = f"{mean:.6g}"
    return f"{measure.name(folds[0])} is {shown}, not {requirement.limit}"


# Drift


def watch_for_drift(
    runtime: Runtime,
    data: Dataset,
    trained: Schema,
    requirements: Sequence[Requirement] = (),
    subject: str = "the training data",
) -> None:
    """It takes one pass, for a model that has summaries of its columns. Raises Rejected if a requirement is missed."""
    check_watched(requirements, trained)
    drifts: list[Drift] = []
    if trained.summaries and trained.kinds and len(data.schema.kinds) == len(trained.kinds):
        from kernmill.data.encoding.drift import measure_drift

        drifts = measure_drift(data.as_read, trained)
        runtime.report.add(drift={drift.summary.name: drift.index for drift in drifts})
    if clear := [drift for drift in drifts if drift.is_clear]:
        warn(
            f"columns have drifted from {subject}: {listed([drift.in_words() for drift in clear])}. Check how the "
            "data was made; if the change is real, the model may be less accurate until it is trained again."
        )
    _reject(_drift_failure(requirement, drifts) for requirement in requirements)


def check_watched(requirements: Sequence[Requirement], schema: Schema) -> None:
    """Refuses a requirement that no rows could meet. The schema need not be fitted yet."""
    watched = [column.name for column in schema.kinds if schema.watches(column)]
    for requirement in requirements:
        if not watched:
            raise InputError(
                "drift is measured in a table's columns of numbers and categories, and this model has none. "
                "Remove the requirement."
            )
        if (name := requirement.measure.label) is not None and name not in watched:
            raise InputError(
                f"drift[{name}] names none of the model's columns of numbers and categories "
                f"({listed(list(map(repr, watched)))}). Correct it."
            )


def _drift_failure(requirement: Requirement, drifts: Sequence[Drift]) -> str | None:
    from kernmill.data.encoding.drift import FEWEST_ROWS

    if not drifts:
        return f"drift is undefined, since it takes a table of at least {FEWEST_ROWS} rows"
    concerned = [drift for drift in drifts if requirement.measure.label in (None, drift.summary.name)]
    if requirement.comparison is None:
        names = [repr(drift.summary.name) for drift in concerned if drift.is_clear or drift.has_many_unseen]
        return f"{listed(names)} drifted" if names else None
    over = [drift for drift in concerned if not requirement.allows(drift.index)]
    figures = [f"drift[{drift.summary.name}] is {drift.index:.3g}" for drift in over]
    return f"{listed(figures)}, not {requirement.limit}" if figures else None
