"""A two-class problem whose rows are too many for the driver. Class 1 has y = +1.

The driver takes the rows nearest to the margin. All the others are lumped into their means, one for each class and side
of the margin. While no row changes its side, a lump has the hinge loss of its rows, so the small problem has the whole
one's optimum. Otherwise its optimum is a lower bound, and a direction of descent for the next pass.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.hashing import uniform
from kernmill.core.partitions import Partitions
from kernmill.data.matrix import Csr, compact, csr, matrix_bytes, stack, to_csr, used_columns, widened
from kernmill.svm.examples import Examples
from kernmill.svm.linear.optimum import Optimum, solve_rows
from kernmill.svm.linear.plane import Plane
from kernmill.svm.options import SvmParams

_BANDS = np.append(2.0 ** np.arange(-24, 8, 1 / 16), np.inf)  # distances from the margin
_STEPS = np.append(2.0 ** np.arange(0, -14, -0.5), 0)
_LUMP_SIGNS, _LUMP_IS_INSIDE = np.array([-1.0, -1, 1, 1]), np.array([False, True, False, True])
_NEAR = 4  # in place of a lump's number
_BYTES_BESIDE_A_ROW = 32


@dataclass(frozen=True)
class Progress:
    """The best plane so far, and the bounds on the optimum."""

    plane: Plane
    primal: float
    dual: float
    support_vectors: int
    is_optimal: bool

    @staticmethod
    def at(optimum: Optimum) -> Progress:
        support_vectors = int(np.count_nonzero(optimum.multipliers))
        return Progress(optimum.plane, optimum.primal, optimum.dual, support_vectors, optimum.is_solved)


def signs(rows: Examples) -> Array:
    return 2.0 * rows.classes - 1


def held_bytes(rows: Examples) -> int:
    return matrix_bytes(rows.X) + _BYTES_BESIDE_A_ROW * len(rows)


@dataclass(frozen=True)
class _Lumps:
    sums: Csr  # of weight · x
    weights: Array
    rows: Array

    def merge(self, other: _Lumps) -> _Lumps:
        width = max(self.sums.shape[1], other.sums.shape[1])
        sums = to_csr(widened(self.sums, width)) + to_csr(widened(other.sums, width))
        return _Lumps(sums, self.weights + other.weights, self.rows + other.rows)

    def means(self) -> Csr:
        sums = self.sums
        return csr(sums.data / np.repeat(self.weights, np.diff(sums.indptr)), sums.indices, sums.indptr, sums.shape[1])


@dataclass(frozen=True)
class _Split:
    plane: Plane
    tol: float
    band: float = 0.0

    def distances(self, rows: Examples, margins: Array) -> Array:
        """From the margin. A slight lottery lets a band take only some of many rows that lie right on it."""
        return np.abs(margins - 1) + self.tol / 4 * uniform(rows.keys, 0, "band")

    def places(self, rows: Examples) -> tuple[Array, Array]:
        """Each row's lump or _NEAR, and its margin."""
        margins = signs(rows) * self.plane.decisions(rows.X)
        return np.where(self.distances(rows, margins) < self.band, _NEAR, 2 * rows.classes + (margins < 1)), margins

    def bytes_by_band(self, rows: Examples) -> Array:
        bands = np.searchsorted(_BANDS, self.distances(rows, self.places(rows)[1]), side="right")
        return np.bincount(bands, minlength=len(_BANDS)) * (held_bytes(rows) / len(rows))

    def near(self, rows: Examples) -> Examples:
        return rows.take(self.places(rows)[0] == _NEAR)

    def lumps(self, rows: Examples) -> _Lumps:
        places, X = self.places(rows)[0], to_csr(rows.X)
        members = (places[:, None] == np.arange(_NEAR)) * rows.row_weights[:, None]
        columns, renumbered = used_columns(X)
        sums = to_csr(np.ascontiguousarray((csr(X.data, renumbered, X.indptr, len(columns)).T @ members).T))
        sums = csr(sums.data, columns[sums.indices], sums.indptr, X.shape[1])
        return _Lumps(sums, members.sum(axis=0), np.count_nonzero(members, axis=0))

    def examine(self, target: Plane, lump_shares: Array, rows: Examples) -> Array:
        """The hinge loss at each step toward the target, and then the lumped rows that violate their conditions."""
        places, before = self.places(rows)
        after = signs(rows) * target.decisions(rows.X)
        losses = [rows.row_weights @ (1 - before - step * (after - before)).clip(min=0) for step in _STEPS]
        shares, lumped = lump_shares[places[places != _NEAR]], after[places != _NEAR]
        violates = ((shares < 1) & (lumped < 1 - self.tol / 2)) | ((shares > 0) & (lumped > 1 + self.tol / 2))
        return np.array([*losses, violates.sum()])


def solve_in_passes(
    blocks: Partitions[Examples], params: SvmParams, budget: int, deadline: float
) -> Iterator[Progress]:
    """One result for each pass, until the optimum or no more progress. The driver holds `budget` bytes of rows."""
    plane, dual = _plane_of_sample(blocks, params, budget // 4, deadline), 0.0
    while True:
        # 1. Choose the widest band around the margin that fits the budget.
        split = _Split(plane, params.tol)
        sizes = blocks.map(split.bytes_by_band).total(np.add).cumsum()
        split = replace(split, band=_BANDS[max(int((sizes <= budget).sum()) - 1, 0)])

        # 2. Solve over its rows and the lumps.
        optimum, lump_shares, support_vectors = _solve_lumped(blocks, split, params, deadline)
        dual = max(dual, optimum.dual)

        # 3. Go as far toward that solution as lowers the objective on all the rows.
        *losses, violators = blocks.map(partial(split.examine, optimum.plane, lump_shares)).total(np.add)
        primals = params.cost * np.array(losses) + _half_norms(plane, optimum.plane)
        is_optimal = optimum.is_solved and not violators
        best = 0 if is_optimal else int(primals.argmin())
        plane = plane.toward(optimum.plane, _STEPS[best])
        yield Progress(plane, float(primals[best]), dual, support_vectors, is_optimal)
        if is_optimal or not _STEPS[best]:
            return


def _half_norms(start: Plane, target: Plane) -> Array:
    """At each step. They lie on a parabola."""
    values = [start.half_norm, start.toward(target, 0.5).half_norm, target.half_norm]
    return np.polyval(np.polyfit([0, 0.5, 1], values, 2), _STEPS)


def _gathered(blocks: Partitions[Examples]) -> Examples:
    return Examples.stacked(list(blocks.stream())).merged()


def _plane_of_sample(blocks: Partitions[Examples], params: SvmParams, budget: int, deadline: float) -> Plane:
    """Each class gets up to half of the budget, and weighs as it does in the whole set."""
    sizes = blocks.map(lambda rows: np.bincount(rows.classes, minlength=2) * held_bytes(rows) / len(rows)).total(np.add)
    shares, seed = np.minimum(1, budget / 2 / sizes), params.seed
    rows = _gathered(blocks.map(lambda rows: rows.take(uniform(rows.keys, seed, "start") < shares[rows.classes])))
    bounds = params.cost * rows.row_weights / shares[rows.classes]
    return solve_rows(rows.X, signs(rows), bounds, max(params.tol, 0.1), deadline).plane


def _solve_lumped(
    blocks: Partitions[Examples], split: _Split, params: SvmParams, deadline: float
) -> tuple[Optimum, Array, int]:
    """The optimum, each lump's multiplier as a share of its bound, and the number of support vectors."""
    near, lumps = _gathered(blocks.map(split.near)), blocks.map(split.lumps).total(_Lumps.merge)
    used = np.flatnonzero(lumps.rows)
    y = np.append(_LUMP_SIGNS[used], signs(near))
    bounds = params.cost * np.append(lumps.weights[used], near.row_weights)
    start = np.append(_LUMP_IS_INSIDE[used], split.places(near)[1] < 1)
    optimum = solve_rows(stack([compact(lumps.means()[used]), near.X]), y, bounds, 0.9 * params.tol, deadline, start)
    shares = np.zeros(_NEAR)
    shares[used] = (optimum.multipliers / bounds)[: len(used)]
    return optimum, shares, int(lumps.rows[shares > 0].sum() + np.count_nonzero(optimum.multipliers[len(used) :]))
