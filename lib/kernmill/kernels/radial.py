"""The kernels of a distance, and how much their sums change along each column."""

import math
from abc import abstractmethod

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.matrix import Matrix, to_dense, widened
from kernmill.kernels.base import FLOAT32_ERROR_BUDGET, Kernel
from kernmill.kernels.cpu import tile_loops
from kernmill.kernels.operator import KernelValues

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


MOST_COLUMNS = 4096  # gradients are dense
_MOST_OUTPUTS = 16


def squared_gradients(kernel: RadialKernel, centres: Matrix, weights: Array, Z: Matrix, width: int) -> Array:
    """For each column, the mean over Z of Σ_k (∂f_k/∂z)², where ∂f/∂z = Σ_j w_j·∂k(z, x_j)/∂z.

    `weights` is centres × outputs. Of many outputs, those with the most weight stand for all.
    """
    centres, Z = (to_dense(widened(rows, width))[:, :width].astype(np.float64) for rows in (centres, Z))
    ((_, arguments),) = KernelValues(kernel, centres).arguments(Z, len(Z))
    factors, total = kernel.gradient_factors(arguments).T, np.zeros(width)
    for output in np.argsort(-np.abs(weights).sum(axis=0), kind="stable")[:_MOST_OUTPUTS]:
        terms = factors * weights[:, output]
        gradients = terms @ centres - Z * terms.sum(axis=1, keepdims=True)
        total += (gradients**2).mean(axis=0)
    return total


def relative_weights(sizes: Array) -> Array:
    """Around 1, and never 0: a later round may find a use for the column."""
    return np.maximum(sizes / sizes.mean(), 0.01) if sizes.any() else np.ones(len(sizes))
