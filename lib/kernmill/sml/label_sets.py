"""From label scores to label sets. Each rule returns a rows × labels mask."""

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.predictions import top_labels


def by_size(scores: Array, size_scores: Array, sizes: Array) -> Array:
    """Eq. 13, as a rows × labels mask: as many labels as the most similar set size. A tie goes to the smaller size."""
    return top_labels(scores, sizes[size_scores.argmax(axis=1)])


def by_majority(scores: Array, size_scores: Array, sizes: Array) -> Array:
    """Eq. 14. Where no size has a majority the paper is silent; we take the labels with half of all similarity."""
    half = size_scores.sum(axis=1, keepdims=True) / 2
    has_majority = size_scores.max(axis=1, keepdims=True) > half
    return np.where(has_majority, by_size(scores, size_scores, sizes), (scores >= half) & (scores > 0))


def by_threshold(shares: Array, threshold: Array) -> Array:
    """Eq. 15, with t = ⟨w, shares⟩ + b; `threshold` is w and then b."""
    return shares > (shares @ threshold[:-1] + threshold[-1])[:, None]


def best_cuts(shares: Array, truth: Array) -> Array:
    """Eq. 17: the middle of the lowest gap in [0, 1] that leaves the fewest labels on the wrong side."""
    order = np.argsort(shares, axis=1)
    edges = np.pad(np.take_along_axis(shares, order, axis=1), ((0, 0), (1, 1)), constant_values=(0, 1))
    # Raising the cut past a relevant label adds an error, and past an irrelevant one removes one.
    errors = np.pad(np.where(np.take_along_axis(truth, order, axis=1), 1.0, -1.0).cumsum(axis=1), ((0, 0), (1, 0)))
    errors[edges[:, 1:] <= edges[:, :-1]] = np.inf
    rows, gap = np.arange(len(shares)), errors.argmin(axis=1)
    return (edges[rows, gap] + edges[rows, gap + 1]) / 2


def fit_threshold(shares: Array, truth: Array) -> Array:
    """Eq. 16, by least squares. A slight penalty on w settles labels that the sample hardly shows."""
    from scipy.sparse.linalg import lsqr

    cuts, mean = best_cuts(shares, truth), shares.mean(axis=0)
    w = lsqr(shares - mean, cuts - cuts.mean(), damp=0.01, atol=1e-10, btol=1e-10, iter_lim=500)[0]
    return np.append(w, cuts.mean() - mean @ w)
