"""A table's encoding in the model format: its settings in the manifest, and its long lists among the arrays."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, fields

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.encoding.categories import CategoryEncoder
from kernmill.data.encoding.dates import DateEncoder
from kernmill.data.encoding.numbers import NumberEncoder
from kernmill.data.encoding.rates import RateEncoder
from kernmill.data.encoding.table import Encoder, FeatureEncoder, PlainEncoder, TableEncoder
from kernmill.data.encoding.text import TextEncoder
from kernmill.data.schema import ColumnKind
from kernmill.learner.parts import Json

_ENCODERS = {"number": NumberEncoder, "date": DateEncoder, "category": CategoryEncoder, "text": TextEncoder}


@dataclass
class _Pools:
    """All the lists of one type of number, end to end in one array."""

    parts: dict[str, list[Array]] = field(default_factory=lambda: defaultdict(list))
    lengths: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def add(self, values: Array) -> Json:
        name = f"encoding_{values.dtype.name}"
        start = self.lengths[name]
        self.parts[name].append(values)
        self.lengths[name] += len(values)
        return {"array": name, "start": start, "stop": self.lengths[name]}

    def described(self, owner: Encoder | RateEncoder | PlainEncoder) -> Json:
        values = {entry.name: getattr(owner, entry.name) for entry in fields(owner)}
        return {name: self.add(value) if isinstance(value, np.ndarray) else value for name, value in values.items()}


def describe_encoding(encoding: TableEncoder) -> tuple[Json, dict[str, Array]]:
    pools = _Pools()
    description: Json
    if isinstance(encoding, PlainEncoder):
        description = {"plain": pools.described(encoding)}
    else:
        assert isinstance(encoding, FeatureEncoder)
        description = {
            "columns": [pools.described(encoder) for encoder in encoding.encoders],
            "rates": [pools.described(own) if own else None for own in encoding.rates],
        }
    return description, {name: np.concatenate(parts) for name, parts in pools.parts.items()}


def build_encoding(description: Json, arrays: dict[str, Array], kinds: tuple[ColumnKind, ...]) -> TableEncoder:
    def restored(stored: Json) -> Json:
        values = dict(stored)
        for name, value in stored.items():
            if isinstance(value, dict):
                values[name] = arrays[value["array"]][value["start"] : value["stop"]]
            elif isinstance(value, list):
                values[name] = tuple(value)
        return values

    if "plain" in description:
        return PlainEncoder(**restored(description["plain"]))
    pairs = zip(kinds, description["columns"], strict=True)
    encoders = tuple(_ENCODERS[column.kind](**restored(stored)) for column, stored in pairs)
    rates = tuple(RateEncoder(**restored(stored)) if stored else None for stored in description["rates"])
    return FeatureEncoder(kinds, encoders, rates)
