"""The answers of `sml` and `sml-ridge`. It restates `sml.rule` and `sml.label_sets`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernmill.data.matrix import Matrix
from kernmill.data.onnx_graph import Value
from kernmill.export.onnx.answers import Answers, answers_of
from kernmill.export.onnx.geometry import FAR, Centres, cell_distances, kernel_form, normalised, scaled
from kernmill.kernels.base import Kernel
from kernmill.sml.model import SmlModel
from kernmill.sml.rows import all_weights
from kernmill.sml.rule import SmlRule
from kernmill.sml.scoring import Probe


@answers_of.register
def of_sml(model: SmlModel, X: Value, width: int) -> Answers:
    rule, graph, labels = model.rule, X.graph, len(model.vocabulary)
    assert isinstance(rule.kernel, Kernel)  # a model folder holds no function
    graph.check_room(model.nbytes // 8)
    parts = sorted(model.rows.stream(), key=lambda part: part.first_row)
    similarity = rule.similarity(parts)
    Z = normalised(scaled(X, rule.scaling, width), rule.norm)
    centres = Centres.of(graph, rule.kernel, similarity.centres, width)

    # The sums, as values · size, so that tiny ones keep their order.
    size, fitted = graph.constant(1.0), graph.constant(0.0)
    if rule.kernel.is_radial:
        distances = centres.squared_distances(Z)
        exponents = kernel_form(rule.kernel, distances)
        if model.probe is not None:
            exponents = _is_probed(Z, model.probe, similarity.centres).choose(exponents, -FAR)
        shift = exponents.max().at_least(-FAR / 2)
        values, size = (exponents - shift).then("Exp"), shift.then("Exp")
        if rule.ridge is not None:
            graph.check_room(sum(map(len, parts)) * labels)
            weights = all_weights(parts, rule.vocabulary, rule.total_weight)
            sums = kernel_form(rule.ridge_kernel, distances).then("Exp") @ graph.dense(weights)
            fitted = sums + rule.label_weights / rule.total_weight
    else:
        values = centres.kernel_values(Z)
    sums = values @ graph.dense(similarity.weights)
    ranking, by_size = sums.take(np.arange(labels)), sums.take(labels + rule.sizes)
    shares = (ranking / by_size.sum().at_least(1e-300)).clip(0.0, 1.0)

    has_one_label = rule.target_type.one_label_a_row
    if rule.ridge is not None:
        logits = _logits(rule, fitted, shares, rule.ridge.calibration)
        answers = Answers(logits >= 0.0, logits, logits, logits.sigmoid())
    else:
        chosen = ranking if has_one_label else _label_sets(rule, ranking, by_size, shares)
        answers = Answers(chosen, ranking * size, ranking, shares if rule.kernel.is_radial else None)
    if has_one_label:
        answers = _one_class(rule, answers)
    if rule.calibration is None:
        return answers
    chances = _logits(rule, fitted, shares, rule.calibration).sigmoid()
    return replace(answers, probabilities=_summing_to_one(chances) if has_one_label else chances)


def _is_probed(Z: Value, probe: Probe, rows: Matrix) -> Value:
    count = min(probe.count, len(probe.index))
    return (-cell_distances(Z, probe.index, count)).is_among_largest(count).take(probe.index.cell_of(rows))


def _logits(rule: SmlRule, fitted: Value, shares: Value, calibration: np.ndarray) -> Value:
    a, b, c, d = calibration.tolist()
    floor = 1 / float(rule.total_weight)
    odds = ((shares + floor) / (1.0 - shares + floor)).then("Log")
    return a * fitted + b * odds + (c * rule.prior_log_odds + d)


def _summing_to_one(chances: Value) -> Value:
    return (chances + 1e-300) / (chances + 1e-300).sum()


def _one_class(rule: SmlRule, answers: Answers) -> Answers:
    chances, scores = answers.probabilities and _summing_to_one(answers.probabilities), answers.scores
    if rule.target.outputs == 1:
        pair = chances if rule.ridge is None and chances is not None else scores
        scores = pair.take([1]) - pair.take([0])
    return Answers(answers.ranking.argmax(), scores, answers.ranking, chances)


def _label_sets(rule: SmlRule, ranking: Value, by_size: Value, shares: Value) -> Value:
    if rule.threshold is not None:
        return shares > shares @ rule.threshold[:-1, None] + rule.threshold[-1]
    graph, labels = ranking.graph, len(rule.vocabulary)
    counts = graph.constant(rule.sizes).take(by_size.argmax(), axis=0)
    _, best_first = graph.node("TopK", [ranking, [labels]], 2)  # a tie goes to the smaller label
    ranks = (best_first * 0).then("ScatterElements", best_first, best_first * 0 + np.arange(labels), axis=1)
    if rule.label_set != "majority":
        return ranks < counts
    half = by_size.sum() / 2.0
    has_majority = by_size.max() > half
    return (has_majority & (ranks < counts)) | (has_majority.then("Not") & (ranking >= half) & (ranking > 0.0))
