"""An SVM as a term, with a decision value for each pair of classes, and the link from those to predictions.

Two classes: sigmoid(a·f), with one slope on each side of the boundary. More: a softmax of each class's worst and mean
margin against the others. The predicted class is then the likeliest. Class weights move the boundary away from there,
so under them each class also gets an intercept.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax, logit, softmax

from kernmill.core.arrays import Array
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions
from kernmill.kernels.base import Kernel
from kernmill.learner.parts import NO_SHARDS, Part, Shard, kernel_as_json, kernel_from_json
from kernmill.learner.terms import Link, Term
from kernmill.metrics.calibration import fit_logits, platt_smoothing
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import Pairs, pairs_of, tally, votes
from kernmill.svm.rule import Rule
from kernmill.targets.base import Target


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


def choose_classes(pairs: Pairs, decisions: Array) -> Array:
    """A tied vote goes to the smaller label, as in LIBSVM."""
    return (decisions[:, 0] >= 0).astype(np.int64) if len(pairs) == 1 else votes(pairs, decisions).argmax(axis=1)


@dataclass(frozen=True)
class PairDecisions(Term):
    kind = "svm"

    rule: Rule

    def values(self, Z: Matrix) -> Array:
        return self.rule.decisions(Z)

    def training_rows(self) -> tuple[Kernel, Partitions[Shard]]:
        return self.rule.kernel, NO_SHARDS if self.rule.holds_vectors else self.to_part().shards

    def to_part(self) -> Part:
        rule, support = self.rule, self.rule.support
        classes = Labels(tuple(range(support.class_count)), support.classes)
        shard = Shard(support.keys, support.X, classes, coefficients=rule.multipliers, origins=support.origins)
        settings = {"kernel": kernel_as_json(rule.kernel), "weight_vectors": rule.holds_vectors}
        return Part(self.kind, settings, {"bias": rule.bias}, LocalPartitions([shard]))

    @classmethod
    def from_part(cls, part: Part) -> Self:
        (shard,), settings = part.shards.collect(), part.settings
        assert shard.coefficients is not None
        classes = shard.coefficients.shape[1] + 1
        support = Examples(shard.keys, shard.X, shard.labels.codes, classes, origins=shard.origins)
        kernel, holds_vectors = kernel_from_json(settings["kernel"]), settings.get("weight_vectors", False)
        return cls(Rule(kernel, support, shard.coefficients, part.arrays["bias"], holds_vectors=holds_vectors))


@dataclass(frozen=True)
class Votes(Link):
    calibration: Calibration | None = None
    gives_evidence: bool = False  # for a calibration to be fitted on

    @property
    def has_probabilities(self) -> bool:
        return self.calibration is not None

    def values_per_row(self, labels: int) -> int:
        return len(pairs_of(labels))

    def predictions(self, sums: Array, target: Target, Z: Matrix | None = None) -> Predictions:
        pairs = pairs_of(len(target.vocabulary))
        if len(pairs) == 1:
            scores = sums[:, 0]
            chosen, ranking = choose_classes(pairs, sums), np.stack([-scores, scores], axis=1)
        else:
            counts, confidence = tally(pairs, sums)
            chosen = counts.argmax(axis=1)
            scores = ranking = counts + confidence / (3 * (np.abs(confidence) + 1))  # scikit-learn's "ovr" values
        if self.calibration:
            return Predictions(chosen, scores, ranking, self.calibration.probabilities(evidence(pairs, sums), chosen))
        return Predictions(chosen, scores, ranking, evidence=evidence(pairs, sums) if self.gives_evidence else None)

    def to_parts(self) -> dict[str, Part]:
        return {"link": Part("votes", dict(vars(self.calibration)) if self.calibration else {"slopes": None})}

    @classmethod
    def from_parts(cls, parts: dict[str, Part]) -> Self:
        settings = parts["link"].settings
        return cls(settings["slopes"] and Calibration(settings["slopes"], settings.get("intercepts")))
