"""Metrics on validation rows with their uncertainty, so that two models can be compared on the same rows.

The uncertainty comes from a bootstrap that reweights whole groups of rows, since neighbouring rows are often alike.
A metric that a threshold moves is taken at the threshold that serves it best.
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


@dataclass(frozen=True)
class Aim:
    """The best `metric` among the thresholds that reach both floors."""

    metric: str
    min_precision: float | None = None
    min_recall: float | None = None


@dataclass(frozen=True)
class Cut:
    threshold: float
    precision: float
    recall: float
    is_reached: bool = True


@dataclass(frozen=True)
class Curve:
    """Falling thresholds, with the weight of the true and the false rows that each flags. The first flags none."""

    thresholds: Array
    true: Array
    false: Array
    row_weight: float  # of a typical positive

    @staticmethod
    def of(scores: Array, truth: Array, weights: Array) -> Curve:
        levels, level = np.unique(scores.astype(np.float64), return_inverse=True)
        true, false = (np.bincount(level, weights * side, len(levels))[::-1] for side in (truth, ~truth))
        levels = levels[::-1]
        # Midway to the next score, so that a similar row with a slightly lower one is flagged too.
        thresholds = np.concatenate([[np.nextafter(levels[0], np.inf)], (levels[:-1] + levels[1:]) / 2, levels[-1:]])
        typical = float(weights[truth].mean()) if truth.any() else 1.0
        return Curve(thresholds, np.append(0, true.cumsum()), np.append(0, false.cumsum()), typical)

    @property
    def precisions(self) -> Array:
        return self.true / (self.true + self.false + TINY)

    @property
    def recalls(self) -> Array:
        return self.true / (self.true[-1] + TINY)

    def merits(self, metric: str) -> Array:
        """Larger is better."""
        missed, rightly_passed = self.true[-1] - self.true, self.false[-1] - self.false
        f1 = 2 * self.true / (2 * self.true + self.false + missed + TINY)
        if metric == "macro_f1":
            return f1 + 2 * rightly_passed / (2 * rightly_passed + self.false + missed + TINY)
        if metric == "balanced_accuracy":
            return self.recalls + rightly_passed / (self.false[-1] + TINY)
        if metric == "accuracy":
            return self.true + rightly_passed
        return {"f1": f1, "precision": self.precisions, "recall": self.recalls}[metric]

    def costs(self, miss: float, false_alarm: float) -> Array:
        return miss * (self.true[-1] - self.true) + false_alarm * self.false

    def best(self, aim: Aim, merits: Array | None = None) -> Cut:
        """If no threshold reaches the floors, the one that falls least short. `merits` replace the aim's metric."""
        merits = self.merits(aim.metric) if merits is None else merits
        # One more mistake than was seen is assumed, since a threshold is picked where the rows happen to look good.
        lower_precisions = self.true / (self.true + self.false + self.row_weight)
        lower_recalls = self.true / (self.true[-1] + self.row_weight)
        reach = np.ones(len(self.thresholds))
        if aim.min_precision:
            reach = np.minimum(reach, lower_precisions / aim.min_precision)
        if aim.min_recall:
            reach = np.minimum(reach, lower_recalls / aim.min_recall)
        index = int(np.where(reach == reach.max(), merits, -np.inf).argmax())
        return Cut(
            float(self.thresholds[index]), float(self.precisions[index]), float(self.recalls[index]), reach[index] == 1
        )


def right_sets(scores: Array, truth: Array, weights: Array, thresholds: Array) -> Array:
    """For each threshold, the weight of the rows whose highest false label < threshold ≤ their lowest true one."""
    lowest_true = np.where(truth, scores, np.inf).min(axis=1)
    highest_false = np.where(truth, -np.inf, scores).max(axis=1)
    gains = weights * (lowest_true > highest_false)

    def weight_below(edges: Array) -> Array:
        order = np.argsort(edges)
        return np.append(0, gains[order].cumsum())[np.searchsorted(edges[order], thresholds)]

    return weight_below(highest_false) - weight_below(lowest_true)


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
