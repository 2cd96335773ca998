"""The four numbers that turn SML's evidence into a logit, from leave-one-out scores."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import expit

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.sml.rule import SmlRule

_ROWS, _SCORES = 4000, 2_000_000
_LABELS_OF_A_ROW, _LIKELIEST = 1000, 50  # that the fit holds
_RIDGE_ANCHOR = np.array([8.0, 0.0, 0.0, -4.0])  # r above ½ means yes
_PLAIN_ANCHOR = np.array([0.0, 1.0, 0.0, 0.0])  # the share is the probability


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
    return _logistic(features, answers, counts, _PLAIN_ANCHOR if rule.ridge is None else _RIDGE_ANCHOR)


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
    features = np.stack([np.broadcast_to(own, truth.shape)[kept] for own in (*evidence, np.ones(1))], axis=1)
    return features, truth[kept], weights[kept[0]] * np.where(is_sure[kept], 1, stride)


def _logistic(features: Array, truth: Array, weights: Array, anchor: Array) -> Array:
    """Maximum likelihood, drawn slightly to the anchor so that a handful of rows cannot invert it."""
    from scipy.optimize import minimize

    pull = 0.02

    def loss(numbers: Array) -> tuple[float, Array]:
        logits = features @ numbers
        value = weights @ (np.logaddexp(0, logits) - truth * logits) + pull * ((numbers - anchor) ** 2).sum() / 2
        return value, (weights * (expit(logits) - truth)) @ features + pull * (numbers - anchor)

    def curvature(numbers: Array) -> Array:
        chances = expit(features @ numbers)
        return (features.T * (weights * chances * (1 - chances))) @ features + pull * np.eye(4)

    numbers = np.asarray(
        minimize(loss, anchor, jac=True, hess=curvature, method="trust-exact", options={"gtol": 1e-3}).x
    )
    if numbers[1] < 0 and features[:, 1].any():  # more similarity must never count against a label
        return _logistic(features * [1, 0, 1, 1], truth, weights, anchor * [1, 0, 1, 1])
    return numbers
