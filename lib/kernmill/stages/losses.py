"""What the sums of a fit stand for. Each loss makes a Newton step a weighted least-squares problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

from kernmill.core.arrays import Array
from kernmill.targets.base import Target

LEAST_ERROR = 0.005


class Loss(ABC):
    newton_steps: ClassVar[int]
    gives_logits: ClassVar[bool]  # otherwise its sums are rough chances

    @abstractmethod
    def kernel_factor(self, noise: float, squared_error: float) -> float:
        """The kernel times this is the prior covariance, beside a loss of weight 1."""

    @abstractmethod
    def constant(self, mean: Array, rows: float) -> Array:
        """The sums of a model that knows only the mean truth."""

    @abstractmethod
    def noise(self, sums: Array, truth: Array, weights: Array) -> float:
        """The variance of the labels around the sums, on the scale of those."""

    @abstractmethod
    def values(self, sums: Array, truth: Array) -> Array:
        """Each row's loss."""

    @abstractmethod
    def residuals(self, sums: Array, truth: Array) -> Array:
        """Minus the gradient, rows × outputs."""

    @abstractmethod
    def curvatures(self, sums: Array) -> Array:
        """The second derivatives: rows × outputs, or rows × 1 if the outputs share them, as the exact fit needs."""


class Squares(Loss):
    """One factorisation serves any number of outputs."""

    newton_steps = 1
    gives_logits = False

    def kernel_factor(self, noise: float, squared_error: float) -> float:
        return 1 / noise

    def constant(self, mean: Array, rows: float) -> Array:
        return mean

    def noise(self, sums: Array, truth: Array, weights: Array) -> float:
        return float(np.average(((truth - sums) ** 2).mean(axis=1), weights=weights)) + 1e-12

    def values(self, sums: Array, truth: Array) -> Array:
        return ((truth - sums) ** 2).sum(axis=1) / 2

    def residuals(self, sums: Array, truth: Array) -> Array:
        return truth - sums

    def curvatures(self, sums: Array) -> Array:
        return np.ones((len(sums), 1))


@dataclass(frozen=True)
class Logistic(Loss):
    """Each output is a yes or a no. It ranks the rows of a sure class better than least squares does."""

    least_curvature: float = 1e-5

    newton_steps = 8
    gives_logits = True

    def kernel_factor(self, noise: float, squared_error: float) -> float:
        """A row's noise is now 1 / p(1 − p), and the mean of p(1 − p) is the squared error."""
        return 1 / (noise * max(squared_error, LEAST_ERROR))

    def constant(self, mean: Array, rows: float) -> Array:
        return logit((mean * rows + 0.5) / (rows + 1))

    def noise(self, sums: Array, truth: Array, weights: Array) -> float:
        """That of the normal distribution which is most like the logistic one (MacKay 1992)."""
        return 8 / np.pi

    def values(self, sums: Array, truth: Array) -> Array:
        return (np.maximum(sums, 0) + np.log1p(np.exp(-np.abs(sums))) - sums * truth).sum(axis=1)  # logaddexp is slow

    def residuals(self, sums: Array, truth: Array) -> Array:
        return truth - self.chances(sums)

    def curvatures(self, sums: Array) -> Array:
        chances = self.chances(sums)
        return np.maximum(chances * (1 - chances), self.least_curvature)

    def chances(self, sums: Array) -> Array:
        return expit(sums)


class Softmax(Logistic):
    """The outputs are classes, of which a row has one."""

    def constant(self, mean: Array, rows: float) -> Array:
        return np.log((mean * rows + 0.5) / (rows + 1))

    def values(self, sums: Array, truth: Array) -> Array:
        return -(log_softmax(sums, axis=1) * truth).sum(axis=1)

    def chances(self, sums: Array) -> Array:
        return softmax(sums, axis=1)


def loss_for(target: Target) -> Loss:
    return Logistic() if target.outputs == 1 and target.has_names else Squares()
