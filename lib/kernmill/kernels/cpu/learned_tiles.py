"""The learned kernel's values and gradients, in float32."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.threads import stop_if_abandoned
from kernmill.kernels.cpu import learned_loops
from kernmill.kernels.cpu.simd import PANEL
from kernmill.kernels.learned import LearnedKernel

_VALUES_PER_TILE = 1 << 17
_NOTHING = np.empty((0, 0), np.float32)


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
        rows, (count, width) = self._rows, queries.shape
        padded = np.zeros((count + -count % PANEL, width), np.float32)
        padded[:count] = queries
        panels = np.ascontiguousarray(padded.reshape(-1, PANEL, width).transpose(0, 2, 1))
        joint = np.empty((len(rows) + -len(rows) % learned_loops.ROWS, len(padded)), np.float32)
        additive = np.empty_like(joint) if self._is_additive else _NOTHING
        fill = learned_loops.fill_values if learned_loops.is_available() else learned_loops.fill_values_plainly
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
    learned_loops.sums_by_side(np.ascontiguousarray(rows.T), weighted, slopes, sums)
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
    linear_weights, squared_weights, additive_weights = (
        kernel.linear_weights[:count],
        kernel.squared_weights[:count],
        kernel.additive_weights[:count],
    )
    return by_number, -2 * (
        linear_weights * joint_signs + 2 * squared_weights * joint_differences + additive_weights * plain_signs
    )
