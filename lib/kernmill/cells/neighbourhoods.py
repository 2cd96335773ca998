"""Trial cells: all the rows around a few anchors, so that tuning sees the data's real density.

A random sample is far sparser than the data, and favours a kernel that is far too wide.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernmill.core.arrays import Array, positions_in
from kernmill.core.hashing import lottery, uniform
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, is_sparse, row_norms, select_columns, to_csr, to_dense, used_columns
from kernmill.data.scaling import Scaling
from kernmill.learner.problem import VALIDATION_NUMBERS_FROM, Problem
from kernmill.learner.sampling import quotas
from kernmill.learner.splitter import Sides, sides
from kernmill.learner.units import run_positions
from kernmill.learner.validation import HELD_SHARE
from kernmill.metrics.estimates import BootstrapScorer

_ANCHORS, _FEWEST_ANCHORS = 16, 4
_DRIVER_BYTES = 64 << 20
_MEASURED_SHARE = 0.3  # of a cell's size, at most
_NO_ROW = np.iinfo(np.uint64).max


def held_out_sides(problem: Problem, in_runs: bool = False) -> Sides:
    """`in_runs` sets the rows' places aside. Validation data, where there is some, takes the place of both."""
    by_time, numbered = problem.task.splitter.kind == "time", problem.task.splitter.numbered
    if problem.validation is not None:
        return lambda block: (block.rows < VALIDATION_NUMBERS_FROM, block.rows >= VALIDATION_NUMBERS_FROM)

    def own_sides(block: Block) -> tuple[Array, Array]:
        placed = replace(block, places=run_positions(block.rows, numbered // 2 + 1)) if in_runs else block
        return sides(placed, 1 - HELD_SHARE, 1, by_time)

    return own_sides


@dataclass(frozen=True)
class Neighbourhood:
    """Unscaled rows. The inner half of the fitted ones stand for a cell's own, and the rest for its halo."""

    fitted: Block
    is_inner: Array
    measured: Block  # held-out rows among the inner ones
    share: float  # of the data that its anchor stands for


@dataclass(frozen=True)
class Neighbourhoods:
    parts: list[Neighbourhood]

    @cached_property
    def measured(self) -> Block:
        """Part after part, which is the order of the judge's rows."""
        return Block.stacked([part.measured for part in self.parts])

    def bootstrap(self, class_weights: Array | None, target: int, seed: int) -> BootstrapScorer:
        """`class_weights` are taken out of the rows' weights."""
        rows, sizes = self.measured, [len(part.measured) for part in self.parts]
        weights = rows.row_weights * np.repeat([part.share / len(part.measured) for part in self.parts], sizes)
        if class_weights is not None:
            weights = weights / class_weights[rows.labels.codes]
        # The rows of one neighbourhood are alike, but too few neighbourhoods give no estimate of the spread.
        groups = (
            np.repeat(np.arange(len(sizes)), sizes) if len(sizes) >= 8 else lottery(rows.row_units, 0, "judge") % 64
        )
        return BootstrapScorer(rows.labels.codes, len(rows.labels.names), weights, groups, target, seed)


@dataclass(frozen=True)
class _Closest:
    """anchors × rows: the closest rows yet, each with a key that orders them by distance and then by chance."""

    keys: Array
    rows: Array

    def cut(self, count: int) -> _Closest:
        if self.keys.shape[1] <= count:
            return self
        kept = np.argpartition(self.keys, count, axis=1)[:, :count]
        return _Closest(np.take_along_axis(self.keys, kept, 1), np.take_along_axis(self.rows, kept, 1))

    def merge(self, other: _Closest, count: int) -> _Closest:
        return _Closest(np.hstack([self.keys, other.keys]), np.hstack([self.rows, other.rows])).cut(count)


def gather(
    problem: Problem, scaling: Scaling, cell_size: int, sides_of: Sides, purpose: str = "tuning"
) -> Neighbourhoods | None:
    """Two passes, which bring about 64 MiB to the driver at most. None if no row can be held out."""
    anchors, shares = _draw_anchors(problem, cell_size, sides_of, purpose)
    if not len(anchors):
        return None
    blocks = problem.blocks if problem.validation is None else problem.blocks.followed_by(problem.validation.blocks)
    points, seed = scaling.apply(anchors.X), problem.seed
    fitted_rows, measured_rows = 2 * cell_size, math.ceil(_MEASURED_SHARE * cell_size)

    def closest(block: Block) -> tuple[_Closest, _Closest]:
        distances = _squared_distances(points, scaling.apply(block.X)).astype(np.float32).clip(min=0)
        tickets = lottery(block.rows, seed, "neighbours") >> np.uint64(32)
        keys = distances.view(np.uint32).astype(np.uint64) << np.uint64(32) | tickets
        (is_fitted, is_held), rows = sides_of(block), np.broadcast_to(block.rows, keys.shape)
        to_fit, to_measure = (_Closest(keys[:, mask], rows[:, mask]) for mask in (is_fitted, is_held))
        return to_fit.cut(fitted_rows), to_measure.cut(measured_rows)

    fitted, measured = blocks.map(closest).total(
        lambda left, right: (left[0].merge(right[0], fitted_rows), left[1].merge(right[1], measured_rows))
    )
    if not fitted.rows.size:
        return None
    wanted = np.union1d(fitted.rows, measured.rows)
    rows = Block.concatenate(
        blocks.map(lambda block: block.take(positions_in(wanted, block.rows) >= 0)).filter(len).collect()
    )
    return Neighbourhoods(list(_neighbourhoods(rows, fitted, measured, shares, cell_size)))


def _draw_anchors(problem: Problem, cell_size: int, sides_of: Sides, purpose: str) -> tuple[Block, Array]:
    """Held-out rows at random, and the share of the data that each stands for. A rare class gets two."""
    sample = problem.sample if problem.validation is None else problem.validation.sample
    sample = sample.take(sides_of(sample)[1])
    affordable = max(int(_DRIVER_BYTES / (2.3 * cell_size * problem.row_bytes)), _FEWEST_ANCHORS)
    count = min(_ANCHORS, affordable, math.ceil(problem.rows / cell_size), len(sample))
    # The sample has more than its share of a rare class, so each row's chance follows its class's true frequency.
    classes, counts = sample.labels.codes, problem.training.counts
    if problem.validation is not None:
        counts = np.bincount(classes, minlength=len(counts))
    chances = counts[classes] / np.bincount(classes)[classes] if len(sample) else np.empty(0)
    order = np.argsort(-np.log(uniform(sample.rows, problem.seed, f"anchors for {purpose}") + 1e-300) / chances)
    if len(counts) > 2 or count < _ANCHORS // 2:
        return sample.take(order[:count]), np.ones(count)
    chosen = np.concatenate([order[classes[order] == code][:quota] for code, quota in enumerate(quotas(counts, count))])
    return sample.take(chosen), counts[classes[chosen]] / np.bincount(classes[chosen])[classes[chosen]]


def _squared_distances(points: Matrix, X: Matrix) -> Array:
    """points × rows."""
    if is_sparse(points) or is_sparse(X) or points.shape[1] != X.shape[1]:
        columns = used_columns(to_csr(points))[0]
        products = select_columns(X, columns) @ to_dense(select_columns(points, columns)).T.astype(np.float64)
    else:  # centred, since rounding would swamp the distances of rows far from the origin
        origin = points.mean(axis=0, dtype=np.float64)
        points, X = points - origin, X - origin
        products = X @ points.T
    return row_norms(points, "l2")[:, None] ** 2 + row_norms(X, "l2") ** 2 - 2 * products.T


def _neighbourhoods(
    rows: Block, fitted: _Closest, measured: _Closest, shares: Array, cell_size: int
) -> Iterator[Neighbourhood]:
    for anchor, share in enumerate(shares):
        order, keys = np.argsort(fitted.rows[anchor]), fitted.keys[anchor]
        # With fewer rows than a cell and its halo, there is no outside.
        edge = np.sort(keys)[cell_size] if len(keys) == 2 * cell_size else _NO_ROW
        near = measured.keys[anchor] <= max(edge, measured.keys[anchor].min())
        yield Neighbourhood(
            rows.take(np.searchsorted(rows.rows, fitted.rows[anchor][order])),
            keys[order] < edge,
            rows.take(np.searchsorted(rows.rows, np.sort(measured.rows[anchor][near]))),
            float(share),
        )
