"""The answers of an SVM, of cells and of logistic regression, from their features."""

from __future__ import annotations

from dataclasses import replace
from functools import singledispatch

import numpy as np

from kernmill.cells.model import CellsModel
from kernmill.cells.region import SvmRegion
from kernmill.core.arrays import Array, offsets
from kernmill.core.errors import InputError
from kernmill.data.matrix import Matrix, csr, stack, to_csr
from kernmill.data.onnx_graph import Graph, Value
from kernmill.export.onnx.answers import Answers, answers_of, of_logits, of_two_classes
from kernmill.export.onnx.geometry import Centres, cell_distances, scaled
from kernmill.kernels.base import Kernel
from kernmill.kernels.cell_index import CellIndex
from kernmill.kernels.rbf import Rbf
from kernmill.learner.terms import Constant, KernelSum, SumModel, Term
from kernmill.logistic.model import LogisticModel
from kernmill.svm.calibration import Calibration
from kernmill.svm.model import SvmModel
from kernmill.svm.pairs import pairs_of


def _kernel_sums(Z: Value, width: int, kernel: Kernel, centres: Matrix, weights: Matrix) -> Value:
    if kernel.is_linear:  # Σ_j w_j ⟨z, x_j⟩ = ⟨z, Σ_j w_j x_j⟩
        Z.graph.check_room(width * weights.shape[1])
        vectors = Z.graph.dense(centres.astype(np.float64).T @ weights)
        return Z @ np.pad(vectors, ((0, width - len(vectors)), (0, 0)))
    return Centres.of(Z.graph, kernel, centres, width).kernel_values(Z) @ Z.graph.dense(weights)


@answers_of.register
def of_svm(model: SvmModel, X: Value, width: int) -> Answers:
    rule = model.rule
    sums = _kernel_sums(scaled(X, model.scaling, width), width, rule.kernel, rule.support.X, rule.signed_weights)
    return _by_vote(sums + rule.bias, len(model.vocabulary), model.calibration)


@singledispatch
def term_values(term: Term, Z: Value, width: int) -> Value:
    """As `Term.values`. Each kind of term registers its form."""
    raise InputError(f"a {term.kind} term has no ONNX form. Serve this model with kernmill.load.")


@term_values.register
def _of_constant(term: Constant, Z: Value, width: int) -> Value:
    return Z.graph.constant(term.intercepts)


@term_values.register
def _of_kernel_sum(term: KernelSum, Z: Value, width: int) -> Value:
    return _kernel_sums(Z, width, term.kernel, term.centres, term.coefficients)


def summed_terms(model: SumModel, Z: Value, width: int) -> Value:
    return Z.graph.apply("Sum", *(term_values(term, Z, width) for term in model.terms.values()))


@answers_of.register
def of_logistic(model: LogisticModel, X: Value, width: int) -> Answers:
    logits = summed_terms(model, scaled(X, model.scaling, width), width)
    return of_logits(model.target, logits, model.class_weights, float(model.slope))


@answers_of.register
def of_cells(model: CellsModel, X: Value, width: int) -> Answers:
    """A loop over the rows, each of which meets only its own region's centres and its own cell's support vectors."""
    graph, classes = X.graph, len(model.vocabulary)
    graph.check_room(model.cells.nbytes // 8)
    regions = sorted(model.cells.regions.stream(), key=lambda region: region.number)
    rows, weights, biases = zip(*(part for region in regions for part in _cells(graph, region, classes)), strict=True)
    support = Centres.of(graph, model.kernel, stack(rows), width)
    all_weights, all_biases = graph.constant(np.concatenate(weights)), graph.constant(np.concatenate(biases))
    cell_starts = graph.constant(offsets([len(own) for own in weights]))
    region_starts = graph.constant(offsets([len(region.index) for region in regions]))
    centres = cell_centres(graph, [region.index for region in regions], width)
    Z = scaled(X, model.scaling, width)
    region_of_row = (-cell_distances(Z, model.cells.index, 1)).argmax()

    def decide(turn: Value) -> list[Value]:
        row, region = Z.take(turn.with_axis(0), axis=0), region_of_row.take(turn, axis=0)
        first, last = region_starts.take(region, axis=0), region_starts.take(region + 1, axis=0)
        cell = first + (-centres.between(first, last).squared_distances(row)).argmax().reshape(1)
        start, stop = cell_starts.take(cell, axis=0), cell_starts.take(cell + 1, axis=0)
        values = support.between(start, stop).kernel_values(row)
        return [values @ all_weights.rows_between(start, stop) + all_biases.take(cell, axis=0)]

    (decisions,) = graph.stacked_loop(Z.row_count(), decide)
    return _by_vote(decisions.reshape(-1, len(pairs_of(classes))), classes, model.calibration)


def _cells(graph: Graph, region: SvmRegion, classes: int) -> list[tuple[Matrix, Array, Array]]:
    """Each cell's rows, their weights in all the model's pairs, and its biases. Each has a row, if of no weight."""
    result = []
    for number in range(len(region.index)):
        cell = region.cell(number)
        bias, is_own = cell.constant_decisions(classes)
        if cell.rule is not None:
            bias[is_own] = cell.rule.bias
        rows = cell.rule.support.X if cell.rule else region.rows.X[:1]
        weights = np.zeros((rows.shape[0], len(bias)))
        if cell.rule:
            weights[:, is_own] = graph.dense(cell.rule.signed_weights)
        result.append((rows, weights, bias[None]))
    return result


def cell_centres(graph: Graph, indices: list[CellIndex], width: int) -> Centres:
    parts = []
    for index in indices:
        if index.searches_by_branch(1):
            raise InputError(
                "a region of this model has too many cells for ONNX. Serve it with kernmill.load, "
                "or train it with a larger --cell-size."
            )
        own = to_csr(index.centres)
        parts.append(csr(own.data, index.columns[own.indices], own.indptr, width))
    return Centres.of(graph, Rbf(), stack(parts), width)


def _by_vote(decisions: Value, classes: int, calibration: Calibration | None) -> Answers:
    """It restates `svm.voting` and `svm.calibration`."""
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
