"""The Gaussian kernel, exp(−γ‖x − z‖²)."""

import math

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.kernels.base import FLOAT32_ERROR_BUDGET
from kernmill.kernels.radial import RadialKernel, needs_centring

_LOG2_E = math.log2(math.e)
_LARGEST_EXPONENT = 1e11  # float64 then leaves a kernel value four digits
_LARGEST_FLOAT32_EXPONENT = 25


class Rbf(RadialKernel):
    """The argument is log₂ k = s²·⟨x, z⟩ − ½‖s·x‖² − ½‖s·z‖², with s² = 2γ·log₂e."""

    name = libsvm_name = "rbf"

    @property
    def has_fused_loop(self) -> bool:
        return type(self) is Rbf  # a subclass may have other values

    @property
    def row_scale(self) -> float:
        return math.sqrt(2 * self.gamma * _LOG2_E)

    def exponents(self, tile: Array) -> Array:
        return tile

    def gradient_factors(self, arguments: Array) -> Array:
        return 2 * self.gamma * self.finish(arguments)

    @classmethod
    def natural_gamma(cls, squared_distance: float) -> float:
        return 2 / squared_distance

    def fits_float32(self, largest_square: float, gain: float, slack: float = 1.0) -> bool:
        exponent = largest_square / (2 * _LOG2_E)  # γ‖x − mean‖²
        if not exponent < _LARGEST_EXPONENT:
            raise InputError(
                f"the rows lie too far apart for gamma {self.gamma:g}: rounding would swamp the kernel. "
                "Check for a timestamp, an id or a sentinel among the features, or use --scale standard."
            )
        if exponent > _LARGEST_FLOAT32_EXPONENT * slack and needs_centring(self):
            return False
        return gain * (1 + exponent) <= FLOAT32_ERROR_BUDGET * slack
