"""The answers of the models of numbers. It restates `NumberLink` and `Extrapolation`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernmill.data.onnx_graph import Value
from kernmill.export.onnx.answers import Answers, answers_of
from kernmill.export.onnx.classifiers import summed_terms, term_values
from kernmill.export.onnx.geometry import scaled
from kernmill.export.onnx.gp import coordinates_of, ramps_of
from kernmill.gp.model import GpNumberModel
from kernmill.learner.extrapolation import Extrapolation
from kernmill.learner.number_link import NumberLink
from kernmill.svr.model import SvrModel


@answers_of.register
def of_gp_numbers(model: GpNumberModel, X: Value, width: int) -> Answers:
    Z, count = coordinates_of(X, model.coordinates), model.coordinates.count
    answers = _linked(model.calibration, summed_terms(model, Z, count), term_values(model.spread, Z, count))
    return _widened(answers, X, model.extrapolation)


@answers_of.register
def of_svr(model: SvrModel, X: Value, width: int) -> Answers:
    answers = _linked(model.calibration, summed_terms(model, scaled(X, model.scaling, width), width), 0.0)
    return _widened(answers, X, model.extrapolation)


def _widened(answers: Answers, X: Value, extrapolation: Extrapolation | None) -> Answers:
    if extrapolation is None or answers.spreads is None:
        return answers
    given = X.take(extrapolation.features)
    values = given.then("IsNaN").choose(extrapolation.lows, given)
    distances = (values - extrapolation.highs).at_least(0.0) + (-values + extrapolation.lows).at_least(0.0)
    beyond = distances @ extrapolation.slopes[:, None]
    return replace(answers, spreads=(answers.spreads * answers.spreads + beyond * beyond).then("Sqrt"))


def _linked(link: NumberLink, sums: Value, own_terms: Value | float) -> Answers:
    scale, rises = link.scale, sums * 0.0
    if len(link.knots) > 1:
        rises = ramps_of(sums, np.array([0, len(link.knots)]), link.knots) @ np.diff(link.heights)[:, None]
    spreads = (rises + float(link.heights[0]) + own_terms).then("Exp")
    roots = sums * scale.unit + scale.centre
    undone = scale.origin + (roots if scale.power == 1 else roots.at_least(0.0).then("Pow", 1 / scale.power))
    numbers = link.slope * undone + link.bias + link.shift * spreads
    numbers = numbers if link.least is None else numbers.at_least(link.least)
    return Answers(numbers, numbers, numbers, spreads=spreads)
