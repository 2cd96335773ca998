"""What every kernel tells the kernel sum and the learners.

A tile is computed in two steps. One matrix product gives the arguments s²·⟨x, z⟩ + a(x) + a(z), where s is the
kernel's `row_scale` and a its `row_terms`. Then `finish` turns the arguments into kernel values.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.matrix import Matrix, is_sparse, to_csr

# How many float32 roundings a kernel sum may add up before they show in a result.
FLOAT32_ERROR_BUDGET = 2e4


@dataclass(frozen=True)
class Kernel(ABC):
    name: ClassVar[str]
    libsvm_name: ClassVar[str | None] = None  # if LIBSVM has it
    parameters: ClassVar[tuple[str, ...]]  # those of gamma, degree and coef0 that it uses

    # k(x, z) is positive and depends on ‖x − z‖ alone, so rows may be centred. See `RadialKernel`.
    is_radial: ClassVar[bool] = False
    # k(x, z) = ⟨x, z⟩, so a sum over many rows is a product with one vector.
    is_linear: ClassVar[bool] = False

    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    # L2-normalised rows: take ‖x − z‖² = 2 − 2⟨x, z⟩, so that an all-zero row is not near everything.
    unit_rows: bool = False

    @property
    def has_fused_loop(self) -> bool:
        """Whether k = 2^argument, which the vector blocks compute without calling `finish`."""
        return False

    @property
    def needs_centring(self) -> bool:
        """Unit rows stay sparse uncentred. But 2 − 2⟨x, z⟩ cancels for nearly equal ones, as a large gamma shows."""
        return self.is_radial and (not self.unit_rows or self.gamma > 1000)

    @property
    def row_scale(self) -> float:
        """With `row_terms`, this makes the argument γ⟨x, z⟩ + coef0."""
        return math.sqrt(self.gamma)

    def row_terms(self, squares: Array) -> Array:
        """a(x), from the scaled rows' squared lengths."""
        return np.full(len(squares), self.coef0 / 2)

    @abstractmethod
    def finish(self, tile: Array) -> Array:
        """Turn a tile of arguments into kernel values, in place."""

    def exponents(self, tile: Array) -> Array:
        """For a radial kernel: turn a tile of arguments into log₂ k, in place."""
        return np.log2(self.finish(tile).clip(min=np.finfo(tile.dtype).tiny), out=tile)

    @abstractmethod
    def fits_float32(self, largest_square: float, gain: float, slack: float = 1.0) -> bool:
        """Whether float32 will do for scaled rows up to this squared length, in a sum that multiplies errors by `gain`.

        `slack` is how many times the usual error can be put up with.
        Raises an InputError if float64 will not do either.
        """

    def typical_value(self, mean_square: float) -> float:
        """The size of k(x, x) where ‖x‖² is `mean_square`. It sets the scale of C."""
        return 1.0

    def advice(self, largest_square: float) -> str | None:
        """A warning about a model whose longest row has this squared length, if one is due."""
        return None


@dataclass(frozen=True)
class CustomKernel:
    """The user's similarity function. It gives whole tiles itself, so it is no `Kernel`, and only plain SML uses it."""

    name: ClassVar[str] = "custom"
    is_radial: ClassVar[bool] = False

    function: Callable[[Matrix, Matrix], ArrayLike]

    def values(self, Z: Matrix, X: Matrix) -> Array:
        """len(Z) × len(X), for matrices of one width."""
        if is_sparse(Z) or is_sparse(X):
            Z, X = to_csr(Z), to_csr(X)
        result = self.function(Z, X)
        values = np.array(sparse.csr_array(result).toarray() if sparse.issparse(result) else result, np.float64)
        if values.shape != (Z.shape[0], X.shape[0]) or not np.isfinite(values).all():
            raise InputError("the similarity function must map (Z, X) to finite numbers of shape (len(Z), len(X)).")
        return values
