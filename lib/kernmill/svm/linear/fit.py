"""`svm` with a linear kernel: one weight vector for each pair of classes, and so no budget of support vectors.

Where the rows are too many for the driver, it takes those nearest to the margin. All the others are replaced by their
means, one for each class and side of the margin. While no row changes its side, a mean has the hinge loss of its rows,
so the small problem has the whole one's optimum. Otherwise its optimum is a lower bound, and a direction of descent
for the next pass.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.hashing import uniform
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import Block
from kernmill.data.matrix import Csr, compact, csr, matrix_bytes, stack, to_csr, widened
from kernmill.kernels.base import Kernel
from kernmill.learner.parts import Json
from kernmill.learner.sampling import TrainingSet
from kernmill.svm.exact import OUT_OF_PASSES, OUT_OF_TIME, Fitted
from kernmill.svm.examples import Examples
from kernmill.svm.kmdr import STALLED
from kernmill.svm.linear.solver import Optimum, Plane, narrowed, solve_rows
from kernmill.svm.options import SvmParams
from kernmill.svm.pairs import pairs_of
from kernmill.svm.passes import history_entry, relative_gap
from kernmill.svm.rule import Rule

_ROWS_OF_A_CLASS = 1000  # on average; smaller pairs are solved as fast on their kernel values
_BYTES_BESIDE_A_ROW = 32
_BANDS = np.append(2.0 ** np.arange(-24, 8, 1 / 16), np.inf)  # distances from the margin
_STEPS = np.append(2.0 ** np.arange(0, -14, -0.5), 0)
_GROUP_SIGNS, _GROUP_IS_INSIDE = np.array([-1.0, -1, 1, 1]), np.array([False, True, False, True])
_NEAR = 4  # in place of a group's number


@dataclass(frozen=True)
class _Reached:
    """A pair's best plane so far, and the bounds on its optimum."""

    plane: Plane
    primal: float
    dual: float
    support_vectors: int
    is_optimal: bool


def suits(kernel: Kernel, rows: int, classes: int) -> bool:
    return kernel.is_linear and rows >= _ROWS_OF_A_CLASS * classes


def fit_linear(
    data: TrainingSet, kernel: Kernel, params: SvmParams, deadline: float, driver_bytes: int = 384 << 20
) -> Fitted:
    """The driver holds at most `driver_bytes` of rows."""
    size = data.blocks.map(lambda block: _held_bytes(Examples.by_number(block))).total(int.__add__)
    deadline = max(deadline, time.monotonic() + 1)  # with no time at all, the model would be a constant
    histories = _solve_pairs(data, params, deadline, driver_bytes if size > driver_bytes else None)
    rule = _rule_of(kernel, [history[-1].plane for history in histories], len(data.counts))
    entries = [_entry(histories, number) for number in range(max(map(len, histories)))]
    converged = all(history[-1].is_optimal for history in histories)
    details = entries[-1] | {"converged": converged, "passes": len(entries), "history": entries}
    if len(histories) > 1:  # a row may support several pairs
        details["support_vectors"] = _rows_up_to_the_margin(data.blocks, rule, params.tol)
    if converged:
        return Fitted(rule, details)
    shortfall, is_late = STALLED, time.monotonic() > deadline
    if is_late or (size > driver_bytes and len(entries) >= params.max_passes):
        obstacle = (OUT_OF_TIME if is_late else OUT_OF_PASSES).format(params)
        shortfall = f"this is not the exact SVM: {obstacle}. Its duality gap is {details['duality_gap']:.1e}."
    return Fitted(rule, details | {"returned": f"pass {len(entries)}"}, shortfall)


def _solve_pairs(data: TrainingSet, params: SvmParams, deadline: float, budget: int | None) -> list[list[_Reached]]:
    """Each pair's passes. With no budget of bytes, the driver takes all the rows, and a pair needs one pass."""
    pairs, as_examples = pairs_of(len(data.counts)), Examples.by_number if budget is None else Examples.by_content
    blocks = data.blocks.map(lambda block: replace(as_examples(block), origins=None))
    if budget is None:
        whole = Examples.concatenate(list(blocks.stream("Solving the linear SVM")))
    else:
        blocks = blocks.cache()

    def solve(pair: int) -> list[_Reached]:
        lower, upper = int(pairs.lower[pair]), int(pairs.upper[pair])
        if not (data.counts[lower] and data.counts[upper]):  # part of the rows may lack a class, which then loses
            constant = Plane(np.empty(0, np.int64), np.empty(0), 1.0 if data.counts[upper] else -1.0)
            return [_Reached(constant, primal=0.0, dual=0.0, support_vectors=0, is_optimal=True)]
        if budget is not None:
            return _in_passes(blocks.map(partial(_of_pair, lower, upper)).filter(len), params, budget, deadline)
        rows = _of_pair(lower, upper, whole)
        found = solve_rows(rows.X, _signs(rows), params.cost * rows.row_weights, params.tol, deadline)
        return [
            _Reached(found.plane, found.primal, found.dual, int(np.count_nonzero(found.multipliers)), found.is_solved)
        ]

    numbers = range(len(pairs))
    return list(parallel_map(solve, numbers) if budget is None else map(solve, numbers))


def _of_pair(lower: int, upper: int, rows: Examples) -> Examples:
    """The upper class becomes class 1, which has y = +1."""
    if rows.class_count > 2:
        rows = rows.take((rows.classes == lower) | (rows.classes == upper))
    return replace(rows, classes=(rows.classes == upper).astype(np.int32), class_count=2)


def _rule_of(kernel: Kernel, planes: list[Plane], classes: int) -> Rule:
    """Each weight vector stands as a row of its pair's upper class, with a multiplier of 1 in that pair alone."""
    pairs, numbers = pairs_of(classes), np.arange(len(planes))
    width = 1 + max(int(plane.columns.max(initial=0)) for plane in planes)
    vectors = compact(stack([plane.as_row(width) for plane in planes]))
    multipliers = np.zeros((len(planes), classes - 1))
    multipliers[numbers, pairs.lower] = 1
    rows = Examples(numbers, vectors, pairs.upper.astype(np.int32), classes)
    return Rule(kernel, rows, multipliers, np.array([plane.bias for plane in planes]), holds_vectors=True)


def _entry(histories: list[list[_Reached]], number: int) -> Json:
    """A pass of every pair, or the last one of a pair that needed fewer."""
    reached = [history[min(number, len(history) - 1)] for history in histories]
    primal, dual = sum(pair.primal for pair in reached), sum(pair.dual for pair in reached)
    return history_entry(primal, dual, sum(pair.support_vectors for pair in reached))


def _rows_up_to_the_margin(blocks: Partitions[Block], rule: Rule, tol: float) -> int:
    def count(block: Block) -> int:
        return int((rule.margins(Examples.by_number(block)).min(axis=1) < 1 + tol / 2).sum())

    return blocks.map(count).total(int.__add__)


def _signs(rows: Examples) -> Array:
    return 2.0 * rows.classes - 1


def _held_bytes(rows: Examples) -> int:
    return matrix_bytes(rows.X) + _BYTES_BESIDE_A_ROW * len(rows)


@dataclass(frozen=True)
class _Groups:
    """The rows outside the band, by class and side of the margin."""

    sums: Csr  # of weight · x
    weights: Array
    rows: Array

    def merge(self, other: _Groups) -> _Groups:
        width = max(self.sums.shape[1], other.sums.shape[1])
        sums = to_csr(widened(self.sums, width)) + to_csr(widened(other.sums, width))
        return _Groups(sums, self.weights + other.weights, self.rows + other.rows)

    def means(self) -> Csr:
        sums = self.sums
        return csr(sums.data / np.repeat(self.weights, np.diff(sums.indptr)), sums.indices, sums.indptr, sums.shape[1])


@dataclass(frozen=True)
class _Split:
    """Divides rows into those within the band around a plane's margin, and the four groups."""

    plane: Plane
    tol: float
    band: float = 0.0

    def distances(self, rows: Examples, margins: Array) -> Array:
        """From the margin. A slight lottery lets a band take only some of many rows that lie right on it."""
        return np.abs(margins - 1) + self.tol / 4 * uniform(rows.keys, 0, "band")

    def group_of(self, rows: Examples) -> tuple[Array, Array]:
        """Each row's group or _NEAR, and its margin."""
        margins = _signs(rows) * self.plane.decisions(rows.X)
        return np.where(self.distances(rows, margins) < self.band, _NEAR, 2 * rows.classes + (margins < 1)), margins

    def bytes_by_band(self, rows: Examples) -> Array:
        bands = np.searchsorted(_BANDS, self.distances(rows, self.group_of(rows)[1]), side="right")
        return np.bincount(bands, minlength=len(_BANDS)) * (_held_bytes(rows) / len(rows))

    def near(self, rows: Examples) -> Examples:
        return rows.take(self.group_of(rows)[0] == _NEAR)

    def groups(self, rows: Examples) -> _Groups:
        group, X = self.group_of(rows)[0], to_csr(rows.X)
        members = (group[:, None] == np.arange(_NEAR)) * rows.row_weights[:, None]
        narrow, columns = narrowed(X)
        sums = to_csr(np.ascontiguousarray((narrow.T @ members).T))
        sums = csr(sums.data, columns[sums.indices], sums.indptr, X.shape[1])
        return _Groups(sums, members.sum(axis=0), np.count_nonzero(members, axis=0))

    def examine(self, target: Plane, group_shares: Array, rows: Examples) -> Array:
        """The hinge loss at each step toward the target, and then the grouped rows that violate their conditions."""
        group, before = self.group_of(rows)
        after = _signs(rows) * target.decisions(rows.X)
        losses = [rows.row_weights @ (1 - before - step * (after - before)).clip(min=0) for step in _STEPS]
        shares, grouped = group_shares[group[group != _NEAR]], after[group != _NEAR]
        violates = ((shares < 1) & (grouped < 1 - self.tol / 2)) | ((shares > 0) & (grouped > 1 + self.tol / 2))
        return np.array([*losses, violates.sum()])


def _in_passes(blocks: Partitions[Examples], params: SvmParams, budget: int, deadline: float) -> list[_Reached]:
    """One result for each pass, until the optimum, a limit or no more progress. The driver holds `budget` bytes."""
    plane, dual, history = _plane_of_sample(blocks, params, budget // 4, deadline), 0.0, list[_Reached]()
    while True:
        # 1. Choose the widest band around the margin that fits the budget.
        split = _Split(plane, params.tol)
        sizes = blocks.map(split.bytes_by_band).total(np.add).cumsum()
        split = replace(split, band=_BANDS[max(int((sizes <= budget).sum()) - 1, 0)])

        # 2. Solve over its rows and the groups' means.
        optimum, group_shares, support_vectors = _solve_reduced(blocks, split, params, deadline)
        dual = max(dual, optimum.dual)

        # 3. Go as far toward that solution as lowers the objective on all the rows.
        *losses, violators = blocks.map(partial(split.examine, optimum.plane, group_shares)).total(np.add)
        primals = params.cost * np.array(losses) + _half_norms(plane, optimum.plane)
        is_optimal = optimum.is_solved and not violators
        best = 0 if is_optimal else int(primals.argmin())
        plane = plane.toward(optimum.plane, _STEPS[best])
        history.append(_Reached(plane, float(primals[best]), dual, support_vectors, is_optimal))
        progress.status(f"Pass {len(history)} of the linear SVM: duality gap {relative_gap(primals[best], dual):.1e}")
        if is_optimal or not _STEPS[best] or len(history) == params.max_passes or time.monotonic() > deadline:
            return history


def _half_norms(start: Plane, target: Plane) -> Array:
    """At each step. They lie on a parabola."""
    values = [start.half_norm, start.toward(target, 0.5).half_norm, target.half_norm]
    return np.polyval(np.polyfit([0, 0.5, 1], values, 2), _STEPS)


def _gathered(blocks: Partitions[Examples]) -> Examples:
    return Examples.stacked(list(blocks.stream())).merged()


def _plane_of_sample(blocks: Partitions[Examples], params: SvmParams, budget: int, deadline: float) -> Plane:
    """Each class gets up to half of the budget, and weighs as it does in the whole set."""
    by_class = blocks.map(lambda rows: np.bincount(rows.classes, minlength=2) * _held_bytes(rows) / len(rows))
    shares, seed = np.minimum(1, budget / 2 / by_class.total(np.add)), params.seed
    rows = _gathered(blocks.map(lambda rows: rows.take(uniform(rows.keys, seed, "start") < shares[rows.classes])))
    bounds = params.cost * rows.row_weights / shares[rows.classes]
    return solve_rows(rows.X, _signs(rows), bounds, max(params.tol, 0.1), deadline).plane


def _solve_reduced(
    blocks: Partitions[Examples], split: _Split, params: SvmParams, deadline: float
) -> tuple[Optimum, Array, int]:
    """The optimum, each group's multiplier as a share of its bound, and the number of support vectors."""
    near, groups = _gathered(blocks.map(split.near)), blocks.map(split.groups).total(_Groups.merge)
    used = np.flatnonzero(groups.rows)
    y = np.append(_GROUP_SIGNS[used], _signs(near))
    bounds = params.cost * np.append(groups.weights[used], near.row_weights)
    start = np.append(_GROUP_IS_INSIDE[used], split.group_of(near)[1] < 1)
    optimum = solve_rows(stack([compact(groups.means()[used]), near.X]), y, bounds, 0.9 * params.tol, deadline, start)
    shares = np.zeros(_NEAR)
    shares[used] = (optimum.multipliers / bounds)[: len(used)]
    return optimum, shares, int(groups.rows[shares > 0].sum() + np.count_nonzero(optimum.multipliers[len(used) :]))
