"""The whole graph: inputs, a loop over batches of rows, and outputs."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

import numpy as np
from onnx import helper

from kernmill import __version__
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.onnx_graph import Graph, Value, described
from kernmill.data.schema import Schema
from kernmill.export.onnx import similarities, sums  # noqa: F401  (they register their models)
from kernmill.export.onnx.answers import Answers, answers_of, decided
from kernmill.export.onnx.columns import features, inputs_of
from kernmill.learner.model import Model
from kernmill.targets.base import Target
from kernmill.targets.numbers import Numbers

_OPERATOR_SETS = {"": 20, "ai.onnx.ml": 3}  # onnxruntime 1.17 and later
_IR_VERSION = 9
_BATCH_ROWS = 64  # so that a large input never becomes one matrix of kernel values


def onnx_bytes(model: Model, schema: Schema, precision: str | None = None) -> bytes:
    graph, inputs = Graph(), inputs_of(model, schema, precision)

    def predict(batch: list[Value]) -> list[Output]:
        return outputs_of(model.target, model, answers_of(model, features(schema, batch), schema.features))

    outputs, declared = _in_batches([Value(graph, column.name) for column in inputs], predict), []
    for column in inputs:
        if not column.name or column.name in [output.name for output in outputs]:
            raise InputError(f"an ONNX input cannot be named {column.name!r}. Rename that column, and train again.")
    for output in outputs:
        values, table = output.values, output.stand_for
        if table is not None:
            values = graph.constant(table).take(values.astype(np.int64), axis=0)
        graph.nodes.append(helper.make_node("Identity", [values.name], [output.name]))
        declared.append(described(output.name, float if table is None else table.dtype, ("rows", *output.shape)))
    given = [described(column.name, column.dtype, ("rows", column.width)) for column in inputs]
    return _serialised(
        helper.make_graph(graph.nodes, model.params["method"], given, declared, graph.constants), model, schema
    )


def _in_batches(inputs: list[Value], predict: Callable[[list[Value]], list[Output]]) -> list[Output]:
    """A loop stacks results of one shape only, so the last batch is filled up with copies of the last row."""
    graph, rows = inputs[0].graph, inputs[0].row_count()
    size, outputs = rows.clip(1, _BATCH_ROWS), list[Output]()

    def one_batch(turn: Value) -> list[Value]:
        positions = (graph.apply("Range", 0, size, 1) + turn * size).at_most(rows - 1)
        outputs.extend(predict([own.take(positions, axis=0) for own in inputs]))
        return [output.values for output in outputs]

    stacks = graph.stacked_loop((rows + size - 1) / size, one_batch)
    return [
        replace(output, values=stack.reshape(-1, *output.shape).rows_between([0], rows.with_axis(0)))
        for output, stack in zip(outputs, stacks, strict=True)
    ]


def _serialised(graph: Any, model: Model, schema: Schema) -> bytes:
    sets = [helper.make_opsetid(domain, version) for domain, version in _OPERATOR_SETS.items()]
    result = helper.make_model(
        graph, opset_imports=sets, ir_version=_IR_VERSION, producer_name="kernmill", producer_version=__version__
    )
    facts = {"labels": model.vocabulary.labels, "target_label": model.target_label, "columns": schema.columns}
    helper.set_model_props(result, {name: json.dumps(value) for name, value in facts.items()})
    return bytes(result.SerializeToString())


@dataclass(frozen=True)
class Output:
    name: str
    values: Value  # in float64
    shape: tuple[int, ...] = ()  # of one row's
    stand_for: Array | None = None  # if the values are positions in this


@singledispatch
def outputs_of(target: Target, model: Model, answers: Answers) -> list[Output]:
    labels, chances = model.vocabulary.array(), answers.probabilities if model.has_probabilities else None
    chosen, per_label = decided(target, answers, model.decision, chances).astype(float), (len(labels),)
    if target.one_label_a_row:
        outputs = [Output("prediction", chosen, stand_for=labels)]
    else:
        outputs = [Output("prediction", chosen, per_label, stand_for=np.arange(2, dtype=np.int64))]
    if target.label is None:
        outputs.append(Output("scores", answers.scores, per_label))
        return outputs if chances is None else [*outputs, Output("probabilities", chances, per_label)]
    outputs.append(Output("score", answers.score_of(target.place)))
    return outputs if chances is None else [*outputs, Output("probability", chances.take([target.place]))]


@outputs_of.register
def _of_numbers(target: Numbers, model: Model, answers: Answers) -> list[Output]:
    outputs, interval = [Output("prediction", answers.chosen)], model.decision.interval
    if interval is None:
        return outputs
    assert answers.spreads is not None
    for name, reach in (("lower", interval.below), ("upper", interval.above)):
        bound = answers.chosen + reach * answers.spreads
        outputs.append(Output(name, bound if interval.least is None else bound.at_least(interval.least)))
    return outputs
