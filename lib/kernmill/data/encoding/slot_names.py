"""What a slot stands for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Slot:
    """One column of a `SlotEncoder`'s matrix."""

    column: str  # the table's
    part: str | None = None  # such as "weekday" or "score 2"; None if the slot is the column's own value
    categories: int = 0  # how many codes it has, 0 included; 0 for a number

    @property
    def name(self) -> str:
        return self.column if self.part is None else f"{self.column} ({self.part})"
