"""Each kernel's ONNX form, by its name. A kernel that has none is refused, and never taken for another."""

from __future__ import annotations

from collections.abc import Callable

from kernmill.core.errors import InputError
from kernmill.data.onnx_graph import Value
from kernmill.kernels.base import Kernel


def _argument(kernel: Kernel, products: Value) -> Value:
    return float(kernel.gamma) * products + float(kernel.coef0)


# A radial kernel's form gives ln k from ‖x − z‖². Any other gives k from ⟨x, z⟩.
_FORMS: dict[str, Callable[[Kernel, Value], Value]] = {
    "rbf": lambda kernel, squares: -float(kernel.gamma) * squares,
    "laplace": lambda kernel, squares: -float(kernel.gamma) * squares.then("Sqrt"),
    "linear": lambda kernel, products: products,
    "poly": lambda kernel, products: _argument(kernel, products).then("Pow", float(kernel.degree)),
    "sigmoid": lambda kernel, products: _argument(kernel, products).then("Tanh"),
}


def kernel_form(kernel: Kernel, given: Value) -> Value:
    if kernel.name not in _FORMS:
        raise InputError(f"the {kernel.name} kernel has no ONNX form. Serve this model with kernmill.load.")
    return _FORMS[kernel.name](kernel, given)
