"""The metrics of predicted numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import content_hashes
from kernmill.data.moments import Moments
from kernmill.data.predictions import Predictions
from kernmill.metrics.evaluation import Evaluation, Metrics

_PLOTTED_ROWS = 2000


@dataclass
class NumberEvaluation(Evaluation):
    """There are no labels to count, so the counts by label are empty."""

    has_thresholds = False

    truth: Moments = field(kw_only=True)
    squared_errors: float = field(kw_only=True)
    absolute_errors: float = field(kw_only=True)
    covered: float | None = field(kw_only=True)  # rows within their interval, if they have one
    pairs: Array = field(kw_only=True)  # a sample of (true, predicted)

    @classmethod
    def of(cls, truth: Array, weights: Array, predictions: Predictions) -> Self:
        errors, bounds, nothing = truth - predictions.chosen, predictions.bounds, np.empty(0, np.int64)
        return cls(
            vocabulary=Vocabulary(()),
            rows=weights.sum().item(),
            exact=0,
            hits=nothing,
            predicted=nothing,
            actual=nothing,
            unknown=0,
            unknown_labels=set(),
            truth=Moments.of(truth, weights),
            squared_errors=float(weights @ errors**2),
            absolute_errors=float(weights @ np.abs(errors)),
            covered=None if bounds is None else float(weights @ ((bounds[:, 0] <= truth) & (truth <= bounds[:, 1]))),
            pairs=_sampled(np.column_stack([truth, predictions.chosen])),
        )

    def merge(self, other: Self) -> Self:
        self.truth = self.truth.merge(other.truth)
        self.squared_errors += other.squared_errors
        self.absolute_errors += other.absolute_errors
        self.covered = None if self.covered is None or other.covered is None else self.covered + other.covered
        self.pairs = _sampled(np.concatenate([self.pairs, other.pairs]))
        return super().merge(other)

    @property
    def baseline_name(self) -> str:
        return "Always the mean"

    def baseline(self) -> Metrics:
        """Of always predicting the mean of these rows. The sums do not tell its MAE."""
        metrics = replace(self, squared_errors=self.truth.squares).metrics()
        return {name: metrics[name] for name in ("rmse", "r2")}

    def metrics(self) -> Metrics:
        metrics = {
            "rmse": math.sqrt(self.squared_errors / self.rows),
            "mae": self.absolute_errors / self.rows,
            "r2": 1 - self.squared_errors / self.truth.squares if self.truth.deviation else None,
        }
        return metrics if self.covered is None else metrics | {"interval_coverage": self.covered / self.rows}

    def constant_predictions(self, rows: int, is_median: bool = False) -> Predictions:
        numbers = np.full(rows, np.median(self.pairs[:, 0]) if is_median else self.truth.mean)
        return Predictions(numbers, numbers, numbers[:, None])

    def in_words(self) -> str:
        return (
            f"The model's RMSE is {self.metrics()['rmse']:,.6g} on {self.rows:,} rows. "
            f"Always answering {self.truth.mean:,.6g}, their mean, would give {self.truth.deviation:,.6g}."
        )


def _sampled(pairs: Array) -> Array:
    return pairs[np.argsort(content_hashes(pairs))[:_PLOTTED_ROWS]]
