"""The fit of all the rows in a limited basis: the joint part of the kernel on centres, and the additive part on hats.

The centres' features are Nyström's, L⁻¹·k(centres, x), so that their penalty is ‖β‖². A sample on the driver gives the
start and the curvature, and L-BFGS finishes in passes over all the rows.
"""

from __future__ import annotations

import math
import time
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from scipy import sparse
from scipy.linalg.blas import strmm
from scipy.sparse.linalg import splu

from kernmill.core import lapack, progress
from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.core.threads import threaded_blas
from kernmill.data.matrix import Csr
from kernmill.gp.additive import Additive, Hats
from kernmill.gp.centres import CentreSum
from kernmill.gp.losses import Loss
from kernmill.gp.rows import Rows
from kernmill.kernels import operator
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.lbfgs import LossSums, minimise
from kernmill.learner.terms import Constant, Term

DENSE_HATS = 500  # whose curvature is held whole, beside the centres'
TOL, MOST_PASSES = 1e-3, 40
_LEAST_CURVATURE = 0.5  # of the mean
_ROWS_AT_ONCE, _SPARE_AT_ONCE = 16_384, 4096


@dataclass(frozen=True)
class GlobalFit:
    terms: dict[str, Term]
    left_out: Array  # the sample's sums, each as it would be without its own row
    smooth_pull: Array  # how much of each row's pull on its own sum went through features that its neighbours share


@dataclass(frozen=True)
class _Pass:
    """What tasks need for the loss and its gradient. The weights are of the kernel's values, and then of the hats."""

    kernel: LearnedKernel
    centres: Array
    hats: Hats
    constant: Array
    loss: Loss

    def sums(self, weights: Array, rows: Rows) -> LossSums:
        count, total = len(self.centres), LossSums(0.0, np.zeros_like(weights))
        coefficients = weights[:count].astype(np.float32)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            own = slice(start, start + _ROWS_AT_ONCE)
            Z, truth, row_weights = rows.X[own], rows.truth[own], rows.weights[own]
            hats = self.hats.features(Z)
            sums, residuals = self.constant + hats @ weights[count:], np.empty(truth.shape)
            for span, tile in operator.tiles(self.kernel, self.centres, Z):
                sums[span] += tile.T @ coefficients
                residuals[span] = row_weights[span, None] * self.loss.residuals(sums[span], truth[span])
                total.gradient[:count] -= tile @ residuals[span].astype(np.float32)
            total.gradient[count:] -= hats.T @ residuals
            total.loss += float(row_weights @ self.loss.values(sums, truth))
        return total


class _Curvature:
    """The Hessian: whole among the centres and the main hats, and for the other hats only within each coordinate."""

    def __init__(self, sample: _Sample, products: Array, hat_curvatures: Array) -> None:
        """Over all the rows, `products` are Σ curvature · φφᵀ of the dense features, and the last Σ curvature · hat."""
        self._sample, count, matrix = sample, sample.centre_count, products
        self._is_dense = np.append(np.ones(count, bool), sample.is_dense)
        matrix[np.arange(count), np.arange(count)] += 1
        matrix[count:, count:] += sample.penalty[sample.is_dense][:, sample.is_dense].toarray()
        self._factor = lapack.Factor(matrix)

        is_rest = ~sample.is_dense
        self._rest_diagonal = (sample.penalty.diagonal() + hat_curvatures)[is_rest]
        rest = sample.penalty[is_rest][:, is_rest] + sparse.diags_array(hat_curvatures[is_rest])
        self._rest = splu(sparse.csc_array(rest), permc_spec="NATURAL") if is_rest.any() else None

    def solve(self, gradient: Array) -> Array:
        step = np.empty_like(gradient)
        step[self._is_dense] = self._factor.solve(gradient[self._is_dense])
        if self._rest is not None:
            step[~self._is_dense] = self._rest.solve(gradient[~self._is_dense])
        return step

    def variances(self) -> tuple[Array, Array]:
        """φᵀ·H⁻¹·φ for each row of the sample: of the dense features, and of the others."""
        rest = self._sample.hats[:, ~self._sample.is_dense]
        return self._factor.squared_lengths(self._sample.dense), (rest * rest) @ (1 / self._rest_diagonal)


class _Sample:
    """Rows whose features are at hand."""

    def __init__(self, rows: Rows, work: _Pass, whitening: Array, additive_weights: Array) -> None:
        self.centre_count, self._work, self._whitening = (
            len(work.centres),
            work,
            whitening.astype(np.float32, order="F"),
        )
        self.penalty = work.hats.penalty(additive_weights)
        self.is_dense = _most_needed(work.hats, work.hats.features(rows.X), additive_weights)
        self._hold(rows)

    def _hold(self, rows: Rows) -> None:
        work, count = self._work, self.centre_count
        self.rows, self.hats = rows, work.hats.features(rows.X)
        self.dense = np.empty((len(rows), count + self.is_dense.sum()), np.float32)
        values = operator.values(work.kernel, rows.X, work.centres)
        self.dense[:, :count] = strmm(1, self._whitening, values.T, trans_a=True, overwrite_b=True).T
        self.dense[:, count:] = self.hats[:, self.is_dense].toarray()

    def of_other(self, rows: Rows) -> _Sample:
        """The same features."""
        other = copy(self)
        other._hold(rows)
        return other

    def products(self, curvatures: Array) -> Array:
        weighted = self.dense * np.sqrt(curvatures[:, None]).astype(np.float32)
        return weighted.T @ weighted

    def sums(self, parameters: Array) -> Array:
        count = self.centre_count
        joint = self.dense[:, :count] @ parameters[:count].astype(np.float32)
        return self._work.constant + joint + self.hats @ parameters[count:]

    def loss_sums(self, parameters: Array) -> LossSums:
        rows, loss, sums = self.rows, self._work.loss, self.sums(parameters)
        residuals = rows.weights[:, None] * loss.residuals(sums, rows.truth)
        gradient = np.vstack(
            [self.dense[:, : self.centre_count].T @ residuals.astype(np.float32), self.hats.T @ residuals]
        )
        return LossSums(float(rows.weights @ loss.values(sums, rows.truth)), -gradient)

    def curvatures(self, parameters: Array, least: float = 0.0) -> Array:
        return self.rows.weights * self._work.loss.curvatures(self.sums(parameters)).clip(min=least)

    def penalised(self, sums: LossSums, parameters: Array) -> LossSums:
        pull = np.vstack([parameters[: self.centre_count], self.penalty @ parameters[self.centre_count :]])
        return LossSums(sums.loss + float(np.vdot(parameters, pull)) / 2, sums.gradient + pull)


def _most_needed(hats: Hats, features: Csr, additive_weights: Array) -> Array:
    """A mask of the hats that the rows say most about, beside their prior. A number's hats go together."""
    counts = np.diff(hats.starts)
    masses = np.asarray(features.sum(axis=0), np.float64)
    masses[: len(hats.knots)] = np.repeat(features.shape[0] / counts[: hats.numbers], counts[: hats.numbers])
    needs = masses * np.repeat(additive_weights, counts)
    return needs > np.sort(needs)[-DENSE_HATS - 1] if len(needs) > DENSE_HATS else np.ones(len(needs), bool)


def fit_globally(
    data: Partitions[Rows] | None,
    sample_rows: Rows,
    spare_rows: Rows,
    centres: Rows,
    kernel: LearnedKernel,
    hats: Hats,
    constant: Array,
    loss: Loss,
    deadline: float = math.inf,
) -> GlobalFit:
    """`data` is None if the sample has all the rows. `spare_rows` are further ones, drawn alike."""
    work, count = _Pass(kernel.joint_part(), centres.X, hats, constant, loss), len(centres)
    with progress.step("Fitting all the rows"), threaded_blas():
        gram = operator.values(work.kernel, centres.X, centres.X).astype(np.float64)
        gram[np.diag_indices(count)] *= 1 + 1e-4  # the values have float32's rounding
        whitening = lapack.Factor(gram).inverse().T
        sample = _Sample(sample_rows, work, whitening, kernel.additive_weights)
        # A deadline may leave the start as it is. The leave-one-out formula would then flatter the rows that gave it.
        first = sample
        if deadline < math.inf and len(spare_rows):
            first = sample.of_other(spare_rows.take(np.arange(min(len(spare_rows), len(sample_rows)))))
        parameters, curvature = _fit_sample(first, np.zeros((count + hats.size, len(constant))), loss, data is None)

    def raw(own: Array) -> Array:
        return np.vstack([whitening @ own[:count], own[count:]])

    def of_all_rows(own: Array) -> LossSums:
        assert data is not None
        sums = data.map(partial(work.sums, raw(own))).total(LossSums.merge)
        sums.gradient[:count] = whitening.T @ sums.gradient[:count]
        return sample.penalised(sums, own)

    if data is not None:
        with progress.step("Fitting all the rows"):
            masses = data.map(lambda rows: hats.features(rows.X).T @ rows.weights).total(np.add)
            weight = (
                masses[: hats.starts[1]].sum()
                if hats.numbers
                else data.map(lambda rows: rows.weights.sum()).total(np.add)
            )
            curvature_at = partial(_curvature_of_all, sample, spare_rows, masses, weight)
            # A row that looks sure to the sample's fit may not stay so. Its own curvature would allow wild steps.
            least, started = _LEAST_CURVATURE * loss.curvatures(sample.sums(parameters)).mean(), time.monotonic()
            curvature = curvature_at(parameters, least)
            if loss.gives_logits:  # the curvature is taken again, where the fit ends
                deadline -= time.monotonic() - started
            parameters = minimise(of_all_rows, parameters, curvature.solve, TOL, MOST_PASSES, deadline).parameters
            if loss.gives_logits:
                curvature = curvature_at(parameters, 0)

    # Without its row, a sum moves against the residual by h / (1 − h), where h is the row's leverage.
    sums, curvatures = sample.sums(parameters), sample.curvatures(parameters)
    of_dense, of_rest = curvature.variances()
    variances = of_dense + of_rest
    influences = sample_rows.weights * variances / (1 - (curvatures * variances).clip(max=0.95))
    pulls = influences[:, None] * loss.residuals(sums, sample_rows.truth)
    weights = raw(parameters)
    terms: dict[str, Term] = {
        "constant": Constant(constant),
        "additive": Additive(hats, weights[count:]),
        "centres": CentreSum(work.kernel, centres.as_shard(weights[:count])),
    }
    return GlobalFit(terms, sums - pulls, pulls * (of_dense / variances.clip(min=1e-30))[:, None])


def _curvature_of_all(
    sample: _Sample, spare: Rows, masses: Array, weight: float, parameters: Array, least: float
) -> _Curvature:
    """From the sample and the spare rows, which stand for rows of this `weight` whose hats sum to `masses`.

    Hessian weights are floored at `least`.
    """
    factor = weight / (sample.rows.weights.sum() + spare.weights.sum())
    spans = (
        np.arange(first, min(first + _SPARE_AT_ONCE, len(spare))) for first in range(0, len(spare), _SPARE_AT_ONCE)
    )
    products, total = np.zeros((sample.dense.shape[1],) * 2, np.float32), 0.0
    with threaded_blas():
        for part in chain([sample], (sample.of_other(spare.take(span)) for span in spans)):
            curvatures = part.curvatures(parameters, least) * factor
            products += part.products(curvatures)
            total += curvatures.sum()
        return _Curvature(sample, products, masses * total / weight)


def _fit_sample(sample: _Sample, parameters: Array, loss: Loss, is_final: bool) -> tuple[Array, _Curvature]:
    """The optimum on the sample alone, and the curvature that led there."""

    def objective(own: Array) -> LossSums:
        return sample.penalised(sample.loss_sums(own), own)

    for _ in range(min(loss.newton_steps, 2 if is_final else 1)):
        curvatures = sample.curvatures(parameters)
        curvature = _Curvature(sample, sample.products(curvatures), sample.hats.T @ curvatures)
        parameters = minimise(
            objective, parameters, curvature.solve, TOL / 10 if is_final else TOL, MOST_PASSES
        ).parameters
    return parameters, curvature
