"""The learned kernel's values and gradients, in float32 vector instructions.

A row's first `numbers` coordinates lie in [0, 1], and the others are the codes of categories.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from kernmill.core.arrays import Array
from kernmill.core.jit import jit, summing
from kernmill.core.threads import spans, stop_if_abandoned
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
        exponents = [vectors.at_least(builder.load(own), _LOWEST_EXPONENT) for row in self._exponents for own in row]
        powers = iter(fused.exp2(vectors, SINGLE, exponents))
        for number, row in enumerate(self._rows):
            offsets = vectors.across_panel(builder.add(builder.mul(row, joint.shape[1]), first_query))
            for index, offset in enumerate(offsets):
                vectors.store(builder.fmul(scale, next(powers)), joint, offset)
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
def _add_gradients(
    columns: Array, weights: Array, joint: Array, slopes: Array, weighted: Array, by_weights: Array, by_rows: Array
) -> float:
    """`columns` is coordinates × rows. `weights` and `by_weights` have w, v and a. Returns Σ slopes ∘ joint.

    For a symmetric M, Σ M·|xᵢ − xₖ| = 2·Σᵢ xᵢ·Σₖ M·sign(xᵢ − xₖ), and Σ M·(xᵢ − xₖ)² = 2·Σᵢ xᵢ·Σₖ M·(xᵢ − xₖ).
    """
    zero, total = np.float32(0), 0.0
    for row in range(len(slopes)):
        plain, values, of_joint, of_plain = slopes[row], joint[row], zero, zero
        for other in range(len(plain)):
            weighted[other] = plain[other] * values[other]
            of_joint += weighted[other]
            of_plain += plain[other]
        total += float(of_joint)
        for index in range(len(columns)):
            column, value = columns[index], columns[index, row]
            joint_signs = plain_signs = differences = zero
            if index < by_rows.shape[1]:
                for other in range(len(plain)):
                    difference = value - column[other]
                    sign = np.float32(difference > 0) - np.float32(difference < 0)
                    joint_signs += sign * weighted[other]
                    plain_signs += sign * plain[other]
                    differences += difference * weighted[other]
                w, v, a = weights[0, index], weights[1, index], weights[2, index]
                by_rows[row, index] = -2 * (w * joint_signs + 2 * v * differences + a * plain_signs)
                factor = 2 * value - 1.0  # centred, for precision
            else:  # a category, where δ = δ² = 1 for the unequal
                for other in range(len(plain)):
                    is_unequal = np.float32(column[other] != value)
                    joint_signs += is_unequal * weighted[other]
                    plain_signs += is_unequal * plain[other]
                differences, factor = joint_signs, 1.0
            by_weights[0, index] -= factor * joint_signs
            by_weights[1, index] -= factor * differences
            by_weights[2, index] += of_plain - factor * plain_signs
    return total


@jit
def _pack(weights: Array, scale: float, packed: Array, constants: Array) -> bool:
    """As the blocks take them, for powers of 2. Returns whether there is an additive part."""
    level = 0.0
    for index in range(len(packed)):
        w, v, a = weights[0, index], weights[1, index], weights[2, index]
        packed[index, 0], packed[index, 1], packed[index, 2] = -w / math.log(2), -v / math.log(2), -a
        level += a
    constants[0], constants[1] = scale, level
    return level > 0


class LearnedTiles:
    """The values of some rows against any queries."""

    def __init__(self, kernel: LearnedKernel, rows: Array) -> None:
        self._rows, self._numbers = np.require(rows, np.float32, ["C", "W"]), kernel.numbers
        assert rows.shape[1] == len(kernel.linear_weights)
        self._weights, self._constants = np.empty((rows.shape[1], 3), np.float32), np.empty(2, np.float32)
        self._is_additive = _pack(kernel.weights, float(kernel.scale), self._weights, self._constants)

    def _buffers(self, rows: int, panels: int) -> tuple[Array, Array]:
        joint = np.empty((rows + -rows % _ROWS, panels * PANEL), np.float32)
        return joint, np.empty(joint.shape if self._is_additive else (0, 0), np.float32)

    def _parts(self, rows: Array, panels: Array, buffers: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
        joint, additive = buffers or self._buffers(len(rows), len(panels))
        fill = _fill_values if is_available() else _fill_values_plainly
        fill(rows, panels, self._weights, self._constants, joint, additive, self._numbers)
        return joint, additive

    def _values(self, rows: Array, panels: Array, buffers: tuple[Array, Array] | None = None) -> Array:
        """Its columns are padded."""
        joint, additive = self._parts(rows, panels, buffers)
        return (np.add(joint, additive, out=joint) if self._is_additive else joint)[: len(rows)]

    def parts(self, queries: Array) -> tuple[Array, Array]:
        """The joint and the additive part, each rows × queries and padded. The second is empty where it is 0."""
        return self._parts(self._rows, in_panels(queries, np.float32))

    def values(self, queries: Array) -> Array:
        return self._values(self._rows, in_panels(queries, np.float32))[:, : len(queries)]

    def tiles(self, queries: Array) -> Iterator[tuple[slice, Array]]:
        """Some queries at a time, and their rows × queries values. The next tile overwrites the last."""
        panels = in_panels(queries, np.float32)
        step = max(1, min(max(8, _VALUES_PER_TILE // PANEL // max(len(self._rows), 1)), len(panels)))
        buffers = self._buffers(len(self._rows), step)
        for span in spans(len(queries), step * PANEL):
            stop_if_abandoned()
            some = panels[span.start // PANEL :][:step]
            values = self._values(self._rows, some, buffers if len(some) == step else None)
            yield span, values[:, : span.stop - span.start]

    @cached_property
    def _panels(self) -> Array:
        return in_panels(self._rows, np.float32)

    def sums(self, queries: Array, weights: Array) -> Array:
        """queries × outputs. Here the rows fill the panels, so that few queries leave none of them empty.

        The terms cancel, so they are added in float64, where a query's batch does not show.
        """
        queries, sums = np.require(queries, np.float32, ["C", "W"]), np.empty((len(queries), weights.shape[1]))
        for span in spans(len(queries), _ROWS * max(4, _VALUES_PER_TILE // _ROWS // len(self._rows))):
            stop_if_abandoned()
            values = self._values(queries[span], self._panels)[:, : len(self._rows)]
            sums[span] = values.astype(np.float64).dot(weights)  # `@` would hold Python's lock
        return sums


def gradients(kernel: LearnedKernel, rows: Array, joint: Array, slopes: Array) -> tuple[Array, float, Array]:
    """The derivatives of Σ slopes ∘ K: by w, v and a; by s; and by the rows' first `numbers` coordinates.

    `slopes` is symmetric, and `joint` is that part of K, which may be padded.
    """
    weights = kernel.weights
    by_weights, by_rows = np.zeros(weights.shape), np.empty((len(rows), kernel.numbers))
    scratch = np.empty(len(rows), np.float32)
    total = _add_gradients(np.ascontiguousarray(rows.T), weights, joint, slopes, scratch, by_weights, by_rows)
    return by_weights, total / kernel.scale, by_rows
