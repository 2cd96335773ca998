"""An encoder's fields in the model format: its settings in the manifest, and its long lists among the arrays."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from kernmill.core.arrays import Array


@dataclass
class Pools:
    """All the lists of one type of number, end to end in one array."""

    parts: dict[str, list[Array]] = field(default_factory=lambda: defaultdict(list))
    lengths: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def add(self, values: Array) -> dict[str, Any]:
        name = f"encoding_{values.dtype.name}"
        start = self.lengths[name]
        self.parts[name].append(values)
        self.lengths[name] += len(values)
        return {"array": name, "start": start, "stop": self.lengths[name]}

    def described(self, owner: Any) -> dict[str, Any]:
        """A dataclass's fields, with a place in the pools for each flat array."""
        values = {entry.name: getattr(owner, entry.name) for entry in fields(owner)}
        return {name: self.add(value) if isinstance(value, np.ndarray) else value for name, value in values.items()}

    def arrays(self) -> dict[str, Array]:
        return {name: np.concatenate(parts) for name, parts in self.parts.items()}


def restored(described: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    """The fields that `Pools.described` was given."""
    values = dict(described)
    for name, value in described.items():
        if isinstance(value, dict):
            values[name] = arrays[value["array"]][value["start"] : value["stop"]]
        elif isinstance(value, list):
            values[name] = tuple(value)
    return values
