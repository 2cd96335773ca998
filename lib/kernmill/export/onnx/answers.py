"""What a graph says of its rows, and the threshold that then decides. It restates `learner.decision`."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernmill.export.onnx.graph import Value
from kernmill.learner.model import Model


@dataclass(frozen=True)
class Answers:
    """As `Predictions`, with every part 2-D: one label or one score a row is a column."""

    chosen: Value
    scores: Value
    ranking: Value
    probabilities: Value | None = None

    def score_of(self, target: int) -> Value:
        return self.scores if target == 1 else -self.scores


def of_two_classes(scores: Value) -> Answers:
    return Answers((scores >= 0.0).astype(np.int64), scores, scores.graph.side_by_side([-scores, scores]))


def decided(answers: Answers, model: Model) -> Answers:
    decision, chosen, labels = model.decision, answers.chosen, model.vocabulary.labels
    chances = answers.probabilities if model.has_probabilities else None
    if not model.multilabel:
        if decision.threshold is not None:
            compared = answers.score_of(model.target) if chances is None else chances.take([model.target])
            chosen = (compared >= float(decision.threshold)).choose(model.target, 1 - model.target)
        return replace(answers, chosen=chosen)
    if decision.threshold is not None:
        thresholds = np.array([decision.by_label.get(label, decision.threshold) for label in labels], float)
        chosen = (answers.scores if chances is None else chances) >= thresholds
    if decision.at_least_one:
        chosen = chosen | (chosen.astype(float).sum().equals(0.0) & answers.ranking.is_first_largest(len(labels)))
    return replace(answers, chosen=chosen)
