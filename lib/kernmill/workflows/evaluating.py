"""Measuring a model on labelled rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from kernmill.core.errors import InputError, warn
from kernmill.core.hashing import uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Respellings, first_few, respellings, tell_of_respellings
from kernmill.data.predictions import Scored
from kernmill.data.schema import Schema
from kernmill.data.summary import rows_that_count
from kernmill.io.readers.options import Expectation
from kernmill.learner.model import Model
from kernmill.learner.options import AS_TRAINED, Overrides
from kernmill.metrics.evaluation import Evaluation
from kernmill.workflows.gates import NO_REQUIREMENTS, Requirements, enforce, watch_for_drift
from kernmill.workflows.report import listed
from kernmill.workflows.runtime import Runtime, Source, good_rows, open_model, read_for_scoring

_ByPart = tuple[dict[int, Evaluation], Respellings]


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
    runtime.report.add(rows=good_rows(data), bad_rows=data.bad_rows)
    watch_for_drift(runtime, data, stored.schema, requirements.drift)
    evaluation = measure(runtime, stored.model, data.blocks, data.has_weights)
    runtime.report.show_evaluation(evaluation)
    report_importance(runtime, stored.model, stored.schema, data.as_read, data.rows)
    enforce(requirements.metrics, [evaluation], stored.model.decision.target is not None)
    return evaluation


def report_importance(runtime: Runtime, model: Model, schema: Schema, as_read: Partitions[Block], rows: int) -> None:
    if runtime.report.wants_importance:
        from kernmill.workflows.explaining import importance_of_sample  # libsvm input needs no pyarrow

        importance_of_sample(runtime, model, schema, as_read, rows)


def measure(runtime: Runtime, model: Model, blocks: Partitions[Block], has_weights: bool = False) -> Evaluation:
    return whole_of(measure_in_parts(runtime, model, rows_to_measure(blocks, has_weights), 1))


def rows_to_measure(blocks: Partitions[Block], has_weights: bool) -> Partitions[Block]:
    """Weights are scaled to a mean of 1. Unweighted rows get the integer 1, so that the counts are integers."""
    blocks = blocks.map(rows_that_count).filter(len)
    if not has_weights:
        return blocks.map(lambda block: replace(block, weights=np.ones(len(block), np.int64)))
    sums = blocks.map(lambda block: np.array([block.row_weights.sum(dtype=np.float64), len(block)])).fold(np.add)
    mean = 1 if sums is None else sums[0] / sums[1]
    return blocks.map(lambda block: replace(block, weights=block.row_weights.astype(np.float64) / mean))


def measure_in_parts(runtime: Runtime, model: Model, rows: Partitions[Block], parts: int) -> list[Evaluation]:
    with runtime.report.timed("predict"):
        found = evaluated_in_parts(model, model.predict(rows, runtime.broadcast_limit), parts, model.has_probabilities)
    whole, positive = whole_of(found), model.vocabulary.positive
    if whole.unknown:
        shown = listed(sorted(map(repr, whole.unknown_labels)))
        warn(f"labels unknown to the model ({shown}) occur {whole.unknown:,.0f} times, and count as missed.")
    if positive is not None and not whole.actual[1]:
        warn(f"no evaluated row has the positive label {positive!r}. Check its spelling in this data.")
    return found


def evaluated_in_parts(
    model: Model, waves: Iterable[Partitions[Scored]], parts: int, calibrated: bool
) -> list[Evaluation]:
    """A row's part goes by its group or its number, so two models' parts have the same rows."""
    vocabulary, target = model.vocabulary, model.target

    def evaluate_block(scored: Scored) -> _ByPart:
        block, predictions = scored
        respelled, weights = respellings(vocabulary, block.labels.used_names()), block.row_weights
        if parts == 1:
            return {0: target.evaluation(block.labels, weights, predictions, calibrated)}, respelled
        part_of = (parts * uniform(block.rows if block.groups is None else block.groups, 0, "parts")).astype(int)
        by_part = {}
        for part in np.unique(part_of).tolist():
            rows = np.flatnonzero(part_of == part)
            by_part[part] = target.evaluation(
                block.labels.take(rows), weights[rows], predictions.take(rows), calibrated
            )
        return by_part, respelled

    total: _ByPart = {}, {}
    for wave in waves:
        if found := wave.map(evaluate_block).fold(_merge_parts, None if total[0] else "Evaluating"):
            total = _merge_parts(total, found)
    by_part, respelled = total
    if not by_part:
        raise InputError("there is no row to evaluate on.")
    tell_of_respellings(respelled)
    return [replace(by_part[part], error_costs=model.decision.error_costs) for part in sorted(by_part)]


def _merge_parts(left: _ByPart, right: _ByPart) -> _ByPart:
    in_both = {part: left[0][part].merge(right[0][part]) for part in left[0].keys() & right[0].keys()}
    return left[0] | right[0] | in_both, first_few(left[1] | right[1])


def whole_of(parts: Sequence[Evaluation]) -> Evaluation:
    """Of all the parts, whose weights add up to the number of their rows."""
    whole = reduce(Evaluation.merge, parts)
    return replace(whole, rows=round(whole.rows))
