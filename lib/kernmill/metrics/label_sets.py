"""The metrics of label sets, among them how well each row's labels are ranked (Eq. 3-6 of the SML paper)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import entr

from kernmill.core.arrays import Array, owners
from kernmill.core.jit import jit
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.matrix import Csr
from kernmill.data.predictions import Predictions
from kernmill.metrics.evaluation import Evaluation, Metrics, counted, ratio, unknown_labels
from kernmill.metrics.histogram import Reliability
from kernmill.metrics.names import RANKING_METRICS

_ONE_ERROR, _COVERAGE, _RANKING_LOSS, _AVERAGE_PRECISION, _AT_1, _AT_3, _AT_5 = range(len(RANKING_METRICS))


@jit
def _rank_rows(scores: Array, indptr: Array, labels: Array, unknown: Array, weights: Array, totals: Array) -> float:
    """Add each row's RANKING_METRICS to the totals. Ties go against the classifier; unknown labels rank last.

    With rank(y) the number of labels that score at least as high as y, and Y the row's relevant labels:

        one error          1 if the first label is not in Y
        coverage           max over Y of rank(y), less 1
        ranking loss       the share of (relevant, irrelevant) pairs that are in the wrong order
        average precision  the mean over Y of |{y' in Y: rank(y') ≤ rank(y)}| / rank(y)
        precision at k     the share of the first k positions that Y takes
    """
    ranked = 0.0
    for row in range(len(scores)):
        first, last = indptr[row], indptr[row + 1]
        relevant = last - first + unknown[row]
        irrelevant = scores.shape[1] - (last - first)
        if relevant == 0 or (irrelevant == 0 and unknown[row] == 0):
            continue
        weight = weights[row]
        ranked += weight
        # Start with what the unknown labels add, all of them tied in the last rank.
        worst = relevant + irrelevant if unknown[row] else 0
        precision = unknown[row] * relevant / (relevant + irrelevant)
        reversed_pairs = unknown[row] * irrelevant
        top_is_relevant = False
        for entry in range(first, last):
            score = scores[row, labels[entry]]
            # `position` is the rank with ties among relevant labels broken, so that no two share one of the first k.
            rank = relevant_rank = position = 0
            for label in range(scores.shape[1]):
                rank += scores[row, label] >= score
            for other in range(first, last):
                other_score = scores[row, labels[other]]
                relevant_rank += other_score >= score
                position += other_score > score or (other_score == score and other <= entry)
            position += rank - relevant_rank
            worst = max(worst, rank)
            precision += relevant_rank / rank
            reversed_pairs += rank - relevant_rank
            top_is_relevant |= position == 1
            totals[_AT_1] += weight * (position <= 1)
            totals[_AT_3] += weight * ((position <= 3) / 3)
            totals[_AT_5] += weight * ((position <= 5) / 5)
        totals[_ONE_ERROR] += weight * (not top_is_relevant)
        totals[_COVERAGE] += weight * (worst - 1)
        totals[_RANKING_LOSS] += weight * (reversed_pairs / (relevant * max(irrelevant, 1)))
        totals[_AVERAGE_PRECISION] += weight * (precision / relevant)
    return ranked


@dataclass(frozen=True)
class RankingTotals:
    sums: Array  # of RANKING_METRICS
    rows: float  # that have both a relevant and an irrelevant label

    @property
    def average_precision(self) -> float:
        """Summed over the rows."""
        return float(self.sums[_AVERAGE_PRECISION])


def ranking_totals(
    scores: Array, truth: Csr, unknown: Array | None = None, weights: Array | None = None
) -> RankingTotals:
    sums = np.zeros(len(RANKING_METRICS))
    unknown = np.zeros(len(scores), np.int64) if unknown is None else unknown.astype(np.int64)
    indptr, labels = truth.indptr.astype(np.int64), truth.indices.astype(np.int64)
    weights = np.ones(len(scores)) if weights is None else weights.astype(np.float64)
    rows = _rank_rows(np.ascontiguousarray(scores, np.float64), indptr, labels, unknown, weights, sums)
    return RankingTotals(sums, rows)


def average_precision(scores: Array, truth: Csr) -> float:
    totals = ranking_totals(scores, truth)
    return totals.average_precision / max(totals.rows, 1)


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

    def constant_predictions(self, rows: int, exposures: Array | None) -> Predictions:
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
