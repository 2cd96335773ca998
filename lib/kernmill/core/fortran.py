"""Calls of SciPy's BLAS and LAPACK that free Python's lock. Its own wrappers hold it, so threads would take turns."""

from collections.abc import Sequence
from functools import cache

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import get_cython_function_address, intrinsic

from kernmill.core.arrays import Array
from kernmill.core.jit import jit

_BLAS = ("gemm", "syrk", "syr2k", "trmm", "trsm")
# Processors are little-endian, so a routine may also read one as a letter, or as an integer of 32 bits.
_INTEGER = ir.IntType(64)


def call(name: str, flags: bytes, *arguments: float | Array) -> bool:
    """A routine by its name without the letter of its precision, which the arrays decide. Returns whether it succeeded.

    Each array is part of a matrix in Fortran's order, and stands for itself and its leading dimension.
    """
    status: int = _call(*_addresses(name), *flags, *arguments)
    assert status >= 0, f"{name} has a wrong argument"
    return status == 0


@cache
def _addresses(name: str) -> tuple[int, ...]:
    """In single and in double precision."""
    module = "scipy.linalg.cython_blas" if name in _BLAS else "scipy.linalg.cython_lapack"
    return tuple(get_cython_function_address(module, letter + name) for letter in "sd")


def _emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
    """Every argument goes by its address. The last is LAPACK's status, which BLAS passes over."""
    kinds, (single, double, *arguments) = signature.args[0][2:], cgutils.unpack_tuple(builder, values[0])
    (real,) = {kind.dtype for kind in kinds if isinstance(kind, types.Array)}
    size, one, pointers, is_valid = _INTEGER(real.bitwidth // 8), _INTEGER(1), list[ir.Value](), cgutils.true_bit

    def larger(first: ir.Value, second: ir.Value) -> ir.Value:
        return builder.select(builder.icmp_signed(">", first, second), first, second)

    for kind, value in zip(kinds, arguments, strict=True):
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            (rows, _), (step, stride) = (cgutils.unpack_tuple(builder, own) for own in (array.shape, array.strides))
            has_columns = builder.or_(builder.icmp_signed("==", step, size), builder.icmp_signed("<=", rows, one))
            is_valid = builder.and_(is_valid, has_columns)
            leading = larger(builder.sdiv(stride, size), larger(rows, one))
            pointers += array.data, cgutils.alloca_once_value(builder, leading)
        else:
            number = context.cast(builder, value, kind, real if isinstance(kind, types.Float) else types.int64)
            pointers.append(cgutils.alloca_once_value(builder, number))
    pointers.append(status := cgutils.alloca_once_value(builder, _INTEGER(0)))
    routine = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers]).as_pointer()
    with builder.if_then(is_valid):
        builder.call(builder.inttoptr(single if real.bitwidth == 32 else double, routine), pointers)
    return builder.select(is_valid, builder.trunc(builder.load(status), ir.IntType(32)), ir.IntType(32)(-1))


@intrinsic
def _invoke(context, arguments):  # type: ignore[no-untyped-def]
    return types.int32(arguments), _emit


@jit
def _call(*arguments: float | Array) -> int:
    return _invoke(arguments)
