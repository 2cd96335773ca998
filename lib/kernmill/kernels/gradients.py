"""How much a radial kernel's sum changes along each column."""

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.matrix import Matrix, to_dense, widened
from kernmill.kernels.operator import KernelValues
from kernmill.kernels.radial import RadialKernel

MOST_COLUMNS = 4096  # gradients are dense
_MOST_OUTPUTS = 16


def squared_gradients(kernel: RadialKernel, centres: Matrix, weights: Array, Z: Matrix, width: int) -> Array:
    """For each column, the mean over Z of Σ_k (∂f_k/∂z)², where ∂f/∂z = Σ_j w_j·∂k(z, x_j)/∂z.

    `weights` is centres × outputs. Of many outputs, those with the most weight stand for all.
    """
    centres, Z = (to_dense(widened(rows, width))[:, :width].astype(np.float64) for rows in (centres, Z))
    ((_, arguments),) = KernelValues(kernel, centres).arguments(Z, len(Z))
    factors, total = kernel.gradient_factors(arguments).T, np.zeros(width)
    for output in np.argsort(-np.abs(weights).sum(axis=0), kind="stable")[:_MOST_OUTPUTS]:
        terms = factors * weights[:, output]
        gradients = terms @ centres - Z * terms.sum(axis=1, keepdims=True)
        total += (gradients**2).mean(axis=0)
    return total


def relative_weights(sizes: Array) -> Array:
    """Around 1, and never 0: a later round may find a use for the column."""
    return np.maximum(sizes / sizes.mean(), 0.01) if sizes.any() else np.ones(len(sizes))
