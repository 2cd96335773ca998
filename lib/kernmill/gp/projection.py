"""Wide data as a few features: the columns that matter, and a summary of them all.

The kernel's relevances cannot be learned for hundreds of columns. Many alike columns, as of an embedding, matter only
together, so the summary is that of a vector: principal components, and the scores of a ridge regression.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.columns.scores import folds_by_key
from kernmill.data.matrix import Matrix, select_columns, to_dense
from kernmill.gp.relevance import Screen
from kernmill.learner.problem import Problem
from kernmill.learner.ridge_passes import RidgeRows
from kernmill.learner.score_fitting import fit_scores, output_mixing

_MOST_COMPONENTS, _MOST_KEPT = 32, 64
_WIDE_ABOVE = 128  # numbers; up to here, a projection might give as many features
_LEARNED_UP_TO = 300  # where many matter, so many do better with a relevance each than with a summary
_SAMPLE_ROWS = 10_000


def squashed(units: Array) -> Array:
    """u / √(1 + u²/9): a z-score that stays within ±3."""
    return units / np.hypot(1, units / 3)


@dataclass(frozen=True)
class Projection:
    """The `kept` features, and then squashed((x − centres) / units) · weights + shifts over the `numbers`."""

    kept: Array
    numbers: Array
    centres: Array  # at which a gap counts
    units: Array
    weights: Array  # numbers × shifts, flat
    shifts: Array

    @property
    def width(self) -> int:
        return len(self.kept) + len(self.shifts)

    @property
    def matrix(self) -> Array:
        return self.weights.reshape(len(self.numbers), len(self.shifts))

    def standardised(self, X: Matrix) -> Array:
        units = (to_dense(select_columns(X, self.numbers)) - self.centres) / self.units
        return squashed(np.nan_to_num(units, copy=False))

    def apply(self, X: Matrix) -> Array:
        return np.hstack([to_dense(select_columns(X, self.kept)), self.standardised(X) @ self.matrix + self.shifts])


def _plain_numbers(problem: Problem) -> Array:
    """The features that are a column's own number."""
    if not (slots := problem.task.slots):
        return np.arange(problem.summary.width)
    return np.flatnonzero([not slot.categories and slot.part is None for slot in slots])


def fit_projection(problem: Problem) -> tuple[Projection, Callable[[Block], Block]] | None:
    """Also its form for the training rows, whose scores come from folds that they are not in. None if it is not due."""
    target, seed, numbers, nothing = problem.target, problem.seed, _plain_numbers(problem), np.empty(0)
    if len(numbers) <= _WIDE_ABOVE:
        return None
    sample = problem.draw(_SAMPLE_ROWS, "projection")
    scaling = Projection(numbers[:0], numbers, *_centres_and_units(select_columns(sample.X, numbers)), nothing, nothing)
    mixing, Z = output_mixing(target.outputs, seed), scaling.standardised(sample.X)
    screen = Screen(Z, target.truth(sample.labels) @ mixing, _MOST_KEPT)
    if screen.many_matter and len(numbers) <= _LEARNED_UP_TO:
        return None

    def fold_keys(block: Block) -> Array:
        return block.content_hashes() if block.times is None and block.groups is None else block.row_units

    def ridge_rows(block: Block) -> RidgeRows:
        outputs, folds = target.truth(block.labels) @ mixing, folds_by_key(fold_keys(block), seed)
        return RidgeRows.of(
            block.rows, scaling.standardised(block.X).astype(np.float32), outputs, block.row_weights, folds
        )

    scores = fit_scores(
        problem.blocks.map(ridge_rows).cache("Summarising the columns"), len(numbers), len(mixing.T), seed
    )
    relevant = screen.relevant_columns(scores.apply(Z, fold_keys(sample)))
    kept = np.union1d(np.setdiff1d(np.arange(problem.summary.width), numbers), numbers[relevant])
    components, (weights, intercepts) = _principal_components(Z, seed), scores.model(0)
    shifts = np.append(np.zeros(components.shape[1]), intercepts)

    def for_training(block: Block) -> Block:
        Z = scaling.standardised(block.X)
        parts = [to_dense(select_columns(block.X, kept)), Z @ components, scores.apply(Z, fold_keys(block))]
        return block.with_features(np.hstack(parts))

    return replace(scaling, kept=kept, weights=np.hstack([components, weights]).ravel(), shifts=shifts), for_training


def _centres_and_units(X: Matrix) -> tuple[Array, Array]:
    """The unit is a sixth of the range. The deviation would magnify a column that is mostly one value."""
    values = to_dense(X).astype(np.float64)
    is_gap = np.isnan(values)
    ascending, present = np.sort(values, axis=0), np.maximum(len(values) - is_gap.sum(axis=0), 1)
    low, high = (
        ascending[np.round(share * (present - 1)).astype(int), np.arange(len(present))] for share in (0.001, 0.999)
    )
    centres = np.where(is_gap, 0, values.clip(low, high)).sum(axis=0) / present
    return centres, np.where(high > low, (high - low) / 6, 1)


def _principal_components(Z: Array, seed: int) -> Array:
    """Those whose variance is beyond the Marchenko–Pastur edge, which unrelated columns reach."""
    from sklearn.utils.extmath import randomized_svd

    centred = (Z - Z.mean(axis=0)).astype(np.float32)
    _, sizes, directions = randomized_svd(centred, _MOST_COMPONENTS, n_iter=3, random_state=seed % 2**32)
    edge = centred.std() * (np.sqrt(Z.shape[0]) + np.sqrt(Z.shape[1]))
    return np.asarray(directions[sizes > edge].T, np.float64)
