"""Histograms that merge across blocks: of scores, for AUC and the curves, and of probabilities, for calibration."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array

_HISTOGRAM_BINS = 1 << 17
_BITS_BEYOND_FLOAT32 = 52 - 23  # of a float64's fraction


def _ordered_keys(scores: Array) -> Array:
    """Integers in the order of the floats. A float's bits rise with its magnitude, so flip those of negative ones."""
    bits = (scores + 0.0).view(np.int64)  # adding 0 turns −0 into 0
    ones_if_negative = bits >> 63
    return bits ^ (ones_if_negative & (2**63 - 1))


@dataclass(frozen=True)
class ScoreHistogram:
    """Negatives and positives at each distinct score. Past the bin budget, scores lose their last bits."""

    keys: Array
    counts: Array  # a row of (negatives, positives) for each key
    dropped_bits: int

    @staticmethod
    def of(scores: Array, positive: Array, weights: Array) -> ScoreHistogram:
        counts = np.stack([~positive, positive], axis=1) * weights[:, None]
        return ScoreHistogram._binned(_ordered_keys(scores), counts, dropped_bits=0)

    @staticmethod
    def _binned(keys: Array, counts: Array, dropped_bits: int) -> ScoreHistogram:
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        while np.count_nonzero(changes := keys[1:] != keys[:-1]) >= _HISTOGRAM_BINS:
            step = 1 if dropped_bits else _BITS_BEYOND_FLOAT32
            keys, dropped_bits = keys >> step, dropped_bits + step
        starts = np.flatnonzero(np.append(True, changes))
        return ScoreHistogram(keys[starts], np.add.reduceat(counts[order], starts), dropped_bits)

    def merge(self, other: ScoreHistogram) -> ScoreHistogram:
        dropped = max(self.dropped_bits, other.dropped_bits)
        keys = np.concatenate([part.keys >> (dropped - part.dropped_bits) for part in (self, other)])
        return self._binned(keys, np.concatenate([self.counts, other.counts]), dropped)

    @property
    def scores(self) -> Array:
        """The lowest score of each key."""
        keys = self.keys << self.dropped_bits
        return (keys ^ ((keys >> 63) & (2**63 - 1))).view(np.float64)

    def pr_auc(self) -> float | None:
        """The mean, over the positives, of the precision down to each one's score."""
        false, true = self.counts[::-1].cumsum(axis=0).T
        return float(self.counts[::-1, 1] @ (true / (true + false)) / true[-1]) if true[-1] else None

    def auc(self) -> float | None:
        """The share of (positive, negative) pairs in which the positive scores higher."""
        negatives, positives = self.counts.T.astype(np.float64)
        pairs = positives.sum() * negatives.sum()
        negatives_below = np.cumsum(negatives) - negatives / 2  # a tie counts half
        return float(positives @ negatives_below / pairs) if pairs else None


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
    probability_sums: Array

    @staticmethod
    def of_classes(probabilities: Array, classes: Array, weights: Array, target: int) -> Reliability:
        truth = classes[:, None] == np.arange(probabilities.shape[1])
        log_losses = -np.log(probabilities[truth].clip(_LEAST))
        if probabilities.shape[1] == 2:  # the other class would only mirror it
            probabilities, truth = probabilities[:, [target]], truth[:, [target]]
        return Reliability._binned(
            probabilities, truth, weights, ((probabilities - truth) ** 2).sum(axis=1), log_losses
        )

    @staticmethod
    def of_sets(probabilities: Array, truth: Array, weights: Array) -> Reliability:
        """Both losses are means over the labels."""
        log_losses = -np.log(np.where(truth, probabilities, 1 - probabilities).clip(_LEAST)).mean(
            axis=1, dtype=np.float64
        )
        squares = ((probabilities - truth) ** 2).mean(axis=1, dtype=np.float64)
        return Reliability._binned(probabilities, truth, weights, squares, log_losses)

    @staticmethod
    def _binned(probabilities: Array, truth: Array, weights: Array, squares: Array, log_losses: Array) -> Reliability:
        bins = (probabilities.ravel() * BINS).astype(np.int64).clip(max=BINS - 1)
        of_pairs, is_true = weights.repeat(probabilities.shape[1]).astype(np.float64), truth.ravel()
        return Reliability(
            float(weights.sum()),
            float(weights @ squares),
            float(weights @ log_losses),
            np.bincount(bins, of_pairs, BINS),
            np.bincount(bins[is_true], of_pairs[is_true], BINS),
            np.bincount(bins, of_pairs * probabilities.ravel(), BINS),
        )

    def merge(self, other: Reliability) -> Reliability:
        return Reliability(**{name: total + vars(other)[name] for name, total in vars(self).items()})
