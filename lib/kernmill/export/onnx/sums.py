"""The answers of a sum of terms, and of a blend. It restates their spaces and their links."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import singledispatch
from typing import cast

import numpy as np

from kernmill.core.errors import InputError
from kernmill.data.onnx_graph import Value
from kernmill.data.scaling import Scaling
from kernmill.export.onnx.answers import Answers, answers_of, logits_of, of_logits, of_two_classes
from kernmill.export.onnx.geometry import scaled
from kernmill.export.onnx.terms import ramps_of, term_values
from kernmill.gp.coordinates import Coordinates
from kernmill.gp.link import MOST_SMOOTHING, SoftLink
from kernmill.gp.projection import Projection
from kernmill.learner.extrapolation import Extrapolation
from kernmill.learner.number_link import NumberLink
from kernmill.learner.terms import Link, Logits, Term
from kernmill.search.blend import LEAST_CHANCE, BlendModel
from kernmill.stages.model import SumModel
from kernmill.svm.pairs import pairs_of
from kernmill.svm.voting import Votes
from kernmill.targets.base import Target


@answers_of.register
def _of_sums(model: SumModel, X: Value, width: int) -> Answers:
    if isinstance(model.space, Coordinates):
        Z, width = _coordinates(X, model.space), model.space.count
    else:
        Z = scaled(X, cast(Scaling, model.space), width)
    link, terms, noise = model.link, model.terms.values(), cast(Value | float, 1.0)
    if forecast := model.forecast:
        line, times = forecast.timeline, X.take(forecast.timeline.features[:1])
        horizons = (times.then("IsNaN").choose(line.end, times) - line.end) / line.span
        is_moved = (horizons > 0.0) & Z.graph.constant(np.isin(np.arange(width), line.places)[None])
        Z = is_moved.choose(line.at_end(np.zeros((1, width))), Z)
        ramps = ramps_of(horizons, np.array([0, len(forecast.horizons)]), forecast.horizons)
        noise = ramps @ np.diff(forecast.noise_factors)[:, None] + float(forecast.noise_factors[0])
    sums = _sum_of(terms, Z, width)
    if isinstance(link, NumberLink) and link.scale.largest_sum is not None:
        sums = sums.at_most(link.scale.largest_sum)
    if forecast and (changes := forecast.changes(terms)):
        shares = (ramps @ np.diff(forecast.shares, axis=0)).with_axis(2)
        of_parts = _sum_of(changes, Z, width).reshape(-1, forecast.shares.shape[1], model.target.outputs)
        sums = sums + (shares * of_parts).sum(keepdims=False)
    answers = _linked(link, sums, model.target, Z, width, noise)
    if model.exposure is not None:
        assert answers.spreads is not None
        exposures = X.take([model.exposure])
        numbers = answers.chosen * exposures
        answers = Answers(numbers, numbers, numbers, spreads=answers.spreads * exposures.then("Sqrt"))
    return _widened(answers, X, model.extrapolation)


def _sum_of(terms: Iterable[Term], Z: Value, width: int) -> Value:
    return Z.graph.apply("Sum", *(term_values(term, Z, width) for term in terms))


@answers_of.register
def _of_blend(model: BlendModel, X: Value, width: int) -> Answers:
    target, weights, logits = model.target, model.class_weights, []
    own = X.take(np.arange(model.start, width))
    for member in (answers_of(model.first, X, width), answers_of(model.second, own, width - model.start)):
        assert member.probabilities is not None
        chances = member.probabilities.take(np.arange(len(model.vocabulary))[-target.outputs :])
        logits.append(logits_of(target, chances.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)))
    return of_logits(target, (logits[0] + logits[1]) / 2.0 + target.weight_logits(weights), weights, 1.0)


def _squashed(units: Value) -> Value:
    return units / (1.0 + units * units / 9.0).then("Sqrt")


def _projected(X: Value, own: Projection) -> Value:
    given = X.take(own.numbers)
    standardised = _squashed((given.then("IsNaN").choose(own.centres, given) - own.centres) / own.units)
    summary = standardised @ own.matrix + own.shifts
    return X.graph.side_by_side([X.take(own.kept), summary]) if len(own.kept) else summary


def _coordinates(X: Value, own: Coordinates) -> Value:
    X, parts = _projected(X, own.projection) if own.projection else X, []
    if len(own.features):
        given = X.take(own.features)
        numbers = given.then("IsNaN").choose(own.medians, given)
        ramps, starts = ramps_of(numbers, own.knot_starts, own.knots), own.knot_starts - np.arange(len(own.knot_starts))
        for place, (_, heights) in enumerate(own.warps):
            parts.append(ramps.take(np.arange(starts[place], starts[place + 1])) @ np.diff(heights)[:, None])
    if len(own.flagged):
        parts.append(X.take(own.flagged).then("IsNaN").astype(float))
    if len(own.shifts):
        squashed = _squashed((numbers.take(own.mixed) - own.centres) / own.units)
        parts.append((squashed @ own.mixing.reshape(len(own.mixed), -1) + own.shifts).sigmoid())
    if len(own.categories):
        parts.append(X.take(own.categories))
    return X.graph.side_by_side(parts).astype(np.float32).astype(float)


def _widened(answers: Answers, X: Value, extrapolation: Extrapolation | None) -> Answers:
    if extrapolation is None or answers.spreads is None:
        return answers
    given = X.take(extrapolation.features)
    values = given.then("IsNaN").choose(extrapolation.lows, given)
    distances = (values - extrapolation.highs).at_least(0.0) + (-values + extrapolation.lows).at_least(0.0)
    beyond = distances @ extrapolation.slopes[:, None]
    return replace(answers, spreads=(answers.spreads * answers.spreads + beyond * beyond).then("Sqrt"))


@singledispatch
def _linked(link: Link, sums: Value, target: Target, Z: Value, width: int, noise: Value | float) -> Answers:
    """As `Link.predictions`, under the factors of `with_noise`."""
    raise InputError("this model's link has no ONNX form. Serve it with kernmill.load.")


@_linked.register
def _of_logits(link: Logits, sums: Value, target: Target, Z: Value, width: int, noise: Value | float) -> Answers:
    return of_logits(target, sums, link.class_weights, float(link.slope))


@_linked.register
def _of_soft_link(link: SoftLink, sums: Value, target: Target, Z: Value, width: int, noise: Value | float) -> Answers:
    logits = sums * float(link.slopes[0]) + link.biases
    for softness, slope in zip(link.softnesses, link.slopes[1:].tolist(), strict=True):
        yes, no = (own + (own * own + softness**2).then("Sqrt") for own in (sums, 1.0 - sums))
        logits = logits + slope * logits_of(target, yes / (yes + no))
    if link.matrix is not None:
        logits = logits @ link.matrix[:-1] + link.matrix[-1]
    if isinstance(noise, Value) and target.is_softmax:
        share = (MOST_SMOOTHING * (1.0 - 1.0 / (noise * noise))).at_least(1e-300)
        logits = ((1.0 - share) * logits.softmax() + share / float(target.outputs)).then("Log")
    else:
        logits = logits / noise
    return of_logits(target, logits * link.factor + target.weight_logits(link.class_weights), link.class_weights, 1.0)


@_linked.register
def _of_numbers(link: NumberLink, sums: Value, target: Target, Z: Value, width: int, noise: Value | float) -> Answers:
    own_terms = term_values(link.spread, Z, width) if link.spread else 0.0
    scale, rises = link.scale, sums * 0.0
    if len(link.knots) > 1:
        rises = ramps_of(sums, np.array([0, len(link.knots)]), link.knots) @ np.diff(link.heights)[:, None]
    spreads = (rises + float(link.heights[0]) + own_terms).then("Exp") * noise
    roots = sums * scale.unit + scale.centre
    if scale.power == 0:
        undone = roots.then("Exp")
    else:
        undone = scale.origin + (roots if scale.power == 1 else roots.at_least(0.0).then("Pow", 1 / scale.power))
    numbers = link.slope * undone + link.bias + link.shift * spreads
    numbers = numbers if link.least is None else numbers.at_least(link.least)
    return Answers(numbers, numbers, numbers, spreads=spreads)


@_linked.register
def _by_vote(link: Votes, decisions: Value, target: Target, Z: Value, width: int, noise: Value | float) -> Answers:
    classes, calibration = len(target.vocabulary), link.calibration
    if classes == 2:
        answers, upper = of_two_classes(decisions), np.array([0.0, 1.0])
        evidence = decisions.at_most(0.0) * upper, decisions.at_least(0.0) * upper
    else:
        pairs = pairs_of(classes)
        own = decisions.take(pairs.number)
        margins = own * pairs.sign
        tally = (own >= 0.0).equals(pairs.sign > 0).astype(float).sum(axis=2, keepdims=False)
        confidence = margins.sum(axis=2, keepdims=False)
        scores = tally + confidence / (3.0 * (confidence.then("Abs") + 1.0))
        answers = Answers(tally.argmax(), scores, scores)
        evidence = -(-margins).max(axis=2, keepdims=False), confidence / float(classes - 1)
    if calibration is None:
        return answers
    logits = evidence[0] * float(calibration.slopes[0]) + evidence[1] * float(calibration.slopes[1])
    if calibration.intercepts is not None:
        return replace(answers, probabilities=(logits + np.array(calibration.intercepts, float)).softmax())
    chances = logits.softmax()
    is_ahead = chances >= chances.then("GatherElements", answers.chosen, axis=1)
    level = (chances * is_ahead.astype(float)).sum() / is_ahead.astype(float).sum()
    return replace(answers, probabilities=is_ahead.choose(level, chances))
