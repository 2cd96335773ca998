"""The exact fit of a few thousand rows: all of a small table, or one cell of a large one.

It minimises Σ weight · loss(offset + K·α) + αᵀKα / 2 by Newton's method (Rasmussen and Williams 2006, 3.4).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core import lapack, progress
from kernmill.core.arrays import Array
from kernmill.core.jit import vectorised
from kernmill.core.threads import stop_if_abandoned
from kernmill.kernels import operator
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.terms import CentreSum
from kernmill.stages.losses import Loss
from kernmill.stages.stage import Fit, Rows, TrainingRows

NEWTON_TOL = 0.02  # of the objective, gained by the last step
_FARTHEST_AIM = 4  # logits; a row that is sure and wrong has hardly any curvature, and would aim far beyond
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

    lengths = _STEP_LENGTHS if loss.gives_logits else np.arange(2.0)
    repeated_truth = np.tile(truth, (len(lengths), 1))

    def objectives(totals: Array, step: Array, change: Array) -> Array:
        """After each multiple of a step."""
        tried = (totals + lengths[:, None, None] * change).reshape(repeated_truth.shape)
        losses = loss.values(tried, repeated_truth).reshape(len(lengths), -1).dot(weights)
        crossed = np.vdot(coefficients, change) + np.vdot(step, sums)
        return losses + (np.vdot(coefficients, sums) + lengths * crossed + lengths**2 * np.vdot(step, change)) / 2

    for _ in range(loss.newton_steps):
        stop_if_abandoned()
        totals = offsets + sums
        residuals = weights[:, None] * loss.residuals(totals, truth)
        is_active = _pulling(residuals, idle_share)
        active = np.flatnonzero(is_active)

        # With W the curvatures and B = I + √W·K·√W, the step leads to α = √W·B⁻¹·(√W·sums + residuals / √W).
        curvatures = weights * loss.curvatures(totals)[:, 0]
        if loss.gives_logits:
            curvatures = np.maximum(curvatures, np.abs(residuals[:, 0]) / _FARTHEST_AIM)
        roots = np.sqrt(curvatures)[active, None]
        factor, aim = _factor(gram, active, roots[:, 0], buffer), np.zeros_like(coefficients)
        aim[active] = roots * factor.solve(roots * sums[active] + residuals[active] / roots)
        step, change = aim - coefficients, gram[:, : len(rows)] @ aim.astype(np.float32) - sums

        # Where the labels are sure, Newton's steps fall short, and a longer one saves several factorisations.
        tried = objectives(totals, step, change)
        best = 1 + int(tried[1:].argmin())
        coefficients, sums = coefficients + lengths[best] * step, sums + lengths[best] * change
        if tried[0] - tried[best] < NEWTON_TOL * tried[best] and lengths[best] >= _FULL_STEP:
            break

    # Without row i, its sum would be less by αᵢ·(1 / B⁻¹ᵢᵢ − 1) / Wᵢ.
    left_out, has_pulled = sums[measured], is_active[measured]
    places = np.searchsorted(active, measured[has_pulled])
    influences = (1 / factor.inverse_diagonal(places)[:, None] - 1) / roots[places] ** 2
    left_out[has_pulled] -= coefficients[active[places]] * influences
    return ExactFit(coefficients, left_out)


def _gram(kernel: LearnedKernel, X: Array) -> Array:
    """It may have padding after its columns."""
    joint, additive = operator.values_by_part(kernel, X)
    return (np.add(joint, additive, out=joint) if len(additive) else joint)[: len(X)]


def _factor(gram: Array, active: Array, roots: Array, buffer: Array) -> lapack.Factor:
    """Of I + √W·K·√W, among the active rows."""
    matrix = buffer[: len(active) ** 2].reshape(len(active), -1)
    _fill_scaled(gram, active.astype(np.uint32), roots.astype(np.float32), matrix)
    return lapack.Factor(matrix)


@vectorised
def _fill_scaled(gram: Array, active: Array, roots: Array, matrix: Array) -> None:
    for row in range(len(active)):
        values, root = gram[active[row]], roots[row]
        for column in range(len(active)):
            matrix[row, column] = values[active[column]] * root * roots[column]
        matrix[row, row] += 1


def _pulling(residuals: Array, idle_share: float) -> Array:
    """A mask of all the rows but those whose residuals are the smallest, and together under this share of the total."""
    sizes = np.abs(residuals).sum(axis=1)
    ascending = np.sort(sizes)
    totals = ascending.cumsum()
    return np.asarray(sizes >= ascending[np.searchsorted(totals, idle_share * totals[-1])])
