"""Measuring a model on labelled rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kernmill.core.errors import InputError, warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.label_spellings import Respellings, first_few, respellings, warn_of_respellings
from kernmill.data.labels import Vocabulary
from kernmill.data.predictions import Scored
from kernmill.data.schema import Schema
from kernmill.io.readers.options import Expectation
from kernmill.learner.model import Model
from kernmill.metrics.evaluation import Evaluation
from kernmill.workflows.drifting import watch_for_drift
from kernmill.workflows.gates import NO_REQUIREMENTS, Requirements, enforce
from kernmill.workflows.loading import open_model
from kernmill.workflows.options import Stated
from kernmill.workflows.runtime import Runtime
from kernmill.workflows.sources import Source, good_rows, read_for_scoring

_UNKNOWN_LABELS_SHOWN = 5


@dataclass(frozen=True)
class _Measured:
    evaluation: Evaluation
    respellings: Respellings

    def merge(self, other: _Measured) -> _Measured:
        return _Measured(self.evaluation.merge(other.evaluation), first_few(self.respellings | other.respellings))


def evaluate(
    runtime: Runtime,
    source: Source,
    model_path: str,
    requirements: Requirements = NO_REQUIREMENTS,
    overrides: Stated | None = None,
) -> Evaluation:
    """Measure a stored model. Raises Rejected if it misses a requirement."""
    stored = open_model(runtime, model_path, source.options.task, overrides=overrides)
    expected = Expectation(stored.schema, stored.model.target_type, labels=stored.model.vocabulary.labels)
    data = read_for_scoring(runtime, source, expected)
    runtime.observer.rows_read(good_rows(data), data.bad_rows)
    watch_for_drift(runtime, data, stored.schema, requirements.drift)
    evaluation = measure(runtime, stored.model, data.blocks)
    runtime.observer.evaluated(evaluation)
    report_importance(runtime, stored.model, stored.schema, data.as_read, data.rows)
    enforce(requirements.metrics, [evaluation], stored.model.decision.target is not None)
    return evaluation


def report_importance(runtime: Runtime, model: Model, schema: Schema, as_read: Partitions[Block], rows: int) -> None:
    if runtime.observer.wants_importance:
        from kernmill.workflows.explaining import importance_of_sample

        importance_of_sample(runtime, model, schema, as_read, rows)


def measure(runtime: Runtime, model: Model, blocks: Partitions[Block]) -> Evaluation:
    vocabulary, target, calibrated = model.vocabulary, model.target, model.has_probabilities

    def evaluate_block(scored: Scored) -> _Measured:
        block, predictions = scored
        evaluation = target.evaluation(block.labels, predictions, calibrated)
        return _Measured(evaluation, respellings(vocabulary, block.labels.used_names()))

    total: _Measured | None = None
    with runtime.observer.timed("predict"):
        for wave in model.predict(blocks.map(Block.usable).filter(len), runtime.broadcast_limit):
            title = "Evaluating" if total is None else None
            part = wave.map(evaluate_block).fold(_Measured.merge, title)
            if part is not None:
                total = part if total is None else total.merge(part)
    if total is None:
        raise InputError("there is no row to evaluate on.")
    warn_of_respellings(total.respellings)
    _warn_of_label_mismatch(vocabulary, total.evaluation)
    return replace(total.evaluation, error_costs=model.decision.error_costs)


def _warn_of_label_mismatch(vocabulary: Vocabulary, evaluation: Evaluation) -> None:
    if evaluation.unknown:
        shown = ", ".join(sorted(map(repr, evaluation.unknown_labels))[:_UNKNOWN_LABELS_SHOWN])
        warn(f"labels unknown to the model ({shown}) occur {evaluation.unknown:,} times, and count as missed.")
    if vocabulary.positive is not None and not evaluation.actual[1]:
        warn(f"no evaluated row has the positive label {vocabulary.positive!r}. Check its spelling in this data.")
