"""The answers of `gp`. It restates its coordinates, its kernel, its terms and its link."""

from __future__ import annotations

import numpy as np

from kernmill.core.arrays import Array, offsets
from kernmill.data.matrix import to_dense
from kernmill.data.onnx_graph import Value
from kernmill.export.onnx.answers import Answers, answers_of, logits_of, of_logits
from kernmill.export.onnx.classifiers import cell_centres, summed_terms, term_values
from kernmill.export.onnx.geometry import cell_distances
from kernmill.gp.cells import CellSpace, CellSums
from kernmill.gp.coordinates import Coordinates
from kernmill.gp.model import GpModel
from kernmill.gp.projection import Projection
from kernmill.kernels.learned import LearnedKernel
from kernmill.search.blend import LEAST_CHANCE, BlendModel
from kernmill.stages.additive import Additive
from kernmill.stages.centres import CentreSum


@answers_of.register
def of_gp(model: GpModel, X: Value, width: int) -> Answers:
    target, link = model.target, model.calibration
    sums = summed_terms(model, coordinates_of(X, model.coordinates), model.coordinates.count)
    logits = sums * float(link.slopes[0]) + (link.biases + target.weight_logits(model.class_weights))
    for softness, slope in zip(link.softnesses, link.slopes[1:].tolist(), strict=True):
        yes, no = (own + (own * own + softness**2).then("Sqrt") for own in (sums, 1.0 - sums))
        logits = logits + slope * logits_of(target, yes / (yes + no))
    return of_logits(target, logits, model.class_weights, 1.0)


def ramps_of(values: Value, knot_starts: Array, knots: Array) -> Value:
    """For each two neighbouring knots of each column, how far from the first to the second the value lies."""
    lower = np.delete(np.arange(len(knots)), knot_starts[1:] - 1)
    columns = np.searchsorted(knot_starts, lower, side="right") - 1
    return ((values.take(columns) - knots[lower]) / (knots[lower + 1] - knots[lower])).clip(0.0, 1.0)


def _squashed(units: Value) -> Value:
    return units / (1.0 + units * units / 9.0).then("Sqrt")


def _projected(X: Value, own: Projection) -> Value:
    given = X.take(own.numbers)
    standardised = _squashed((given.then("IsNaN").choose(own.centres, given) - own.centres) / own.units)
    summary = standardised @ own.matrix + own.shifts
    return X.graph.side_by_side([X.take(own.kept), summary]) if len(own.kept) else summary


def coordinates_of(X: Value, own: Coordinates) -> Value:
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


def _points(Z: Value, space: CellSpace) -> Value:
    count = space.numbers
    parts = [Z.take(np.arange(count)) * space.factors[:count]] if count else []
    for place, corners in enumerate(space.corners.tolist(), count):
        corner = Z.take([place]).astype(np.int64).then("Mod", corners)
        parts.append(corner.equals(np.arange(corners)).astype(float) * float(space.factors[place]))
    return Z.graph.side_by_side(parts)


@term_values.register
def _of_cells(term: CellSums, Z: Value, width: int) -> Value:
    """A loop over the rows, each of which meets only its own region's centres and its own cell's rows."""
    graph = Z.graph
    graph.check_room(term.nbytes // 4)
    regions = sorted(term.regions.stream(), key=lambda region: region.number)
    first_rows = offsets([len(region.rows.keys) for region in regions])
    rows = graph.constant(np.concatenate([to_dense(region.rows.X) for region in regions]))
    members = graph.constant(
        np.concatenate([own.members + first for own, first in zip(regions, first_rows, strict=False)])
    )
    coefficients = graph.constant(np.concatenate([region.coefficients for region in regions]))
    cell_starts = graph.constant(offsets(np.concatenate([np.diff(region.starts) for region in regions])))
    region_starts = graph.constant(offsets([len(region.index) for region in regions]))
    centres = cell_centres(
        graph, [region.index for region in regions], term.space.numbers + int(term.space.corners.sum())
    )
    points = _points(Z, term.space)
    region_of_row = (-cell_distances(points, term.index, 1)).argmax()

    def of_row(turn: Value) -> list[Value]:
        point, region = points.take(turn.with_axis(0), axis=0), region_of_row.take(turn, axis=0)
        first, last = region_starts.take(region, axis=0), region_starts.take(region + 1, axis=0)
        cell = first + (-centres.between(first, last).squared_distances(point)).argmax().reshape(1)
        start, stop = cell_starts.take(cell, axis=0), cell_starts.take(cell + 1, axis=0)
        values = _kernel_values(term.kernel, Z.take(turn, axis=0), rows.take(members.rows_between(start, stop), axis=0))
        return [values @ coefficients.rows_between(start, stop)]

    return graph.stacked_loop(Z.row_count(), of_row)[0].reshape(-1, term.outputs)


@answers_of.register
def of_blend(model: BlendModel, X: Value, width: int) -> Answers:
    target, weights, logits = model.target, model.gp.class_weights, []
    own = X.take(np.arange(model.start, width))
    for member in (of_gp(model.gp, X, width), answers_of(model.logistic, own, width - model.start)):
        assert member.probabilities is not None
        chances = member.probabilities.take(np.arange(len(model.vocabulary))[-target.outputs :])
        logits.append(logits_of(target, chances.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)))
    return of_logits(target, (logits[0] + logits[1]) / 2.0 + target.weight_logits(weights), weights, 1.0)
