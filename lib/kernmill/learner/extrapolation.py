"""How far a prediction may be off, where a row lies beyond the range of the training rows.

A kernel model is flat out there. The truth may as well go on at the slope that it had within the range, so an interval
widens by Σⱼ slopeⱼ · (the distance of feature j from its range).
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from scipy import sparse

from kernmill.core.arrays import Array
from kernmill.core.hashing import generator, lottery
from kernmill.core.partitions import LocalPartitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, as_matrix, is_sparse, to_dense, widened
from kernmill.data.predictions import Predictions
from kernmill.learner.options import BROADCAST_LIMIT
from kernmill.learner.parts import Part

if TYPE_CHECKING:
    from kernmill.learner.model import Model
    from kernmill.learner.problem import Problem

M = TypeVar("M", bound="Model")

_RANGE_ROWS, _SLOPE_ROWS, _MOST_FEATURES = 10_000, 64, 100


@dataclass(frozen=True)
class Extrapolation:
    features: Array  # ascending
    lows: Array
    highs: Array
    slopes: Array

    def widened(self, X: Matrix, predictions: Predictions) -> Predictions:
        """A gap is within the range."""
        assert predictions.spreads is not None
        values = to_dense(widened(X, max(X.shape[1], self.features[-1] + 1))[:, self.features])
        distances = np.nan_to_num(np.abs(values - values.clip(self.lows, self.highs)))
        return replace(predictions, spreads=np.hypot(predictions.spreads, distances @ self.slopes))

    def to_part(self) -> Part:
        return Part("extrapolation", arrays=vars(self))


def with_extrapolation(model: M, problem: Problem) -> M:
    """For numbers. The ranges are a sample's."""
    sample = problem.draw(_RANGE_ROWS, "extrapolation")
    X = widened(sample.X, problem.summary.width)
    features = _numbers_that_matter(X, sample.labels.row_numbers, problem)
    limits = model.forecast_limits
    features = np.setdiff1d(features, [feature for feature, limit in limits.items() if limit is None]).astype(int)
    values = to_dense(X[:, features]).astype(np.float64)
    ends = np.vstack([values, np.array([limits.get(feature) for feature in features.tolist()], np.float64)])
    lows, highs = np.fmin.reduce(ends), np.fmax.reduce(ends)
    if not (varies := lows < highs).any():
        return model
    some = X[np.argsort(lottery(sample.rows, problem.seed, "slopes"))[:_SLOPE_ROWS]]
    measured = copy.copy(model)
    slopes = _slopes(model, some, features[varies], values[:, varies], problem)
    measured.extrapolation = Extrapolation(features[varies], lows[varies], highs[varies], slopes)
    return measured


def _numbers_that_matter(X: Matrix, labels: Array, problem: Problem) -> Array:
    """The features that are unbounded; of many, those that vary most with the label."""
    is_number = np.array([slot.is_unbounded for slot in problem.task.slots] or [True] * X.shape[1], bool)
    filled = X if is_sparse(X) else np.nan_to_num(X)
    covariances = np.abs(filled.T @ (labels - labels.mean()))
    numbers = np.flatnonzero(is_number)
    return np.sort(numbers[np.argsort(-covariances[numbers], kind="stable")[:_MOST_FEATURES]])


def _slopes(model: Model, rows: Matrix, features: Array, values: Array, problem: Problem) -> Array:
    """RMS Δprediction / RMS Δfeature, where one feature of each row takes another row's value."""
    count, before = rows.shape[0], to_dense(rows[:, features])
    others = values[generator(problem.seed, "slopes").integers(len(values), size=count)]
    steps = np.nan_to_num(others - before)
    # The rows as they are, and then once for each feature with its step.
    moved = rows[np.tile(np.arange(count), 1 + len(features))]
    places = count + np.arange(steps.size), np.repeat(features, count)
    moved = moved + sparse.csr_array((steps.T.ravel(), places), shape=moved.shape)
    block = Block(np.arange(moved.shape[0]), as_matrix(moved), Labels.absent(moved.shape[0]))
    engine = problem.blocks if model.stays_in_partitions(BROADCAST_LIMIT) else LocalPartitions[Block]([])
    waves = model.score(engine.spread([block]), BROADCAST_LIMIT)
    numbers = np.concatenate([own for wave in waves for own in wave.map(lambda scored: scored[1].chosen).collect()])
    changes = numbers[count:].reshape(len(features), count) - numbers[:count]
    return np.asarray(np.linalg.norm(changes, axis=1) / np.linalg.norm(steps, axis=0).clip(min=1e-300))
