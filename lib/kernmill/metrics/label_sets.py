"""The metrics of label sets, among them how well each row's labels are ranked (Eq. 3-6 of the SML paper)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import entr

from kernmill.core.arrays import Array, owners
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.predictions import Predictions
from kernmill.metrics.evaluation import Evaluation, Metrics, counted, ratio, unknown_labels
from kernmill.metrics.histogram import Reliability
from kernmill.metrics.names import RANKING_METRICS
from kernmill.metrics.ranking import ranking_totals


@dataclass(frozen=True, kw_only=True)
class SetEvaluation(Evaluation):
    ranking: Array  # the sums of RANKING_METRICS over `ranked_rows`
    ranked_rows: float

    @classmethod
    def of(
        cls, vocabulary: Vocabulary, labels: Labels, weights: Array, predictions: Predictions, calibrated: bool
    ) -> Self:
        size, chosen = len(vocabulary), predictions.chosen
        truth, unknown = vocabulary.indicator(labels)
        rows = owners(truth.indptr)  # of each true label that the model knows
        is_hit = chosen[rows, truth.indices]
        row_hits = np.bincount(rows[is_hit], minlength=len(chosen))
        is_exact = (row_hits == chosen.sum(axis=1)) & (row_hits == np.diff(truth.indptr) + unknown)
        chosen_rows, chosen_labels = chosen.nonzero()
        totals = ranking_totals(predictions.ranking, truth, unknown, weights)
        reliability = None
        if calibrated and predictions.probabilities is not None:
            reliability = Reliability.of_sets(predictions.probabilities, truth.astype(bool).toarray(), weights)
        return cls(
            vocabulary=vocabulary,
            rows=weights.sum().item(),
            exact=weights[is_exact].sum().item(),
            hits=counted(truth.indices[is_hit], weights[rows[is_hit]], size),
            predicted=counted(chosen_labels, weights[chosen_rows], size),
            actual=counted(truth.indices, weights[rows], size),
            unknown=(weights @ unknown).item(),
            unknown_labels=unknown_labels(vocabulary, labels) if unknown.any() else set(),
            ranking=totals.sums,
            ranked_rows=totals.rows,
            reliability=reliability,
        )

    def row_counts(self) -> dict[str, Any]:
        return super().row_counts() | {"unranked_rows": round(self.rows - self.ranked_rows)}

    def constant_predictions(self, rows: int, is_median: bool) -> Predictions:
        shares = np.tile(self.actual / self.rows, (rows, 1))
        return Predictions(shares > 0.5, shares, shares, shares)

    def in_words(self) -> str:
        ours, baseline = self.metrics()["micro_f1"] or 0, self.baseline()["micro_f1"] or 0
        return (
            f"The model's micro-F1 is {ours:.3f} on {self.rows:,} rows. "
            f"Always answering {self.commonest_label!r}, the commonest label, would give {baseline:.3f}."
        )

    def metrics(self) -> Metrics:
        labels = len(self.hits) + len(self.unknown_labels)
        mentions = self.predicted.sum() + self.actual.sum() + self.unknown
        mistakes = mentions - 2 * self.hits.sum()  # false positives and false negatives
        ranking_sums = zip(RANKING_METRICS, self.ranking, strict=True)
        return {
            "hamming_loss": ratio(mistakes, self.rows * labels),
            **{name: ratio(total, self.ranked_rows) for name, total in ranking_sums},
            "micro_precision": ratio(self.hits.sum(), self.predicted.sum()),
            "micro_recall": ratio(self.hits.sum(), self.actual.sum() + self.unknown),
            "micro_f1": ratio(2 * self.hits.sum(), mentions),
            "macro_f1": ratio(self.f1_by_label.sum(), labels),
            "subset_accuracy": ratio(self.exact, self.rows),
            **self._losses(),
        }

    def baseline(self) -> Metrics:
        unknown = (*RANKING_METRICS, "subset_accuracy")  # the counts do not tell these
        metrics = {name: value for name, value in self._always_commonest().metrics().items() if name not in unknown}
        if self.reliability:
            shares = self.actual / self.rows
            brier, log_loss = np.mean(shares * (1 - shares)), np.mean(entr(shares) + entr(1 - shares))
            metrics |= {"brier": float(brier), "log_loss": float(log_loss)}
        return metrics
