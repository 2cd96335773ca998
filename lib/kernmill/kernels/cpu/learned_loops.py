"""The inner loops of the learned kernel, in float32 vector instructions.

A row's first `numbers` coordinates lie in [0, 1], and the others are the codes of categories.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from kernmill.core.arrays import Array
from kernmill.core.jit import jit, summing
from kernmill.kernels.cpu import fused, simd
from kernmill.kernels.cpu.simd import INDEX, PANEL, ArrayArgument, Vectors

ROWS = 4  # matrices are padded to a multiple of these
LOWEST_EXPONENT = -30.0  # keeps products of kernel values clear of slow subnormal numbers


class _Block:
    """Emits the steps for a few rows by one panel of queries. Their sums stay in registers."""

    def __init__(self, builder: ir.IRBuilder, first_row: ir.Value, height: int, is_additive: bool) -> None:
        self._builder, self._vectors = builder, Vectors(builder, ir.FloatType())
        self._rows = [builder.add(first_row, INDEX(row)) for row in range(height)]
        self._exponents = [self._vectors.accumulators() for _ in self._rows]
        self._additive = [self._vectors.accumulators() for _ in self._rows] if is_additive else []

    def add_coordinates(
        self, rows: ArrayArgument, panel: ArrayArgument, weights: ArrayArgument, span: Sequence[ir.Value], clips: bool
    ) -> None:
        """exponent += δ·(weights[j, 0] + weights[j, 1]·δ), and additive += δ·weights[j, 2], for j in the span."""
        builder, vectors = self._builder, self._vectors
        count, width = rows.shape
        # Past the last row, the first is read again.
        starts = [
            builder.mul(builder.select(builder.icmp_signed("<", row, count), row, INDEX(0)), width)
            for row in self._rows
        ]
        with cgutils.for_range(builder, span[1], start=span[0]) as loop:
            first_weight = builder.mul(loop.index, INDEX(3))
            linear_weights, squared_weights, additive_weights = (
                vectors.broadcast(weights, builder.add(first_weight, INDEX(at))) for at in range(3)
            )
            queries = vectors.load_panel(panel, loop.index)
            for row, start in enumerate(starts):
                value = vectors.broadcast(rows, builder.add(start, loop.index))
                for place, query in enumerate(queries):
                    distance = vectors.absolute(builder.fsub(query, value))
                    if clips:
                        distance = vectors.at_most(distance, 1)
                    slope = vectors.multiply_add(squared_weights, distance, linear_weights)
                    vectors.accumulate([self._exponents[row][place]], slope, [distance])
                    if self._additive:
                        vectors.accumulate([self._additive[row][place]], additive_weights, [distance])

    def store(
        self, constants: ArrayArgument, joint: ArrayArgument, additive: ArrayArgument, first_query: ir.Value
    ) -> None:
        """joint = constants[0] · 2^exponent, and additive = constants[1] + its sum."""
        builder, vectors = self._builder, self._vectors
        scale, level = (vectors.broadcast(constants, INDEX(at)) for at in range(2))
        for number, row in enumerate(self._rows):
            offsets = vectors.across_panel(builder.add(builder.mul(row, joint.shape[1]), first_query))
            for place, offset in enumerate(offsets):
                exponent = vectors.at_least(builder.load(self._exponents[number][place]), LOWEST_EXPONENT)
                vectors.store(builder.fmul(scale, fused.exp2(vectors, fused.SINGLE, exponent)), joint, offset)
                if self._additive:
                    vectors.store(builder.fadd(level, builder.load(self._additive[number][place])), additive, offset)


def _emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]) -> None:
    *arrays, numbers, first_row, first_query = arguments
    rows, panel, weights, constants, joint, additive = simd.array_arguments(context, builder, signature, arrays)

    def emit_block(first: ir.Value, height: int, is_additive: bool) -> None:
        block = _Block(builder, first, height, is_additive)
        block.add_coordinates(rows, panel, weights, (INDEX(0), numbers), clips=False)
        block.add_coordinates(rows, panel, weights, (numbers, rows.shape[1]), clips=True)
        block.store(constants, joint, additive, first_query)

    with builder.if_else(builder.icmp_signed(">", additive.shape[0], INDEX(0))) as (with_additive, without):
        with with_additive:  # twice the sums, so half the rows at a time
            emit_block(first_row, ROWS // 2, True)
            emit_block(builder.add(first_row, INDEX(ROWS // 2)), ROWS // 2, True)
        with without:
            emit_block(first_row, ROWS, False)


@intrinsic
def _store_block(context, rows, panel, weights, constants, joint, additive, numbers, row, query):  # type: ignore[no-untyped-def]
    return types.void(rows, panel, weights, constants, joint, additive, types.int64, types.int64, types.int64), _emit


@jit
def fill_values(
    rows: Array, panels: Array, weights: Array, constants: Array, joint: Array, additive: Array, numbers: int
) -> None:
    """Both matrices are rows × queries, padded to whole blocks. An `additive` with no rows is passed over."""
    for first_panel in range(0, len(panels), 16):  # so many stay in the cache while the rows go by
        for row in range(0, len(rows), ROWS):
            for number in range(first_panel, min(first_panel + 16, len(panels))):
                _store_block(rows, panels[number], weights, constants, joint, additive, numbers, row, number * PANEL)


def fill_values_plainly(
    rows: Array, panels: Array, weights: Array, constants: Array, joint: Array, additive: Array, numbers: int
) -> None:
    """`fill_values`, where the vector blocks do not compile."""
    exponents, sums = np.zeros((2, len(rows), joint.shape[1]), np.float32)
    for place, (linear_weights, squared_weights, additive_weights) in enumerate(weights):
        distances = np.abs(rows[:, place, None] - panels[:, place].ravel()).clip(max=1)
        exponents += distances * (linear_weights + squared_weights * distances)
        sums += additive_weights * distances
    joint[: len(rows)] = constants[0] * np.exp2(exponents.clip(min=LOWEST_EXPONENT))
    if len(additive):
        additive[: len(rows)] = constants[1] + sums


@cache
def is_available() -> bool:
    def trial() -> None:
        matrix = np.empty((0, 0), np.float32)
        fill_values(matrix, np.empty((0, 0, PANEL), np.float32), matrix, np.empty(0, np.float32), matrix, matrix, 0)

    return simd.compiles(trial, "the learned kernel")


@summing
def sums_by_side(columns: Array, first: Array, second: Array, sums: Array) -> None:
    """The sums of first[i] and of second[i] over the rows that lie below row i in a coordinate, and over those above.

    `columns` is coordinates × rows, and `sums` is 4 × rows × coordinates.
    """
    zero = np.float32(0)
    for row in range(columns.shape[1]):
        own_first, own_second = first[row], second[row]
        for place in range(len(columns)):
            column = columns[place]
            value = column[row]
            first_below = first_above = second_below = second_above = zero
            for other in range(len(column)):
                one, two = own_first[other], own_second[other]
                is_below, is_above = column[other] < value, column[other] > value
                first_below += one if is_below else zero
                first_above += one if is_above else zero
                second_below += two if is_below else zero
                second_above += two if is_above else zero
            sums[0, row, place], sums[1, row, place] = first_below, first_above
            sums[2, row, place], sums[3, row, place] = second_below, second_above
