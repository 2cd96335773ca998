"""The list of kernels. Each is named and not imported, so that `kernmill --help` loads no numba."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernmill.kernels.base import Kernel

KERNELS = {
    "rbf": "kernmill.kernels.radial:Rbf",
    "poly": "kernmill.kernels.dot_product:Polynomial",
    "linear": "kernmill.kernels.dot_product:Linear",
    "sigmoid": "kernmill.kernels.dot_product:Sigmoid",
    "laplace": "kernmill.kernels.radial:Laplace",
}


def kernel_class(name: str) -> type[Kernel]:
    return resolve_name(KERNELS[name])
