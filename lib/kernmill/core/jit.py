"""Compilation with numba."""

import os
from collections.abc import Callable
from typing import Any

import numba

# No reassociation: the exponential's rounding trick and the parser depend on the order of operations.
_FINITE_MATH = {"contract", "nnan", "ninf", "nsz"}


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    options["_nrt"] = False  # no reference counting, so these functions cannot allocate: callers pass buffers
    # Code shipped in a zip or wheel has no folder to cache in, and a folder may be read-only.
    if os.path.isfile(function.__code__.co_filename):
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:
            pass
    return numba.njit(**options)(function)


def jit(function: Callable[..., Any]) -> Any:
    """Compile with strict floating point."""
    return _compile(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that only compiled code calls."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)


def vectorised(function: Callable[..., Any]) -> Any:
    """Compile a loop over finite numbers, so that it may use SIMD and fused multiply-add."""
    return _compile(function, fastmath=_FINITE_MATH)
