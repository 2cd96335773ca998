"""Pickles hold the model format's own contents, and so name none of Kernmill's private classes."""

from __future__ import annotations

from typing import Any

from kernmill.core.errors import InputError
from kernmill.core.partitions import LocalPartitions
from kernmill.data.schema import Schema
from kernmill.learner.model import Model
from kernmill.learner.parts import Json, Shard
from kernmill.store.format import (
    FORMAT_VERSION,
    build_model,
    decode_arrays,
    decode_shard,
    describe,
    encode_arrays,
    encode_shard,
    schema_of,
)
from kernmill.store.migration import ROWS
from kernmill.store.object_pickles import model_from_objects, schema_from_object

_PACKED = "_packed_model"


def packed_state(state: dict[str, Any], model_name: str = "_model") -> dict[str, Any]:
    """For `__getstate__`: an object's attributes, with its model and its `_schema` as plain values."""
    state = dict(state)
    if model_name in state:
        schema = state.pop("_schema", None)
        state[_PACKED] = _pack(state.pop(model_name), schema)
    return state


def unpacked_state(state: dict[str, Any], model_name: str = "_model") -> dict[str, Any]:
    """For `__setstate__`: undoes `packed_state`, and takes the pickles of every earlier release too."""
    state = dict(state)
    if _PACKED in state:
        state[model_name], state["_schema"] = _unpack(state.pop(_PACKED))
    elif model_name in state:
        state[model_name] = model_from_objects(state[model_name])
        state["_schema"] = schema_from_object(state.get("_schema"))
    return state


def _pack(model: Model, schema: Schema | None) -> Json:
    contents = model.contents()
    description, arrays = describe(contents, schema or Schema(0))
    return {
        "format_version": FORMAT_VERSION,
        "description": description,
        "has_schema": schema is not None,
        "arrays": encode_arrays(arrays),
        "shards": {name: list(part.shards.map(encode_shard).stream()) for name, part in contents.parts.items()},
        "function": contents.function,
    }


def _unpack(packed: Json) -> tuple[Model, Schema | None]:
    if packed["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"the pickled model has format version {packed['format_version']}, newer than the {FORMAT_VERSION} "
            "that this Kernmill reads. Upgrade Kernmill."
        )
    description, arrays = packed["description"], decode_arrays(packed["arrays"])
    shards = packed["shards"] if packed["format_version"] >= 3 else {ROWS: packed["shards"]}

    def shards_of(part: str, keeps_partitions: bool) -> LocalPartitions[Shard]:
        return LocalPartitions([decode_shard(content) for content in shards.get(part, ())])

    model = build_model(description, arrays, shards_of, packed["function"])
    return model, schema_of(description, arrays) if packed["has_schema"] else None
