"""Kernels that depend on ⟨x, z⟩ alone."""

import math

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.kernels.base import FLOAT32_ERROR_BUDGET, Kernel
from kernmill.kernels.cpu import tile_loops


def _power_fits_float32(largest_argument: float, degree: int, gain: float) -> bool:
    digits = degree * math.log10(max(largest_argument, 1e-300))
    if not digits < 150:
        raise InputError("the polynomial kernel overflows on this data. Use --scale standard, or a lower gamma.")
    return abs(digits) < 15 and gain * degree * 10**digits <= FLOAT32_ERROR_BUDGET


class Polynomial(Kernel):
    """(γ⟨x, z⟩ + coef0)^degree."""

    name = "poly"
    libsvm_name = "polynomial"
    parameters = ("degree", "coef0", "gamma")

    def finish(self, tile: Array) -> Array:
        if self.degree > 1:
            tile_loops.raise_to(tile, self.degree, np.empty(tile.shape[1], tile.dtype))
        return tile

    def fits_float32(self, largest_square: float, gain: float, slack: float = 1.0) -> bool:
        return _power_fits_float32(largest_square + abs(self.coef0), self.degree, gain / slack)

    def typical_value(self, mean_square: float) -> float:
        return (self.gamma * mean_square + abs(self.coef0)) ** self.degree

    def advice(self, largest_square: float) -> str | None:
        digits = self.degree * math.log10(self.gamma * largest_square + abs(self.coef0) + 1e-300)
        if digits <= 10:
            return None
        return (
            f"the polynomial kernel's values reach 1e{digits:.0f}, so a few large rows decide the model. "
            "Scale the features (--scale standard), or lower gamma or the degree."
        )


class Linear(Kernel):
    """⟨x, z⟩."""

    name = libsvm_name = "linear"
    parameters = ()
    is_linear = True

    @property
    def row_scale(self) -> float:
        return 1.0

    def row_terms(self, squares: Array) -> Array:
        return np.zeros(len(squares))

    def finish(self, tile: Array) -> Array:
        return tile

    def fits_float32(self, largest_square: float, gain: float, slack: float = 1.0) -> bool:
        return _power_fits_float32(largest_square, 1, gain / slack)

    def typical_value(self, mean_square: float) -> float:
        return mean_square


class Sigmoid(Kernel):
    """tanh(γ⟨x, z⟩ + coef0). It is not positive definite: with a large gamma an SVM has several local optima."""

    name = libsvm_name = "sigmoid"
    parameters = ("gamma", "coef0")

    def finish(self, tile: Array) -> Array:
        return np.tanh(tile, out=tile)

    def fits_float32(self, largest_square: float, gain: float, slack: float = 1.0) -> bool:
        # The slope of tanh is at most 1, so a value's error is at most its argument's.
        return gain * (1 + largest_square + abs(self.coef0)) <= FLOAT32_ERROR_BUDGET * slack
