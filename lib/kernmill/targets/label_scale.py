"""The scale on which numbers are fitted."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.summary import Moments


@dataclass(frozen=True)
class LabelScale:
    """t = ((y − origin)^power − centre) / unit. A root evens out a skewed label, and takes a 0, unlike a logarithm."""

    power: float = 1.0
    origin: float = 0.0
    centre: float = 0.0
    unit: float = 1.0

    def standardising(self, moments: Moments) -> LabelScale:
        """`moments` are of the roots. They are rounded, so that the order in which blocks were merged does not show."""
        unit = float(f"{moments.deviation:.5g}") or 1.0
        return replace(self, centre=round(moments.mean / unit, 4) * unit, unit=unit)

    def roots(self, numbers: Array) -> Array:
        return numbers - self.origin if self.power == 1 else np.maximum(numbers - self.origin, 0) ** self.power

    def apply(self, numbers: Array) -> Array:
        return (self.roots(numbers) - self.centre) / self.unit

    def undo(self, scaled: Array) -> Array:
        roots = scaled.astype(np.float64) * self.unit + self.centre
        return self.origin + (roots if self.power == 1 else np.maximum(roots, 0) ** (1 / self.power))
