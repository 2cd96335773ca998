"""What the sums of a fit stand for. Each loss makes a Newton step a weighted least-squares problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import expit, log_softmax, logit, ndtri, softmax

from kernmill.core.arrays import Array
from kernmill.core.jit import jit
from kernmill.data.summary import weighted_quantile
from kernmill.metrics.criterion import deviances
from kernmill.targets.base import Target
from kernmill.targets.numbers import Numbers

LEAST_ERROR = 0.005
_LARGEST_SUM = 60.0  # a line search may try far more
_WIDTH = 0.2  # of the pinball loss's corner, in deviations of the errors
_TAIL = 0.05  # of the rows at each end


class Loss(ABC):
    newton_steps: ClassVar[int]
    gives_logits: ClassVar[bool] = False  # the sums then fix the labels' variance, and a sure row has no pull
    fits_mean: ClassVar[bool] = True  # so rows with the same features may be one row, with their mean truth

    @property
    def is_quadratic(self) -> bool:
        return self.newton_steps == 1

    def for_learning(self, truth: Array, weights: Array) -> Array:
        """What the kernel is learned on. For numbers, its errors should be about Gaussian, and its variance 1."""
        return truth

    def for_errors_of(self, squared_error: float, truth: Array, weights: Array) -> Loss:
        """Once learning has shown how well a sample can be predicted."""
        return self

    def kernel_factor(self, noise: float, squared_error: float) -> float:
        """The kernel times this is the prior covariance, beside a loss of weight 1 whose curvature is about 1."""
        return 1 / noise

    @abstractmethod
    def constant(self, mean: Array, rows: float) -> Array:
        """The sums of a model that knows only the mean truth."""

    def noise(self, sums: Array, truth: Array, weights: Array) -> float:
        """The variance of the labels around the sums, on the scale of those."""
        squares, curvatures = (self.residuals(sums, truth) ** 2).mean(axis=1), self.curvatures(sums, truth)[:, 0]
        return float(np.average(squares, weights=weights) / np.average(curvatures, weights=weights) ** 2) + 1e-12

    @abstractmethod
    def values(self, sums: Array, truth: Array) -> Array:
        """Each row's loss."""

    @abstractmethod
    def residuals(self, sums: Array, truth: Array) -> Array:
        """Minus the gradient, rows × outputs."""

    @abstractmethod
    def curvatures(self, sums: Array, truth: Array) -> Array:
        """The second derivatives: rows × outputs, or rows × 1 if the outputs share them, as the exact fit needs."""


class Squares(Loss):
    """One factorisation serves any number of outputs."""

    newton_steps = 1

    def constant(self, mean: Array, rows: float) -> Array:
        return mean

    def values(self, sums: Array, truth: Array) -> Array:
        return ((truth - sums) ** 2).sum(axis=1) / 2

    def residuals(self, sums: Array, truth: Array) -> Array:
        return truth - sums

    def curvatures(self, sums: Array, truth: Array) -> Array:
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
        rounding, result = np.log1p(np.exp(np.copysign(sums, -1))), np.empty(len(sums))  # logaddexp is slow
        _add_corners(sums, truth, rounding, result)
        return result

    def residuals(self, sums: Array, truth: Array) -> Array:
        return truth - self.chances(sums)

    def curvatures(self, sums: Array, truth: Array) -> Array:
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


@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the deviance of the mean μ = exp(sums), for labels whose variance grows as μ^power. Their mean is 1."""

    power: float  # 1 is Poisson's, and 2 the gamma distribution's

    newton_steps = 8

    def for_learning(self, truth: Array, weights: Array) -> Array:
        """A fourth root is nearly the logarithm, and takes a 0."""
        return _standardised(truth**0.25, weights)

    def constant(self, mean: Array, rows: float) -> Array:
        return np.log((mean * rows + 0.5) / (rows + 0.5))

    def values(self, sums: Array, truth: Array) -> Array:
        return deviances(truth, _exp(sums), self.power)[:, 0] / 2

    def residuals(self, sums: Array, truth: Array) -> Array:
        means = _exp(sums)
        return np.asarray((truth - means) * means ** (1 - self.power))

    def curvatures(self, sums: Array, truth: Array) -> Array:
        means, power = _exp(sums), self.power
        return np.asarray(((2 - power) * means + (power - 1) * truth) * means ** (1 - power)).clip(min=1e-9)


@dataclass(frozen=True)
class Pinball(Loss):
    """τ·u + h·log(1 + exp(−u / h)) of the error u: the pinball loss, with its corner rounded over the width h.

    It is divided by the density that Gaussian errors would have at the quantile, so its mean curvature is about 1.
    """

    quantile: float  # τ
    deviation: float = 1.0  # of the errors
    centre: float = 0.0  # the quantile of all the labels

    newton_steps = 12
    fits_mean = False

    def for_learning(self, truth: Array, weights: Array) -> Array:
        return _standardised(_winsorised(truth), weights)

    def for_errors_of(self, squared_error: float, truth: Array, weights: Array) -> Pinball:
        deviation = float(np.sqrt(max(squared_error, 1e-4)) * _winsorised(truth).std()) or 1.0
        centre = weighted_quantile(truth[:, 0], weights, self.quantile)
        return replace(self, deviation=deviation, centre=centre)

    @property
    def _density(self) -> float:
        """Of the standard normal distribution."""
        return float(np.exp(-(ndtri(self.quantile) ** 2) / 2) / np.sqrt(2 * np.pi))

    @property
    def _width(self) -> float:
        return _WIDTH * self.deviation

    def constant(self, mean: Array, rows: float) -> Array:
        return np.array([self.centre])

    def values(self, sums: Array, truth: Array) -> Array:
        u = (truth - sums)[:, 0] / self._width
        rounded = u * (self.quantile - (u < 0)) + np.log1p(np.exp(-np.abs(u)))
        return np.asarray(rounded * (self._width * self.deviation / self._density))

    def residuals(self, sums: Array, truth: Array) -> Array:
        return np.asarray((self.quantile - expit((sums - truth) / self._width)) * (self.deviation / self._density))

    def curvatures(self, sums: Array, truth: Array) -> Array:
        """Far from its label, a row has none. So it gets a share of that of a parabola around the label."""
        u = (truth - sums) / self._width
        below = expit(-u)
        of_parabola = np.abs(self.quantile - below) / (2 * np.abs(u) + 4)
        return np.maximum(below * (1 - below), of_parabola) * (self.deviation / self._density / self._width)


@jit
def _add_corners(sums: Array, truth: Array, rounding: Array, result: Array) -> None:
    """log(1 + exp(s)) − s·y = max(s, 0) − s·y + log(1 + exp(−|s|)), summed over the outputs."""
    for row in range(len(sums)):
        result[row] = 0
        for output in range(sums.shape[1]):
            result[row] += max(sums[row, output], 0) - sums[row, output] * truth[row, output] + rounding[row, output]


def _exp(sums: Array) -> Array:
    return np.exp(sums.clip(-_LARGEST_SUM, _LARGEST_SUM), dtype=np.float64)


def _winsorised(values: Array) -> Array:
    """Clipped at the range of most of them beyond either end of that range."""
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL])
    return values.clip(2 * low - high, 2 * high - low) if low < high else values


def _standardised(values: Array, weights: Array) -> Array:
    centred = values - np.average(values, axis=0, weights=weights)
    return np.asarray(centred / (np.sqrt(np.average(centred[:, 0] ** 2, weights=weights)) or 1))


def loss_for(target: Target) -> Loss:
    if not isinstance(target, Numbers):
        return Logistic() if target.outputs == 1 else Squares()
    if target.criterion.quantile is not None:
        return Pinball(target.criterion.quantile)
    return Tweedie(target.criterion.power) if target.criterion.has_log_link else Squares()
