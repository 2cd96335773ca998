"""The four numbers that turn SML's evidence into a logit, from leave-one-out scores."""

from __future__ import annotations

import math

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.sml.rule import SmlRule
from kernmill.stages.calibration import fit_logits

_ROWS, _SCORES = 4000, 2_000_000
_LABELS_OF_A_ROW, _LIKELIEST = 1000, 50  # that the fit holds
_RIDGE_ANCHOR = np.array([8.0, 0.0, 0.0, -4.0])  # r above ½ means yes
_PLAIN_ANCHOR = np.array([0.0, 1.0, 0.0, 0.0])  # the share is the probability
_PRECISION = 0.02  # of the prior at the anchor, so that a handful of rows cannot invert the fit
_LEAST = np.array([-np.inf, 0, -np.inf, -np.inf])  # more similarity must never count against a label


def calibration_rows(rule: SmlRule) -> int:
    return min(_ROWS, _SCORES // len(rule.vocabulary) + 100)


def fit_calibration(evidence: list[list[Array]], rule: SmlRule, queries: Block) -> Array:
    """`evidence` is the rule's, for each batch of the queries."""
    truth, weights = rule.vocabulary.indicator(queries.labels)[0], queries.row_weights / queries.row_weights.mean()
    stride, first, parts = math.ceil(truth.shape[1] / _LABELS_OF_A_ROW), 0, []
    for batch in evidence:
        rows = slice(first, first + len(batch[1]))
        parts.append(_thinned(batch, truth[rows].toarray(), weights[rows], stride, first))
        first = rows.stop
    features, answers, counts = map(np.concatenate, zip(*parts, strict=True))
    features = np.asfortranarray(features)  # products with four long columns are faster so
    anchor = _PLAIN_ANCHOR if rule.ridge is None else _RIDGE_ANCHOR
    return fit_logits(
        features,
        answers[:, None],
        counts,
        anchor,
        least_slopes=_LEAST,
        precisions=(_PRECISION, 0),
        tolerances=(1e-12, 1e-3),
    )[0]


def _thinned(
    evidence: list[Array], truth: Array, weights: Array, stride: int, first: int
) -> tuple[Array, Array, Array]:
    """The features, answers and weights of each row's true and likeliest labels, and of one in `stride` others."""
    is_sure = truth > 0
    for scores in evidence[:2] if stride > 1 else ():
        if scores.shape == truth.shape:
            is_sure |= scores > np.partition(scores, -_LIKELIEST, axis=1)[:, -_LIKELIEST, None]
    turns = np.arange(first, first + len(truth))[:, None] + np.arange(truth.shape[1])
    kept = np.nonzero(is_sure | (turns % stride == 0))
    features = np.stack([np.broadcast_to(term, truth.shape)[kept] for term in (*evidence, np.ones(1))], axis=1)
    return features, truth[kept], weights[kept[0]] * np.where(is_sure[kept], 1, stride)
