"""k(x, z) = s · exp(−Σ δⱼ·(wⱼ + vⱼ·δⱼ)) + Σ aⱼ·(1 − δⱼ), with δⱼ = min(|xⱼ − zⱼ|, 1).

The first term is the joint part, and the second the additive part.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.threads import parallel_each, stop_if_abandoned
from kernmill.gp import loops
from kernmill.kernels.cpu.simd import PANEL
from kernmill.learner.parts import Json, Part

_VALUES_PER_TILE = 1 << 17
_QUERIES_PER_TASK = 2048
_NOTHING = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class LearnedKernel:
    rough: Array  # w
    smooth: Array  # v
    alone: Array  # a
    scale: float  # s
    numbers: int  # how many coordinates come before the categories

    @property
    def diagonal(self) -> float:
        return self.scale + float(self.alone.sum())

    def times(self, factor: float) -> LearnedKernel:
        return replace(self, alone=self.alone * factor, scale=self.scale * factor)

    def joint_part(self) -> LearnedKernel:
        return replace(self, alone=np.zeros_like(self.alone))

    @cached_property
    def _loop_arguments(self) -> tuple[Array, Array]:
        weights = -np.column_stack([self.rough / math.log(2), self.smooth / math.log(2), self.alone])
        return weights.astype(np.float32, order="C"), np.array([self.scale, self.alone.sum()], np.float32)

    def parts(self, rows: Array, queries: Array) -> tuple[Array, Array | None]:
        """The joint and the additive part, each rows × queries in float32. The second is None where it is 0."""
        count, width = queries.shape
        padded = np.zeros((count + -count % PANEL, width), np.float32)
        padded[:count] = queries
        panels = np.ascontiguousarray(padded.reshape(-1, PANEL, width).transpose(0, 2, 1))
        joint = np.empty((len(rows) + -len(rows) % loops.ROWS, len(padded)), np.float32)
        additive = np.empty_like(joint) if self.alone.any() else _NOTHING
        fill = loops.fill_values if loops.is_available() else loops.fill_values_plainly
        fill(np.require(rows, np.float32, ["C", "W"]), panels, *self._loop_arguments, joint, additive, self.numbers)
        return joint[: len(rows), :count], None if additive is _NOTHING else additive[: len(rows), :count]

    def values(self, rows: Array, queries: Array) -> Array:
        joint, additive = self.parts(rows, queries)
        return joint if additive is None else np.add(joint, additive, out=joint)

    def tiles(self, rows: Array, queries: Array) -> Iterator[tuple[slice, Array]]:
        """Some queries at a time, and their rows × queries values."""
        step = PANEL * max(4, _VALUES_PER_TILE // PANEL // max(len(rows), 1))
        for start in range(0, len(queries), step):
            stop_if_abandoned()
            yield slice(start, start + step), self.values(rows, queries[start : start + step])

    def sums(self, rows: Array, coefficients: Array, queries: Array) -> Array:
        """queries × outputs. The terms cancel, so they are added in float64, where a query's batch does not show."""
        result, coefficients = np.empty((len(queries), coefficients.shape[1])), coefficients.astype(np.float64)

        def score(start: int) -> None:
            own = slice(start, start + _QUERIES_PER_TASK)
            for span, tile in self.tiles(rows, queries[own]):
                result[own][span] = tile.astype(np.float64).T @ coefficients

        parallel_each(score, range(0, len(queries), _QUERIES_PER_TASK))
        return result

    def gradients(self, rows: Array, joint: Array, slopes: Array) -> tuple[LearnedKernel, Array]:
        """The derivatives of Σ slopes ∘ K: by the kernel's numbers, and by the rows' first `numbers` coordinates.

        `slopes` is symmetric, and `joint` is that part of K.
        For a symmetric M, Σ M·|xᵢ − xₖ| = 2·Σᵢ xᵢ·Σₖ M·sign(xᵢ − xₖ).
        """
        weighted, count = slopes * joint, self.numbers
        sums = np.empty((4, *rows.shape), np.float32)
        loops.sums_by_side(np.ascontiguousarray(rows.T), weighted, slopes, sums)
        joint_below, joint_above, plain_below, plain_above = sums.astype(np.float64)

        x = rows[:, :count] - rows[:, :count].mean(axis=0)
        joint_signs, plain_signs = (joint_below - joint_above)[:, :count], (plain_below - plain_above)[:, :count]
        joint_differences = x * weighted.sum(axis=1, keepdims=True) - weighted @ x
        joint_unequal = (joint_below + joint_above)[:, count:].sum(axis=0)  # of categories, where δ = δ² = 1
        plain_unequal = (plain_below + plain_above)[:, count:].sum(axis=0)

        by_number = LearnedKernel(
            rough=-np.append(2 * (x * joint_signs).sum(axis=0), joint_unequal),
            smooth=-np.append(2 * (x * joint_differences).sum(axis=0), joint_unequal),
            alone=slopes.sum(dtype=np.float64) - np.append(2 * (x * plain_signs).sum(axis=0), plain_unequal),
            scale=float(weighted.sum(dtype=np.float64)) / self.scale,
            numbers=count,
        )
        rough, smooth, alone = self.rough[:count], self.smooth[:count], self.alone[:count]
        return by_number, -2 * (rough * joint_signs + 2 * smooth * joint_differences + alone * plain_signs)

    def stored(self) -> tuple[Json, dict[str, Array]]:
        """A part's settings and arrays."""
        arrays = {"rough": self.rough, "smooth": self.smooth, "alone": self.alone}
        return {"scale": self.scale, "numbers": self.numbers}, arrays

    @staticmethod
    def from_part(part: Part) -> LearnedKernel:
        arrays, settings = part.arrays, part.settings
        return LearnedKernel(arrays["rough"], arrays["smooth"], arrays["alone"], settings["scale"], settings["numbers"])
