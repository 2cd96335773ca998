"""Compilation with numba."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numba
from llvmlite.binding import get_host_cpu_name
from numba.core import codegen, config

CPU_FEATURES: str = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_PROCESSOR = f"{zlib.crc32(f'{config.CPU_NAME or get_host_cpu_name()} {CPU_FEATURES}'.encode()):08x}"

# No reassociation: the exponential's rounding trick and the parser depend on the order of operations.
_FINITE_MATH = {"contract", "nnan", "ninf", "nsz"}


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    options["_nrt"] = False  # no reference counting, so these functions cannot allocate: callers pass buffers
    compiled = numba.njit(**options)(function)
    # Code shipped in a zip or wheel has no folder to cache in, and a folder may be read-only.
    if os.path.isfile(function.__code__.co_filename):
        with suppress(RuntimeError), _named_for_this_processor(function):
            compiled.enable_caching()
    return compiled


@contextmanager
def _named_for_this_processor(function: Callable[..., Any]) -> Iterator[None]:
    """numba names cache files after the function. Two kinds of machine that share a folder would race for one file."""
    name = function.__qualname__
    function.__qualname__ = f"{name}-{_PROCESSOR}"
    try:
        yield
    finally:
        function.__qualname__ = name


def jit(function: Callable[..., Any]) -> Any:
    """Compile with strict floating point."""
    return _compile(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that only compiled code calls."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)


def vectorised(function: Callable[..., Any]) -> Any:
    """Compile a loop over finite numbers, so that it may use SIMD and fused multiply-add."""
    return _compile(function, fastmath=_FINITE_MATH)


def summing(function: Callable[..., Any]) -> Any:
    """As `vectorised`, and its sums may be taken in any order."""
    return _compile(function, fastmath=_FINITE_MATH | {"reassoc"})
