"""The exact fit of a few thousand rows: all of a small table, or one cell of a large one.

It minimises Σ weight · loss(offset + K·α) + αᵀKα / 2 by Newton's method (Rasmussen and Williams 2006, 3.4).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core import lapack, progress
from kernmill.core.arrays import Array, positions_in
from kernmill.core.jit import jit, vectorised
from kernmill.core.threads import stop_if_abandoned
from kernmill.kernels import operator
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.terms import CentreSum
from kernmill.stages.losses import Loss
from kernmill.stages.stage import Fit, Rows, TrainingRows

NEWTON_TOL = 0.02  # of the objective, gained by the last step
_FARTHEST_AIM = 4.0  # logits; a row that is sure and wrong has hardly any curvature, and would aim far beyond
_STEP_LENGTHS = np.array([0, 1 / 64, 1 / 16, 1 / 4, 0.5, 0.7, 1, 1.4, 2, 3])
_FULL_STEP = 0.7


@dataclass(frozen=True)
class ExactFit:
    coefficients: Array  # α
    left_out: Array  # for each measured row, K·α as it would be without that row


def exact_stage(kernel: LearnedKernel, rows: TrainingRows, earlier: Fit) -> Fit:
    """For a table whose rows are all measured."""
    measured = rows.measured
    with progress.step("Fitting all the rows"):
        fit = fit_exactly(kernel, measured, rows.loss, np.arange(len(measured)))
    term = CentreSum(kernel, measured.as_shard(fit.coefficients))
    return Fit({"centres": term}, fit.left_out, details={"model_rows": len(measured)})


def fit_exactly(kernel: LearnedKernel, rows: Rows, loss: Loss, measured: Array, idle_share: float = 0.0) -> ExactFit:
    """The surest rows keep an α of 0 for as long as they have only `idle_share` of all the residuals."""
    gram, offsets, truth, weights = _gram(kernel, rows.X), rows.sums, rows.truth, rows.weights
    (coefficients, sums), buffer = np.zeros((2, *truth.shape)), np.empty(len(rows) ** 2, np.float32)

    lengths = np.arange(2.0) if loss.is_quadratic else _STEP_LENGTHS
    farthest = np.inf if loss.is_quadratic else _FARTHEST_AIM
    active, roots, right = np.empty(len(rows), np.uint32), np.empty(len(rows), np.float32), np.empty(truth.shape)
    repeated_truth = np.tile(truth, (len(lengths), 1))

    def objectives(totals: Array, step: Array, change: Array) -> Array:
        """After each multiple of a step."""
        tried = (totals + lengths[:, None, None] * change).reshape(repeated_truth.shape)
        losses = loss.values(tried, repeated_truth).reshape(len(lengths), -1).dot(weights)
        _add_penalties(coefficients, sums, step, change, lengths, losses)
        return np.asarray(losses)

    for _ in range(loss.newton_steps):
        stop_if_abandoned()
        totals = offsets + sums
        residuals, curvatures = loss.residuals(totals, truth), loss.curvatures(totals, truth)
        least = _least_pull(residuals, weights, idle_share) if idle_share else 0.0

        # With W the curvatures and B = I + √W·K·√W, the step leads to α = √W·B⁻¹·(√W·sums + residuals / √W).
        count = _newton_system(residuals, curvatures, weights, sums, least, farthest, active, roots, right)
        matrix = buffer[: count**2].reshape(count, count)
        _fill_scaled(gram, active[:count], roots, matrix)
        factor, aim = lapack.Factor(matrix), np.zeros((gram.shape[1], truth.shape[1]), np.float32)
        aim[active[:count]] = roots[:count, None] * factor.solve(right[:count])
        step, change = aim[: len(rows)] - coefficients, gram.dot(aim) - sums

        # Where the labels are sure, Newton's steps fall short, and a longer one saves several factorisations.
        tried = objectives(totals, step, change)
        best = 1 + int(tried[1:].argmin())
        coefficients, sums = coefficients + lengths[best] * step, sums + lengths[best] * change
        if tried[0] - tried[best] < NEWTON_TOL * tried[best] and lengths[best] >= _FULL_STEP:
            break

    # Without row i, its sum would be less by αᵢ·(1 / B⁻¹ᵢᵢ − 1) / Wᵢ.
    left_out, places = sums[measured], positions_in(active[:count], measured.astype(np.uint32))
    has_pulled, places = places >= 0, places[places >= 0]
    influences = (1 / factor.inverse_diagonal(places) - 1) / roots[places] ** 2
    left_out[has_pulled] -= coefficients[active[places]] * influences[:, None]
    return ExactFit(coefficients, left_out)


def _gram(kernel: LearnedKernel, X: Array) -> Array:
    """It may have padding after its columns."""
    joint, additive = operator.values_by_part(kernel, X)
    return (np.add(joint, additive, out=joint) if len(additive) else joint)[: len(X)]


def _least_pull(residuals: Array, weights: Array, idle_share: float) -> float:
    """The rows whose weighted residuals are smaller have together under this share of the total."""
    ascending = np.sort(np.abs(residuals).sum(axis=1) * weights)
    totals = ascending.cumsum()
    return float(ascending[totals.searchsorted(idle_share * totals[-1])])


@jit
def _newton_system(
    residuals: Array,
    curvatures: Array,
    weights: Array,
    sums: Array,
    least_pull: float,
    farthest_aim: float,
    active: Array,
    roots: Array,
    right: Array,
) -> int:
    """Lists the rows that pull, with their √W and their right sides, and returns their count."""
    count = 0
    for row, weight in enumerate(weights):
        size = 0.0
        for residual in residuals[row]:
            size += abs(residual)
        if size * weight >= least_pull:
            active[count], roots[count] = row, np.sqrt(weight * max(curvatures[row, 0], size / farthest_aim))
            for output in range(sums.shape[1]):
                right[count, output] = roots[count] * sums[row, output] + weight * residuals[row, output] / roots[count]
            count += 1
    return count


@jit
def _add_penalties(coefficients: Array, sums: Array, step: Array, change: Array, lengths: Array, losses: Array) -> None:
    """αᵀKα / 2, after each multiple of a step."""
    for number, length in enumerate(lengths):
        for at in np.ndindex(sums.shape):
            losses[number] += (coefficients[at] + length * step[at]) * (sums[at] + length * change[at]) / 2


@vectorised
def _fill_scaled(gram: Array, active: Array, roots: Array, matrix: Array) -> None:
    for row in range(len(active)):
        values, root = gram[active[row]], roots[row]
        for column in range(len(active)):
            matrix[row, column] = values[active[column]] * root * roots[column]
        matrix[row, row] += 1
