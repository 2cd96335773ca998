"""How well each row's labels are ranked (Eq. 3-6 of the SML paper, and precision at k)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.jit import jit
from kernmill.data.matrix import Csr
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
