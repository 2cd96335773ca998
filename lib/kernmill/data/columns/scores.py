"""The two encodings that have seen the label: a wide column's scores, and a value's rate.

A training row's own label must not show in its features. So the rows fall into folds, and each fold is encoded by a
model of the other folds. Prediction uses the model of all the rows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from kernmill.core.arrays import Array, positions_by_value, positions_in
from kernmill.core.hashing import lottery
from kernmill.data.matrix import Matrix, is_sparse, select_columns, used_columns

FOLDS = 5
MODELS = 1 + FOLDS  # that of all the rows, and then those of all but each fold's
_FEWEST_OF_VALUE = 5  # rows, for a rate
_PRIOR_INFORMATION = 2.5  # each value starts with 2.5 / (p·(1 − p)) rows at the overall rate p


def folds_by_key(keys: Array, seed: int, purpose: str = "scores") -> Array:
    return (lottery(keys, seed, purpose) % np.uint64(FOLDS)).astype(np.int64)


def rate_folds(units: Array) -> Array:
    """A block's units already follow the seed."""
    return folds_by_key(units, 0, "rates")


@dataclass(frozen=True)
class Scores:
    """A ridge regression of the label on one column: scores = x · weights + intercepts."""

    weights: Array  # MODELS × features × scores, flat
    intercepts: Array  # MODELS × scores, flat
    seed: int  # of the folds

    @property
    def width(self) -> int:
        return len(self.intercepts) // MODELS

    def model(self, number: int) -> tuple[Array, Array]:
        """Its weights, as features × scores, and its intercepts."""
        return self.weights.reshape(MODELS, -1, self.width)[number], self.intercepts.reshape(MODELS, -1)[number]

    def apply(self, X: Matrix, keys: Array | None = None) -> Array:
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


@dataclass(frozen=True)
class RateEncoder:
    """Target encoding for two classes: the log odds of a value's rate, less those of the overall rate.

    That tells a kernel which countries are alike, or that one exact amount matters. It knows a value by the key that
    its column gives it. A gap is a value too, and a rare value gets 0.
    """

    keys: Array  # ascending
    log_odds: Array  # of each key: from all the rows, and then from all but each fold's

    @staticmethod
    def fit(row_keys: Array, is_second: Array, folds: Array) -> RateEncoder | None:
        """None where the column's own features already tell all that rates could."""
        keys, indices, counts = np.unique(row_keys, return_inverse=True, return_counts=True)
        is_common = counts >= _FEWEST_OF_VALUE
        if len(keys) <= 2 or not is_common.any():
            return None
        overall = is_second.mean()
        prior_rows = _PRIOR_INFORMATION / (overall * (1 - overall))
        tables = []
        for left_out in range(-1, FOLDS):
            counted = folds != left_out
            rows = np.bincount(indices[counted], minlength=len(keys))
            seconds = np.bincount(indices[counted], is_second[counted], len(keys))
            rates = (seconds + prior_rows * overall) / (rows + prior_rows)
            tables.append((logit(rates) - logit(overall))[is_common])
        return RateEncoder(keys[is_common], np.concatenate(tables).astype(np.float32))

    def apply(self, row_keys: Array, folds: Array | None) -> Array:
        """`folds` is for the rows that the rates were fitted on."""
        indices = positions_in(self.keys, row_keys)
        tables = self.log_odds.reshape(MODELS, -1)
        return np.where(indices >= 0, tables[0 if folds is None else 1 + folds, indices], 0)[:, None]


NO_RATES = RateEncoder(np.zeros(1, np.uint64), np.zeros(MODELS, np.float32))
