"""How well probabilities match what happened, as sums that merge across blocks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array

BINS = 200
_LEAST = float(np.finfo(np.float64).eps)  # as in scikit-learn, so that one sure mistake leaves the loss finite


@dataclass(frozen=True)
class Reliability:
    """The bins divide [0, 1] evenly, and hold every pair of a row and a label."""

    rows: float
    brier: float  # summed over the rows, as is the next
    log_loss: float
    pairs: Array
    true_pairs: Array
    chance_sums: Array

    @staticmethod
    def of_classes(chances: Array, classes: Array, weights: Array, target: int) -> Reliability:
        truth = classes[:, None] == np.arange(chances.shape[1])
        log_losses = -np.log(chances[truth].clip(_LEAST))
        if chances.shape[1] == 2:  # the other class would only mirror it
            chances, truth = chances[:, [target]], truth[:, [target]]
        return Reliability._binned(chances, truth, weights, ((chances - truth) ** 2).sum(axis=1), log_losses)

    @staticmethod
    def of_sets(chances: Array, truth: Array, weights: Array) -> Reliability:
        """Both losses are means over the labels."""
        log_losses = -np.log(np.where(truth, chances, 1 - chances).clip(_LEAST)).mean(axis=1, dtype=np.float64)
        squares = ((chances - truth) ** 2).mean(axis=1, dtype=np.float64)
        return Reliability._binned(chances, truth, weights, squares, log_losses)

    @staticmethod
    def _binned(chances: Array, truth: Array, weights: Array, squares: Array, log_losses: Array) -> Reliability:
        bins = (chances.ravel() * BINS).astype(np.int64).clip(max=BINS - 1)
        of_pairs, is_true = weights.repeat(chances.shape[1]).astype(np.float64), truth.ravel()
        return Reliability(
            float(weights.sum()),
            float(weights @ squares),
            float(weights @ log_losses),
            np.bincount(bins, of_pairs, BINS),
            np.bincount(bins[is_true], of_pairs[is_true], BINS),
            np.bincount(bins, of_pairs * chances.ravel(), BINS),
        )

    def merge(self, other: Reliability) -> Reliability:
        return Reliability(**{name: total + vars(other)[name] for name, total in vars(self).items()})
