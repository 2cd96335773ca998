"""Pickles hold the model format's own contents, and so name none of Kernmill's private classes.

Version 0.1.0 pickled its private objects as they stood. Those arrive as bags of attributes (see `kernmill._moved`),
which are read as format version 1.
"""

from __future__ import annotations

from typing import Any

from kernmill.core.errors import InputError
from kernmill.core.partitions import LocalPartitions
from kernmill.data.labels import Labels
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
)
from kernmill.store.migration import ROWS
from kernmill.store.schemas import build_schema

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
        state[model_name] = _model_from_objects(state[model_name])
        state["_schema"] = Schema(**vars(state["_schema"])) if state.get("_schema") else None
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
    return model, build_schema(description["input"], arrays) if packed["has_schema"] else None


def _model_from_objects(pickled: object) -> Model:
    model = vars(pickled)
    rule = vars(model["rule"])
    if "support" in rule:
        scaling, sections, arrays = model["scaling"], {"svm": {"slopes": model["slopes"]}}, {"bias": rule["bias"]}
        shards = [_shard(rule["support"], rule["multipliers"])]
    else:
        scaling, sections = rule["scaling"], _sml_sections(model, rule)
        arrays = {name: rule[name] for name in ("sizes", "label_weights", "threshold") if rule[name] is not None}
        shards = [_shard(block, block.coefficients) for block in vars(model["rows"])["_sources"]]
    kernel = dict(vars(rule["kernel"]))
    function = kernel.pop("function")
    description = {
        "method": model["params"]["method"],
        "labels": model["vocabulary"].labels,
        "positive_label": model["vocabulary"].positive,
        "multilabel": model.get("multilabel", False),
        "kernel": kernel,
        "scaling": {"name": scaling.name, "unseen": scaling.unseen},
        "params": model["params"],
        "details": model["details"],
    }
    arrays |= {f"scaling_{name}": getattr(scaling, name) for name in ("columns", "factors", "centre")}
    return build_model(description | sections, arrays, lambda *_: LocalPartitions(shards), function)


def _sml_sections(model: Json, rule: Json) -> dict[str, Json]:
    sml = {name: rule[name] for name in ("norm", "label_set", "total_weight")}
    sections = {"sml": sml | {"rows_seen": model["rows_seen"], "bytes": model["nbytes"]}}
    if rule["ridge"] is not None:
        sections["ridge"] = dict(vars(rule["ridge"]))
    return sections


def _shard(block: Any, coefficients: Any) -> Shard:
    return Shard(block.rows, block.X, Labels(**vars(block.labels)), block.weights, coefficients)
