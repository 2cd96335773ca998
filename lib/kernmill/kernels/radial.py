"""Kernels that depend on the distance alone, and their gradients."""

import math
from abc import abstractmethod

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.kernels.base import Kernel
from kernmill.kernels.cpu import tile_loops

LOG2_E = math.log2(math.e)


class RadialKernel(Kernel):
    """The argument is −½‖s·x − s·z‖², where s is the kernel's `row_scale`."""

    parameters = ("gamma",)
    is_radial = True

    def row_terms(self, squares: Array) -> Array:
        return -squares / 2

    @abstractmethod
    def exponents(self, tile: Array) -> Array:
        """Turn a tile of arguments into log₂ k, in place."""

    def finish(self, tile: Array) -> Array:
        tile_loops.exponentiate(self.exponents(tile))
        return tile

    @abstractmethod
    def gradient_factors(self, arguments: Array) -> Array:
        """g, where ∂k(z, x)/∂z = g · (x − z). It may overwrite the arguments."""

    @classmethod
    @abstractmethod
    def natural_gamma(cls, squared_distance: float) -> float:
        """The gamma under which rows this far apart have k = exp(−2)."""

    def _refuse_unless(self, rows_are_near: bool) -> None:
        if not rows_are_near:
            raise InputError(
                f"the rows lie too far apart for gamma {self.gamma:g}: rounding would swamp the kernel. "
                "Check for a timestamp, an id or a sentinel among the features, or use --scale standard."
            )


class Laplace(RadialKernel):
    """exp(−γ‖x − z‖). The argument is −½(γ·log₂e·‖x − z‖)², so log₂ k = −√(−2 · argument)."""

    name = "laplace"

    @property
    def row_scale(self) -> float:
        return self.gamma * LOG2_E

    def exponents(self, tile: Array) -> Array:
        tile *= -2
        np.sqrt(tile.clip(min=0, out=tile), out=tile)
        return np.negative(tile, out=tile)

    def gradient_factors(self, arguments: Array) -> Array:
        """γ·k / ‖x − z‖, and 0 at the peak itself."""
        exponents = self.exponents(arguments)
        distances = -exponents / self.row_scale
        is_apart = exponents < -1e-6
        return np.divide(self.gamma * np.exp2(exponents), distances, out=np.zeros_like(distances), where=is_apart)

    @classmethod
    def natural_gamma(cls, squared_distance: float) -> float:
        return 2 / math.sqrt(squared_distance)

    def fits_float32(self, largest_square: float, gain: float, slack: float = 1.0) -> bool:
        """Never: the root turns an error of 10⁻⁷ in a squared distance near 0 into one of 3·10⁻⁴."""
        self._refuse_unless(largest_square < 1e9)  # float64 then leaves the value of two near rows three digits
        return False
