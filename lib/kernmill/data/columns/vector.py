"""A column of vectors beside other columns, as one block of features. `vectors.py` reads one that stands alone."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.data.columns.base import Column, ColumnEncoder, OnnxInput
from kernmill.data.columns.number import numbers_as_text
from kernmill.data.columns.slots import TrainingColumn
from kernmill.data.columns.values import holds_vectors, simplified, unusable, without_gaps
from kernmill.data.columns.vector_cells import VectorCells
from kernmill.data.columns.vector_slots import VectorSlots, as_rows, mean_of, onnx_vectors
from kernmill.data.columns.vector_text import parsed_lists
from kernmill.data.faults import Faults
from kernmill.data.schema import ColumnSummary, ReadRules

if TYPE_CHECKING:
    from kernmill.data.encoding.rates import RateEncoder
    from kernmill.data.onnx_graph import Value

_TOTAL_VARIANCE = 4  # of the block: it weighs as much as so many columns of numbers
_SHOWN = 3


@dataclass(frozen=True)
class VectorEncoder(ColumnEncoder):
    """(x − mean) / unit. One unit serves all the numbers, so distances keep their proportions. A gap is the mean."""

    mean: Array
    unit: float
    flags_gaps: bool

    @staticmethod
    def fit(sample: Array, has_gaps: bool) -> VectorEncoder:
        present, mean = sample[~np.isnan(sample[:, 0])], mean_of(sample)
        variance = float(np.square(present - mean).sum()) / max(len(present), 1)
        if not variance:  # a constant vector has no spread, so its own size is the measure
            variance = max(float(mean @ mean), 1.0)
        return VectorEncoder(mean, float(np.sqrt(variance / min(len(mean), _TOTAL_VARIANCE))), has_gaps)

    @property
    def width(self) -> int:
        return len(self.mean) + self.flags_gaps

    def apply(self, values: Array) -> Array:
        features = (as_rows(values) - self.mean) / self.unit
        is_gap = np.isnan(features[:, 0])
        features[is_gap] = 0
        return np.column_stack([features, is_gap]) if self.flags_gaps else features

    def onnx(self, given: Value, is_gap: Value) -> list[Value]:
        features = is_gap.choose(0.0, (given - self.mean) / self.unit)
        return [features, is_gap.astype(float)] if self.flags_gaps else [features]


@dataclass(frozen=True)
class VectorColumn(Column):
    """A gap is NaN in all its numbers."""

    length: int = 1

    kind = "vector"
    encoder_class = VectorEncoder
    slots_class = VectorSlots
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

    def fit_encoder(self, sample: Array, counts: None, rows: int, has_gaps: bool) -> VectorEncoder:
        return VectorEncoder.fit(as_rows(sample), has_gaps)

    def fit_slots(self, training: TrainingColumn) -> VectorSlots:
        return VectorSlots.fit(training)

    def onnx_input(self) -> OnnxInput:
        return OnnxInput(self.name, np.float32, self.length)

    def onnx_features(
        self, given: Value, encoder: VectorEncoder, rate: RateEncoder | None, stated_gaps: tuple[str, ...]
    ) -> tuple[list[Value], None]:
        return encoder.onnx(*onnx_vectors(given)), None

    def summary(self, sample: Array) -> ColumnSummary:
        """Its one usual value is the mean."""
        gaps = int(self.gaps(sample).sum())
        return ColumnSummary(self.name, tuple(mean_of(as_rows(sample)).tolist()), (len(sample) - gaps, 0, gaps))

    def shown(self, values: Array) -> pa.Array:
        """Its first numbers."""
        firsts = as_rows(values)[:, :_SHOWN].astype(np.float64).round(4)
        listed = pc.binary_join_element_wise(*map(numbers_as_text, firsts.T), ", ")
        return pc.binary_join_element_wise("[", listed, ", ...]" if self.length > _SHOWN else "]", "")
