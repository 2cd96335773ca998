"""Kernels that depend on the distance alone."""

from abc import abstractmethod

from kernmill.core.arrays import Array
from kernmill.kernels.base import Kernel
from kernmill.kernels.cpu import tile_loops

_UNCENTRED_GAMMA_UP_TO = 1000


def needs_centring(kernel: Kernel) -> bool:
    """Unit rows stay sparse uncentred. But 2 − 2⟨x, z⟩ cancels for nearly equal ones, and a large gamma shows it."""
    return kernel.is_radial and (not kernel.unit_rows or kernel.gamma > _UNCENTRED_GAMMA_UP_TO)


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
