"""Matrix scaling (Guo et al. 2017): a softmax regression that corrects each class's logit by those of all the classes.

Least squares fits each class by itself, so it blurs a class that is rare, or that lies between two others.
"""

from __future__ import annotations

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.threads import parallel_map
from kernmill.learner.lbfgs import LossSums, minimise
from kernmill.stages.losses import Softmax

_MOST_CLASSES = 100  # the matrix has their square
_PRECISION = 10.0  # of a correction's prior, for standardised logits
_LEAST_VARIANCE = 0.1  # of a logit, or one that hardly varies would be magnified
_SHARES = np.linspace(0, 1, 11)
_BY_CHANCE = 3.0  # nats that a useless correction may seem to gain
_TOL, _MOST_STEPS = 1e-4, 50


def scaled(logits: Array, matrix: Array) -> Array:
    """The matrix has a row for each class, and a last one of intercepts."""
    return np.asarray(logits @ matrix[:-1] + matrix[-1])


def fit_matrix(logits: Array, truth: Array, weights: Array) -> tuple[Array | None, Array]:
    """Also each row's logits, as corrected by other rows.

    Each half of the rows gives a correction, of which the share r holds on the other half. Their mean has half their
    noise, so its share is 2r / (1 + r) (Spearman and Brown). With a share of 0 there is no matrix.
    """
    if logits.shape[1] > _MOST_CLASSES or len(logits) < 2:
        return None, logits
    halves, crossed = [slice(0, None, 2), slice(1, None, 2)], np.empty(logits.shape)
    corrections = list(parallel_map(lambda own: _correction(logits[own], truth[own], weights[own]), halves))
    for own, correction in zip(halves, reversed(corrections), strict=True):
        crossed[own] = scaled(logits[own], correction)
    losses = np.array([weights @ Softmax().values(logits + share * crossed, truth) for share in _SHARES])
    share = _SHARES[np.argmin(losses + _BY_CHANCE * (_SHARES > 0))]
    matrix = np.eye(*corrections[0].shape) + sum(corrections) * share / (1 + share)
    return matrix if share else None, logits + share * crossed


def _correction(logits: Array, truth: Array, weights: Array) -> Array:
    loss, precision, classes = Softmax(), _PRECISION / 2, logits.shape[1]
    standardising = np.eye(classes + 1)
    standardising[:-1, :-1] -= 1 / classes  # a softmax ignores what all the logits share
    centred = logits @ standardising[:-1, :-1]
    standardising[-1, :-1] = -centred.mean(axis=0)
    standardising[:, :-1] /= np.sqrt(centred.var(axis=0) + _LEAST_VARIANCE)
    features = scaled(logits, standardising)

    def objective(corrections: Array) -> LossSums:
        sums = logits + features.dot(corrections)
        gradient = precision * corrections - features.T.dot(weights[:, None] * loss.residuals(sums, truth))
        return LossSums(
            weights @ loss.values(sums, truth) + precision * np.vdot(corrections, corrections) / 2, gradient
        )

    # The Hessian's block for each class.
    curvatures = weights[:, None] * loss.curvatures(logits, truth)
    blocks = np.array([(features.T * own).dot(features) for own in curvatures.T]) + precision * np.eye(classes + 1)
    inverses = np.linalg.inv(blocks)
    start = np.zeros((classes + 1, classes))
    found = minimise(objective, start, lambda gradient: np.einsum("kij,jk->ik", inverses, gradient), _TOL, _MOST_STEPS)
    return standardising @ found.parameters
