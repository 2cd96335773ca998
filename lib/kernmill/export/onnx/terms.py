"""Each term of a model as a graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import singledispatch
from operator import attrgetter
from typing import Any

import numpy as np

from kernmill.cells.fit import SvmCells, SvmRegion
from kernmill.core.arrays import Array, offsets
from kernmill.core.errors import InputError
from kernmill.data.matrix import Matrix, csr, stack, to_csr, to_dense
from kernmill.data.onnx_graph import Graph, Value
from kernmill.export.onnx.geometry import Centres, cell_distances
from kernmill.gp.cells import CellSpace, CellSums
from kernmill.kernels.base import Kernel
from kernmill.kernels.learned import LearnedKernel
from kernmill.kernels.radial import Rbf
from kernmill.learner.terms import CentreSum, Constant, KernelSum, Term
from kernmill.stages.additive import Additive
from kernmill.stages.cells.scoring import Cells, R
from kernmill.stages.ids.effects import IdEffects
from kernmill.stages.monotone import Monotone
from kernmill.svm.voting import PairDecisions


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


@term_values.register
def _of_pairs(term: PairDecisions, Z: Value, width: int) -> Value:
    rule = term.rule
    return _kernel_sums(Z, width, rule.kernel, rule.support.X, rule.signed_weights) + rule.bias


def _kernel_sums(Z: Value, width: int, kernel: Kernel, centres: Matrix, weights: Matrix) -> Value:
    if kernel.is_linear:  # Σ_j w_j ⟨z, x_j⟩ = ⟨z, Σ_j w_j x_j⟩
        Z.graph.check_room(width * weights.shape[1])
        vectors = Z.graph.dense(centres.astype(np.float64).T @ weights)
        return Z @ np.pad(vectors, ((0, width - len(vectors)), (0, 0)))
    return Centres.of(Z.graph, kernel, centres, width).kernel_values(Z) @ Z.graph.dense(weights)


def ramps_of(values: Value, knot_starts: Array, knots: Array) -> Value:
    """For each two neighbouring knots of each column, how far from the first to the second the value lies."""
    lower = np.delete(np.arange(len(knots)), knot_starts[1:] - 1)
    columns = np.searchsorted(knot_starts, lower, side="right") - 1
    return ((values.take(columns) - knots[lower]) / (knots[lower + 1] - knots[lower])).clip(0.0, 1.0)


def _kernel_values(kernel: LearnedKernel, row: Value, centres: Value) -> Value:
    """Of one row, 1 × centres."""
    distances = (centres - row).then("Abs").at_most(1.0)
    exponents = distances @ kernel.linear_weights + (distances * distances) @ kernel.squared_weights
    return (kernel.scale * (-exponents).then("Exp") + (1.0 - distances) @ kernel.additive_weights).reshape(1, -1)


@term_values.register
def _of_centres(term: CentreSum, Z: Value, width: int) -> Value:
    graph = Z.graph
    centres, coefficients = graph.constant(to_dense(term.shard.X)), graph.constant(term.coefficients)

    def of_row(turn: Value) -> list[Value]:
        return [_kernel_values(term.kernel, Z.take(turn, axis=0), centres) @ coefficients]

    return graph.stacked_loop(Z.row_count(), of_row)[0].reshape(-1, term.coefficients.shape[1])


@term_values.register
def _of_additive(term: Additive, Z: Value, width: int) -> Value:
    hats, effects, parts = term.hats, term.effects, []
    if numbers := hats.numbers:
        starts = hats.starts[: numbers + 1]
        rises = np.delete(np.diff(effects[: starts[-1]], axis=0), starts[1:-1] - 1, axis=0)
        parts.append(ramps_of(Z, starts, hats.knots) @ rises + effects[starts[:-1]].sum(axis=0))
    if numbers < width:
        codes, counts = Z.take(np.arange(numbers, width)).astype(np.int64), np.diff(hats.starts)[numbers:]
        table = Z.graph.constant(np.pad(effects, ((0, 1), (0, 0))))  # the last row is for a code with no effect
        places = (codes < counts).choose(codes + hats.starts[numbers:-1], hats.size)
        parts.append(table.take(places, axis=0).sum(keepdims=False))
    return Z.graph.apply("Sum", *parts)


@term_values.register
def _of_monotone(term: Monotone, Z: Value, width: int) -> Value:
    rises = np.delete(np.diff(term.heights), term.starts[1:-1] - 1)
    ramps = ramps_of(Z.take(term.places), term.starts, term.knots)
    return (ramps * rises).sum() + float(term.heights[term.starts[:-1]].sum())


@term_values.register
def _of_id_effects(term: IdEffects, Z: Value, width: int) -> Value:
    graph, regressors, (count, _, outputs) = Z.graph, term.regressors, term.effects.shape
    graph.check_room(term.effects.size)
    codes = Z.take([term.place]).astype(np.int64).reshape(-1)
    codes = (codes < count).choose(codes, 0)
    total = graph.constant(term.effects[:, 0]).take(codes, axis=0)
    for number in range(1, regressors.count):
        own = regressors.only(np.array([number - 1]))
        ramps = ramps_of(Z.take(own.places), own.starts, own.knots)
        values = ramps @ np.diff(own.heights)[:, None] + float(own.heights[0])
        total = total + values * graph.constant(term.effects[:, number]).take(codes, axis=0)
    return total.reshape(-1, outputs)


def _in_own_cell(cells: Cells[Any], points: Value, width: int, values: Callable[..., Value]) -> Value:
    """A loop over the rows, each of which meets only its own region's centres and its own cell's rows.

    `values` takes the row's position, and its cell's among all the cells.
    """
    graph, indices = points.graph, [region.index for region in _regions_of(cells)]
    if any(index.searches_by_branch(1) for index in indices):
        raise InputError(
            "a region of this model has too many cells for ONNX. Serve it with kernmill.load, "
            "or train it with a larger --cell-size."
        )
    parts = [(to_csr(index.centres), index.columns) for index in indices]
    spread = stack([csr(part.data, columns[part.indices], part.indptr, width) for part, columns in parts])
    centres, region_starts = Centres.of(graph, Rbf(), spread, width), graph.constant(offsets(list(map(len, indices))))
    region_of_row = (-cell_distances(points, cells.index, 1)).argmax()

    def of_row(turn: Value) -> list[Value]:
        point, region = points.take(turn.with_axis(0), axis=0), region_of_row.take(turn, axis=0)
        first, last = region_starts.take(region, axis=0), region_starts.take(region + 1, axis=0)
        return [values(turn, first + (-centres.between(first, last).squared_distances(point)).argmax().reshape(1))]

    return graph.stacked_loop(points.row_count(), of_row)[0].reshape(-1, cells.outputs)


def _regions_of(cells: Cells[R]) -> list[R]:
    return sorted(cells.regions.stream(), key=attrgetter("number"))


@term_values.register
def _of_svm_cells(term: SvmCells, Z: Value, width: int) -> Value:
    graph = Z.graph
    graph.check_room(term.nbytes // 8)
    term = term.gathered()
    rows, weights, biases = zip(*(cell for region in _regions_of(term) for cell in _cells(graph, region)), strict=True)
    support, starts = (
        Centres.of(graph, term.kernel, stack(rows), width),
        graph.constant(offsets(list(map(len, weights)))),
    )
    all_weights, all_biases = graph.constant(np.concatenate(weights)), graph.constant(np.concatenate(biases))

    def decisions(turn: Value, cell: Value) -> Value:
        start, stop = starts.take(cell, axis=0), starts.take(cell + 1, axis=0)
        values = support.between(start, stop).kernel_values(Z.take(turn.with_axis(0), axis=0))
        return values @ all_weights.rows_between(start, stop) + all_biases.take(cell, axis=0)

    return _in_own_cell(term, Z, width, decisions)


def _cells(graph: Graph, region: SvmRegion) -> list[tuple[Matrix, Array, Array]]:
    """Each cell's rows, their weights in all the model's pairs, and its biases. Each has a row, if of no weight."""
    result = []
    for number in range(len(region.index)):
        cell = region.cell(number)
        bias, is_own = cell.constant_decisions(region.rows.class_count)
        if cell.rule is not None:
            bias[is_own] = cell.rule.bias
        rows = cell.rule.support.X if cell.rule else region.rows.X[:1]
        weights = np.zeros((rows.shape[0], len(bias)))
        if cell.rule:
            weights[:, is_own] = graph.dense(cell.rule.signed_weights)
        result.append((rows, weights, bias[None]))
    return result


def _points(Z: Value, space: CellSpace) -> Value:
    count = space.numbers
    parts = [Z.take(np.arange(count)) * space.factors[:count]] if count else []
    for place, corners in enumerate(space.corners.tolist(), count):
        corner = Z.take([place]).astype(np.int64).then("Mod", corners)
        parts.append(corner.equals(np.arange(corners)).astype(float) * float(space.factors[place]))
    return Z.graph.side_by_side(parts)


@term_values.register
def _of_gp_cells(term: CellSums, Z: Value, width: int) -> Value:
    graph = Z.graph
    graph.check_room(term.nbytes // 4)
    regions = _regions_of(term := term.gathered())
    first_rows = offsets([len(region.rows.keys) for region in regions])[:-1]
    rows = graph.constant(np.concatenate([to_dense(region.rows.X) for region in regions]))
    members = graph.constant(
        np.concatenate([region.members + first for region, first in zip(regions, first_rows, strict=True)])
    )
    coefficients = graph.constant(np.concatenate([region.coefficients for region in regions]))
    starts = graph.constant(offsets(np.concatenate([np.diff(region.starts) for region in regions])))

    def sums(turn: Value, cell: Value) -> Value:
        start, stop = starts.take(cell, axis=0), starts.take(cell + 1, axis=0)
        values = _kernel_values(term.kernel, Z.take(turn, axis=0), rows.take(members.rows_between(start, stop), axis=0))
        return values @ coefficients.rows_between(start, stop)

    space = term.space
    return _in_own_cell(term, _points(Z, space), space.numbers + int(space.corners.sum()), sums)
