"""The graph's inputs, and their encoding as features."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.columns.base import OnnxInput
from kernmill.data.matrix import to_dense, widened
from kernmill.data.onnx_graph import Value
from kernmill.data.scaling import Scaling
from kernmill.data.schema import WIDE_FROM, Schema
from kernmill.learner.model import Model
from kernmill.search.blend import BlendModel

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
    own = model.gp if isinstance(model, BlendModel) else model
    if isinstance(own, GpSums) and (wide := own.coordinates.projection):
        ranges = wide.centres[:, None] + np.array([-3, 3]) * wide.units[:, None]
        return list(zip(map(schema.feature_name, wide.numbers.tolist()), ranges, strict=True))
    if isinstance(own, GpSums):
        pairs = zip(own.coordinates.features.tolist(), own.coordinates.warps, strict=False)
        return [(schema.feature_name(place), knots[[0, -1]]) for place, (knots, _) in pairs]
    scaling: Scaling | None = getattr(own, "scaling", None)
    if scaling is not None and len(scaling.centre):
        places = np.flatnonzero(scaling.centre)
        ranges = scaling.centre[places, None] + np.array([-2, 2]) / scaling.factors_of(places)[:, None]
        return list(zip(map(schema.feature_name, places.tolist()), ranges, strict=True))
    if schema.features >= WIDE_FROM:
        return []
    # A factor does not change how fine a column is, so the scaled rows serve.
    parts = (to_dense(widened(shard.X, schema.features)) for shard in own.stored_rows().shards.stream())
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
