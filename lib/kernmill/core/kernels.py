"""The similarity functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Kernel:
    """rbf: exp(−γ‖x − z‖²); poly: (γ⟨x, z⟩ + coef0)^degree; linear: ⟨x, z⟩; custom: function(Z, X)."""

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    # L2-normalised rows: take ‖x − z‖² = 2 − 2⟨x, z⟩, so that an all-zero row is not near everything.
    unit_rows: bool = False
    function: Callable[[Any, Any], Any] | None = None

    @property
    def is_rbf(self) -> bool:
        return self.name == "rbf"

    @property
    def polynomial(self) -> tuple[float, float, int]:
        """(γ, coef0, degree) of a kernel that is not RBF."""
        return (1.0, 0.0, 1) if self.name == "linear" else (self.gamma, self.coef0, self.degree)
