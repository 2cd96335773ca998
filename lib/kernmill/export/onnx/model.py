"""The whole graph: its inputs and their encoding, a loop over batches of rows, and its outputs."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

import numpy as np
from onnx import helper

from kernmill import __version__
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.columns.base import OnnxInput
from kernmill.data.matrix import to_dense, widened
from kernmill.data.onnx_graph import Graph, Value, described
from kernmill.data.scaling import Scaling
from kernmill.data.schema import WIDE_FROM, Schema
from kernmill.export.onnx import similarities, sums  # noqa: F401  (they register their models)
from kernmill.export.onnx.answers import Answers, answers_of, decided
from kernmill.gp.coordinates import Coordinates
from kernmill.learner.model import Model
from kernmill.search.blend import BlendModel
from kernmill.stages.model import SumModel
from kernmill.targets.base import Target
from kernmill.targets.numbers import Numbers

_STEPS_OF_RANGE = 10_000  # that float32 must have between a column's least and greatest value
_STEPS_OF_NEIGHBOURS = 100  # and between two of its usual values


def inputs_of(model: Model, schema: Schema, precision: str | None) -> list[OnnxInput]:
    """Unless `precision` is stated, numbers are float32 where that can tell training's values apart."""
    inputs = schema.encoding.onnx_inputs() if schema.encoding else [OnnxInput("X", np.float32, schema.features)]
    fine = set(too_fine_for_float32(model, schema))

    def type_of(name: str) -> str:
        return precision or ("float64" if name in fine or (fine and schema.takes_matrices) else "float32")

    return [own._replace(dtype=np.dtype(type_of(own.name))) if own.dtype is np.float32 else own for own in inputs]


def too_fine_for_float32(model: Model, schema: Schema) -> list[str]:
    """The columns of numbers whose training values lie close together for their size."""
    return [name for name, values in _usual_values(model, schema) if _is_too_fine(np.asarray(values, np.float64))]


def _usual_values(model: Model, schema: Schema) -> list[tuple[str, Sequence[Any] | Array]]:
    """Ascending. A model of libsvm rows or of vectors has no summaries, so its own parts give each range."""
    if schema.summaries or not schema.takes_matrices:
        others = {column.name for column in schema.kinds if not column.is_plain}
        return [(own.name, own.values) for own in schema.summaries if own.name not in others]
    model = model.first if isinstance(model, BlendModel) else model
    space = model.space if isinstance(model, SumModel) else None
    if isinstance(space, Coordinates) and (wide := space.projection):
        ranges = wide.centres[:, None] + np.array([-3, 3]) * wide.units[:, None]
        return list(zip(map(schema.feature_name, wide.numbers.tolist()), ranges, strict=True))
    if isinstance(space, Coordinates):
        pairs = zip(space.features.tolist(), space.warps, strict=False)
        return [(schema.feature_name(place), knots[[0, -1]]) for place, (knots, _) in pairs]
    if isinstance(scaling := space, Scaling) and len(scaling.centre):
        places = np.flatnonzero(scaling.centre)
        ranges = scaling.centre[places, None] + np.array([-2, 2]) / scaling.factors_of(places)[:, None]
        return list(zip(map(schema.feature_name, places.tolist()), ranges, strict=True))
    if schema.features >= WIDE_FROM:
        return []
    # A factor does not change how fine a column is, so the scaled rows serve.
    parts = (to_dense(widened(shard.X, schema.features)) for shard in model.stored_rows().shards.stream())
    ends = [end for X in parts if len(X) for end in (X.min(axis=0), X.max(axis=0))]
    ranges = np.sort(ends, axis=0)[[0, -1]].T if ends else np.empty((0, 2))
    return [(schema.feature_name(place), own_range) for place, own_range in enumerate(ranges)]


def _is_too_fine(values: Array) -> bool:
    rounded = values.clip(-3e38, 3e38).astype(np.float32)
    if not np.ptp(values) or np.array_equal(values, rounded):
        return False
    steps = np.spacing(np.abs(rounded)).astype(np.float64)
    is_narrow = np.ptp(values) < _STEPS_OF_RANGE * steps.max()
    return bool(is_narrow or (np.diff(values) < _STEPS_OF_NEIGHBOURS * steps[1:]).any())


def features(schema: Schema, inputs: list[Value]) -> Value:
    if schema.encoding is None:
        return inputs[0].astype(float)
    return schema.encoding.onnx_features(inputs, schema.na_values)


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
    outputs.append(Output("score", answers.score_of(target.target_index)))
    return outputs if chances is None else [*outputs, Output("probability", chances.take([target.target_index]))]


@outputs_of.register
def _of_numbers(target: Numbers, model: Model, answers: Answers) -> list[Output]:
    outputs, interval = [Output("prediction", answers.chosen)], model.decision.interval
    if interval is None:
        return outputs
    assert answers.spreads is not None
    for name, reach in (("lower", interval.below), ("upper", interval.above)):
        bound = answers.chosen + reach * answers.spreads
        if name == "lower" and interval.zero_up_to is not None:
            bound = (answers.chosen > interval.zero_up_to).choose(bound, 0.0)
        outputs.append(Output(name, bound if interval.least is None else bound.at_least(interval.least)))
    return outputs
