"""The graph's outputs, which are named as the prediction columns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import singledispatch

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.onnx_graph import Value
from kernmill.export.onnx.answers import Answers, decided
from kernmill.learner.model import Model
from kernmill.targets.base import Target
from kernmill.targets.numbers import Numbers


@dataclass(frozen=True)
class Output:
    name: str
    values: Value  # in float64
    shape: tuple[int, ...] = ()  # of one row's
    stand_for: Array | None = None  # if the values are positions in this


@singledispatch
def outputs_of(target: Target, model: Model, answers: Answers) -> list[Output]:
    labels, chances = model.vocabulary.array(), answers.probabilities if model.has_probabilities else None
    chosen, per_label = decided(target, answers, model.decision, chances).astype(float), (len(labels),)
    if target.one_label_a_row:
        outputs = [Output("prediction", chosen, stand_for=labels)]
    else:
        outputs = [Output("prediction", chosen, per_label, stand_for=np.arange(2, dtype=np.int64))]
    if target.label is None:
        outputs.append(Output("scores", answers.scores, per_label))
        return outputs if chances is None else [*outputs, Output("probabilities", chances, per_label)]
    outputs.append(Output("score", answers.score_of(target.place)))
    return outputs if chances is None else [*outputs, Output("probability", chances.take([target.place]))]


@outputs_of.register
def _of_numbers(target: Numbers, model: Model, answers: Answers) -> list[Output]:
    outputs, interval = [Output("prediction", answers.chosen)], model.decision.interval
    if interval is None:
        return outputs
    assert answers.spreads is not None
    for name, reach in (("lower", interval.below), ("upper", interval.above)):
        bound = answers.chosen + reach * answers.spreads
        outputs.append(Output(name, bound if interval.least is None else bound.at_least(interval.least)))
    return outputs
