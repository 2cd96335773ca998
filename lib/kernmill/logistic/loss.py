"""The logistic loss of some rows, and its gradient. The target says how logits become probabilities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.matrix import Matrix
from kernmill.targets.base import Target


@dataclass
class LossSums:
    """Σ w·loss over some rows, and its gradient: a row for each feature, and a last one for the intercept."""

    loss: float
    gradient: Array

    @staticmethod
    def of(target: Target, features: Matrix, truth: Array, weights: Array, parameters: Array) -> LossSums:
        logits = logits_of(features, parameters)
        residuals = (target.chances(logits) - truth) * weights[:, None]
        gradient = np.vstack([features.T @ residuals.astype(features.dtype), residuals.sum(axis=0)])
        return LossSums(float(weights @ target.losses(logits, truth)), gradient)

    def merge(self, other: LossSums) -> LossSums:
        self.loss += other.loss
        self.gradient += other.gradient
        return self


def logits_of(features: Matrix, parameters: Array) -> Array:
    return features @ parameters[:-1].astype(features.dtype) + parameters[-1]
