"""What a predicted number is judged by: a Tweedie deviance for a mean, or the pinball loss for a quantile."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import kl_div

from kernmill.core.arrays import Array
from kernmill.data.summary import weighted_quantile

_POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}


@dataclass(frozen=True)
class Criterion:
    loss: str = "squared"  # the value of --loss
    power: float = 0.0  # the label's variance grows as its mean to this power
    quantile: float | None = None

    @staticmethod
    def of(params: Mapping[str, Any]) -> Criterion:
        """From options, or from a model's parameters."""
        loss = params.get("loss") or ("absolute" if params.get("optimize") == "mae" else "squared")
        if loss in ("absolute", "quantile"):
            return Criterion(loss, quantile=params.get("quantile") or 0.5)
        return Criterion(loss, params.get("tweedie_power") or _POWERS.get(loss, 0.0))

    def as_params(self) -> dict[str, Any]:
        quantile, power = self.quantile if self.loss == "quantile" else None, self.loss == "tweedie" and self.power
        return {"loss": self.loss, "quantile": quantile, "tweedie_power": power or None}

    @property
    def has_log_link(self) -> bool:
        return self.power > 0

    @property
    def metric(self) -> str:
        return "deviance" if self.quantile is None else "pinball"

    def allows(self, truth: Array) -> Array:
        """A mask of the labels that have a loss."""
        return truth > 0 if self.power == 2 else truth >= (0 if self.has_log_link else -np.inf)

    def losses(self, truth: Array, predicted: Array, weights: Array, exposures: Array | None) -> tuple[Array, Array]:
        """Each row's, and its weight. A deviance is that of the rate, and is weighted by the exposure."""
        if self.quantile is not None:
            return (truth - predicted) * (self.quantile - (truth < predicted)), weights
        if exposures is None:
            return deviances(truth, predicted, self.power), weights
        return deviances(truth / exposures, predicted / exposures, self.power), weights * exposures

    def best_constant(self, truth: Array, weights: Array, exposures: Array | None) -> float:
        """The one rate with the least loss."""
        rates, weights = (truth, weights) if exposures is None else (truth / exposures, weights * exposures)
        if self.quantile is None:
            return float(np.average(rates, weights=weights))
        return weighted_quantile(rates, weights, self.quantile)


def deviances(y: Array, mean: Array | float, power: float) -> Array:
    """2·∫ (y − t) / tᵖ dt from the mean to y. It is not finite where either lies outside the loss's range."""
    if power == 0:
        return np.asarray((y - mean) ** 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        if power == 1:
            return np.asarray(2 * kl_div(y, mean))
        ratios = y / mean
        if power == 2:
            return np.asarray(2 * (ratios - np.log(ratios) - 1))
        a, b = 1 - power, 2 - power
        return np.where(y == mean, 0, 2 * np.power(mean, b) * (ratios**b / (a * b) - ratios / a + 1 / b))
