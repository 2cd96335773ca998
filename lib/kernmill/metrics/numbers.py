"""The metrics of numbers, as sums that merge across blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import content_hashes
from kernmill.data.predictions import Predictions
from kernmill.data.summary import Moments
from kernmill.metrics.criterion import Criterion, deviances
from kernmill.metrics.evaluation import Evaluation, Metrics

_SAMPLED_ROWS = 2000


@dataclass(frozen=True)
class _Sample:
    """The rows with the least hashes, which no split into blocks changes."""

    rows: Array  # × (true, predicted, exposure, weight)

    @staticmethod
    def of(rows: Array) -> _Sample:
        return _Sample(rows[np.argsort(content_hashes(rows))[:_SAMPLED_ROWS]])

    def merge(self, other: _Sample) -> _Sample:
        return self.of(np.concatenate([self.rows, other.rows]))


@dataclass(frozen=True)
class _Rates:
    """Their mean, and their total deviance from it. That merges as a sum of squares does."""

    power: float
    weight: float
    mean: float
    deviance: float

    @staticmethod
    def of(rates: Array, weights: Array, power: float) -> _Rates:
        mean = float(np.average(rates, weights=weights))
        return _Rates(power, float(weights.sum()), mean, float(weights @ deviances(rates, mean, power)))

    def merge(self, other: _Rates) -> _Rates:
        of_means = self.of(np.array([self.mean, other.mean]), np.array([self.weight, other.weight]), self.power)
        return replace(of_means, deviance=of_means.deviance + self.deviance + other.deviance)


@dataclass(frozen=True, kw_only=True)
class NumberEvaluation(Evaluation):
    criterion: Criterion
    truth: Moments
    rates: _Rates
    squared_errors: float
    absolute_errors: float
    losses: float  # under the criterion
    loss_weight: float
    covered: float | None  # rows within their interval, if they have one
    sample: _Sample

    @classmethod
    def of(cls, truth: Array, weights: Array, predictions: Predictions, criterion: Criterion) -> Self:
        errors, bounds = truth - predictions.chosen, predictions.bounds
        exposures = np.ones(len(truth)) if predictions.exposures is None else predictions.exposures
        losses, loss_weights = criterion.losses(truth, predictions.chosen, weights, exposures)
        return cls(
            vocabulary=Vocabulary(()),
            criterion=criterion,
            rows=weights.sum().item(),
            truth=Moments.of(truth, weights),
            rates=_Rates.of(truth / exposures, weights * exposures, criterion.power),
            squared_errors=float(weights @ errors**2),
            absolute_errors=float(weights @ np.abs(errors)),
            losses=float(loss_weights @ losses),
            loss_weight=float(loss_weights.sum()),
            covered=None if bounds is None else float(weights @ ((bounds[:, 0] <= truth) & (truth <= bounds[:, 1]))),
            sample=_Sample.of(np.column_stack([truth, predictions.chosen, exposures, weights])),
        )

    def metrics(self) -> Metrics:
        metrics = {
            "rmse": math.sqrt(self.squared_errors / self.rows),
            "mae": self.absolute_errors / self.rows,
            "r2": 1 - self.squared_errors / self.truth.squares if self.truth.deviation else None,
            self.criterion.metric: _if_finite(self.losses / self.loss_weight),
        }
        return metrics if self.covered is None else metrics | {"interval_coverage": self.covered / self.rows}

    def baseline(self) -> Metrics:
        """The sums tell neither the MAE nor the pinball loss of a constant. The deviance is that of the mean rate."""
        metrics = replace(self, squared_errors=self.truth.squares, losses=self.rates.deviance).metrics()
        return {name: metrics[name] for name in ("rmse", "r2", "deviance") if name in metrics}

    def constant_predictions(self, rows: int, exposures: Array | None) -> Predictions:
        rate = self.rates.mean
        if self.criterion.quantile is not None:
            truth, _, sampled_exposures, weights = self.sample.rows.T
            rate = self.criterion.best_constant(truth, weights, sampled_exposures)
        numbers = np.full(rows, rate) if exposures is None else rate * exposures
        return Predictions(numbers, numbers, numbers[:, None], exposures=exposures)

    def in_words(self) -> str:
        metrics, rows, criterion = self.metrics(), f"on {self.rows:,} rows", self.criterion
        if criterion.quantile is not None:
            return (
                f"The model's pinball loss at the quantile {criterion.quantile:g} is {metrics['pinball']:,.6g} {rows}."
            )
        if criterion.has_log_link and metrics["deviance"] is not None:
            return (
                f"The model's {criterion.loss.title()} deviance is {metrics['deviance']:,.6g} {rows}. "
                f"One rate for them all would give {self.baseline()['deviance']:,.6g}."
            )
        return (
            f"The model's RMSE is {metrics['rmse']:,.6g} {rows}. "
            f"Always answering {self.truth.mean:,.6g}, their mean, would give {self.truth.deviation:,.6g}."
        )


def comparable(folds: Sequence[Evaluation]) -> list[Evaluation]:
    """Models that chose different losses have no deviance in common."""
    of_numbers = [fold for fold in folds if isinstance(fold, NumberEvaluation)]
    if len({fold.criterion for fold in of_numbers}) < 2:
        return list(folds)
    return [replace(fold, losses=math.nan, rates=replace(fold.rates, deviance=math.nan)) for fold in of_numbers]


def _if_finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
