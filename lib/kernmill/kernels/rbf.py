"""The Gaussian kernel, exp(−γ‖x − z‖²)."""

import math

from kernmill.core.arrays import Array
from kernmill.kernels.base import FLOAT32_ERROR_BUDGET
from kernmill.kernels.radial import LOG2_E, RadialKernel


class Rbf(RadialKernel):
    """exp(−γ‖x − z‖²). The argument is log₂ k = s²·⟨x, z⟩ − ½‖s·x‖² − ½‖s·z‖², with s² = 2γ·log₂e."""

    name = libsvm_name = "rbf"

    @property
    def has_fused_loop(self) -> bool:
        return type(self) is Rbf  # a subclass may have other values

    @property
    def row_scale(self) -> float:
        return math.sqrt(2 * self.gamma * LOG2_E)

    def exponents(self, tile: Array) -> Array:
        return tile

    def gradient_factors(self, arguments: Array) -> Array:
        return 2 * self.gamma * self.finish(arguments)

    @classmethod
    def natural_gamma(cls, squared_distance: float) -> float:
        return 2 / squared_distance

    def fits_float32(self, largest_square: float, gain: float, slack: float = 1.0) -> bool:
        exponent = largest_square / (2 * LOG2_E)  # γ‖x − mean‖²
        self._refuse_unless(exponent < 1e11)  # float64 then leaves a kernel value four digits
        if exponent > 25 * slack and self.needs_centring:  # the three terms of the argument cancel
            return False
        return gain * (1 + exponent) <= FLOAT32_ERROR_BUDGET * slack
