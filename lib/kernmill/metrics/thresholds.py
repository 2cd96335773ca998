"""What each possible threshold would give, and which of them serves an aim best."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.metrics.names import TINY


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
