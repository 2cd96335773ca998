"""Metrics on validation rows with their uncertainty, so that two models can be compared on the same rows.

The uncertainty comes from a bootstrap that reweights whole groups of rows, since neighbouring rows are often alike.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from kernmill.core.arrays import Array
from kernmill.core.hashing import generator
from kernmill.data.matrix import csr
from kernmill.metrics.calibration import fit_logits
from kernmill.metrics.names import PROBABILITY_METRICS, TINY
from kernmill.metrics.thresholds import Aim, Curve

_DRAWS = 200
CLEAR_LEAD = 2.0  # standard errors


@dataclass(frozen=True)
class Estimate:
    """The value on the rows as they are, and then under each reweighting. Larger is better."""

    values: Array

    @property
    def value(self) -> float:
        return float(self.values[0])

    def lead_over(self, other: Estimate) -> float:
        """The difference, in its own standard errors."""
        differences = self.values - other.values
        return float(differences[0] / max(differences[1:].std(), 1e-9))

    def clearly_beats(self, other: Estimate) -> bool:
        return self.lead_over(other) > CLEAR_LEAD


@dataclass(frozen=True)
class ValidationScores:
    """What a model says of validation rows: a class for each, and for two classes a score that ranks them."""

    chosen: Array
    scores: Array | None

    @staticmethod
    def concatenate(parts: list[ValidationScores]) -> ValidationScores:
        scores = [part.scores for part in parts if part.scores is not None]
        return ValidationScores(
            np.concatenate([part.chosen for part in parts]), np.concatenate(scores) if scores else None
        )


class BootstrapScorer:
    """Holds the true classes of validation rows. All its estimates use the same reweightings, and so are paired."""

    def __init__(
        self, classes: Array, class_count: int, weights: Array, groups: Array, target: int = 1, seed: int = 0
    ) -> None:
        self._target = target
        self.classes, self.class_count, self.weights = classes, class_count, weights / weights.sum()
        self._groups = np.unique(groups, return_inverse=True)[1]
        group_count = self._groups.max() + 1
        draws = generator(seed, "bootstrap").exponential(size=(_DRAWS, group_count))
        self._group_weights = np.vstack([np.ones(group_count), draws])

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def class_shares(self) -> Array:
        return np.bincount(self.classes, self.weights, self.class_count)

    @property
    def can_rank(self) -> bool:
        return self.class_count == 2 and bool(self.class_shares.all())

    def mean(self, per_row: Array) -> Estimate:
        totals = self._group_weights @ np.bincount(self._groups, self.weights * per_row)
        return Estimate(totals / (self._group_weights @ np.bincount(self._groups, self.weights)))

    def aimed_at(self, metric: str, scored: ValidationScores) -> Estimate:
        """The metric that `--optimize` names, under the threshold that will be tuned for it."""
        if scored.scores is None or metric not in ("f1", "macro_f1", "balanced_accuracy"):
            return self.estimate(metric, scored)
        scores = self._target_scores(scored)
        cut = Curve.of(scores, self.classes == self._target, self.weights).best(Aim(metric))
        chosen = np.where(scores >= cut.threshold, self._target, 1 - self._target)
        return self.estimate(metric, ValidationScores(chosen, scored.scores))

    def estimate(self, metric: str, scored: ValidationScores) -> Estimate:
        """A loss is negated. A ratio with nothing to count is taken as 0."""
        if metric == "pr_auc":
            return self._pr_auc(self._target_scores(scored))
        if metric in PROBABILITY_METRICS:
            misses = self._misses(self._target_scores(scored))
            return self.mean(-(misses**2) if metric == "brier" else np.log1p(-misses.clip(max=1 - 1e-12)))
        right = scored.chosen == self.classes
        if metric == "accuracy":
            return self.mean(right)
        if metric == "auc":
            assert scored.scores is not None
            return self._auc(scored.scores)
        hits = self._totals(self.classes, self.weights * right)
        predicted = self._totals(scored.chosen, self.weights)
        actual = self._totals(self.classes, self.weights)
        if metric == "macro_f1":
            f1 = 2 * hits / np.maximum(predicted + actual, TINY)
            return Estimate(f1.sum(axis=1) / np.count_nonzero(predicted + actual, axis=1))
        if metric == "balanced_accuracy":
            return Estimate((hits / np.maximum(actual, TINY)).sum(axis=1) / np.count_nonzero(actual, axis=1))
        denominators = {"precision": predicted, "recall": actual, "f1": (predicted + actual) / 2}[metric]
        return Estimate(hits[:, self._target] / np.maximum(denominators[:, self._target], TINY))

    def _target_scores(self, scored: ValidationScores) -> Array:
        assert scored.scores is not None
        return scored.scores if self._target == 1 else -scored.scores

    def _misses(self, scores: Array) -> Array:
        """The probability given to the wrong class, once sigmoid(a·score + b) is fitted to these rows."""
        is_target, units = self.classes == self._target, (scores - scores.mean()) / (scores.std() or 1)
        targets = is_target[:, None].astype(np.float64)
        slope, intercept, _ = fit_logits(units[:, None], targets, self.weights, np.zeros(1), with_intercepts=True)
        return expit(np.where(is_target, -1, 1) * (slope * units + intercept))

    def _pr_auc(self, scores: Array) -> Estimate:
        order = np.argsort(-scores, kind="stable")
        last_tied = np.searchsorted(-scores[order], -scores[order], side="right") - 1
        is_target, values = self.classes[order] == self._target, []
        for group_weights in self._group_weights:
            weights = (self.weights * group_weights[self._groups])[order]
            positives = weights * is_target
            precisions = (positives.cumsum() / weights.cumsum())[last_tied]
            values.append(positives @ precisions / max(positives.sum(), TINY))
        return Estimate(np.array(values))

    def _totals(self, classes: Array, weights: Array) -> Array:
        """reweightings × classes."""
        size = self._group_weights.shape[1] * self.class_count
        by_group = np.bincount(self._groups * self.class_count + classes, weights, size)
        return self._group_weights @ by_group.reshape(-1, self.class_count)

    def _auc(self, scores: Array) -> Estimate:
        """wins[g, h] is the weight of the pairs in which a positive of group g outscores a negative of group h."""
        positive, group_count = self.classes == 1, self._group_weights.shape[1]
        levels, level = np.unique(scores, return_inverse=True)
        negatives = np.zeros((len(levels), group_count))
        np.add.at(negatives, (level[~positive], self._groups[~positive]), self.weights[~positive])
        below = np.cumsum(negatives, axis=0) - negatives / 2  # a tie counts half
        owners = csr(self.weights[positive], self._groups[positive], np.arange(positive.sum() + 1), group_count)
        wins = owners.T @ below[level[positive]]
        pairs = self._totals(self.classes, self.weights).prod(axis=1)
        return Estimate(((self._group_weights @ wins) * self._group_weights).sum(axis=1) / np.maximum(pairs, TINY))
