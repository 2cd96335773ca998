"""How much a fit may spend."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace

_FIXED_SECONDS, _SECONDS_PER_ROW = 30, 3e-4  # a generous guess at a normal fit


@dataclass(frozen=True)
class Budget:
    """A level fixes the amount of work. A deadline can only cut that work short."""

    level: str = "normal"
    deadline: float = math.inf  # on the driver's monotonic clock

    @staticmethod
    def starting_now(effort: str | float) -> Budget:
        return Budget(effort) if isinstance(effort, str) else Budget().within(effort)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def has_deadline(self) -> bool:
        return self.deadline < math.inf

    @property
    def is_spent(self) -> bool:
        return self.seconds_left <= 0

    def within(self, seconds: float | None) -> Budget:
        return self if seconds is None else replace(self, deadline=min(self.deadline, time.monotonic() + seconds))

    def share(self, fraction: float) -> Budget:
        """For a step that may take this much of the time that is left."""
        return self.within(fraction * max(self.seconds_left, 0))

    def level_for(self, rows: int, cores: int) -> str:
        """Where the seconds would not suffice for the normal amount of work, the quick one is planned."""
        return "quick" if self.seconds_left < _FIXED_SECONDS + _SECONDS_PER_ROW * rows / cores else self.level
