"""Fitting a column's `Scores`: the label as a few outputs, a penalty that a sample chooses, and the ridge itself."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.hashing import generator, uniform
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.columns.scores import MODELS, Scores
from kernmill.learner.ridge_passes import Ridge, RidgeRows

MOST_SCORES = 32
_TRIAL_SLACK = 3
_TIE = 1.002  # the ratio of two errors that count as equal
_SAMPLE_ROWS, _SAMPLE_ENTRIES = 10_000, 4_000_000  # what the driver gathers
_SAMPLE_PRODUCTS = 8_000_000  # entries × outputs, by which a trial's pass takes its time


@dataclass(frozen=True)
class RidgeSettings:
    # In units of a row's mean weighted ‖x − μ‖², so that neither the features' scale nor the weights' matters.
    penalties: tuple[float, ...] = (64.0, 16.0, 4.0, 1.0, 1 / 4, 1 / 16, 1 / 64)
    # Of the residual. A vector's signal may lie in a direction of little variance, which shows late in the residual.
    sparse_tolerance: float = 1e-2
    dense_tolerance: float = 1e-4
    most_weights: int = 4_000_000  # features × scores × MODELS; the driver holds about ten such arrays


RIDGE_SETTINGS = RidgeSettings()


def output_mixing(outputs: int, seed: int) -> Array:
    """outputs × scores, with orthonormal columns.

    Random directions keep the distances between labels about as they are, so that none is lost for being rare.
    """
    if outputs <= MOST_SCORES:
        return np.eye(outputs)
    return np.asarray(np.linalg.qr(generator(seed, "outputs").normal(size=(outputs, MOST_SCORES)))[0])


def fit_scores(
    blocks: Partitions[RidgeRows],
    features: int,
    outputs: int,
    seed: int,
    are_words: bool = False,
    settings: RidgeSettings = RIDGE_SETTINGS,
) -> Scores:
    ridge = Ridge.of(blocks)
    if ridge is None:  # the column has only gaps
        return Scores(np.zeros(MODELS * features * outputs, np.float32), np.zeros(MODELS * outputs), seed)
    is_dense = ridge.entries == ridge.rows * features
    tolerance = settings.dense_tolerance if is_dense else settings.sparse_tolerance
    sample = _sample(ridge, outputs, seed) or ridge
    if are_words:
        ridge, sample = ridge.favouring_predictive_words(), sample.favouring_predictive_words()
    penalty = _best_penalty(ridge, sample, settings.penalties, _TRIAL_SLACK * tolerance)
    W = next(ridge.solutions([penalty], tolerance)).astype(np.float32)
    return Scores(W.transpose(1, 0, 2).ravel(), ridge.intercepts(W).ravel(), seed)


def _best_penalty(ridge: Ridge, sample: Ridge, penalties: tuple[float, ...], tolerance: float) -> float:
    """The largest whose out-of-fold error on a sample is about the least. They are tried until the error rises."""
    unit = float(ridge.diagonal[:, 0].sum()) / ridge.rows or 1.0
    errors: list[float] = []
    for W in sample.solutions([penalty * unit for penalty in penalties], tolerance):
        errors.append(sample.out_of_fold_error(W))
        if errors[-1] > _TIE * min(errors):
            break
    best = next(penalty for penalty, error in zip(penalties, errors, strict=False) if error <= _TIE * min(errors))
    return best * unit * math.sqrt(ridge.rows / sample.rows)  # the usual rate for a model that is not exact


def _sample(ridge: Ridge, outputs: int, seed: int) -> Ridge | None:
    most_entries = min(_SAMPLE_ENTRIES, _SAMPLE_PRODUCTS / outputs)
    share = min(_SAMPLE_ROWS / ridge.rows, most_entries / max(ridge.entries, 1))

    def draw(rows: RidgeRows) -> RidgeRows:
        return rows.take(np.flatnonzero(uniform(rows.numbers, seed, "penalty") < share))

    parts = ridge.blocks.map(draw).filter(len).collect()
    return Ridge.of(LocalPartitions([RidgeRows.joined(parts)])) if parts else None
