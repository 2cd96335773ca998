"""Wide data as a few features: the columns that matter, and a summary of them all.

The kernel's relevances cannot be learned for hundreds of columns. Many alike columns, as of an embedding, matter only
together, so the summary is that of a vector: principal components, and the scores of a ridge regression.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.columns.scores import folds_by_key
from kernmill.data.matrix import Matrix, select_columns, to_dense
from kernmill.learner.problem import Problem
from kernmill.learner.score_fitting import RidgeRows, fit_scores, output_mixing

_MOST_COMPONENTS, _MOST_KEPT = 32, 64
_WIDE_ABOVE = 128  # numbers; up to here, a projection might give as many features
_LEARNED_UP_TO = 300  # where many matter, so many do better with a relevance each than with a summary
_SAMPLE_ROWS = 10_000


def squashed(units: Array) -> Array:
    """u / √(1 + u²/9): a z-score that stays within ±3."""
    return (units := units.clip(-1e9, 1e9)) / np.sqrt(1 + units**2 / 9)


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
    """The features that are a column's own number, but for those that tell the time, and monotone ones."""
    is_plain = [not slot.categories and slot.part is None for slot in problem.task.slots]
    apart = [*problem.task.clock.features, *problem.task.monotone]
    return np.setdiff1d(np.flatnonzero(is_plain or [True] * problem.summary.width), apart)


def fit_projection(
    problem: Problem, earlier: Projection | None = None
) -> tuple[Projection, Callable[[Block], Block]] | None:
    """Also its form for the training rows, whose scores come from folds that they are not in. None if it is not due.

    Of an `earlier` one, only the scores are fitted again.
    """
    target, seed, numbers, nothing = problem.target, problem.seed, _plain_numbers(problem), np.empty(0)
    mixing = output_mixing(target.outputs, seed)
    if earlier:
        scaling, numbers = earlier, earlier.numbers
    elif len(numbers) <= _WIDE_ABOVE:
        return None
    else:
        sample = problem.draw(_SAMPLE_ROWS, "projection")
        scaling = Projection(
            numbers[:0], numbers, *_centres_and_units(select_columns(sample.X, numbers)), nothing, nothing
        )
        Z = scaling.standardised(sample.X)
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
    if earlier:
        kept, components = earlier.kept, earlier.matrix[:, : -scores.width]
    else:
        relevant = screen.relevant_columns(scores.apply(Z, fold_keys(sample)))
        kept = np.union1d(np.setdiff1d(np.arange(problem.summary.width), numbers), numbers[relevant])
        components = _principal_components(Z, seed)
    weights, intercepts = scores.model(0)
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


_BINS = 8
_MOST_OUTPUTS = 4
_PAIRS_UP_TO = 2000  # columns; their matrix of products is on the driver
_SWEEPS = 2


class Screen:
    """Z has standardised columns, of which at most `most` are picked. Each test lets about one in by chance."""

    def __init__(self, Z: Array, outputs: Array, most: int) -> None:
        self._Z, self._bins, self._most = Z, _Bins(Z), most
        self._leading = np.linalg.svd(outputs - outputs.mean(axis=0), full_matrices=False)[2][:_MOST_OUTPUTS].T
        self._outputs = outputs @ self._leading
        self._related = self._bins.related_to(self._outputs)
        self.many_matter = len(self._related) > most

    def relevant_columns(self, linear_fit: Array) -> Array:
        """`linear_fit` is that of all the columns, from models that did not see the row."""
        if self.many_matter:  # they matter together, which the linear fit has
            residuals, found = self._outputs - linear_fit @ self._leading, self._related[:0]
        else:
            residuals, found = self._bins.without_effects(self._outputs, self._related), self._related
        # With less noise left, weaker effects show. If those too are many, they matter together, as components do.
        for more in (self._bins.related_to(residuals), _in_products(self._Z, residuals)):
            if len(both := np.union1d(found, more)) <= self._most:
                found = both
        return found


class _Bins:
    """Each column in bins of about equal counts."""

    def __init__(self, Z: Array) -> None:
        rows, width = Z.shape
        borders = np.sort(Z[:2000], axis=0)[np.arange(1, _BINS) * min(rows, 2000) // _BINS]
        self._codes = sum((border < Z).view(np.int8) for border in borders) + _BINS * np.arange(width, dtype=np.int32)
        entries = np.ones(Z.size, np.float32), self._codes.ravel(), np.arange(rows + 1) * width
        self._members = sparse.csr_array(entries, shape=(rows, _BINS * width)).T
        self._counts = self._members @ np.ones(rows, np.float32)

    def related_to(self, residuals: Array) -> Array:
        """By the analysis of variance."""
        scores = ((residuals - residuals.mean(axis=0)) / (residuals.std(axis=0) + 1e-12)).astype(np.float32)
        squares = ((self._members @ scores) ** 2).sum(axis=1) / np.maximum(self._counts, 1)
        statistics, filled = (own.reshape(-1, _BINS).sum(axis=1) for own in (squares, self._counts > 0))
        return np.flatnonzero(statistics > chdtri(np.maximum(filled - 1, 1) * scores.shape[1], 1 / len(statistics)))

    def without_effects(self, residuals: Array, columns: Array) -> Array:
        """By backfitting the bins' means."""
        for column in np.tile(columns, _SWEEPS):
            own = slice(_BINS * column, _BINS * (column + 1))
            codes = self._codes[:, column] - own.start
            sums = np.column_stack([np.bincount(codes, output, _BINS) for output in residuals.T])
            residuals = residuals - (sums / np.maximum(self._counts[own, None], 1))[codes]
        return residuals


def _in_products(Z: Array, residuals: Array) -> Array:
    """The columns of the pairs whose product goes with the first output."""
    width = Z.shape[1]
    if width > _PAIRS_UP_TO:
        return np.empty(0, np.int64)
    centred = (Z - Z.mean(axis=0)).astype(np.float32)
    weighted = centred * (residuals[:, :1] - residuals[:, 0].mean()).astype(np.float32)
    statistics = np.triu((weighted.T @ centred) ** 2 / ((weighted**2).T @ centred**2 + 1e-30), 1)
    return np.unique(np.nonzero(statistics > chdtri(1, 1 / width**2)))
