"""A Euclidean space whose distances are about the learned ones, in which the rows are divided into cells."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array, offsets
from kernmill.kernels.learned import LearnedKernel

_MOST_CORNERS = 12
ROUGH_DISTANCE = 0.3


@dataclass(frozen=True)
class CellSpace:
    """A number is stretched by its factor. A category goes to one of its corners, by its code modulo their count."""

    factors: Array  # of each coordinate
    corners: Array  # of each category

    @staticmethod
    def of(kernel: LearnedKernel, category_values: list[int]) -> CellSpace:
        """For numbers a typical δ apart, w·δ + v·δ² = (w/δ + v)·δ². Two corners are √2 apart."""
        count = kernel.numbers
        of_numbers = kernel.linear_weights[:count] / ROUGH_DISTANCE + kernel.squared_weights[:count]
        of_categories = (kernel.linear_weights[count:] + kernel.squared_weights[count:]) / 2
        corners = np.minimum(np.array(category_values, np.int64), _MOST_CORNERS)
        return CellSpace(np.sqrt(np.append(of_numbers, of_categories)), corners)

    @property
    def numbers(self) -> int:
        return len(self.factors) - len(self.corners)

    def points(self, Z: Array) -> Array:
        count, starts = self.numbers, self.numbers + offsets(self.corners)
        points = np.zeros((len(Z), starts[-1]))
        points[:, :count] = Z[:, :count] * self.factors[:count]
        places = starts[:-1] + Z[:, count:].astype(np.int64) % self.corners
        np.put_along_axis(points, places, self.factors[count:], axis=1)
        return points
