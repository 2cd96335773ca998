"""The learned kernel's values and gradients, in float32 vector instructions.

A row's first `numbers` coordinates lie in [0, 1], and the others are the codes of categories.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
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
from kernmill.core.threads import stop_if_abandoned
from kernmill.kernels.cpu import fused, simd
from kernmill.kernels.cpu.simd import INDEX, PANEL, ArrayArgument, Vectors
from kernmill.kernels.cpu.tile_loops import SINGLE
from kernmill.kernels.cpu.tiles import in_panels
from kernmill.kernels.learned import LearnedKernel

_ROWS = 4  # matrices are padded to a multiple of these
_LOWEST_EXPONENT = -30.0  # keeps products of kernel values clear of slow subnormal numbers
_VALUES_PER_TILE = 1 << 17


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
        """For j in the span, with w, v, a = weights[j]: exponent += δ·(w + v·δ), and additive += δ·a."""
        builder, vectors = self._builder, self._vectors
        count, width = rows.shape
        # Past the last row, the first is read again.
        starts = [
            builder.mul(builder.select(builder.icmp_signed("<", row, count), row, INDEX(0)), width)
            for row in self._rows
        ]
        with cgutils.for_range(builder, span[1], start=span[0]) as loop:
            first_weight = builder.mul(loop.index, INDEX(3))
            w, v, a = (vectors.broadcast(weights, builder.add(first_weight, INDEX(at))) for at in range(3))
            queries = vectors.load_panel(panel, loop.index)
            for row, start in enumerate(starts):
                value = vectors.broadcast(rows, builder.add(start, loop.index))
                for index, query in enumerate(queries):
                    distance = vectors.absolute(builder.fsub(query, value))
                    if clips:
                        distance = vectors.at_most(distance, 1)
                    slope = vectors.multiply_add(v, distance, w)
                    vectors.accumulate([self._exponents[row][index]], slope, [distance])
                    if self._additive:
                        vectors.accumulate([self._additive[row][index]], a, [distance])

    def store(
        self, constants: ArrayArgument, joint: ArrayArgument, additive: ArrayArgument, first_query: ir.Value
    ) -> None:
        """joint = constants[0] · 2^exponent, and additive = constants[1] + its sum."""
        builder, vectors = self._builder, self._vectors
        scale, level = (vectors.broadcast(constants, INDEX(at)) for at in range(2))
        for number, row in enumerate(self._rows):
            offsets = vectors.across_panel(builder.add(builder.mul(row, joint.shape[1]), first_query))
            for index, offset in enumerate(offsets):
                exponent = vectors.at_least(builder.load(self._exponents[number][index]), _LOWEST_EXPONENT)
                vectors.store(builder.fmul(scale, fused.exp2(vectors, SINGLE, exponent)), joint, offset)
                if self._additive:
                    vectors.store(builder.fadd(level, builder.load(self._additive[number][index])), additive, offset)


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
            emit_block(first_row, _ROWS // 2, True)
            emit_block(builder.add(first_row, INDEX(_ROWS // 2)), _ROWS // 2, True)
        with without:
            emit_block(first_row, _ROWS, False)


@intrinsic
def _store_block(context, rows, panel, weights, constants, joint, additive, numbers, row, query):  # type: ignore[no-untyped-def]
    return types.void(rows, panel, weights, constants, joint, additive, types.int64, types.int64, types.int64), _emit


@jit
def _fill_values(
    rows: Array, panels: Array, weights: Array, constants: Array, joint: Array, additive: Array, numbers: int
) -> None:
    """Both matrices are rows × queries, padded to whole blocks. An `additive` with no rows is passed over."""
    for first_panel in range(0, len(panels), 16):  # so many stay in the cache while the rows go by
        for row in range(0, len(rows), _ROWS):
            for number in range(first_panel, min(first_panel + 16, len(panels))):
                _store_block(rows, panels[number], weights, constants, joint, additive, numbers, row, number * PANEL)


def _fill_values_plainly(
    rows: Array, panels: Array, weights: Array, constants: Array, joint: Array, additive: Array, numbers: int
) -> None:
    """`_fill_values`, where the vector blocks do not compile."""
    exponents, sums = np.zeros((2, len(rows), joint.shape[1]), np.float32)
    for index, (w, v, a) in enumerate(weights):
        distances = np.abs(rows[:, index, None] - panels[:, index].ravel()).clip(max=1)
        exponents += distances * (w + v * distances)
        sums += a * distances
    joint[: len(rows)] = constants[0] * np.exp2(exponents.clip(min=_LOWEST_EXPONENT))
    if len(additive):
        additive[: len(rows)] = constants[1] + sums


@cache
def is_available() -> bool:
    def trial() -> None:
        matrix = np.empty((0, 0), np.float32)
        _fill_values(matrix, np.empty((0, 0, PANEL), np.float32), matrix, np.empty(0, np.float32), matrix, matrix, 0)

    return simd.compiles(trial, "the learned kernel")


@summing
def _sums_by_side(columns: Array, first: Array, second: Array, sums: Array) -> None:
    """The sums of first[i] and of second[i] over the rows that lie below row i in a coordinate, and over those above.

    `columns` is coordinates × rows, and `sums` is 4 × rows × coordinates.
    """
    zero = np.float32(0)
    for row in range(columns.shape[1]):
        first_row, second_row = first[row], second[row]
        for index in range(len(columns)):
            column = columns[index]
            value = column[row]
            first_below = first_above = second_below = second_above = zero
            for other in range(len(column)):
                one, two = first_row[other], second_row[other]
                is_below, is_above = column[other] < value, column[other] > value
                first_below += one if is_below else zero
                first_above += one if is_above else zero
                second_below += two if is_below else zero
                second_above += two if is_above else zero
            sums[0, row, index], sums[1, row, index] = first_below, first_above
            sums[2, row, index], sums[3, row, index] = second_below, second_above


class LearnedTiles:
    """The values of some rows against any queries."""

    def __init__(self, kernel: LearnedKernel, rows: Array) -> None:
        self._rows, self._numbers = np.require(rows, np.float32, ["C", "W"]), kernel.numbers
        self._weights = np.empty((rows.shape[1], 3), np.float32)
        self._weights[:, 0] = -kernel.linear_weights / math.log(2)
        self._weights[:, 1] = -kernel.squared_weights / math.log(2)
        self._weights[:, 2] = -kernel.additive_weights
        self._constants = np.array([kernel.scale, kernel.additive_weights.sum()], np.float32)
        self._is_additive = kernel.additive_weights.any()

    def parts(self, queries: Array) -> tuple[Array, Array | None]:
        """The joint and the additive part, each rows × queries. The second is None where it is 0."""
        rows, count, panels = self._rows, len(queries), in_panels(queries, np.float32)
        joint = np.empty((len(rows) + -len(rows) % _ROWS, len(panels) * PANEL), np.float32)
        additive = np.empty(joint.shape if self._is_additive else (0, 0), np.float32)
        fill = _fill_values if is_available() else _fill_values_plainly
        fill(rows, panels, self._weights, self._constants, joint, additive, self._numbers)
        return joint[: len(rows), :count], additive[: len(rows), :count] if self._is_additive else None

    def values(self, queries: Array) -> Array:
        joint, additive = self.parts(queries)
        return joint if additive is None else np.add(joint, additive, out=joint)

    def tiles(self, queries: Array) -> Iterator[tuple[slice, Array]]:
        """Some queries at a time, and their rows × queries values."""
        step = PANEL * max(4, _VALUES_PER_TILE // PANEL // max(len(self._rows), 1))
        for start in range(0, len(queries), step):
            stop_if_abandoned()
            yield slice(start, start + step), self.values(queries[start : start + step])


def gradients(kernel: LearnedKernel, rows: Array, joint: Array, slopes: Array) -> tuple[LearnedKernel, Array]:
    """The derivatives of Σ slopes ∘ K: by the kernel's numbers, and by the rows' first `numbers` coordinates.

    `slopes` is symmetric, and `joint` is that part of K.
    For a symmetric M, Σ M·|xᵢ − xₖ| = 2·Σᵢ xᵢ·Σₖ M·sign(xᵢ − xₖ).
    """
    weighted, count = slopes * joint, kernel.numbers
    sums = np.empty((4, *rows.shape), np.float32)
    _sums_by_side(np.ascontiguousarray(rows.T), weighted, slopes, sums)
    joint_below, joint_above, plain_below, plain_above = sums.astype(np.float64)

    x = rows[:, :count] - rows[:, :count].mean(axis=0)
    joint_signs, plain_signs = (joint_below - joint_above)[:, :count], (plain_below - plain_above)[:, :count]
    joint_differences = x * weighted.sum(axis=1, keepdims=True) - weighted @ x
    joint_unequal = (joint_below + joint_above)[:, count:].sum(axis=0)  # of categories, where δ = δ² = 1
    plain_unequal = (plain_below + plain_above)[:, count:].sum(axis=0)

    by_number = LearnedKernel(
        linear_weights=-np.append(2 * (x * joint_signs).sum(axis=0), joint_unequal),
        squared_weights=-np.append(2 * (x * joint_differences).sum(axis=0), joint_unequal),
        additive_weights=slopes.sum(dtype=np.float64) - np.append(2 * (x * plain_signs).sum(axis=0), plain_unequal),
        scale=float(weighted.sum(dtype=np.float64)) / kernel.scale,
        numbers=count,
    )
    w, v, a = kernel.linear_weights[:count], kernel.squared_weights[:count], kernel.additive_weights[:count]
    return by_number, -2 * (w * joint_signs + 2 * v * joint_differences + a * plain_signs)
