"""RBF values, and their sums with one output: product, exponential and weighting without leaving the registers.

    totals[q] += Σ_c weights[c] · 2^(⟨head[c], query q⟩ + tail[c, q])

With few features, writing a tile to memory and reading it back costs as much as computing it.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from kernmill.core.arrays import Array
from kernmill.core.jit import jit
from kernmill.kernels.cpu import simd
from kernmill.kernels.cpu.simd import INDEX, LANES, PANEL, VECTORS, ArrayArgument, Vectors
from kernmill.kernels.cpu.tile_loops import DOUBLE, SINGLE, Precision

CENTRES = 6  # a block is these by one panel


def exp2(vectors: Vectors, precision: Precision, exponents: Sequence[ir.Value]) -> list[ir.Value]:
    """As `tile_loops.exp2`, but 2^floor below the floor, which no signed sum can tell from 0.

    Each step waits for the one before it, so several vectors take their steps side by side.
    """
    builder = vectors.builder
    exponents = [vectors.at_least(t, precision.floor) for t in exponents]

    # t = n + r, with n whole. Adding the rounder leaves n in the lowest bits.
    rounder = vectors.constant(1.5 * 2**precision.mantissa_bits)
    rounded = [builder.fadd(t, rounder) for t in exponents]
    rests = [builder.fsub(t, builder.fsub(n, rounder)) for t, n in zip(exponents, rounded, strict=True)]

    # 2^r = 1 + r·q(r), by Horner's rule
    powers = [vectors.constant(precision.polynomial[0])] * len(rests)
    for coefficient in map(vectors.constant, (*precision.polynomial[1:], 1)):
        powers = [vectors.multiply_add(power, r, coefficient) for power, r in zip(powers, rests, strict=True)]

    # 2^t = 2^r · 2^n: n is added to the exponent's bits
    integers = ir.VectorType(ir.IntType(precision.bits), vectors.lanes)

    def scaled(power: ir.Value, n: ir.Value) -> ir.Value:
        exponent = builder.shl(builder.bitcast(n, integers), integers([precision.mantissa_bits] * vectors.lanes))
        return builder.bitcast(builder.add(builder.bitcast(power, integers), exponent), vectors.type)

    return list(map(scaled, powers, rounded))


def _lanes(precision: Precision) -> int:
    """The values that fill a register."""
    return LANES * 32 // precision.bits


class _Block:
    """Emits the steps for CENTRES centres by VECTORS registers of queries, whose exponents stay in registers.

    The queries start at `start` in their panel. In float32 they are the whole panel, and in float64 half of it.
    """

    def __init__(
        self, builder: ir.IRBuilder, precision: Precision, first_centre: ir.Value, panel_start: ir.Value, start: int
    ) -> None:
        self._builder, self._precision, self._start = builder, precision, start
        self._vectors = Vectors(builder, ir.FloatType() if precision is SINGLE else ir.DoubleType(), _lanes(precision))
        self._centres = [builder.add(first_centre, INDEX(centre)) for centre in range(CENTRES)]
        self._queries = self._vectors.across_panel(builder.add(panel_start, INDEX(start)))
        self._exponents = [self._vectors.accumulators() for _ in self._centres]

    def take_tail(self, tail: ArrayArgument) -> None:
        """exponents[c, q] = tail[c, q], which is then set to 0. A tail with no rows is passed over."""
        builder, vectors = self._builder, self._vectors
        height, width = tail.shape
        with builder.if_then(builder.icmp_signed(">", height, INDEX(0))):
            for centre, exponents in zip(self._centres, self._exponents, strict=True):
                for query, exponent in zip(self._queries, exponents, strict=True):
                    offset = builder.add(builder.mul(centre, width), query)
                    builder.store(vectors.load(tail, offset), exponent)
                    vectors.store(vectors.constant(0), tail, offset)

    def add_products(self, head: ArrayArgument, panel: ArrayArgument) -> None:
        """exponents[c, q] += Σ_f head[c, f] · panel[f, q]."""
        builder, vectors = self._builder, self._vectors
        height, width = head.shape
        row_starts = []
        for centre in self._centres:
            # Past the last centre, the first is read again; its weight there is 0.
            row = builder.select(builder.icmp_signed("<", centre, height), centre, self._centres[0])
            row_starts.append(builder.mul(row, width))
        with cgutils.for_range(builder, width) as feature:
            queries = vectors.load_panel(panel, feature.index, self._start)
            for row_start, exponents in zip(row_starts, self._exponents, strict=True):
                value = vectors.broadcast(head, builder.add(row_start, feature.index))
                vectors.accumulate(exponents, value, queries)

    def add_powers(self, weights: ArrayArgument, totals: ArrayArgument) -> None:
        """totals[q] += Σ_c weights[c] · 2^exponents[c, q]. The totals are float64."""
        builder, vectors = self._builder, self._vectors
        doubles = Vectors(builder, ir.DoubleType(), vectors.lanes)
        for vector, query in enumerate(self._queries):
            total = vectors.constant(0)
            powers = exp2(vectors, self._precision, [builder.load(own[vector]) for own in self._exponents])
            for centre, power in zip(self._centres, powers, strict=True):
                total = vectors.multiply_add(vectors.broadcast(weights, centre), power, total)
            doubles.add_to(totals, query, builder.fpext(total, doubles.type) if self._precision is SINGLE else total)

    def store_powers(self, matrix: ArrayArgument, row_length: ir.Value) -> None:
        """matrix[c · row_length + q] = 2^exponents[c, q]."""
        builder, vectors = self._builder, self._vectors
        for vector, query in enumerate(self._queries):
            exponents = [builder.load(own[vector]) for own in self._exponents]
            for centre, t, power in zip(
                self._centres, exponents, exp2(vectors, self._precision, exponents), strict=True
            ):
                is_above_floor = builder.fcmp_ordered(">", t, vectors.constant(self._precision.floor))
                value = builder.select(is_above_floor, power, vectors.constant(0))
                vectors.store(value, matrix, builder.add(builder.mul(centre, row_length), query))


def _blocks(
    builder: ir.IRBuilder, signature: Signature, first_centre: ir.Value, first_query: ir.Value
) -> Iterator[_Block]:
    """Those that cover one panel. The first argument of the signature is the head."""
    precision = SINGLE if signature.args[0].dtype == types.float32 else DOUBLE
    for start in range(0, PANEL, VECTORS * _lanes(precision)):
        yield _Block(builder, precision, first_centre, first_query, start)


def _emit_block(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> None:
    *arrays, first_centre, first_query = arguments
    head, panel, weights, tail, totals = simd.array_arguments(context, builder, signature, arrays)
    for block in _blocks(builder, signature, first_centre, first_query):
        block.take_tail(tail)
        block.add_products(head, panel)
        block.add_powers(weights, totals)


@intrinsic
def add_block(context, head, panel, weights, tail, totals, first_centre, first_query):  # type: ignore[no-untyped-def]
    return types.void(head, panel, weights, tail, totals, types.int64, types.int64), _emit_block


@jit
def add_sums(head: Array, panels: Array, weights: Array, tail: Array, totals: Array) -> None:
    """totals += weightsᵀ · 2^(head · queries + tail), and the tail is zeroed for its next use.

    All are contiguous. The weights, and the tail unless it has no rows, are padded to whole blocks of CENTRES; the
    totals and the tail's columns to whole panels.
    """
    for number in range(len(panels)):
        panel = panels[number]
        for first_centre in range(0, len(head), CENTRES):
            add_block(head, panel, weights, tail, totals, first_centre, number * PANEL)


def _emit_values(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> None:
    *arrays, row_length, first_centre, first_query = arguments
    head, panel, matrix = simd.array_arguments(context, builder, signature, arrays)
    for block in _blocks(builder, signature, first_centre, first_query):
        block.add_products(head, panel)
        block.store_powers(matrix, row_length)


@intrinsic
def _store_block(context, head, panel, matrix, row_length, first_centre, first_query):  # type: ignore[no-untyped-def]
    return types.void(head, panel, matrix, types.int64, types.int64, types.int64), _emit_values


@jit
def fill_values(head: Array, panels: Array, matrix: Array, row_length: int) -> None:
    """The flat matrix = 2^(head · queries), for at least a panel of queries.

    Whole blocks are stored, so the matrix needs room for CENTRES more rows. A row's last panel spills into the start of
    the next row, and therefore goes first.
    """
    for number in range(len(panels) - 1, -1, -1):
        for first_centre in range(0, len(head), CENTRES):
            _store_block(head, panels[number], matrix, row_length, first_centre, number * PANEL)


@cache
def is_available(dtype: DTypeLike) -> bool:
    def trial() -> None:
        matrix, panels = np.empty((0, 0), dtype), np.empty((0, 0, PANEL), dtype)
        add_sums(matrix, panels, np.empty(0, dtype), matrix, np.empty(0))

    return simd.compiles(trial, "RBF sums")


def padded_weights(weights: Array, dtype: DTypeLike) -> Array:
    """With zeros up to a whole number of blocks."""
    return np.append(weights, np.zeros(-len(weights) % CENTRES)).astype(dtype)
