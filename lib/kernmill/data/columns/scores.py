"""A wide column as the scores of a linear model of the label.

A training row's own label must not show in its scores. So the rows fall into folds, and each fold is scored by a
model of the other folds. The fold comes from the row's group or time, or else from its content in the column.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array, positions_by_value
from kernmill.core.hashing import lottery
from kernmill.data.encoding.slot_names import Slot
from kernmill.data.matrix import Matrix, is_sparse, select_columns, used_columns

FOLDS = 5
MODELS = 1 + FOLDS  # that of all the rows, and then those of all but each fold's
MOST_SCORES = 32
MOST_WEIGHTS = 4_000_000  # features × scores × MODELS, of one column; the driver holds about ten such arrays to fit it


def folds_by_key(keys: Array, seed: int) -> Array:
    return (lottery(keys, seed, "scores") % np.uint64(FOLDS)).astype(np.int64)


@dataclass(frozen=True)
class Scores:
    """scores = x · weights + intercepts."""

    weights: Array  # MODELS × features × scores, flat
    intercepts: Array  # MODELS × scores, flat
    seed: int  # of the folds

    @property
    def width(self) -> int:
        return len(self.intercepts) // MODELS

    def named(self, column: str) -> list[Slot]:
        if self.width == 1:
            return [Slot(column, "score")]
        return [Slot(column, f"score {number}") for number in range(1, self.width + 1)]

    def model(self, number: int) -> tuple[Array, Array]:
        """Its weights, as features × scores, and its intercepts."""
        return self.weights.reshape(MODELS, -1, self.width)[number], self.intercepts.reshape(MODELS, -1)[number]

    def apply(self, X: Matrix, keys: Array | None) -> Array:
        """`keys` are for the rows that the models were fitted on."""
        if keys is None:
            return self._scores(X, 0)
        scores = np.empty((X.shape[0], self.width))
        for fold, rows in positions_by_value(folds_by_key(keys, self.seed)):
            scores[rows] = self._scores(X[rows], 1 + fold)
        return scores

    def _scores(self, X: Matrix, number: int) -> Array:
        weights, intercepts = self.model(number)
        if is_sparse(X):  # so that one row does not convert all the weights
            used, _ = used_columns(X)
            X, weights = select_columns(X, used), weights[used]
        return np.asarray(X @ weights.astype(np.float64) + intercepts)
