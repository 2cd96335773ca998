"""Measuring a model on labelled rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from kernmill.core.errors import InputError, warn
from kernmill.core.hashing import uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.label_spellings import Respellings, first_few, respellings, tell_of_respellings
from kernmill.data.labels import Vocabulary
from kernmill.data.predictions import Scored
from kernmill.data.schema import Schema
from kernmill.data.summary import rows_that_count
from kernmill.io.readers.options import Expectation
from kernmill.learner.model import Model
from kernmill.learner.options import AS_TRAINED, Overrides
from kernmill.metrics.evaluation import Evaluation
from kernmill.workflows.drifting import watch_for_drift
from kernmill.workflows.gates import NO_REQUIREMENTS, Requirements, enforce
from kernmill.workflows.runtime import Runtime
from kernmill.workflows.sources import Source, good_rows, open_model, read_for_scoring

_UNKNOWN_LABELS_SHOWN = 5


@dataclass(frozen=True)
class _Measured:
    by_part: dict[int, Evaluation]
    respellings: Respellings

    def merge(self, other: _Measured) -> _Measured:
        merged = {part: self.by_part[part].merge(own) for part, own in other.by_part.items() if part in self.by_part}
        return _Measured(self.by_part | other.by_part | merged, first_few(self.respellings | other.respellings))


def evaluate(
    runtime: Runtime,
    source: Source,
    model_path: str,
    requirements: Requirements = NO_REQUIREMENTS,
    overrides: Overrides = AS_TRAINED,
) -> Evaluation:
    """Measure a stored model. Raises Rejected if it misses a requirement."""
    stored = open_model(runtime, model_path, source.options.task, overrides=overrides)
    expected = Expectation(stored.schema, stored.model.target_type, labels=stored.model.vocabulary.labels)
    data = read_for_scoring(runtime, source, expected)
    runtime.observer.rows_read(good_rows(data), data.bad_rows)
    watch_for_drift(runtime, data, stored.schema, requirements.drift)
    evaluation = measure(runtime, stored.model, data.blocks, data.has_weights)
    runtime.observer.evaluated(evaluation)
    report_importance(runtime, stored.model, stored.schema, data.as_read, data.rows)
    enforce(requirements.metrics, [evaluation], stored.model.decision.target is not None)
    return evaluation


def report_importance(runtime: Runtime, model: Model, schema: Schema, as_read: Partitions[Block], rows: int) -> None:
    if runtime.observer.wants_importance:
        from kernmill.workflows.explaining import importance_of_sample

        importance_of_sample(runtime, model, schema, as_read, rows)


def measure(runtime: Runtime, model: Model, blocks: Partitions[Block], has_weights: bool = False) -> Evaluation:
    return whole_of(measure_in_parts(runtime, model, rows_to_measure(blocks, has_weights), 1))


def rows_to_measure(blocks: Partitions[Block], has_weights: bool) -> Partitions[Block]:
    """With weights of the mean 1. Rows with none get whole ones, which keep the counts whole."""
    blocks = blocks.map(rows_that_count).filter(len)
    if not has_weights:
        return blocks.map(lambda block: replace(block, weights=np.ones(len(block), np.int64)))
    sums = blocks.map(lambda block: np.array([block.row_weights.sum(dtype=np.float64), len(block)])).fold(np.add)
    mean = 1 if sums is None else sums[0] / sums[1]
    return blocks.map(lambda block: replace(block, weights=block.row_weights.astype(np.float64) / mean))


def measure_in_parts(runtime: Runtime, model: Model, rows: Partitions[Block], parts: int) -> list[Evaluation]:
    with runtime.observer.timed("predict"):
        found = evaluated_in_parts(model, model.predict(rows, runtime.broadcast_limit), parts, model.has_probabilities)
    _warn_of_label_mismatch(model.vocabulary, whole_of(found))
    return found


def evaluated_in_parts(
    model: Model, waves: Iterable[Partitions[Scored]], parts: int, calibrated: bool
) -> list[Evaluation]:
    """A row's part goes by its group or its number, so two models' parts have the same rows."""
    vocabulary, target = model.vocabulary, model.target

    def evaluate_block(scored: Scored) -> _Measured:
        block, predictions = scored
        respelled, weights = respellings(vocabulary, block.labels.used_names()), block.row_weights
        if parts == 1:
            return _Measured({0: target.evaluation(block.labels, weights, predictions, calibrated)}, respelled)
        part_of = (parts * uniform(block.rows if block.groups is None else block.groups, 0, "parts")).astype(int)
        members = {part: np.flatnonzero(part_of == part) for part in np.unique(part_of).tolist()}
        by_part = {
            part: target.evaluation(block.labels.take(own), weights[own], predictions.take(own), calibrated)
            for part, own in members.items()
        }
        return _Measured(by_part, respelled)

    total: _Measured | None = None
    for wave in waves:
        found = wave.map(evaluate_block).fold(_Measured.merge, "Evaluating" if total is None else None)
        if found is not None:
            total = found if total is None else total.merge(found)
    if total is None:
        raise InputError("there is no row to evaluate on.")
    tell_of_respellings(total.respellings)
    return [replace(own, error_costs=model.decision.error_costs) for _, own in sorted(total.by_part.items())]


def merged(parts: Sequence[Evaluation]) -> Evaluation:
    """The parts stay as they are."""
    first = replace(parts[0], unknown_labels=set(parts[0].unknown_labels))
    return reduce(type(first).merge, parts[1:], first)


def whole_of(parts: Sequence[Evaluation]) -> Evaluation:
    """Of all the parts, whose weights add up to the number of their rows."""
    whole = merged(parts)
    return replace(whole, rows=round(whole.rows))


def _warn_of_label_mismatch(vocabulary: Vocabulary, evaluation: Evaluation) -> None:
    if evaluation.unknown:
        shown = ", ".join(sorted(map(repr, evaluation.unknown_labels))[:_UNKNOWN_LABELS_SHOWN])
        warn(f"labels unknown to the model ({shown}) occur {evaluation.unknown:,.0f} times, and count as missed.")
    if vocabulary.positive is not None and not evaluation.actual[1]:
        warn(f"no evaluated row has the positive label {vocabulary.positive!r}. Check its spelling in this data.")
