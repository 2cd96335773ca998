"""The mean, the deviation and the range of some numbers, as sums that merge across blocks."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array


@dataclass(frozen=True)
class Moments:
    weight: float
    mean: float
    squares: float  # Σ w·(x − mean)²
    least: float
    most: float

    @staticmethod
    def of(values: Array, weights: Array) -> Moments:
        mean = float(np.average(values, weights=weights))
        squares = float(weights @ (values - mean) ** 2)
        return Moments(float(weights.sum()), mean, squares, float(values.min()), float(values.max()))

    def merge(self, other: Moments) -> Moments:
        weight, step = self.weight + other.weight, other.mean - self.mean
        return Moments(
            weight,
            self.mean + step * other.weight / weight,
            self.squares + other.squares + step**2 * self.weight * other.weight / weight,  # Chan's update
            min(self.least, other.least),
            max(self.most, other.most),
        )

    @property
    def deviation(self) -> float:
        return math.sqrt(self.squares / self.weight) if self.most > self.least else 0.0


def effective_count(weights: Array) -> float:
    """Kish's (Σw)² / Σw²: as many rows of equal weight would give a mean of the same variance."""
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))
