"""A column of numbers. Its features are such that a few extreme values cannot dominate, and its slot is its value."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import quoted
from kernmill.data.blocks import Faults
from kernmill.data.columns.base import Column, ColumnEncoder, OnnxInput, TrainingColumn
from kernmill.data.columns.numerals import read_numbers, split_units, without_unit
from kernmill.data.columns.scores import RateEncoder
from kernmill.data.columns.values import (
    floats_of,
    gap_numbers,
    is_moment,
    is_plain_number,
    is_text,
    mask_of,
    simplified,
    unusable,
    without_gaps,
)
from kernmill.data.schema import ColumnSummary, ReadRules, Slot

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value

_KNOTS = 256
_VIEW_WEIGHT = 0.7  # of each of the two views of a number, so that together they have a variance of about 1
_USUAL_SHARES = np.array([0, *(np.arange(10) + 0.5) / 10, 1])
_ID_NAMES = ("id", "row", "index", "unnamed: 0", "__index_level_0__")
_FEWEST_IDS = 20


def median_of(sample: Array) -> float:
    """`np.median` takes ten times as long on a short column, which a wide table would feel."""
    present = np.sort(sample[~np.isnan(sample)])
    return (float(present[(len(present) - 1) // 2]) + float(present[len(present) // 2])) / 2 if len(present) else 0.0


@dataclass(frozen=True)
class NumberEncoder(ColumnEncoder):
    """A squashed z-score and a standardised rank; for a column of two values, just 0 or 1. A gap is the median."""

    median: float
    centre: float
    unit: float
    knots: Array  # ascending values; none for a column of two values
    ranks: Array  # of the knots
    flags_gaps: bool

    @classmethod
    def fit(cls, training: TrainingColumn) -> Self:
        sample, has_gaps = training.sample, training.has_gaps
        values, median = np.sort(sample[~np.isnan(sample)]).astype(np.float64), median_of(sample)
        distinct = np.unique(values) if len(values) else np.zeros(1)
        if len(distinct) <= 2:
            unit = float(distinct[-1] - distinct[0]) or max(abs(median), 1.0)
            return cls(median, float(distinct[0]), unit, np.empty(0), np.empty(0), has_gaps)
        knots = np.unique(np.quantile(values, np.linspace(0, 1, _KNOTS), method="nearest"))
        middles = (np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")) / 2
        row_ranks = np.interp(values, knots, middles)
        ranks = (middles - row_ranks.mean()) / row_ranks.std()
        return cls(median, float(values.mean()), float(values.std()) or 1.0, knots, ranks, has_gaps)

    @property
    def width(self) -> int:
        return (2 if len(self.knots) else 1) + self.flags_gaps

    def apply(self, values: Array) -> Array:
        is_gap = np.isnan(values)
        filled = values.astype(np.float64)
        filled[is_gap] = self.median
        units = (filled - self.centre) / self.unit
        if len(self.knots):
            squashed = units / np.hypot(1, units / 3)  # u / √(1 + u²/9), which stays within ±3
            features = [_VIEW_WEIGHT * squashed, _VIEW_WEIGHT * np.interp(filled, self.knots, self.ranks)]
        else:
            features = [np.clip(units, -3, 3)]
        if self.flags_gaps:
            features.append(is_gap)
        return np.array(features).T

    def onnx(self, values: Value) -> Value:
        is_gap = values.then("IsNaN")
        filled = is_gap.choose(self.median, values)
        units = (filled - self.centre) / self.unit
        if len(self.knots):
            squashed = units / (1.0 + units * units / 9.0).then("Sqrt")
            features = [_VIEW_WEIGHT * squashed, _VIEW_WEIGHT * _interpolated(filled, self.knots, self.ranks)]
        else:
            features = [units.clip(-3.0, 3.0)]
        return values.graph.side_by_side([*features, is_gap.astype(float)] if self.flags_gaps else features)


class NumberSlot(ColumnEncoder):
    """The value as it is."""

    width = 1
    slots = (Slot(),)

    @classmethod
    def fit(cls, training: TrainingColumn) -> Self:
        return cls()

    def apply(self, values: Array) -> Array:
        return values[:, None]

    def onnx(self, values: Value) -> Value:
        return values


@dataclass(frozen=True)
class NumberColumn(Column):
    """Its spelling is the decimal mark."""

    unit: str | None = None  # the text around training's numbers, as in "# USD"
    currency: str | None = None  # the sign beside training's numbers

    kind = "number"
    feature_encoder: ClassVar[type[ColumnEncoder]] = NumberEncoder
    slot_encoder: ClassVar[type[ColumnEncoder]] = NumberSlot
    is_plain = True
    can_drift = True

    def read(self, written: pa.Array, rules: ReadRules, faults: Faults) -> Array:
        written = simplified(self.name, written)
        values, is_gap = self._parse(written, rules)
        is_unusable = unusable(values)
        if not np.count_nonzero(is_unusable | is_gap):
            return values
        is_stray = is_unusable & ~is_gap

        def describe(row: int) -> str:
            value, usual = str(written[row].as_py()).strip(), written.filter(~is_unusable & ~is_gap)[:1].to_pylist()
            if np.isfinite(values[row]):
                return (
                    f"{quoted(value)} in the column {self.name!r} is beyond ±3.4e38, which is the limit. "
                    f"Correct it, or use a larger unit.{self._other_remedies(value, rules)}"
                )
            return self._describe_other_unit(value, usual, rules) or self._describe_stray(value, rules)

        faults.add(is_stray, describe)
        self._check_gaps(written, is_gap, rules, faults)
        # A value that makes its row bad becomes 0.
        return np.where(is_gap, 0 if rules.gap_remedy else np.nan, np.where(is_stray, 0, values))

    def takes_plain_numbers(self, rules: ReadRules) -> bool:
        return self.is_plain and not self.unit and (rules.decimal or self.spelling) != ","

    def _parse(self, written: pa.Array, rules: ReadRules) -> tuple[Array, Array]:
        """The values, with NaN where there is none, and a mask of the gaps."""
        if is_plain_number(written.type):
            values = floats_of(written)
            is_gap = np.isnan(values)
        elif is_moment(written.type):
            values, is_gap = np.full(len(written), np.nan), mask_of(without_gaps(written, rules.stated_gaps).is_null())
        else:
            present = without_gaps(without_unit(written, self.unit), rules.stated_gaps)
            values, is_gap = read_numbers(present, rules.decimal or self.spelling), mask_of(present.is_null())
            values = np.where(self._in_other_currency(written), np.nan, values) if self.currency else values
        if rules.stated_gaps:
            is_gap = is_gap | np.isin(values, gap_numbers(rules.stated_gaps))
        return values, is_gap

    def _in_other_currency(self, text: pa.Array) -> Array:
        return mask_of(pc.match_substring_regex(text, rf"[^\P{{Sc}}{self.currency}]"))

    def _describe_other_unit(self, value: str, usual: list[Any], rules: ReadRules) -> str | None:
        """`usual` has a value that was read, if the batch has one."""
        text = pa.array([value])
        has_unit = split_units(text)[0][0].as_py() not in (None, self.unit)
        if not (self.is_plain and (has_unit or (self.currency and self._in_other_currency(text)[0]))):
            return None
        example = f", such as {quoted(str(usual[0]).strip())}" if usual else ""
        unit = (self.unit or "").strip("# ") or self.currency
        problem = f"has another unit than its numbers in {unit}" if unit else "has a unit, unlike its other numbers"
        as_codes = f" If they are codes, pass --categorical-col {shlex.quote(self.name)}." if rules.is_training else ""
        return f"{quoted(value)} in the column {self.name!r} {problem}{example}. Write them all in one unit.{as_codes}"

    def _describe_stray(self, value: str, rules: ReadRules) -> str:
        subject, mark = f"{quoted(value)} in the column {self.name!r}", rules.decimal or self.spelling
        marks = [other for other in ".," if np.isfinite(read_numbers(pa.array([value]), other)[0])]
        if mark is None and len(marks) == 2 and "," in value:
            return f"the comma of {subject} may mark decimals or thousands. Write it without one, or state --decimal."
        if marks and (mark or ".") not in marks and marks[0] in value:
            mark_name = "comma" if mark == "," else "point"
            return (
                f"{subject} is no number with a decimal {mark_name}. Write all its numbers alike, or check --decimal."
            )
        return f"{subject} is not a finite number. Correct it.{self._other_remedies(value, rules)}"

    def _other_remedies(self, value: str, rules: ReadRules) -> str:
        remedies = ""
        if "," not in value and len(value) <= 60:  # a comma would separate the flag's values
            remedies += f" If it stands for a missing value, pass --na-values={shlex.quote(value)}."
        if rules.is_training:
            remedies += f" If the column holds codes, pass --categorical-col {shlex.quote(self.name)}."
        return remedies

    def readings(self, written: pa.Array, rules: ReadRules) -> dict[str | None, Array]:
        written = simplified(self.name, written)
        if rules.decimal or not is_text(written.type):
            return {}
        text = without_unit(without_gaps(written, rules.stated_gaps), self.unit)
        return {mark: read_numbers(text, mark) for mark in dict.fromkeys([self.spelling, ".", ","])}

    def spelling_flag(self, spelling: str) -> str:
        return f"--decimal {spelling!r}"

    def as_text(self, value: object) -> str:
        """A fraction is written with no mark, as 125e-2, so that either mark reads it."""
        if not (isinstance(value, float | np.floating | Decimal) and math.isfinite(value)):
            return str(value)
        digits, exponent = f"{float(value):.16e}".split("e")
        return f"{digits.replace('.', '')}e{int(exponent) - 16}"

    def rate_keys(self, values: Array) -> Array | None:
        """The bits as float32, so that a reader's choice of type does not matter. A gap counts as infinity."""
        rounded = values.astype(np.float32) + np.float32(0)  # + 0 turns −0 into 0
        rounded[np.isnan(rounded)] = np.inf
        return rounded.view(np.uint32).astype(np.uint64)

    def onnx_input(self) -> OnnxInput:
        return OnnxInput(self.name, np.float32)

    def onnx_read(self, given: Value, stated_gaps: tuple[str, ...]) -> Value:
        return onnx_numbers(given, stated_gaps)

    def onnx_rates(self, values: Value, rates: RateEncoder, encoder: NumberEncoder) -> Value:
        """The largest float32 stands for a gap."""
        keys = np.nan_to_num(rates.keys.astype(np.uint32).view(np.float32))
        filled = values.then("IsNaN").choose(float(np.finfo(np.float32).max), values).astype(np.float32)
        table = {"keys_floats": keys.tolist(), "values_floats": rates.log_odds[: len(keys)].tolist()}
        return filled.then("LabelEncoder", domain="ai.onnx.ml", default_float=0.0, **table).astype(float)

    def summary(self, sample: Array) -> ColumnSummary:
        """The middle of each tenth of the values, and the two ends."""
        sample = np.sort(sample)  # gaps come last, and bins are found far more quickly in order
        present = sample[: len(sample) - np.count_nonzero(np.isnan(sample))]
        indices = np.round(_USUAL_SHARES * (len(present) - 1)).astype(np.int64)
        usual = sorted(set(present[indices].tolist())) if len(present) else [0.0]
        return ColumnSummary(self.name, tuple(usual), tuple(self.bin_counts(sample, usual).tolist()))

    def bins_of(self, values: Array, usual: Sequence[Any]) -> Array:
        """A number within the range of the usual ones is at the nearest."""
        borders = np.array(usual[:-1]) / 2 + np.array(usual[1:]) / 2
        indices = np.searchsorted(borders, values)
        low, high = float(usual[0]), float(usual[-1])
        slack = 1e-6 * max(abs(low), abs(high))  # another file may round them otherwise
        indices[(values < low - slack) | (values > high + slack)] = len(usual)
        indices[np.isnan(values)] = len(usual) + 1
        return indices

    def bin_names(self, usual: Sequence[Any]) -> list[str]:
        return [*(f"values near {value:.4g}" for value in usual), f"values outside {usual[0]:.4g} to {usual[-1]:.4g}"]

    def shown(self, values: Array) -> pa.Array:
        return numbers_as_text(values)

    def sort_keys(self, values: Array) -> Array | None:
        return values

    def looks_like_id(self, sample: Array, rows: int) -> bool:
        """Whole numbers that never repeat, if they are named like an id or lie too close for chance."""
        name = self.name
        if not self.is_plain or len(sample) < _FEWEST_IDS:
            return False
        if (sample != np.round(sample)).any() or not np.diff(np.sort(sample)).all():
            return False
        is_named_so = name.lower() in _ID_NAMES or name.endswith(("Id", "ID"))
        is_named_so |= name.lower().endswith(("_id", " id", "_key"))
        return is_named_so or float(np.ptp(sample.astype(np.float64))) < max(1.5 * rows, len(sample) ** 2 / 20)


def numbers_as_text(values: Array) -> pa.Array:
    return pa.array(values, from_pandas=True).cast(pa.string())


def onnx_numbers(given: Value, stated_gaps: tuple[str, ...]) -> Value:
    """An input as float64, with NaN for each stated gap."""
    values = given.astype(float)
    for number in gap_numbers(stated_gaps):
        for form in {number, float(np.float32(number))}:  # as a float64 or a float32 input holds it
            values = values.equals(form).choose(np.nan, values)
    return values


def _interpolated(values: Value, knots: Array, heights: Array) -> Value:
    """As a sum of ramps, one between each two knots."""
    if len(knots) == 1:
        return values * 0.0 + heights
    return ((values - knots[:-1]) / np.diff(knots)).clip(0.0, 1.0) @ np.diff(heights)[:, None] + heights[0]
