"""The report of a run, filled in as the workflow goes, so that a failure leaves what was known by then."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from kernmill import __version__
from kernmill.cli.console import kinds_in_words, print_facts
from kernmill.cli.sentences import rule_in_words, target_in_words
from kernmill.core import progress
from kernmill.workflows.observer import Observer, Phase
from kernmill.workflows.summary_words import validation_in_words

if TYPE_CHECKING:
    from kernmill.explain.curves import Curve
    from kernmill.io.readers.dataset import Dataset
    from kernmill.learner.model import Model
    from kernmill.learner.parts import Json
    from kernmill.metrics.evaluation import Evaluation
    from kernmill.workflows.gates import Metrics

_SETTINGS = ("scale", "C", "gamma", "epsilon")  # which a user may state the next time


class Report(Observer):
    """It also prints the results that a user should not have to wait for."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self.evaluation: Evaluation | None = None  # only the HTML report shows the whole of it
        self.curves: list[Curve] = []
        self._printed_assumptions = 0
        self._fields: Json = {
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

    def add(self, /, **fields: object) -> None:
        self._fields |= fields

    def warn(self, message: str) -> None:
        if message not in self._fields["warnings"]:
            self._fields["warnings"].append(message)
            print(f"warning: {message}", file=sys.stderr, flush=True)

    def assume(self, message: str) -> None:
        if message not in self._fields["assumptions"]:
            self._fields["assumptions"].append(message)

    def print_assumptions(self) -> None:
        """Together, after the results."""
        if new := self._fields["assumptions"][self._printed_assumptions :]:
            self._printed_assumptions += len(new)
            sys.stdout.flush()
            print("Assumed:", *(f"  - {message}" for message in new), sep="\n", file=sys.stderr, flush=True)

    def stop_clock(self) -> None:
        self._fields["seconds"]["total"] = time.monotonic() - self._started

    def as_json(self) -> Json:
        return {name: _json_ready(value) for name, value in self._fields.items()}

    @contextmanager
    def timed(self, phase: Phase) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self._fields["seconds"][phase] += time.monotonic() - started

    def training_data_read(self, data: Dataset) -> None:
        self.add(rows=data.rows - data.bad_rows, features=data.schema.features, bad_rows=data.bad_rows)
        if data.columns:
            self.add(columns=[{"name": own.name, "kind": own.kind, "missing": own.missing} for own in data.columns])
        if any(column.kind != "number" for column in data.columns):
            progress.note(kinds_in_words(data.columns))

    def rows_read(self, rows: int, bad_rows: int) -> None:
        self.add(rows=rows, bad_rows=bad_rows)

    def model_in_use(self, model: Model, features: int) -> None:
        self.add(**{name: value for name, value in model.details.items() if name != "assumptions"})
        self.add(target_label=model.target_label, threshold=model.threshold)
        self.add(
            threshold_on=None if model.threshold is None else "probability" if model.has_probabilities else "score"
        )
        self.add(features=features, labels=list(model.vocabulary.labels), params=self._fields["params"] | model.params)

    def model_fitted(self, model: Model, features: int) -> None:
        self.model_in_use(model, features)
        facts = model.params | model.details
        if facts.get("kernel") == "linear":
            facts["gamma"] = None  # it has none
        settings = [f"{name} {_setting_text(facts[name])}" for name in _SETTINGS if facts.get(name) is not None]
        if vectors := facts.get("support_vectors"):
            settings.append(f"{vectors:,} support vectors")
        print(
            facts.get("choice") or f"Trained {facts['method']}.", *[f"It has {', '.join(settings)}."] * bool(settings)
        )
        if validation := validation_in_words(model.details):
            print(validation)
        if rule := rule_in_words(self._fields):
            print(rule)

    def evaluated(self, evaluation: Evaluation) -> None:
        metrics = evaluation.metrics()
        self.add(metrics=metrics, **evaluation.row_counts())
        print_facts(metrics)
        self.add_labels(evaluation)

    def add_labels(self, evaluation: Evaluation) -> None:

        self.evaluation = evaluation
        self.add(baseline=evaluation.baseline())
        self.add(per_label=evaluation.per_label(), confusion=evaluation.confusion, target_label=evaluation.target_label)
        if evaluation.target_label is not None:
            print(target_in_words(evaluation))

    def importance_measured(self, importance: dict[str, float], rows: int, curves: list[Curve]) -> None:
        self.curves = curves
        self.add(importance=importance, explained_rows=rows)

    def drift_measured(self, indices: dict[str, float]) -> None:
        self.add(drift=indices)

    def live_model_evaluated(self, metrics: Metrics) -> None:
        self.add(live_metrics=metrics)

    def gate_passed(self, figures: list[str]) -> None:
        self.add(gate=figures)
        print(f"The gate passed: {'; '.join(figures)}.")

    def published(self, version: str) -> None:
        self.add(model_version=version)
        print_facts({"published": version})

    def rows_scored(self, rows: int) -> None:
        self.add(scored_rows=rows)

    def stream_advanced(self, batches: int, rows: int) -> None:
        self.add(rows=rows, batches=batches)
        self.print_assumptions()

    def receipt_fields(self) -> Json:
        return {name: value for name, value in self.as_json().items() if name not in ("seconds", "date")}


def _setting_text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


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
