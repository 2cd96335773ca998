"""The graph's inputs, and their encoding as features."""

from __future__ import annotations

import numpy as np

from kernmill.data.columns.base import OnnxInput
from kernmill.data.onnx_graph import Value
from kernmill.data.schema import Schema


def inputs_of(schema: Schema) -> list[OnnxInput]:
    if schema.encoding is None:
        return [OnnxInput("X", np.float32, schema.features)]
    return schema.encoding.onnx_inputs()


def features(schema: Schema, inputs: list[Value]) -> Value:
    if schema.encoding is None:
        return inputs[0].astype(float)
    return schema.encoding.onnx_features(inputs, schema.na_values)
