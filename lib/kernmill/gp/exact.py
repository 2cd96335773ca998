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


def fit_exactly(kernel: LearnedKernel, rows: Rows, offsets: Array, loss: Loss, measured: Array) -> ExactFit:
    gram, truth, weights = kernel.values(rows.X, rows.X), rows.truth, rows.weights
    coefficients, sums = np.zeros((2, *truth.shape))

    def objective(own_coefficients: Array, own_sums: Array) -> float:
        return float(weights @ loss.values(offsets + own_sums, truth) + np.vdot(own_coefficients, own_sums) / 2)

    with threaded_blas(gram.size):
        for _ in range(loss.newton_steps):
            stop_if_abandoned()
            # With W the curvatures and B = I + √W·K·√W, the step leads to α = √W·B⁻¹·(√W·sums + residuals / √W).
            roots = np.sqrt(weights * loss.curvatures(offsets + sums))[:, None]
            matrix = gram * roots.astype(np.float32)
            matrix *= roots.T.astype(np.float32)
            matrix[np.diag_indices(len(rows))] += 1
            factor = lapack.Factor(matrix)
            residuals = weights[:, None] * loss.residuals(offsets + sums, truth)
            new = roots * factor.solve(roots * sums + residuals / roots)
            new_sums = (gram @ new.astype(np.float32)).astype(np.float64)

            before, halvings = objective(coefficients, sums), 0
            while (after := objective(new, new_sums)) > before and halvings < 20:
                new, new_sums, halvings = (new + coefficients) / 2, (new_sums + sums) / 2, halvings + 1
            coefficients, sums = new, new_sums
            if before - after < NEWTON_TOL * after and not halvings:
                break

        # Without row i, its sum would be less by αᵢ·(1 / B⁻¹ᵢᵢ − 1) / Wᵢ.
        influences = (1 / factor.inverse_diagonal(measured)[:, None] - 1) / roots[measured] ** 2
    return ExactFit(coefficients, sums[measured] - coefficients[measured] * influences)
