"""What a graph says of its rows. Each target restates here how logits become answers, and its decision."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import singledispatch

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.onnx_graph import Value
from kernmill.learner.model import Model
from kernmill.targets.base import Target
from kernmill.targets.classes import Classes, TwoClasses
from kernmill.targets.decision import Decision
from kernmill.targets.label_sets import LabelSets


@dataclass(frozen=True)
class Answers:
    """As `Predictions`, with every part 2-D: one label or one score a row is a column."""

    chosen: Value
    scores: Value
    ranking: Value
    probabilities: Value | None = None
    spreads: Value | None = None

    def score_of(self, target: int) -> Value:
        return self.scores if target == 1 else -self.scores


def of_two_classes(scores: Value) -> Answers:
    return Answers((scores >= 0.0).astype(np.int64), scores, scores.graph.side_by_side([-scores, scores]))


@singledispatch
def answers_of(model: Model, X: Value, width: int) -> Answers:
    """From its features, by the method's own rule. Each kind of model registers its form."""
    raise InputError(f"a {model.kind} model has no ONNX form. Serve it with kernmill.load.")


@singledispatch
def of_logits(target: Target, logits: Value, class_weights: Array, slope: float) -> Answers:
    """As `Target.predictions`."""
    raise InputError(f"a model of {target.in_words} has no ONNX form. Serve it with kernmill.load.")


@of_logits.register
def _of_many(target: Classes, logits: Value, class_weights: Array, slope: float) -> Answers:
    return Answers(logits.argmax(), logits, logits, (slope * logits - np.log(class_weights)).softmax())


@of_logits.register
def _of_two(target: TwoClasses, logits: Value, class_weights: Array, slope: float) -> Answers:
    chances = (logits * np.array([0.0, slope]) - np.log(class_weights)).softmax()
    return replace(of_two_classes(logits), probabilities=chances)


@of_logits.register
def _of_sets(target: LabelSets, logits: Value, class_weights: Array, slope: float) -> Answers:
    return Answers(logits >= 0.0, logits, logits, logits.sigmoid())


def logits_of(target: Target, chances: Value) -> Value:
    """As `Target.logits_of`."""
    return (chances if target.is_softmax else chances / (1.0 - chances)).then("Log")


@singledispatch
def decided(target: Target, answers: Answers, decision: Decision, chances: Value | None) -> Value:
    """What `Target.decided` chooses. `chances` are the probabilities, if they are calibrated."""
    return answers.chosen


@decided.register
def _decided_of_two(target: TwoClasses, answers: Answers, decision: Decision, chances: Value | None) -> Value:
    if decision.threshold is None:
        return answers.chosen
    compared = answers.score_of(target.target_index) if chances is None else chances.take([target.target_index])
    return (compared >= float(decision.threshold)).choose(target.target_index, 1 - target.target_index)


@decided.register
def _decided_of_sets(target: LabelSets, answers: Answers, decision: Decision, chances: Value | None) -> Value:
    chosen = answers.chosen
    if decision.threshold is not None:
        chosen = (answers.scores if chances is None else chances) >= target.thresholds(decision)
    if decision.at_least_one:
        is_empty = chosen.astype(float).sum().equals(0.0)
        chosen = chosen | (is_empty & answers.ranking.is_first_largest(len(target.vocabulary)))
    return chosen
