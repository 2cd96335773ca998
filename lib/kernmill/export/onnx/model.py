"""The whole graph: inputs, a loop over batches of rows, and outputs that are named as the prediction columns."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from kernmill import __version__
from kernmill.core.errors import InputError
from kernmill.data.onnx_graph import Graph, Value, described
from kernmill.data.schema import Schema
from kernmill.export.onnx import classifiers, gp, similarities  # noqa: F401  (they register their kinds of model)
from kernmill.export.onnx.answers import answers_of, decided
from kernmill.export.onnx.columns import features, inputs_of
from kernmill.learner.model import Model

_OPERATOR_SETS = {"": 20, "ai.onnx.ml": 3}  # onnxruntime 1.17 and later
_IR_VERSION = 9
_BATCH_ROWS = 64  # so that a large input never becomes one matrix of kernel values


def onnx_bytes(model: Model, schema: Schema) -> bytes:
    graph, inputs, labels = Graph(), inputs_of(schema), model.vocabulary.array()
    target = model.target
    is_pair = target.label is not None
    names = ["prediction", "score" if is_pair else "scores"]
    names += ["probability" if is_pair else "probabilities"] * model.has_probabilities
    for column in inputs:
        if column.name in names or not column.name:
            raise InputError(f"an ONNX input cannot be named {column.name!r}. Rename that column, and train again.")

    def predict(batch: list[Value]) -> list[Value]:
        answers = answers_of(model, features(schema, batch), schema.features)
        chances = answers.probabilities if model.has_probabilities else None
        chosen = decided(target, answers, model.decision, chances)
        results = [chosen.astype(float), answers.score_of(target.place) if is_pair else answers.scores]
        if chances is not None:
            results.append(chances.take([target.place]) if is_pair else chances)
        return results

    per_label = () if is_pair else (len(labels),)
    shapes = [() if target.one_label_a_row else (len(labels),), per_label, per_label][: len(names)]
    chosen, *numbers = _in_batches([Value(graph, column.name) for column in inputs], predict, shapes)
    chosen = chosen.astype(np.int64)
    results = [graph.constant(labels).take(chosen, axis=0) if target.one_label_a_row else chosen, *numbers]
    types: list[DTypeLike] = [labels.dtype if target.one_label_a_row else np.int64, float, float]
    graph.nodes += [helper.make_node("Identity", [own.name], [name]) for own, name in zip(results, names, strict=True)]
    whole = helper.make_graph(
        graph.nodes,
        model.params["method"],
        [described(column.name, column.dtype, ("rows", column.width)) for column in inputs],
        [described(name, own, ("rows", *shape)) for name, own, shape in zip(names, types, shapes, strict=False)],
        graph.constants,
    )
    return _serialised(whole, model, schema)


def _in_batches(
    inputs: list[Value], predict: Callable[[list[Value]], list[Value]], shapes: Sequence[tuple[int, ...]]
) -> list[Value]:
    """A loop stacks results of one shape only, so the last batch is filled up with copies of the last row."""
    graph, rows = inputs[0].graph, inputs[0].row_count()
    size = rows.clip(1, _BATCH_ROWS)

    def one_batch(turn: Value) -> list[Value]:
        positions = (graph.apply("Range", 0, size, 1) + turn * size).at_most(rows - 1)
        return predict([own.take(positions, axis=0) for own in inputs])

    stacks = graph.stacked_loop((rows + size - 1) / size, one_batch)
    return [
        own.reshape(-1, *shape).rows_between([0], rows.with_axis(0)) for own, shape in zip(stacks, shapes, strict=True)
    ]


def _serialised(graph: Any, model: Model, schema: Schema) -> bytes:
    sets = [helper.make_opsetid(domain, version) for domain, version in _OPERATOR_SETS.items()]
    result = helper.make_model(
        graph, opset_imports=sets, ir_version=_IR_VERSION, producer_name="kernmill", producer_version=__version__
    )
    facts = {"labels": model.vocabulary.labels, "target_label": model.target_label, "columns": schema.columns}
    helper.set_model_props(result, {name: json.dumps(value) for name, value in facts.items()})
    return bytes(result.SerializeToString())
