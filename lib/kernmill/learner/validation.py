"""Splitting the tuning sample into rows to fit and rows to measure.

Neighbours in a file are often alike: a time series, one user's records, a map. Random validation rows then reward a
model for memorising, which is right only if later rows come from among the same. Long runs of consecutive rows test
it on new ground. With `--validation auto`, half of the measured rows are of each kind. Times and groups leave no
such doubt.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.hashing import uniform
from kernmill.data.blocks import Block
from kernmill.data.matrix import row_norms
from kernmill.data.scaling import ColumnStats, Scaling
from kernmill.kernels.radial import RadialKernel
from kernmill.learner.held_out import BOOTSTRAP_GROUPS
from kernmill.learner.options import ClassifierParams
from kernmill.learner.problem import Problem
from kernmill.learner.trials import Setting
from kernmill.learner.units import RUNS, run_positions
from kernmill.metrics.estimates import BootstrapScorer
from kernmill.targets.base import Target

FITTED_ROWS = 6000
_QUICK_ROWS, _QUICK_FITTED = 3500, 1500
HELD_SHARE = 0.2  # of all the rows, where validation is not on the tuning sample
_ENOUGH_OF_A_CLASS = 150  # measured rows of the rarer of two classes


@dataclass(frozen=True)
class Fold:
    """Positions in the split's rows."""

    fitted: Array
    measured: Array


@dataclass(frozen=True)
class Split:
    rows: Block
    folds: list[Fold]
    target: Target
    seed: int
    bootstrap_weights: Array | None = None  # the rows' weights without the classes', if metrics should not have those

    @cached_property
    def measured(self) -> Array:
        """Fold after fold, which is the order of the judge's rows."""
        return np.concatenate([fold.measured for fold in self.folds])

    @cached_property
    def bootstrap(self) -> BootstrapScorer:
        """For label sets it knows no classes, and can only take means."""
        classes = self.target.strata(self.rows.labels)
        groups = np.empty(len(self.rows), np.int64)
        for members in _members_of_classes(self.rows, self.target):
            groups[members] = np.arange(len(members)) * BOOTSTRAP_GROUPS // len(members)
        groups = groups[_first_of_unit(self.rows)]
        weights = self.rows.row_weights if self.bootstrap_weights is None else self.bootstrap_weights
        measured = self.measured
        return BootstrapScorer(
            classes[measured],
            len(self.rows.labels.names),
            weights[measured],
            groups[measured],
            self.target.place,
            self.seed,
        )


def split_sample(problem: Problem, params: ClassifierParams, fitted_rows: int = FITTED_ROWS) -> Split:
    """A small sample is cross-validated; a large one is split once. One row a class gives no fold."""
    rows, target, is_quick = problem.sample, problem.target, problem.level == "quick"
    if is_quick:
        rows, fitted_rows = _thinned(rows, _QUICK_ROWS, target), min(fitted_rows, _QUICK_FITTED)
    if problem.validation is not None:
        fitted = np.flatnonzero(uniform(rows.rows, params.seed, "fitted") < fitted_rows / len(rows))
        folds = [Fold(fitted, len(rows) + np.arange(len(problem.validation.sample)))]
        rows = Block.concatenate([rows, problem.validation.sample])
    elif problem.task.splitter.kind == "time":
        folds = _later_folds(rows, problem, fitted_rows)
    else:
        mixes_runs = params.validation == "auto" and problem.task.splitter.is_random
        folds = _folds(rows, _half_in_runs(rows, target) if mixes_runs else rows.row_places, fitted_rows, target)
    folds = [fold for fold in folds if len(fold.fitted) and len(fold.measured)][: 1 if is_quick else None]
    if params.optimize and target.has_classes:  # reported metrics know no class weights
        return Split(rows, folds, target, params.seed, rows.row_weights / problem.class_weights[rows.labels.codes])
    return Split(rows, folds, target, params.seed)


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


def _later_folds(rows: Block, problem: Problem, fitted_rows: int) -> list[Fold]:
    folds = []
    for number in range(2):
        fitted, measured = map(np.flatnonzero, problem.holdout.sides(rows, number))
        folds.append(Fold(fitted[:: 1 + len(fitted) // fitted_rows], measured))
    return folds


def _folds(rows: Block, places: Array, fitted_rows: int, target: Target) -> list[Fold]:
    share = min(0.75, fitted_rows / len(rows))
    count = 4 if len(rows) <= 3000 else 2 if len(rows) <= 6000 else 1
    if target.label is not None:
        rarer = np.bincount(rows.labels.codes, minlength=2).min()
        if rarer * (1 - share) * count < _ENOUGH_OF_A_CLASS:
            count = max(count, round(1 / (1 - share)))
    masks = [(places + fold / count) % 1 < share for fold in range(count)]
    return [Fold(np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in masks]


def scalings_to_try(problem: Problem, params: ClassifierParams) -> dict[str, Scaling]:
    """By name, with `none` first if it is among them. They are fitted to the tuning sample."""
    if params.scale == "learned":
        return {"learned": problem.scaling("learned", centred=False)}
    stats = ColumnStats.of(problem.sample)
    names = stats.sensible_scalings() if params.scaling_is_open else [params.scale or "none"]
    return {name: Scaling.of(name, stats, centred=not params.kernel_class.is_radial) for name in names}


def first_gammas(
    rows: Block, scalings: dict[str, Scaling], params: ClassifierParams, factors: Sequence[float]
) -> dict[str, Sequence[float]]:
    """For each scaling, the given gammas, or these multiples of the natural one."""
    if params.given_gammas:
        return dict.fromkeys(scalings, params.given_gammas)
    naturals = {name: natural_gamma(rows.with_features(own.apply(rows.X)), params) for name, own in scalings.items()}
    return {name: [natural * factor for factor in factors] for name, natural in naturals.items()}


def untried_setting(problem: Problem, params: ClassifierParams) -> Setting:
    """For data too small to hold rows out."""
    name, scaling = next(iter(scalings_to_try(problem, params).items()))
    gamma = natural_gamma(problem.sample.with_features(scaling.apply(problem.sample.X)), params)
    return Setting(name, (*params.given_gammas, gamma)[0], params.cost)


def mean_square(rows: Block) -> float:
    return float(np.average(row_norms(rows.X, "l2") ** 2, weights=rows.row_weights)) or 1.0


def natural_gamma(rows: Block, params: ClassifierParams) -> float:
    """Where a search starts: the gamma under which typical kernel arguments are of size 1 or 2."""
    kernel = params.kernel_class
    if issubclass(kernel, RadialKernel):
        gamma = kernel.natural_gamma(_typical_squared_distance(rows))
    else:
        gamma = 1 / mean_square(rows)
    return float(f"{gamma:.3g}")


def _typical_squared_distance(rows: Block) -> float:
    """The mean; or the median, where a few far rows make up most of the mean, as far as precision allows."""
    mean, half = ColumnStats.of(rows).mean_squared_distance, max(len(rows) // 2, 1)
    squares = row_norms(rows.X[:half] - rows.X[-half:], "l2") ** 2
    median = float(np.median(squares[squares > 0])) if squares.any() else mean
    return max(median, mean * len(rows) * 1e-8) if mean > 10 * median else mean
