"""Splitting the tuning sample into rows to fit and rows to measure.

Neighbours in a file are often alike: a time series, one user's records, a map. Random validation rows then reward a
model for memorising, which is right only if later rows come from among the same. Long runs of consecutive rows test
it on new ground. With `--validation auto`, half of the measured rows are of each kind.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.hashing import generator, uniform
from kernmill.data.blocks import Block
from kernmill.data.matrix import row_norms
from kernmill.data.scaling import ColumnStats, Scaling
from kernmill.kernels.radial import RadialKernel
from kernmill.learner.options import ClassifierParams
from kernmill.learner.problem import Problem
from kernmill.learner.trials import Setting
from kernmill.metrics.estimates import Judge
from kernmill.targets.base import Target

HeldOut = Callable[[Block], Array]  # a mask of the rows that are kept for measuring

FITTED_ROWS = 6000
HELD_SHARE = 0.2  # of all the rows, where validation is not on the tuning sample
_RUNS = 4  # in each fold
_GROUPS = 64  # of consecutive rows, for the bootstrap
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
    judge_weights: Array | None = None  # the rows' weights without the classes', if metrics should not have those

    @cached_property
    def measured(self) -> Array:
        """Fold after fold, which is the order of the judge's rows."""
        return np.concatenate([fold.measured for fold in self.folds])

    @cached_property
    def judge(self) -> Judge:
        """For label sets it knows no classes, and can only take means."""
        classes = self.target.strata(self.rows.labels)
        groups = np.empty(len(self.rows), np.int64)
        for members in _members_of_classes(self.rows, self.target):
            groups[members] = np.arange(len(members)) * _GROUPS // len(members)
        weights = self.rows.row_weights if self.judge_weights is None else self.judge_weights
        measured = self.measured
        return Judge(
            classes[measured], len(self.rows.labels.names), weights[measured], groups[measured], self.target.place
        )


def split_sample(
    problem: Problem, params: ClassifierParams, fitted_rows: int = FITTED_ROWS, most_rows: int | None = None
) -> Split:
    """A small sample is cross-validated; a large one is split once. One row a class gives no fold."""
    rows, target = problem.sample, problem.target
    if most_rows:  # one split of a part of the sample
        rows = _thinned(rows, most_rows, target)
    if problem.validation is None:
        folds = _folds(rows, _places(rows, params, target), fitted_rows, target)[: 1 if most_rows else None]
    else:
        fitted = np.flatnonzero(_places(rows, params, target) < fitted_rows / len(rows))
        folds = [Fold(fitted, len(rows) + np.arange(len(problem.validation.sample)))]
        rows = Block.concatenate([rows, problem.validation.sample])
    if params.optimize and target.one_label_a_row:  # reported metrics know no class weights
        return Split(rows, folds, target, rows.row_weights / problem.class_weights[rows.labels.codes])
    return Split(rows, folds, target)


def _thinned(rows: Block, size: int, target: Target) -> Block:
    step = math.ceil(len(rows) / size)
    return rows.take(np.sort(np.concatenate([members[::step] for members in _members_of_classes(rows, target)])))


def _members_of_classes(rows: Block, target: Target) -> list[Array]:
    strata = target.strata(rows.labels)
    return [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]


def _places(rows: Block, params: ClassifierParams, target: Target) -> Array:
    """A number in [0, 1) for each row, spread evenly over each class. A fold measures one interval of them."""
    cycles = 1 if len(rows) < 10 * _RUNS else 2 * _RUNS if params.validation == "auto" else _RUNS
    cycle, places = np.divmod(np.arange(len(rows)) * cycles / len(rows), 1)
    shuffled = {"runs": cycle < 0, "random": cycle >= 0, "auto": cycle % 2 == 1}[params.validation]
    places[shuffled] = generator(params.seed, "validation").permutation(places[shuffled])
    # The runs are the file's, so that they hold out the same stretch of every class. Each class then keeps that order.
    for members in _members_of_classes(rows, target):
        in_order = members[np.argsort(places[members], kind="stable")]
        places[in_order] = np.arange(len(members)) / len(members)
    return places


def _folds(rows: Block, places: Array, fitted_rows: int, target: Target) -> list[Fold]:
    share = min(0.75, fitted_rows / len(rows))
    count = 4 if len(rows) <= 3000 else 2 if len(rows) <= 6000 else 1
    if target.label is not None:
        rarer = np.bincount(rows.labels.codes, minlength=2).min()
        if rarer * (1 - share) * count < _ENOUGH_OF_A_CLASS:
            count = max(count, round(1 / (1 - share)))
    masks = [(places + fold / count) % 1 < share for fold in range(count)]
    return [Fold(np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in masks if mask.any() and not mask.all()]


def at_random(seed: int) -> HeldOut:
    return lambda block: uniform(block.rows, seed, "held out") < HELD_SHARE


def in_runs(sample: Block, numbered: int, seed: int) -> HeldOut:
    """Eight long runs, of the row numbers below `numbered`.

    In a file sorted by class, the runs would take all of a small class or none of it. The sample shows such classes,
    and their rows are held out at random.
    """

    def is_in_run(block: Block) -> Array:
        return block.rows * 8 / numbered % 1 >= 1 - HELD_SHARE

    labels, by_chance = sample.labels, at_random(seed)
    if labels.indptr is not None:
        return is_in_run
    counts = np.bincount(labels.codes, minlength=len(labels.names))
    shares = np.bincount(labels.codes, is_in_run(sample), len(labels.names)) / np.maximum(counts, 1)
    uneven = {name for name, share in zip(labels.names, shares, strict=True) if not 0.05 < share < 0.5}

    def is_held(block: Block) -> Array:
        if block.labels.indptr is not None:
            return is_in_run(block)
        is_uneven = np.array([name in uneven for name in block.labels.names], bool)[block.labels.codes]
        return np.where(is_uneven, by_chance(block), is_in_run(block))

    return is_held


def scalings_to_try(problem: Problem, params: ClassifierParams) -> dict[str, Scaling]:
    """By name, with `none` first if it is among them. They are fitted to the tuning sample."""
    if params.scale == "learned":
        return {"learned": problem.scaling("learned", centred=False)}
    stats = ColumnStats.of(problem.sample)
    names = stats.sensible_scalings() if params.scaling_is_open else [params.scale or "none"]
    return {name: Scaling.of(name, stats, centred=not params.kernel_class.is_radial) for name in names}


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
