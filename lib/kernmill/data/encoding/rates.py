"""With two classes, each repeated value of a column also gets a feature for how often its rows had the second one.

That tells a kernel which countries are alike, or that one exact amount matters. A training row's own label must not
show in its feature, so the training rows fall into folds, and each fold takes the rates of the other folds.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from kernmill.core.arrays import Array, positions_in
from kernmill.core.hashing import lottery

FOLDS = 5
FEWEST_ROWS = 1000  # in the sample; the rates of fewer are mostly noise
_FEWEST_OF_VALUE = 5
_PRIOR_INFORMATION = 2.5  # each value starts with 2.5 / (p·(1 − p)) rows at the overall rate p


def folds_of(units: Array) -> Array:
    """A block's units follow the seed."""
    return (lottery(units, 0, "rates") % np.uint64(FOLDS)).astype(np.int64)


@dataclass(frozen=True)
class RateEncoder:
    """The log odds of a value's rate, less those of the overall rate. Any other value gets 0.

    It knows a value by the key that its column gives it. A gap is a value too.
    """

    keys: Array  # ascending
    log_odds: Array  # of each key: from all the rows, and then from all but each fold's

    @staticmethod
    def fit(row_keys: Array, is_second: Array, folds: Array) -> RateEncoder | None:
        """None where the column's own features already tell all that rates could."""
        keys, places, counts = np.unique(row_keys, return_inverse=True, return_counts=True)
        is_common = counts >= _FEWEST_OF_VALUE
        if len(keys) <= 2 or not is_common.any():
            return None
        overall = is_second.mean()
        prior_rows = _PRIOR_INFORMATION / (overall * (1 - overall))
        tables = []
        for left_out in range(-1, FOLDS):
            counted = folds != left_out
            rows = np.bincount(places[counted], minlength=len(keys))
            seconds = np.bincount(places[counted], is_second[counted], len(keys))
            rates = (seconds + prior_rows * overall) / (rows + prior_rows)
            tables.append((logit(rates) - logit(overall))[is_common])
        return RateEncoder(keys[is_common], np.concatenate(tables).astype(np.float32))

    def apply(self, row_keys: Array, folds: Array | None) -> Array:
        """`folds` is for the rows that the rates were fitted on."""
        places = positions_in(self.keys, row_keys)
        tables = self.log_odds.reshape(1 + FOLDS, -1)
        return np.where(places >= 0, tables[0 if folds is None else 1 + folds, places], 0)[:, None]


NO_RATES = RateEncoder(np.zeros(1, np.uint64), np.zeros(1 + FOLDS, np.float32))
