"""The fit of all the rows in a limited basis: it minimises Σ w·loss(offset + φ·β + ψ·γ) + ‖β‖² / 2C + γᵀPγ / 2.

φ(x) = L⁻¹·k(centres, x) are Nyström's features, where L·Lᵀ is the centres' Gram matrix, so ‖β‖ is the kernel's norm.
ψ are the features of the effects: an intercept, or the hats of an additive kernel.

The true Hessian costs rows × features². So a sample on the driver gives the start and the curvature, and L-BFGS learns
the difference in passes over all the rows. A pass needs only the values k, since φ·β = k·α with α = L⁻ᵀβ.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import attrgetter
from typing import cast

import numpy as np
from scipy import sparse
from scipy.linalg import eigh
from scipy.sparse.linalg import splu

from kernmill.core import arrays, lapack, progress
from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map, spans
from kernmill.data.matrix import Matrix, is_sparse, to_dense
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.lbfgs import LossSums, Solution, minimise
from kernmill.learner.terms import Term
from kernmill.stages.additive import INTERCEPT, Effects, Hats
from kernmill.stages.bases import Basis, Nystroem
from kernmill.stages.losses import Loss
from kernmill.stages.stage import Fit, Rows, TrainingRows

_DENSE_COLUMNS = 2000  # with more sparse columns, only the Hessian's diagonal is kept
_HESSIAN_ROWS = 8192  # whose features are held at once, beside the sample's
_LEFT_OUT_TOL = 2e-3  # of the loss
_PASS_TASKS, _PASS_VALUES = 32, 1 << 15  # at least, where the rows suffice; and the most rows × outputs of one


@dataclass(frozen=True)
class Objective:
    """Its parameters are β over γ, with a column for each output."""

    basis: Basis
    loss: Loss
    effects: Effects = INTERCEPT
    C: float = 1.0

    def penalised(self, sums: LossSums, parameters: Array) -> LossSums:
        count = self.basis.size
        slopes = np.vstack([parameters[:count] / self.C, self.effects.penalty @ parameters[count:]])
        return sums.merge(LossSums(float(np.vdot(parameters, slopes)) / 2, slopes))

    def of_all_rows(self, data: Partitions[Rows], step: int, parameters: Array) -> LossSums:
        """One pass, in tasks of `step` rows."""
        basis, loss, count = self.basis, self.loss, self.basis.size
        tiles, effect_features = basis.tiles, self.effects.features
        coefficients, effects = basis.to_raw(parameters[:count]).astype(basis.precision), parameters[count:]

        def of_span(rows: Rows, span: slice) -> LossSums:
            X, truth, weights = rows.block.X[span], rows.truth[span], rows.weights[span]
            features = effect_features(X)
            sums = rows.sums[span] + features @ effects
            return _loss_sums(loss, tiles(X), coefficients, features, sums, truth, weights)

        def of_rows(rows: Rows) -> LossSums:
            return reduce(LossSums.merge, parallel_map(partial(of_span, rows), spans(len(rows), step)))

        total = data.filter(len).map(of_rows).total(LossSums.merge)
        total.gradient[:count] = basis.from_raw(total.gradient[:count])
        return self.penalised(total, parameters)


def _loss_sums(
    loss: Loss,
    tiles: Iterable[tuple[slice, Matrix]],
    coefficients: Array,
    effect_features: Matrix,
    sums: Array,
    truth: Array,
    weights: Array,
) -> LossSums:
    """Σ w·loss and its gradient. `sums` come with the offsets and the effects; the tiles add theirs in place."""
    residuals, gradient = np.empty(sums.shape), np.zeros(coefficients.shape)
    for span, tile in tiles:  # for a small result, `@` would hold Python's lock
        sums[span] += tile.T.dot(coefficients)
        residuals[span] = weights[span, None] * loss.residuals(sums[span], truth[span])
        gradient += tile.dot(residuals[span].astype(coefficients.dtype, copy=False))
    return LossSums(float(weights @ loss.values(sums, truth)), -np.vstack([gradient, effect_features.T @ residuals]))


@dataclass(frozen=True)
class _Piece:
    """One task's rows of a sample."""

    features: Matrix  # φ
    effect_features: Matrix  # ψ
    offsets: Array
    truth: Array
    weights: Array

    @staticmethod
    def of(objective: Objective, rows: Rows, span: slice) -> _Piece:
        X = rows.block.X[span]
        features = objective.basis.features(X), objective.effects.features(X)
        return _Piece(*features, rows.sums[span], rows.truth[span], rows.weights[span])

    def _parts(self, parameters: Array) -> tuple[Array, Array]:
        """β, and offset + ψ·γ."""
        count = self.features.shape[1]
        return parameters[:count].astype(self.features.dtype), self.offsets + self.effect_features @ parameters[count:]

    def sums(self, parameters: Array) -> Array:
        coefficients, rest = self._parts(parameters)
        return rest + self.features.dot(coefficients)

    def loss_sums(self, loss: Loss, parameters: Array) -> LossSums:
        (coefficients, sums), tile = self._parts(parameters), (slice(None), self.features.T)
        return _loss_sums(loss, [tile], coefficients, self.effect_features, sums, self.truth, self.weights)

    def curvatures(self, loss: Loss, parameters: Array) -> Array:
        return self.weights[:, None] * loss.curvatures(self.sums(parameters), self.truth)


@dataclass(frozen=True)
class Sample:
    """Rows whose features are held in memory."""

    objective: Objective
    pieces: list[_Piece]
    truth: Array
    weights: Array

    @staticmethod
    def of(objective: Objective, rows: Rows) -> Sample:
        pieces = parallel_map(partial(_Piece.of, objective, rows), spans(len(rows), objective.basis.piece_rows))
        return Sample(objective, list(pieces), rows.truth, rows.weights)

    def with_cost(self, C: float) -> Sample:
        return replace(self, objective=replace(self.objective, C=C))

    def constant_parameters(self) -> Array:
        """Zeros, but for an intercept."""
        objective = self.objective
        parameters = np.zeros((objective.basis.size + len(objective.effects.is_dense), self.truth.shape[1]))
        if objective.effects is INTERCEPT:
            parameters[-1] = objective.loss.constant(self.weights @ self.truth / self.weights.sum(), len(self.weights))
        return parameters

    def sums(self, parameters: Array) -> Array:
        return np.concatenate(list(parallel_map(lambda piece: piece.sums(parameters), self.pieces)))

    def penalised_loss(self, parameters: Array) -> LossSums:
        parts = parallel_map(lambda piece: piece.loss_sums(self.objective.loss, parameters), self.pieces)
        return self.objective.penalised(reduce(LossSums.merge, parts), parameters)


class _Hessian:
    """For output k it is taken as s_k·Σ c·ffᵀ + the penalty, with f = (φ, ψ), c a row's curvature and s_k k's share.

    It is whole among φ and the dense effects, and for the other effects only within each coordinate. With an intercept,
    φ is centred on its mean μ, which separates the two. Of very many sparse columns, it keeps the diagonal.
    """

    def __init__(
        self, sample: Sample, parameters: Array, spare: Rows | None = None, totals: tuple[float, Array] | None = None
    ) -> None:
        """The sample and the `spare` rows stand for rows with the `totals`, Σ w and Σ w·ψ."""
        objective, effects, first = sample.objective, sample.objective.effects, sample.pieces[0].features
        self._count, self._has_intercept = objective.basis.size, effects is INTERCEPT
        count, is_wide = self._count, is_sparse(first) and self._count > _DENSE_COLUMNS
        self._is_dense = np.append(np.full(count, not is_wide), effects.is_dense)

        def with_curvatures(piece: _Piece) -> tuple[_Piece, Array]:
            return piece, piece.curvatures(objective.loss, parameters)

        held = list(parallel_map(with_curvatures, sample.pieces))
        of_outputs = np.sum([curvatures.sum(axis=0) for _, curvatures in held], axis=0)
        shares = of_outputs / of_outputs.sum()

        def mean_of(values: Callable[[_Piece], Matrix]) -> Array:
            parts = (values(piece).T @ curvatures.sum(axis=1).astype(first.dtype) for piece, curvatures in held)
            return np.asarray(sum(parts) / of_outputs.sum())

        self._mean = mean_of(attrgetter("features")) if self._has_intercept else np.zeros(count)
        matrix, weight, total = np.zeros((self._is_dense.sum(),) * 2, objective.basis.precision), 0.0, 0.0
        step = min(objective.basis.piece_rows, _HESSIAN_ROWS)
        sources: list[tuple[_Piece, Array] | slice] = [*held, *spans(len(spare or ()), step)]
        buffer = np.empty((0 if is_wide else max(_HESSIAN_ROWS, len(held[0][1])), len(matrix)), first.dtype)

        def fill(numbered: tuple[int, tuple[_Piece, Array] | slice]) -> tuple[float, float]:
            start, source = numbered
            if isinstance(source, slice):
                assert spare is not None
                source = with_curvatures(_Piece.of(objective, spare, source))
            piece, curvatures = source[0], source[1].sum(axis=1)
            if not is_wide:
                self._dense_features(piece, np.sqrt(curvatures), buffer[start : start + len(curvatures)])
            return piece.weights.sum(), curvatures.sum()

        for span in spans(len(sources), _HESSIAN_ROWS // step):
            starts = arrays.offsets(
                [part.stop - part.start if isinstance(part, slice) else len(part[1]) for part in sources[span]]
            )
            weights, curvatures = np.sum(
                list(parallel_map(fill, list(zip(starts, sources[span], strict=False)))), axis=0
            )
            weight, total = weight + weights, total + curvatures
            lapack.add_gram(matrix, buffer[: starts[-1]])
        factor = totals[0] / weight if totals else 1.0
        matrix *= factor
        # As the hats of a coordinate sum to 1, Σ c·ψ is the row sum of its block.
        of_effects = totals[1] * total / weight if totals else total * mean_of(attrgetter("effect_features"))

        self._blocks: list[tuple[Array | slice, Callable[[Array], Array]]] = []
        if is_wide:
            variances = mean_of(lambda piece: piece.features * piece.features) - self._mean**2
            diagonal = np.outer(variances.clip(min=0) * total * factor, shares) + 1 / objective.C
            self._blocks.append((slice(count), lambda gradient: gradient / diagonal))
        elif len(shares) > 1:  # one eigendecomposition serves all the outputs
            spectrum, vectors = eigh(matrix, driver="evd", check_finite=False)
            eigenvalues = np.outer(spectrum.clip(min=0), shares) + 1 / objective.C
            self._blocks.append((self._is_dense, lambda gradient: vectors @ (vectors.T @ gradient / eigenvalues)))
        else:
            if matrix.dtype != first.dtype:  # the factor would resolve the features' rounding
                matrix[np.diag_indices(len(matrix))] *= 1 + 1e-6
            matrix[np.diag_indices(count)] += 1 / objective.C
            matrix[count:, count:] += to_dense(effects.penalty[effects.is_dense][:, effects.is_dense])
            self._factor = lapack.Factor(matrix)
            self._blocks.append((self._is_dense, self._factor.solve))

        is_rest = ~effects.is_dense
        self._rest_diagonal = (effects.penalty.diagonal() + of_effects)[is_rest]
        if self._has_intercept:
            self._blocks.append((slice(count, None), lambda gradient: gradient / (of_effects * shares)))
        elif is_rest.any():
            rest = sparse.csc_array(effects.penalty[is_rest][:, is_rest] + sparse.diags_array(of_effects[is_rest]))
            self._blocks.append((count + np.flatnonzero(is_rest), splu(rest, permc_spec="NATURAL").solve))

    def _dense_features(self, piece: _Piece, factors: Array, out: Array) -> Array:
        """Each row's, times its factor."""
        count, factors = self._count, factors[:, None].astype(out.dtype)
        features = to_dense(piece.features)
        np.multiply(
            features - self._mean.astype(out.dtype) if self._has_intercept else features, factors, out[:, :count]
        )
        np.multiply(to_dense(piece.effect_features[:, self._is_dense[count:]]), factors, out[:, count:])
        return out

    def solve(self, gradient: Array) -> Array:
        """H⁻¹·gradient."""
        centred, step = gradient.copy(), np.empty_like(gradient)
        if self._has_intercept:
            centred[:-1] -= np.outer(self._mean, gradient[-1])
        for index, solve in self._blocks:
            step[index] = solve(centred[index])
        if self._has_intercept:
            step[-1] -= self._mean @ step[:-1]
        return step

    def variances(self, piece: _Piece) -> tuple[Array, Array]:
        """fᵀ·H⁻¹·f for each row: of the dense features, and of the others."""
        shape, inverses = (len(piece.truth), self._is_dense.sum()), np.zeros(len(self._is_dense) - self._count)
        dense = self._dense_features(piece, np.ones(shape[0]), np.empty(shape, piece.features.dtype))
        inverses[~self._is_dense[self._count :]] = 1 / self._rest_diagonal
        return self._factor.squared_lengths(dense), (piece.effect_features * piece.effect_features) @ inverses


@dataclass(frozen=True)
class Limits:
    """A tolerance is the share of the objective that a Newton step may still gain."""

    sample_tol: float
    sample_rounds: int  # each takes the Hessian anew
    steps_per_round: int
    tol: float = 0.0
    passes: int = 0
    deadline: float = math.inf


@dataclass(frozen=True)
class NystroemFit:
    basis_term: Term
    effects_term: Term
    solution: Solution
    left_out: Array  # if asked for: these terms' sums for the sample, each as it would be without its own row
    smooth_pull: Array  # how much of each row's pull on its own sum went through features that its neighbours share


def fit_sample(sample: Sample, limits: Limits, start: Array | None = None) -> tuple[Solution, _Hessian]:
    """The optimum on the sample alone, and the Hessian that led there."""
    parameters = sample.constant_parameters() if start is None else start
    for _ in range(limits.sample_rounds):
        hessian = _Hessian(sample, parameters)
        solution = minimise(sample.penalised_loss, parameters, hessian.solve, limits.sample_tol, limits.steps_per_round)
        parameters = solution.parameters
        if solution.converged:
            break
    return solution, hessian


def fit_nystroem(
    sample: Sample,
    data: Partitions[Rows] | None,
    limits: Limits,
    *,
    row_count: int = 0,
    spare: Rows | None = None,
    totals: tuple[float, Array] | None = None,
    start: Array | None = None,
    with_left_out: bool = False,
    measured_spare: int = 0,
) -> NystroemFit:
    """`data` is None if the sample has all the rows. `spare` rows are further ones, drawn alike, for the Hessian.

    The data's `totals`, Σ w and Σ w·ψ, save a pass. Left-out sums need a loss whose outputs share their curvature.
    They are those of the sample, and then of the first `measured_spare` of the spare rows.
    """
    objective, count = sample.objective, sample.objective.basis.size
    may_retake = with_left_out and not objective.loss.is_quadratic  # leverages need the Hessian where the fit ends

    if data is None:
        solution, hessian = fit_sample(sample, limits, start)
        if may_retake:
            solution, hessian = fit_sample(sample, limits, solution.parameters)
    else:
        if start is None:
            first = sample
            # A deadline may leave the start as it is, and leave-one-out would then flatter the rows that gave it.
            if spare and limits.deadline < math.inf:
                first = Sample.of(objective, spare.take(np.arange(len(spare))[-len(sample.truth) :]))
            start = fit_sample(first, limits)[0].parameters
        step = min(
            max(row_count // _PASS_TASKS, objective.basis.piece_rows), max(_PASS_VALUES // sample.truth.shape[1], 2048)
        )
        totals = totals or _totals(data, objective.effects.features, step)
        started = time.monotonic()
        hessian = _Hessian(sample, start, spare, totals)
        deadline = limits.deadline - (time.monotonic() - started if may_retake else 0)
        of_all_rows = partial(objective.of_all_rows, data, step)
        solution = minimise(of_all_rows, start, hessian.solve, limits.tol, limits.passes, deadline)

    parameters = solution.parameters

    def left_out_under(hessian: _Hessian) -> tuple[Array, ...]:
        def of_piece(source: _Piece | slice) -> tuple[Array, Array]:
            piece = source if isinstance(source, _Piece) else _Piece.of(objective, cast(Rows, spare), source)
            return _left_out(objective.loss, parameters, hessian, piece)

        sources: list[_Piece | slice] = [*sample.pieces, *spans(measured_spare, objective.basis.piece_rows)]
        return tuple(map(np.concatenate, zip(*parallel_map(of_piece, sources), strict=True)))

    left_out, pull = left_out_under(hessian) if with_left_out else np.empty((2, 0))
    if data is not None and may_retake and _is_outdated(sample, cast(Array, start), parameters, left_out):
        left_out, pull = left_out_under(_Hessian(sample, parameters, spare, totals))
    terms = objective.basis.term(parameters[:count]), objective.effects.term(parameters[count:])
    return NystroemFit(*terms, solution, left_out, pull)


def nystroem_stage(
    kernel: LearnedKernel,
    centres: Rows,
    hats: Hats,
    rows: TrainingRows,
    earlier: Fit,
    *,
    held_rows: int = _HESSIAN_ROWS,
    deadline: float = math.inf,
    tol: float = 1e-3,
    steps: int = 40,
) -> Fit:
    """The kernel's joint part is on the centres, and its additive part on the hats.

    The driver keeps the features of `held_rows` measured rows. It computes those of the others as it needs them.
    """
    count = min(held_rows, len(rows.measured))
    held, spare = (rows.sample.take(own) for own in np.split(np.arange(len(rows.sample)), [count]))
    data = None if rows.is_all_sampled and not spare else rows.data
    limits = Limits(tol if data else tol / 10, 1, steps, tol, steps, deadline)
    with progress.step("Fitting all the rows"):
        basis = Nystroem(kernel.joint_part(), centres)
        effects = hats.effects(kernel.additive_weights, held.X)
        sample, further = Sample.of(Objective(basis, rows.loss, effects), held), len(rows.measured) - count
        fit = fit_nystroem(
            sample, data, limits, row_count=rows.count, spare=spare, with_left_out=True, measured_spare=further
        )
    terms = {"additive": fit.effects_term, "centres": fit.basis_term}
    return Fit(terms, fit.left_out, fit.smooth_pull, {"model_rows": len(centres)})


def _totals(data: Partitions[Rows], features: Callable[[Matrix], Matrix], step: int) -> tuple[float, Array]:
    def of_rows(rows: Rows) -> Array:
        parts = parallel_map(lambda span: features(rows.block.X[span]).T @ rows.weights[span], spans(len(rows), step))
        return np.append(rows.weights.sum(), sum(parts))

    sums = data.filter(len).map(of_rows).total(np.add)
    return sums[0], sums[1:]


def _is_outdated(sample: Sample, start: Array, end: Array, left_out: Array) -> bool:
    """Whether the Hessian of the start would misstate the left-out loss at the end.

    Rises and falls of curvature mostly cancel. That error is about (the share that moved)² · (what leaving out adds).
    """
    loss, truth, weights, sums = sample.objective.loss, sample.truth, sample.weights, sample.sums(end)
    offsets = np.concatenate([piece.offsets for piece in sample.pieces])
    before, after = (weights * loss.curvatures(own, truth)[:, 0] for own in (sample.sums(start), sums))
    fitted, unfitted = (weights @ loss.values(own, truth) for own in (sums, offsets + left_out[: len(sums)]))
    return bool((np.abs(after - before).sum() / after.sum()) ** 2 * (unfitted - fitted) > _LEFT_OUT_TOL * fitted)


def _left_out(loss: Loss, parameters: Array, hessian: _Hessian, piece: _Piece) -> tuple[Array, Array]:
    """Without its row, a sum moves against the residual by h / (1 − h), where h is the row's leverage."""
    sums, (of_dense, of_rest) = piece.sums(parameters), hessian.variances(piece)
    variances = of_dense + of_rest
    leverages = (piece.weights * loss.curvatures(sums, piece.truth)[:, 0] * variances).clip(max=0.95)
    pulls = (piece.weights * variances / (1 - leverages))[:, None] * loss.residuals(sums, piece.truth)
    return sums - piece.offsets - pulls, pulls * (of_dense / variances.clip(min=1e-30))[:, None]
