"""A column of vectors as slots: a short one's numbers, or a long one's principal components and scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.columns.scores import Scores
from kernmill.data.columns.slots import ColumnSlots, TrainingColumn
from kernmill.data.encoding.pools import Pools, restored
from kernmill.data.encoding.slot_names import Slot

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value

MOST_COMPONENTS = 32
_LEAST_SPREAD = 1e-5  # of a component, against the first one's; less is rounding


def as_rows(values: Array) -> Array:
    """A block gives vectors of one number as a flat column."""
    return values[:, None] if values.ndim == 1 else values


def mean_of(sample: Array) -> Array:
    """Summed from the first row, so that a constant number is its own mean exactly."""
    present = sample[~np.isnan(sample[:, 0])].astype(np.float64)
    if not len(present):
        return np.zeros(sample.shape[1])
    return np.asarray(present[0] + (present - present[0]).mean(axis=0))


def onnx_vectors(given: Value) -> tuple[Value, Value]:
    """An input as float64, and a column that marks the rows with a NaN."""
    values = given.astype(float)
    return values, values.sum().then("IsNaN")


@dataclass(frozen=True)
class VectorSlots(ColumnSlots):
    """The components and the scores are both of x − mean. A short vector has neither, and stays as it is."""

    mean: Array
    components: Array  # length × components, flat
    scores: Scores | None

    @staticmethod
    def fit(training: TrainingColumn) -> VectorSlots:
        sample = as_rows(training.sample)
        mean = mean_of(sample)
        if len(mean) <= MOST_COMPONENTS:
            return VectorSlots(mean, np.empty(0), None)
        components = _principal_components(sample[~np.isnan(sample[:, 0])] - mean)
        return VectorSlots(mean, components.ravel(), training.fit_scores(lambda values: values - mean, len(mean)))

    @property
    def _directions(self) -> Array:
        return self.components.reshape(len(self.mean), -1)

    def named(self, column: str) -> list[Slot]:
        if self.scores is None:
            return [Slot(column, f"number {number}") for number in range(1, len(self.mean) + 1)]
        components = [Slot(column, f"component {number}") for number in range(1, self._directions.shape[1] + 1)]
        return components + self.scores.named(column)

    def apply(self, values: Array, keys: Array | None) -> Array:
        if self.scores is None:
            return as_rows(values)
        centred = values - self.mean  # a gap's NaN carries through both products
        scores = self.scores.apply(centred, keys)
        return np.hstack([centred @ self._directions, scores])

    def onnx(self, given: Value, stated_gaps: tuple[str, ...]) -> Value:
        values, is_gap = onnx_vectors(given)
        if self.scores is None:
            return is_gap.choose(np.nan, values)
        weights, intercepts = self.scores.model(0)
        shifts = np.concatenate([np.zeros(self._directions.shape[1]), intercepts])
        return (values - self.mean) @ np.hstack([self._directions, weights]) + shifts

    def describe(self, pools: Pools) -> dict[str, Any]:
        scores = pools.described(self.scores) if self.scores else None
        return {"mean": pools.add(self.mean), "components": pools.add(self.components), "scores": scores}

    @classmethod
    def restore(cls, description: dict[str, Any], arrays: dict[str, Array]) -> Self:
        own = dict(description)
        scores = own.pop("scores")
        return cls(**restored(own, arrays), scores=Scores(**restored(scores, arrays)) if scores else None)


def _principal_components(centred: Array) -> Array:
    """length × components. Each has its largest entry positive, since the sign is otherwise left to chance."""
    _, spreads, directions = np.linalg.svd(centred, full_matrices=False)
    leading = directions[spreads > _LEAST_SPREAD * spreads.max(initial=0)][:MOST_COMPONENTS]
    largest = leading[np.arange(len(leading)), np.abs(leading).argmax(axis=1)]
    return np.asarray(leading.T * np.sign(largest))
