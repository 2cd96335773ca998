"""RBF sums with one output in float32: product, exponential and weighting without leaving the registers.

With few features, writing a tile to memory and reading it back costs as much as computing it. numba will not keep
a block of accumulators in registers, so the innermost block is written in LLVM's portable vector instructions.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernmill.core.jit import jit
from kernmill.core.matrix import Array
from kernmill.core.tile_loops import FLOAT32_FLOOR, SINGLE_POLYNOMIAL

# A block is CENTRES × _VECTORS registers, of the 32 that AVX-512 and NEON have, or the 16 of AVX. numba's cache is
# keyed by the processor, so compiled code always matches these.
_FEATURES = binding.get_host_cpu_features()
_LANES, _VECTORS = (16, 4) if _FEATURES.get("avx512f") else (8, 2) if _FEATURES.get("avx") else (4, 4)
CENTRES = 6
PANEL = _LANES * _VECTORS

_SINGLES, _DOUBLES = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(ir.DoubleType(), _LANES)
_INTEGERS, _INDEX = ir.VectorType(ir.IntType(32), _LANES), ir.IntType(64)


class _Vectors:
    """The few vector operations that the block needs."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def at(self, pointer: Any, offset: Any, kind: Any = _SINGLES) -> Any:
        return self.builder.bitcast(self.builder.gep(pointer, [offset]), kind.as_pointer())

    def load(self, address: Any, kind: Any = _SINGLES) -> Any:
        return self.builder.load(address, align=4, typ=kind)

    def broadcast(self, pointer: Any, offset: Any) -> Any:
        value = self.builder.load(self.builder.gep(pointer, [offset]))
        first = self.builder.insert_element(_SINGLES(ir.Undefined), value, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, _SINGLES(ir.Undefined), _INTEGERS([0] * _LANES))

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return self.builder.fadd(self.builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    def exp2(self, t: Any) -> Any:
        """As `tile_loops.exp2`, but 2^floor below the floor, which no signed sum can tell from 0."""
        builder, floor, rounder = self.builder, _constant(FLOAT32_FLOOR), _constant(1.5 * 2**23)
        t = builder.select(builder.fcmp_ordered(">", t, floor), t, floor)
        shifted = builder.fadd(t, rounder)
        r, power = builder.fsub(t, builder.fsub(shifted, rounder)), _constant(SINGLE_POLYNOMIAL[0])
        for coefficient in (*SINGLE_POLYNOMIAL[1:], 1):
            power = self.multiply_add(power, r, _constant(coefficient))
        exponent = builder.shl(builder.bitcast(shifted, _INTEGERS), _INTEGERS([23] * _LANES))
        return builder.bitcast(builder.add(builder.bitcast(power, _INTEGERS), exponent), _SINGLES)


def _constant(value: Any) -> Any:
    return _SINGLES([float(value)] * _LANES)


def _emit_block(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    head, panel, weights, tail, totals = (
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args, arguments[:5], strict=False)
    )
    first, column = arguments[5:]
    vectors, (count, width) = _Vectors(builder), cgutils.unpack_tuple(builder, head.shape)
    tail_rows, tail_width = cgutils.unpack_tuple(builder, tail.shape)
    centres = [builder.add(first, _INDEX(centre)) for centre in range(CENTRES)]
    # Past the last centre, the first is read again; its weight there is 0.
    starts = [builder.mul(builder.select(builder.icmp_signed("<", own, count), own, first), width) for own in centres]
    columns = [builder.add(column, _INDEX(vector * _LANES)) for vector in range(_VECTORS)]
    block = [[cgutils.alloca_once_value(builder, _constant(0)) for _ in columns] for _ in centres]

    with builder.if_then(builder.icmp_signed(">", tail_rows, _INDEX(0))):
        for centre, registers in zip(centres, block, strict=True):
            for own, register in zip(columns, registers, strict=True):
                address = vectors.at(tail.data, builder.add(builder.mul(centre, tail_width), own))
                builder.store(vectors.load(address), register)
                builder.store(_constant(0), address, align=4)

    with cgutils.for_range(builder, width) as loop:
        line = builder.mul(loop.index, _INDEX(PANEL))
        queries = [vectors.load(vectors.at(panel.data, builder.add(line, _INDEX(v * _LANES)))) for v in range(_VECTORS)]
        for start, registers in zip(starts, block, strict=True):
            value = vectors.broadcast(head.data, builder.add(start, loop.index))
            for query, register in zip(queries, registers, strict=True):
                builder.store(vectors.multiply_add(value, query, builder.load(register)), register)

    for vector, own in enumerate(columns):
        total = _constant(0)
        for centre, registers in zip(centres, block, strict=True):
            value = vectors.exp2(builder.load(registers[vector]))
            total = vectors.multiply_add(vectors.broadcast(weights.data, centre), value, total)
        address = vectors.at(totals.data, own, _DOUBLES)
        builder.store(builder.fadd(vectors.load(address, _DOUBLES), builder.fpext(total, _DOUBLES)), address, align=4)


@intrinsic
def _add_block(context, head, panel, weights, tail, totals, first, column):  # type: ignore[no-untyped-def]
    return types.void(head, panel, weights, tail, totals, types.int64, types.int64), _emit_block


@jit
def add_sums(head: Array, panels: Array, weights: Array, tail: Array, totals: Array) -> None:
    """totals += weightsᵀ · 2^(head · queries + tail), and the tail is zeroed for its next use.

    All are contiguous. The weights, and the tail unless it has no rows, are padded to whole blocks of CENTRES; the
    totals and the tail's columns to whole panels.
    """
    for panel in range(len(panels)):
        queries = panels[panel]
        for first in range(0, len(head), CENTRES):
            _add_block(head, queries, weights, tail, totals, first, panel * PANEL)


def padded_weights(weights: Array) -> Array:
    padded = np.zeros(len(weights) + -len(weights) % CENTRES, np.float32)
    padded[: len(weights)] = weights
    return padded
