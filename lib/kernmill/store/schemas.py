"""A model's schema and encoding as stored: settings in the manifest, and long lists among the arrays."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict, fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.columns.base import Column
from kernmill.data.columns.kinds import column_of
from kernmill.data.columns.scores import RateEncoder, Scores
from kernmill.data.columns.text import TextEncoder
from kernmill.data.encoding.table import PlainEncoder, TableEncoder
from kernmill.data.schema import ColumnSummary, Schema
from kernmill.learner.parts import Json

T = TypeVar("T")
_NESTED = {"words": TextEncoder, "scores": Scores}  # the class of each field that has fields itself


def describe_schema(schema: Schema) -> tuple[Json, dict[str, Array]]:
    pools = _Pools()
    encoding = None if schema.encoding is None else _describe_encoding(schema.encoding, pools)
    return asdict(replace(schema, encoding=None)) | {"encoding": encoding}, pools.arrays()


def build_schema(stored: Json, arrays: dict[str, Array]) -> Schema:
    kinds = tuple(column_of(**_with_tuples(column)) for column in stored.get("kinds", ()))
    summaries = tuple(ColumnSummary(**_with_tuples(summary)) for summary in stored.get("summaries", ()))
    encoding = _build_encoding(stored["encoding"], arrays, kinds) if stored.get("encoding") else None
    return replace(Schema(**_with_tuples(stored)), kinds=kinds, summaries=summaries, encoding=encoding)


def _with_tuples(stored: Json) -> Json:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}


def _describe_encoding(table: TableEncoder, pools: _Pools) -> Json:
    if table.second:
        halves = replace(table, second=None), table.second
        return {"kind": "joint", "halves": [_describe_encoding(half, pools) for half in halves]}
    described: Json
    if isinstance(table, PlainEncoder):
        described = {"kind": "plain", "plain": {"medians": pools.add(table.medians)}}
    else:
        described = {"kind": "slots" if table.has_slots else "features", "columns": [*map(pools.add, table.encoders)]}
        if not table.has_slots:
            described["rates"] = [pools.add(table.rates.get(index)) for index in range(len(table.kinds))]
    return described | {"blanked": list(table.blanked)} if table.blanked else described


def _build_encoding(stored: Json, arrays: dict[str, Array], kinds: tuple[Column, ...]) -> TableEncoder:
    """Versions 1 and 2 store no kind."""
    if "halves" in stored:
        first, second = (_build_encoding(half, arrays, kinds) for half in stored["halves"])
        return first.joined(second)
    if "plain" in stored:
        table: TableEncoder = _built(PlainEncoder, stored["plain"], arrays)
    else:
        has_slots = stored.get("kind") == "slots"
        classes = [column.slot_encoder if has_slots else column.feature_encoder for column in kinds]
        encoders = tuple(_built(cls, entry, arrays) for cls, entry in zip(classes, stored["columns"], strict=True))
        entries = enumerate(stored.get("rates", ()))
        rates = {index: _built(RateEncoder, entry, arrays) for index, entry in entries if entry}
        table = TableEncoder(kinds, encoders, has_slots, rates)
    return replace(table, blanked=tuple(stored.get("blanked", ())))


class _Pools:
    """All the flat arrays of one type of number, end to end."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Array]] = defaultdict(list)
        self._lengths: dict[str, int] = defaultdict(int)

    def add(self, value: Any) -> Any:
        """The value for the manifest: a dataclass as its fields, and an array as its range in a pool."""
        if is_dataclass(value):
            return {entry.name: self.add(getattr(value, entry.name)) for entry in fields(value)}
        if not isinstance(value, np.ndarray):
            return value
        name = f"encoding_{value.dtype.name}"
        self._parts[name].append(value)
        self._lengths[name] += len(value)
        return {"array": name, "start": self._lengths[name] - len(value), "stop": self._lengths[name]}

    def arrays(self) -> dict[str, Array]:
        return {name: np.concatenate(parts) for name, parts in self._parts.items()}


def _built(cls: type[T], stored: Json, arrays: dict[str, Array]) -> T:
    """The dataclass that `_Pools.add` was given."""
    values = _with_tuples(stored)
    for name, value in stored.items():
        if isinstance(value, dict) and name in _NESTED:
            values[name] = _built(_NESTED[name], value, arrays)
        elif isinstance(value, dict):
            values[name] = arrays[value["array"]][value["start"] : value["stop"]]
    return cls(**values)
