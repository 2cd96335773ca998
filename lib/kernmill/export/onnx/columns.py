"""The graph's inputs, and their encoding as features."""

from __future__ import annotations

import numpy as np

from kernmill.data.columns.base import OnnxInput
from kernmill.data.onnx_graph import Value
from kernmill.data.schema import Schema

_FEWEST_STEPS = 10_000  # that float32 must have between a column's least and greatest value


def inputs_of(schema: Schema, precision: str) -> list[OnnxInput]:
    inputs = schema.encoding.onnx_inputs() if schema.encoding else [OnnxInput("X", np.float32, schema.features)]
    return [own._replace(dtype=np.dtype(precision)) if own.dtype is np.float32 else own for own in inputs]


def too_fine_for_float32(schema: Schema) -> list[str]:
    """The columns of numbers whose training values lie close together for their size."""
    others = {column.name for column in schema.kinds if not column.is_plain}
    names = []
    for summary in schema.summaries:
        if summary.name not in others:
            low, high = float(summary.values[0]), float(summary.values[-1])
            if 0 < high - low < _FEWEST_STEPS * float(np.spacing(np.float32(max(-low, high)))):
                names.append(summary.name)
    return names


def features(schema: Schema, inputs: list[Value]) -> Value:
    if schema.encoding is None:
        return inputs[0].astype(float)
    return schema.encoding.onnx_features(inputs, schema.na_values)
