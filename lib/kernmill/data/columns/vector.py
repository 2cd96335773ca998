"""A column of vectors beside other columns. `vectors.py` reads one that stands alone."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.data.blocks import Faults
from kernmill.data.columns.base import Column, ColumnEncoder, OnnxInput, TrainingColumn
from kernmill.data.columns.number import numbers_as_text
from kernmill.data.columns.scores import Scores
from kernmill.data.columns.values import holds_vectors, simplified, unusable, without_gaps
from kernmill.data.columns.vectors import VectorCells, parsed_lists
from kernmill.data.schema import ColumnSummary, ReadRules, Slot

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value

_TOTAL_VARIANCE = 4  # of the block: it weighs as much as so many columns of numbers
_SHOWN = 3
_MOST_COMPONENTS = 32
_LEAST_SPREAD = 1e-5  # of a component, against the first one's; less is rounding


def _as_rows(values: Array) -> Array:
    """A block gives vectors of one number as a flat column."""
    return values[:, None] if values.ndim == 1 else values


def _mean_of(sample: Array) -> Array:
    """Summed from the first row, so that a constant number is its own mean exactly."""
    present = sample[~np.isnan(sample[:, 0])].astype(np.float64)
    if not len(present):
        return np.zeros(sample.shape[1])
    return np.asarray(present[0] + (present - present[0]).mean(axis=0))


@dataclass(frozen=True)
class VectorEncoder(ColumnEncoder):
    """(x − mean) / unit. One unit serves all the numbers, so distances keep their proportions. A gap is the mean."""

    mean: Array
    unit: float
    flags_gaps: bool

    @classmethod
    def fit(cls, training: TrainingColumn) -> Self:
        sample = _as_rows(training.sample)
        present, mean = sample[~np.isnan(sample[:, 0])], _mean_of(sample)
        variance = float(np.square(present - mean).sum()) / max(len(present), 1)
        if not variance:  # a constant vector has no spread, so its own size is the measure
            variance = max(float(mean @ mean), 1.0)
        return cls(mean, float(np.sqrt(variance / min(len(mean), _TOTAL_VARIANCE))), training.has_gaps)

    @property
    def width(self) -> int:
        return len(self.mean) + self.flags_gaps

    def apply(self, values: Array) -> Array:
        features = (_as_rows(values) - self.mean) / self.unit
        is_gap = np.isnan(features[:, 0])
        features[is_gap] = 0
        return np.column_stack([features, is_gap]) if self.flags_gaps else features

    def onnx(self, values: Value) -> Value:
        is_gap = values.take([0]).then("IsNaN")
        features = is_gap.choose(0.0, (values - self.mean) / self.unit)
        return values.graph.side_by_side([features, is_gap.astype(float)]) if self.flags_gaps else features


@dataclass(frozen=True)
class VectorSlots(ColumnEncoder):
    """The principal components and the scores of x − mean. A short vector has neither, and stays as it is."""

    mean: Array
    components: Array  # length × components, flat
    scores: Scores | None

    @classmethod
    def fit(cls, training: TrainingColumn) -> Self:
        assert training.fit_scores is not None
        sample = _as_rows(training.sample)
        mean = _mean_of(sample)
        if len(mean) <= _MOST_COMPONENTS:
            return cls(mean, np.empty(0), None)
        components = _principal_components(sample[~np.isnan(sample[:, 0])] - mean)
        return cls(mean, components.ravel(), training.fit_scores(lambda values: values - mean, len(mean)))

    def aligned_with(self, earlier: Self) -> Self:
        return replace(self, components=earlier.components)

    @property
    def _directions(self) -> Array:
        return self.components.reshape(len(self.mean), -1)

    @property
    def width(self) -> int:
        return len(self.slots)

    @property
    def slots(self) -> tuple[Slot, ...]:
        if self.scores is None:
            return (Slot("number"),) * len(self.mean)
        return (Slot("component"),) * self._directions.shape[1] + (Slot("score"),) * self.scores.width

    def apply(self, values: Array, keys: Array | None = None) -> Array:
        if self.scores is None:
            return _as_rows(values)
        centred = values - self.mean  # a gap's NaN carries through both products
        return np.hstack([centred @ self._directions, self.scores.apply(centred, keys)])

    def apply_out_of_fold(self, values: Array, fold_keys: Callable[[], Array]) -> Array:
        return self.apply(values, fold_keys())

    def onnx(self, values: Value) -> Value:
        if self.scores is None:
            return values
        weights, intercepts = self.scores.model(0)
        shifts = np.concatenate([np.zeros(self._directions.shape[1]), intercepts])
        return (values - self.mean) @ np.hstack([self._directions, weights]) + shifts


def _principal_components(centred: Array) -> Array:
    """length × components. Each has its largest entry positive, since the sign is otherwise left to chance."""
    _, spreads, directions = np.linalg.svd(centred, full_matrices=False)
    leading = directions[spreads > _LEAST_SPREAD * spreads.max(initial=0)][:_MOST_COMPONENTS]
    largest = leading[np.arange(len(leading)), np.abs(leading).argmax(axis=1)]
    return np.asarray(leading.T * np.sign(largest))


@dataclass(frozen=True)
class VectorColumn(Column):
    """A gap is NaN in all its numbers."""

    length: int = 1

    kind = "vector"
    feature_encoder = VectorEncoder
    slot_encoder = VectorSlots
    is_vector = True

    @property
    def slots(self) -> int:
        return self.length

    def read(self, written: pa.Array, rules: ReadRules, faults: Faults) -> Array:
        if not holds_vectors(written.type):  # text; or, if every row lacks its vector, any type
            text = without_gaps(simplified(self.name, written), rules.stated_gaps).cast(pa.string())
            written = parsed_lists(self.name, text, faults, self._as_words(rules))
        values, is_gap = self._read_vectors(written, rules, faults)
        if rules.gap_remedy:
            faults.add(is_gap, lambda row: f"the column {self.name!r} is empty. {rules.gap_remedy}")
        values[is_gap] = 0 if rules.gap_remedy else np.nan
        return values

    def _read_vectors(self, written: pa.Array, rules: ReadRules, faults: Faults) -> tuple[Array, Array]:
        """The values, with 0 in a bad row, and a mask of the gaps."""
        cells = VectorCells.of(self.name, written)
        is_misfit = ~cells.is_null & (cells.lengths != self.length)
        faults.add(is_misfit, lambda row: self._describe_misfit(int(cells.lengths[row]), rules))
        values = cells.dense(self.length)
        is_gap = cells.is_null | np.isnan(values).all(axis=1)
        is_flawed = unusable(values).any(axis=1) & ~is_gap
        faults.add(
            is_flawed,
            lambda row: (
                f"the vector in the column {self.name!r} holds a null, NaN or infinity, or a number beyond ±3.4e38. "
                "Replace it, or make the whole vector null."
            ),
        )
        values[is_flawed] = 0
        return values, is_gap

    def _as_words(self, rules: ReadRules) -> str:
        return f" If the column holds words, pass --text-col {shlex.quote(self.name)}." if rules.is_training else ""

    def _describe_misfit(self, length: int, rules: ReadRules) -> str:
        found = f"the vector in the column {self.name!r} has the length {length:,}"
        if not rules.is_training:
            return f"{found}, and the model takes {self.length:,}. Build it as for training, or make it null."
        return (
            f"{found}, and the usual one there is {self.length:,}. Give them all one length, make this one null, "
            f"or leave the column out with --ignore-col {shlex.quote(self.name)}.{self._as_words(rules)}"
        )

    def onnx_input(self) -> OnnxInput:
        return OnnxInput(self.name, np.float32, self.length)

    def onnx_read(self, given: Value, stated_gaps: tuple[str, ...]) -> Value:
        values = given.astype(float)
        return values.sum().then("IsNaN").choose(np.nan, values)

    def summary(self, sample: Array) -> ColumnSummary:
        """Its one usual value is the mean."""
        gaps = int(self.gaps(sample).sum())
        return ColumnSummary(self.name, tuple(_mean_of(_as_rows(sample)).tolist()), (len(sample) - gaps, 0, gaps))

    def shown(self, values: Array) -> pa.Array:
        """Its first numbers."""
        firsts = _as_rows(values)[:, :_SHOWN].astype(np.float64).round(4)
        listed = pc.binary_join_element_wise(*map(numbers_as_text, firsts.T), ", ")
        return pc.binary_join_element_wise("[", listed, ", ...]" if self.length > _SHOWN else "]", "")
