"""A quantity a row. A model's one logit is the number on the label's scale, or under a log link its logarithm."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import entr

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.labels import Label, Labels, Vocabulary
from kernmill.data.predictions import Predictions
from kernmill.data.summary import Moments
from kernmill.metrics.criterion import Criterion
from kernmill.metrics.evaluation import Evaluation
from kernmill.metrics.names import NUMBER_METRICS
from kernmill.metrics.numbers import NumberEvaluation
from kernmill.targets.base import Target
from kernmill.targets.decision import Decision
from kernmill.targets.label_scale import LabelScale

if TYPE_CHECKING:
    import pyarrow as pa

NO_LABELS = Vocabulary(())


@dataclass(frozen=True)
class Numbers(Target):
    task = "regression"
    plural = "numbers"
    one_label_a_row = True
    has_names = False
    metric_names = NUMBER_METRICS
    usual_metrics = ("rmse",)
    takes_threshold = False

    scale: LabelScale = LabelScale()
    criterion: Criterion = Criterion()

    @staticmethod
    def for_training(moments: Moments, rows: int) -> Numbers:
        if not moments.deviation:
            which = "there is only 1 sample, with" if rows == 1 else f"all the {rows:,} rows have"
            raise InputError(f"{which} the label {moments.least:g}, so there is nothing to learn. Check the labels.")
        return Numbers(NO_LABELS, scale=LabelScale().standardising(moments))

    @property
    def gate_metrics(self) -> tuple[str, ...]:
        own = {"squared": (), "absolute": ("mae",)}.get(self.criterion.loss, (self.criterion.metric,))
        return own if self.criterion.quantile else (*own, *self.usual_metrics)

    def under(self, params: Mapping[str, Any]) -> Self:
        return replace(self, criterion=Criterion.of(params))

    @classmethod
    def misfits(cls, labels: Labels) -> Array:
        return np.isnan(labels.row_numbers)

    def coded(self, labels: Labels) -> Labels:
        return labels

    @property
    def outputs(self) -> int:
        return 1

    def truth(self, coded: Labels) -> Array:
        return self.scale.apply(coded.rates)[:, None]

    def chances(self, logits: Array) -> Array:
        return logits

    def logits_of(self, chances: Array) -> Array:
        return chances

    def losses(self, logits: Array, truth: Array) -> Array:
        return ((truth - logits) ** 2).sum(axis=1) / 2

    def information(self, truth: Array, weights: Array) -> float:
        """1, unless most labels are the least one, as when few policies have a claim."""
        others = float(np.average(truth[:, 0] > truth.min(), weights=weights))
        return min(1.0, others + float(entr([others, 1 - others]).sum()))

    def predictions(self, logits: Array, class_weights: Array, slope: float = 1.0) -> Predictions:
        return predicted_numbers(self.scale.undo(slope * logits[:, 0]))

    @property
    def names_of_interest(self) -> list[Label]:
        return ["prediction"]

    def scores_by_label(self, predictions: Predictions) -> Array:
        return predictions.ranking

    def decided(self, predictions: Predictions, decision: Decision, has_probabilities: bool) -> Predictions:
        if (interval := decision.interval) is None:
            return predictions
        assert predictions.spreads is not None
        bounds = predictions.chosen[:, None] + np.outer(predictions.spreads, [interval.below, interval.above])
        if interval.zero_up_to is not None:
            bounds[predictions.chosen <= interval.zero_up_to, 0] = 0
        return replace(predictions, bounds=bounds if interval.least is None else np.maximum(bounds, interval.least))

    def evaluation(
        self, labels: Labels, weights: Array, predictions: Predictions, calibrated: bool = False
    ) -> Evaluation:
        return NumberEvaluation.of(labels.row_numbers, weights, predictions, self.criterion)

    def predicted(self, predictions: Predictions, classes: Array) -> Array:
        return predictions.chosen

    def prediction_column(self, predictions: Predictions) -> pa.Array:
        import pyarrow as pa

        return pa.array(predictions.chosen)

    def label_column(self, labels: Labels) -> pa.Array:
        import pyarrow as pa

        return pa.nulls(labels.rows, pa.float64()) if labels.numbers is None else pa.array(labels.numbers)

    def score_columns(self, predictions: Predictions, has_probabilities: bool) -> dict[str, Array]:
        bounds = predictions.bounds
        return {} if bounds is None else {"lower": bounds[:, 0], "upper": bounds[:, 1]}


def predicted_numbers(numbers: Array, spreads: Array | None = None, exposures: Array | None = None) -> Predictions:
    return Predictions(numbers, numbers, numbers[:, None], spreads=spreads, exposures=exposures)
