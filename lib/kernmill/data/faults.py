"""The rows of a batch that cannot be read, and why."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from kernmill.core.arrays import Array


@dataclass
class Faults:
    """The bad rows of one batch. A row is explained by the first check that it failed."""

    bad: Array
    _checks: list[tuple[Array, Callable[[int], str]]] = field(default_factory=list)

    def add(self, mask: Array, describe: Callable[[int], str]) -> None:
        if mask.any():
            self.bad |= mask
            self._checks.append((mask, describe))

    def describe(self, row: int) -> str:
        return next(describe(row) for mask, describe in self._checks if mask[row])
