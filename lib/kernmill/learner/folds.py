"""The folds that settings are tried on: parts of the tuning sample, or trial cells.

Neighbours in a file are often alike: a time series, one user's records, a map. Random validation rows then reward a
model for memorising, which is right only if later rows come from among the same. Long runs of consecutive rows test
it on new ground. With `--validation auto`, half of a sample's measured rows are of each kind.

A sample of large data is far sparser than the data, and favours a kernel that is far too wide. A trial cell has all the
rows around one anchor, and so the real density.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array, positions_in
from kernmill.core.hashing import lottery, uniform
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, is_sparse, row_norms, select_columns, to_csr, to_dense, used_columns
from kernmill.data.scaling import Scaling
from kernmill.learner.held_out import BOOTSTRAP_GROUPS
from kernmill.learner.options import ClassifierParams
from kernmill.learner.problem import VALIDATION_NUMBERS_FROM, Problem
from kernmill.learner.sampling import quotas
from kernmill.learner.splitter import HELD_SHARE, RUNS, run_positions, sides
from kernmill.metrics.estimates import BootstrapScorer
from kernmill.targets.base import Target

_QUICK_ROWS, _QUICK_FITTED = 3500, 1500
_ENOUGH_OF_A_CLASS = 150  # measured rows of the rarer of two classes
_ANCHORS, _FEWEST_ANCHORS = 16, 4
_DRIVER_BYTES = 64 << 20
_MEASURED_SHARE = 0.3  # of a cell's size, at most


@dataclass(frozen=True)
class Fold:
    """Positions in the rows of a `Folds`."""

    fitted: Array
    measured: Array
    inner: Array  # those whose spread sets the natural gamma; of a trial cell, its rows without the halo
    share: float = 1  # of the data that it stands for


@dataclass(frozen=True)
class Folds:
    rows: Block  # unscaled
    folds: list[Fold]
    bootstrap: BootstrapScorer  # of the measured rows, fold after fold

    @property
    def measured(self) -> Array:
        return np.concatenate([fold.measured for fold in self.folds])


def _with_bootstrap(
    problem: Problem, params: ClassifierParams, rows: Block, folds: list[Fold], weights: Array, groups: Array
) -> Folds:
    """`weights` and `groups` are of the measured rows."""
    target = problem.target
    strata = target.strata(rows.labels)[np.concatenate([fold.measured for fold in folds])]
    if params.optimize and target.has_classes:  # reported metrics know no class weights
        weights = weights / problem.class_weights[strata]
    return Folds(
        rows, folds, BootstrapScorer(strata, len(rows.labels.names), weights, groups, target.target_index, params.seed)
    )


# Folds of the tuning sample


def sample_folds(problem: Problem, params: ClassifierParams, fitted_rows: int) -> Folds | None:
    """A small sample is cross-validated, and a large one is split once. None if it has only one row a class."""
    rows, target, is_quick = problem.sample, problem.target, problem.level == "quick"
    if is_quick:
        rows, fitted_rows = _thinned(rows, _QUICK_ROWS, target), min(fitted_rows, _QUICK_FITTED)
    inner = np.arange(len(rows))
    if problem.validation is not None:
        fitted = np.flatnonzero(uniform(rows.rows, params.seed, "fitted") < fitted_rows / len(rows))
        splits = [(fitted, len(rows) + np.arange(len(problem.validation.sample)))]
        rows = Block.concatenate([rows, problem.validation.sample])
    elif problem.task.splitter.kind == "time":
        later = (map(np.flatnonzero, problem.holdout.sides(rows, number)) for number in range(2))
        splits = [(fitted[:: 1 + len(fitted) // fitted_rows], measured) for fitted, measured in later]
    else:
        mixes_runs = params.validation == "auto" and problem.task.splitter.is_random
        splits = _by_places(rows, _half_in_runs(rows, target) if mixes_runs else rows.row_places, fitted_rows, target)
    folds = [Fold(*split, inner) for split in splits if all(map(len, split))][: 1 if is_quick else None]
    if not folds:
        return None
    groups, measured = np.empty(len(rows), np.int64), np.concatenate([fold.measured for fold in folds])
    for members in _members_of_classes(rows, target):
        groups[members] = np.arange(len(members)) * BOOTSTRAP_GROUPS // len(members)
    groups = groups[_first_of_unit(rows)]
    return _with_bootstrap(problem, params, rows, folds, rows.row_weights[measured], groups[measured])


def _thinned(rows: Block, size: int, target: Target) -> Block:
    step = math.ceil(len(rows) / size)
    return rows.take(np.sort(np.concatenate([members[::step] for members in _members_of_classes(rows, target)])))


def _members_of_classes(rows: Block, target: Target) -> list[Array]:
    strata = target.strata(rows.labels)
    return [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]


def _first_of_unit(rows: Block) -> Array:
    """For each row, the position of the first that has its place."""
    _, firsts, units = np.unique(rows.row_places, return_index=True, return_inverse=True)
    return firsts[units]


def _half_in_runs(rows: Block, target: Target) -> Array:
    """New places. Every class has both kinds, even if its rows are one block of the file."""
    places, firsts = np.empty(len(rows)), _first_of_unit(rows)
    in_file = run_positions(np.arange(len(rows)), len(rows) // 2 + 1)  # the same stretches for every class
    for members in _members_of_classes(rows, target):
        leaders = members[firsts[members] == members]
        is_in_run = np.arange(len(leaders)) * 2 * RUNS // max(len(leaders), 1) % 2 == 0
        is_in_run &= len(leaders) >= 10 * RUNS
        for own, order in ((leaders[is_in_run], in_file), (leaders[~is_in_run], rows.row_places)):
            places[own[np.argsort(order[own], kind="stable")]] = np.arange(len(own)) / max(len(own), 1)
    return places[firsts]


def _by_places(rows: Block, places: Array, fitted_rows: int, target: Target) -> list[tuple[Array, Array]]:
    share = min(0.75, fitted_rows / len(rows))
    count = 4 if len(rows) <= 3000 else 2 if len(rows) <= 6000 else 1
    if target.label is not None:
        rarer = np.bincount(rows.labels.codes, minlength=2).min()
        if rarer * (1 - share) * count < _ENOUGH_OF_A_CLASS:
            count = max(count, round(1 / (1 - share)))
    masks = [(places + fold / count) % 1 < share for fold in range(count)]
    return [(np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in masks]


# Trial cells


def has_trial_cells(problem: Problem) -> bool:
    """Not if the data is too small to hold rows out."""
    return problem.validation is not None or all(side.any() for side in _Sides.of(problem).masks(problem.sample))


def trial_cells(
    problem: Problem,
    params: ClassifierParams,
    scaling: Scaling,
    cell_size: int,
    purpose: str = "tuning",
    in_runs: bool = False,
) -> Folds:
    """Two passes, which bring about 64 MiB to the driver at most. Another purpose draws other anchors."""
    held = _Sides.of(problem, in_runs)
    anchors, shares = _draw_anchors(problem, cell_size, held, purpose)
    blocks = problem.blocks if problem.validation is None else problem.blocks.followed_by(problem.validation.blocks)
    points, seed = scaling.apply(anchors.X), problem.seed
    fitted_rows, measured_rows = 2 * cell_size, math.ceil(_MEASURED_SHARE * cell_size)

    def closest(block: Block) -> tuple[_Closest, _Closest]:
        distances = _squared_distances(points, scaling.apply(block.X)).astype(np.float32).clip(min=0)
        tickets = lottery(block.rows, seed, "neighbours") >> np.uint64(32)
        keys = distances.view(np.uint32).astype(np.uint64) << np.uint64(32) | tickets
        rows = np.broadcast_to(block.rows, keys.shape)
        to_fit, to_measure = (_Closest(keys[:, mask], rows[:, mask]) for mask in held.masks(block))
        return to_fit.cut(fitted_rows), to_measure.cut(measured_rows)

    fitted, measured = blocks.map(closest).total(
        lambda left, right: (left[0].merge(right[0], fitted_rows), left[1].merge(right[1], measured_rows))
    )
    wanted = np.union1d(fitted.rows, measured.rows)
    rows = Block.concatenate(
        blocks.map(lambda block: block.take(positions_in(wanted, block.rows) >= 0)).filter(len).collect()
    )
    folds = list(_cells_among(rows, fitted, measured, shares, cell_size))

    sizes, positions = [len(fold.measured) for fold in folds], np.concatenate([fold.measured for fold in folds])
    # The rows of one cell are alike, but too few cells give no estimate of the spread.
    by_unit = lottery(rows.row_units[positions], 0, "judge") % BOOTSTRAP_GROUPS
    groups = np.repeat(np.arange(len(folds)), sizes) if len(folds) >= _ANCHORS // 2 else by_unit
    weights = rows.row_weights[positions] * np.repeat(shares / sizes, sizes)
    return _with_bootstrap(problem, params, rows, folds, weights, groups)


@dataclass(frozen=True)
class _Sides:
    """Which rows trial cells fit, and which they measure."""

    has_validation_data: bool
    by_time: bool
    run_length: int | None  # for runs, in place of the rows' places

    @staticmethod
    def of(problem: Problem, in_runs: bool = False) -> _Sides:
        splitter = problem.task.splitter
        run_length = splitter.numbered // 2 + 1 if in_runs else None
        return _Sides(problem.validation is not None, splitter.kind == "time", run_length)

    def masks(self, block: Block) -> tuple[Array, Array]:
        if self.has_validation_data:
            return block.rows < VALIDATION_NUMBERS_FROM, block.rows >= VALIDATION_NUMBERS_FROM
        if self.run_length:
            block = replace(block, places=run_positions(block.rows, self.run_length))
        return sides(block, 1 - HELD_SHARE, 1, self.by_time)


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


def _draw_anchors(problem: Problem, cell_size: int, held: _Sides, purpose: str) -> tuple[Block, Array]:
    """Held-out rows at random, and the share of the data that each stands for. A rare class gets two."""
    sample = problem.sample if problem.validation is None else problem.validation.sample
    sample = sample.take(held.masks(sample)[1])
    affordable = max(int(_DRIVER_BYTES / (2.3 * cell_size * problem.row_bytes)), _FEWEST_ANCHORS)
    count = min(_ANCHORS, affordable, math.ceil(problem.rows / cell_size), len(sample))
    # The sample has more than its share of a rare class, so each row's chance follows its class's true frequency.
    classes, counts = sample.labels.codes, problem.training.counts
    if problem.validation is not None:
        counts = np.bincount(classes, minlength=len(counts))
    chances = counts[classes] / np.bincount(classes)[classes]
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


def _cells_among(rows: Block, fitted: _Closest, measured: _Closest, shares: Array, cell_size: int) -> Iterator[Fold]:
    for anchor, share in enumerate(shares):
        keys, positions = fitted.keys[anchor], np.searchsorted(rows.rows, fitted.rows[anchor])
        # With fewer rows than a cell and its halo, there is no outside.
        edge = np.sort(keys)[cell_size] if len(keys) == 2 * cell_size else np.iinfo(np.uint64).max
        is_near = measured.keys[anchor] <= max(edge, measured.keys[anchor].min())
        near = np.searchsorted(rows.rows, measured.rows[anchor][is_near])
        yield Fold(np.sort(positions), np.sort(near), np.sort(positions[keys < edge]), float(share))
