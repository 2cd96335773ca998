"""The logistic loss of some rows, and its gradient. The target says how logits become probabilities."""

from __future__ import annotations

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.matrix import Matrix
from kernmill.learner.lbfgs import LossSums
from kernmill.targets.base import Target


def loss_sums(target: Target, features: Matrix, truth: Array, weights: Array, parameters: Array) -> LossSums:
    """The gradient has a row for each feature, and a last one for the intercept."""
    logits = logits_of(features, parameters)
    residuals = (target.chances(logits) - truth) * weights[:, None]
    gradient = np.vstack([features.T @ residuals.astype(features.dtype), residuals.sum(axis=0)])
    return LossSums(float(weights @ target.losses(logits, truth)), gradient)


def logits_of(features: Matrix, parameters: Array) -> Array:
    return features @ parameters[:-1].astype(features.dtype) + parameters[-1]
