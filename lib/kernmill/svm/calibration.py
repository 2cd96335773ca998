"""From an SVM's decision values to probabilities.

Two classes: sigmoid(a·f), with one slope on each side of the boundary. More: a softmax of each class's worst and mean
margin against the others. The predicted class is then the likeliest. Class weights move the boundary away from there,
so under them each class also gets an intercept.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logit, softmax

from kernmill.core.arrays import Array
from kernmill.stages.calibration import fit_logits, platt_smoothing
from kernmill.svm.pairs import Pairs


def evidence(pairs: Pairs, decisions: Array) -> Array:
    """rows × classes × 2: what the two slopes multiply."""
    if len(pairs) == 1:
        upper = np.concatenate([decisions.clip(max=0), decisions.clip(min=0)], axis=1)
        return np.stack([np.zeros_like(upper), upper], axis=1)
    margins = decisions[:, pairs.number] * pairs.sign
    return np.stack([margins.min(axis=2), margins.mean(axis=2)], axis=2)


@dataclass(frozen=True)
class Calibration:
    slopes: list[float]
    intercepts: list[float] | None = None

    @staticmethod
    def fit(held_out: Array, classes: Array, weights: Array, with_intercepts: bool) -> Calibration:
        """Maximum likelihood on the evidence of rows that were not fitted, with Platt's softened targets.

        `weights` are free of the classes', so that a probability is a frequency.
        """
        rows, count = held_out.shape[:2]
        smoothing = platt_smoothing(classes)
        targets = np.repeat(smoothing[:, None] / (count - 1), count, axis=1)
        targets[np.arange(rows), classes] = 1 - smoothing
        slopes, intercepts, _ = fit_logits(
            held_out.reshape(-1, 2),
            targets,
            weights / weights.sum(),
            np.ones(2),
            is_softmax=True,
            with_intercepts=with_intercepts,
            least_slopes=1e-3,
        )
        return Calibration(slopes.tolist(), intercepts.tolist() if with_intercepts else None)

    def log_likelihood(self, held_out: Array, classes: Array, weights: Array) -> float:
        logs = log_softmax(held_out @ np.array(self.slopes) + (self.intercepts or 0), axis=1)
        return float(weights @ logs[np.arange(len(classes)), classes] / weights.mean())

    def probabilities(self, own_evidence: Array, chosen: Array) -> Array:
        logits = own_evidence @ np.array(self.slopes)
        if self.intercepts is not None:
            return softmax(logits + self.intercepts, axis=1)
        result = softmax(logits, axis=1)
        # Where the vote is split, another class can come out on top. The two then share their probability.
        rows = np.flatnonzero(result.argmax(axis=1) != chosen)
        ahead = result[rows] >= result[rows, chosen[rows], None]
        level = (result[rows] * ahead).sum(axis=1, keepdims=True) / ahead.sum(axis=1, keepdims=True)
        result[rows] = np.where(ahead, level, result[rows])
        result[rows, chosen[rows]] *= 1 + 1e-12
        return result

    def decision_at(self, probability: float) -> float:
        """Two classes: the decision value at which the larger one has this probability."""
        lower, upper = self.intercepts or (0, 0)
        rise = float(logit(np.clip(probability, 1e-15, 1 - 1e-15))) - (upper - lower)
        return rise / self.slopes[rise > 0]
