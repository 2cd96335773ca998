"""The report of a run, and its results in plain sentences.

Workflows fill the report in as they go, so that a run which fails or is rejected leaves what was known by then.
`kernmill --help` imports this module, so it must import no NumPy.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

from kernmill import __version__
from kernmill.metrics.names import METRICS, NUMBER_ERRORS, in_figures, spoken

if TYPE_CHECKING:
    from kernmill.data.schema import ColumnFacts
    from kernmill.explain.curves import Curve
    from kernmill.explain.effects import Path
    from kernmill.learner.model import Model
    from kernmill.learner.parts import Json
    from kernmill.metrics.evaluation import Evaluation

_SETTINGS = ("scale", "C", "gamma", "epsilon")  # which a user may state the next time


class Report:
    """With `prints`, it also shows each result on the console as soon as it is known."""

    def __init__(self, prints: bool = False) -> None:
        self.wants_importance = False  # it costs time, so it is worked out only for the HTML report
        self.evaluation: Evaluation | None = None  # for that report's charts, as are the next two
        self.curves: list[Curve] = []
        self.path: Path | None = None
        self.fields: Json = {
            "status": "ok",
            "error": None,
            "engine": None,
            "rows": None,
            "features": None,
            "labels": None,
            "warnings": [],
            "assumptions": [],
            "params": {},
            "metrics": {},
            "version": __version__,
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "seconds": {"read": 0.0, "fit": 0.0, "predict": 0.0},
        }
        self._prints, self._printed_assumptions = prints, 0

    def add(self, /, **fields: object) -> None:
        self.fields |= fields

    def as_json(self) -> Json:
        return {name: _json_ready(value) for name, value in self.fields.items()}

    @contextmanager
    def timed(self, phase: Literal["read", "fit", "predict"]) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.fields["seconds"][phase] += time.monotonic() - started

    def show(self, text: str | None) -> None:
        if text is not None and self._prints:
            print(text)

    def show_values(self, values: Mapping[str, object]) -> None:
        width = max(map(len, values), default=0)
        for name, value in values.items():
            self.show(f"{name:<{width}}  {in_figures(value) if value is None or isinstance(value, float) else value}")

    def warn(self, message: str) -> None:
        if message not in self.fields["warnings"]:
            self.fields["warnings"].append(message)
            print(f"warning: {message}", file=sys.stderr, flush=True)

    def assume(self, message: str) -> None:
        if message not in self.fields["assumptions"]:
            self.fields["assumptions"].append(message)

    def show_assumptions(self) -> None:
        """The new ones together, after the results."""
        if self._prints and (new := self.fields["assumptions"][self._printed_assumptions :]):
            self._printed_assumptions += len(new)
            sys.stdout.flush()
            print("Assumed:", *(f"  - {message}" for message in new), sep="\n", file=sys.stderr, flush=True)

    def add_model(self, model: Model, features: int) -> None:
        measure = "probability" if model.has_probabilities else "score"
        self.add(**{name: value for name, value in model.details.items() if name != "assumptions"})
        self.add(
            target_label=model.target_label,
            threshold=model.threshold,
            threshold_on=None if model.threshold is None else measure,
            features=features,
            labels=list(model.vocabulary.labels),
            params=self.fields["params"] | model.params,
        )

    def show_model(self, model: Model, features: int) -> None:
        """Add a new model, and show what the user can act on. Its other details go into the report only."""
        self.add_model(model, features)
        facts = model.params | model.details
        if facts.get("kernel") == "linear":
            facts["gamma"] = None  # it has none
        values = {name: facts[name] for name in _SETTINGS if facts.get(name) is not None}
        settings = [f"{name} {value:{'g' if isinstance(value, float) else ''}}" for name, value in values.items()]
        if vectors := facts.get("support_vectors"):
            settings.append(f"{vectors:,} support vectors")
        start = f", with the settings of {facts['started_from']}" if "started_from" in facts else ""
        choice = facts.get("choice") or f"Trained {facts['method']}{start}."
        self.show(f"{choice} It has {', '.join(settings)}." if settings else choice)
        self.show(validation_in_words(model.details))
        self.show(rule_in_words(self.fields))

    def show_evaluation(self, evaluation: Evaluation) -> None:
        self.add(metrics=evaluation.metrics(), **evaluation.row_counts())
        self.show_values(self.fields["metrics"])
        self.show_labels(evaluation)

    def show_labels(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation
        self.add(
            baseline=evaluation.baseline(),
            per_label=evaluation.per_label(),
            confusion=evaluation.confusion,
            target_label=evaluation.target_label,
        )
        self.show(target_in_words(evaluation))


def _json_ready(value: object) -> object:
    """NumPy's values become Python's, and a number that JSON cannot hold becomes None."""
    if isinstance(value, Mapping):
        return {str(key): _json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_ready(item) for item in value]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def listed(items: Sequence[object], most: int = 6) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def printable(name: str) -> str:
    """A name with a line break, or with no letters at all, is quoted."""
    return name if name and name.isprintable() else repr(name)


def kinds_in_words(columns: Sequence[ColumnFacts]) -> str:
    names_by_kind: dict[str, list[str]] = {}
    for column in columns:
        names_by_kind.setdefault(column.kind, []).append(printable(column.name))
    return "Columns:" + "".join(f"\n  {kind}: {listed(names)}" for kind, names in names_by_kind.items())


def rule_in_words(report: Json) -> str | None:
    """None under the method's own rule."""
    threshold, measure = report.get("threshold"), report.get("threshold_on")
    if threshold is None or measure is None:
        return None
    if isinstance(threshold, dict):
        low, high = min(threshold.values()), max(threshold.values())
        return f"A label is predicted where its {measure} reaches its own threshold, from {low:.4g} to {high:.4g}."
    subject = "A label" if report["target_label"] is None else f"The class {report['target_label']!r}"
    aside = " A score is no probability; --probability gives those." if measure == "score" else ""
    return f"{subject} is predicted where its {measure} is at least {threshold:.4g}.{aside}"


def target_in_words(evaluation: Evaluation) -> str | None:
    """For two classes."""
    if evaluation.target_label is None:
        return None
    index = evaluation.target_index
    hits, actual, predicted = (
        round(counts[index]) for counts in (evaluation.hits, evaluation.actual, evaluation.predicted)
    )
    return (
        f"Precision, recall, f1 and pr_auc are those of the class {evaluation.vocabulary.spoken(index)}. "
        f"The model found {hits:,} of its {actual:,} rows, and took {predicted - hits:,} of the other "
        f"{evaluation.rows - actual:,} for it."
    )


def importance_in_words(report: Json) -> str:
    rows = f"on average over {report['explained_rows']:,} rows"
    if not report["labels"]:
        return f"How far each column moves the prediction, in the label's units, {rows}."
    measure = "probability" if report["params"].get("probability") else "score"
    if report["params"].get("method") == "sml" and measure == "score":
        measure = "share of the similarity"
    subject = (
        f"each label's {measure}, added up"
        if report["target_label"] is None
        else f"the {measure} of {report['target_label']!r}"
    )
    return f"How far each column moves {subject}, {rows}."


def validation_in_words(details: Mapping[str, Any]) -> str | None:
    if not (found := details.get("validation")):
        return None
    *firsts, last = (_figure(name, value) for name, value in found.items() if name in METRICS)
    figures = f"{', '.join(firsts)} and {last}" if firsts else last
    return f"Validation gave {figures}, on {found['rows']:,} {found['measured_on']}."


def _figure(metric: str, value: float) -> str:
    return f"{spoken(metric)} {value:,.6g}" if metric in NUMBER_ERRORS else f"{spoken(metric)} {value:.3f}"
