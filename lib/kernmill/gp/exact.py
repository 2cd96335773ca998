"""The exact fit of a few thousand rows: all of a small table, or one cell of a large one.

It minimises Σ weight · loss(offset + K·α) + αᵀKα / 2 by Newton's method (Rasmussen and Williams 2006, 3.4).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core import lapack
from kernmill.core.arrays import Array
from kernmill.core.threads import stop_if_abandoned, threaded_blas
from kernmill.gp.kernel import LearnedKernel
from kernmill.gp.losses import Loss
from kernmill.gp.rows import Rows

NEWTON_TOL = 0.02  # of the objective, gained by the last step


@dataclass(frozen=True)
class ExactFit:
    coefficients: Array  # α
    left_out: Array  # for each measured row, K·α as it would be without that row


def fit_exactly(
    kernel: LearnedKernel, rows: Rows, offsets: Array, loss: Loss, measured: Array, idle_share: float = 0.0
) -> ExactFit:
    """The surest rows keep an α of 0 for as long as they have only `idle_share` of all the residuals."""
    gram, truth, weights = kernel.values(rows.X, rows.X), rows.truth, rows.weights
    coefficients, sums = np.zeros((2, *truth.shape))
    is_active = np.zeros(len(rows), bool)

    def objective(own_coefficients: Array, own_sums: Array) -> float:
        return float(weights @ loss.values(offsets + own_sums, truth) + np.vdot(own_coefficients, own_sums) / 2)

    with threaded_blas(gram.size):
        for _ in range(loss.newton_steps):
            stop_if_abandoned()
            residuals = weights[:, None] * loss.residuals(offsets + sums, truth)
            is_active |= _pulling(residuals, idle_share)
            active = np.flatnonzero(is_active)

            # With W the curvatures and B = I + √W·K·√W, the step leads to α = √W·B⁻¹·(√W·sums + residuals / √W).
            roots = np.sqrt(weights * loss.curvatures(offsets + sums))[active, None]
            matrix = gram.copy() if is_active.all() else gram.take(active, axis=0).take(active, axis=1)
            matrix *= roots.astype(np.float32)
            matrix *= roots.T.astype(np.float32)
            matrix[np.diag_indices(len(active))] += 1
            factor, new = lapack.Factor(matrix), np.zeros_like(coefficients)
            new[active] = roots * factor.solve(roots * sums[active] + residuals[active] / roots)
            new_sums = (gram @ new.astype(np.float32)).astype(np.float64)

            before, halvings = objective(coefficients, sums), 0
            while (after := objective(new, new_sums)) > before and halvings < 20:
                new, new_sums, halvings = (new + coefficients) / 2, (new_sums + sums) / 2, halvings + 1
            coefficients, sums = new, new_sums
            if before - after < NEWTON_TOL * after and not halvings:
                break

        # Without row i, its sum would be less by αᵢ·(1 / B⁻¹ᵢᵢ − 1) / Wᵢ.
        left_out, has_pulled = sums[measured], is_active[measured]
        places = np.searchsorted(active, measured[has_pulled])
        influences = (1 / factor.inverse_diagonal(places)[:, None] - 1) / roots[places] ** 2
        left_out[has_pulled] -= coefficients[active[places]] * influences
    return ExactFit(coefficients, left_out)


def _pulling(residuals: Array, idle_share: float) -> Array:
    """A mask of all the rows but those whose residuals are the smallest, and together under this share of the total."""
    sizes = np.abs(residuals).sum(axis=1)
    ascending = np.sort(sizes)
    totals = ascending.cumsum()
    return np.asarray(sizes >= ascending[np.searchsorted(totals, idle_share * totals[-1])])
