"""The scale on which numbers are fitted."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.summary import Moments


@dataclass(frozen=True)
class LabelScale:
    """t = ((y − origin)^power − centre) / unit. A root evens out a skewed label, and keeps its quantiles.

    The power 0 is a log link. Sums are then log(mean) − centre, and labels, which may be 0, are divided by e^centre.
    """

    power: float = 1.0
    origin: float = 0.0
    centre: float = 0.0
    unit: float = 1.0
    largest_sum: float | None = None  # that of the largest label; effects that multiply could reach far beyond it

    def standardising(self, moments: Moments) -> LabelScale:
        """`moments` are of the roots. They are rounded, so that the order in which blocks were merged does not show."""
        unit = float(f"{moments.deviation:.5g}") or 1.0
        return replace(self, centre=round(moments.mean / unit, 4) * unit, unit=unit)

    @staticmethod
    def logarithmic(moments: Moments) -> LabelScale:
        centre = round(math.log(moments.mean), 4)
        return LabelScale(0.0, centre=centre, largest_sum=math.log(moments.most) - centre)

    @property
    def size(self) -> float:
        """Of a label, roughly."""
        return math.exp(self.centre) if self.power == 0 else float(self.unit ** (1 / self.power))

    def roots(self, numbers: Array) -> Array:
        return numbers - self.origin if self.power == 1 else np.maximum(numbers - self.origin, 0) ** self.power

    def apply(self, numbers: Array) -> Array:
        return numbers / self.size if self.power == 0 else (self.roots(numbers) - self.centre) / self.unit

    def undo(self, sums: Array) -> Array:
        roots = sums.astype(np.float64) * self.unit + self.centre
        if self.power == 0:
            return np.exp(roots)
        return self.origin + (roots if self.power == 1 else np.maximum(roots, 0) ** (1 / self.power))
