"""A batch's feature columns, read as their kinds say."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.data.matrix import Matrix, compact
from kernmill.data.schema import ColumnKind
from kernmill.io.readers.messages import quoted
from kernmill.io.readers.tables.features import Faults, floats_of, is_text, mask_of, unusable
from kernmill.io.readers.tables.numerals import plain_numbers, read_numbers
from kernmill.io.readers.tables.values import as_categories, gap_numbers, is_moment, simplified, without_gaps


@dataclass(frozen=True)
class FieldReader:
    """`gap_remedy` is None if gaps are allowed. `is_settled` says that a model has fixed the kinds."""

    kinds: tuple[ColumnKind, ...]
    stated_gaps: tuple[str, ...] = ()
    gap_remedy: str | None = None
    is_settled: bool = True

    def read(self, batch: pa.RecordBatch, faults: Faults) -> tuple[Matrix, tuple[pa.Array, ...]]:
        """A block's X and its strings."""
        numbers, strings = [], []
        for column in self.kinds:
            values = simplified(column.name, batch[column.name])
            if column.is_string:
                strings.append(self._strings(column, values, faults))
            else:
                numbers.append(self._numbers(column, values, faults))
        X = np.array(numbers).reshape(len(numbers), len(batch)).T
        return compact(np.ascontiguousarray(X)), tuple(strings)

    def weights(self, column: ColumnKind, batch: pa.RecordBatch, faults: Faults) -> Array:
        strict = FieldReader((), self.stated_gaps, "Fill in a number, or drop the row.")
        weights = strict._numbers(column, simplified(column.name, batch[column.name]), faults)
        faults.add(weights < 0, lambda row: f"the weight in {column.name!r} is negative. Use weights from 0.")
        return weights

    def _strings(self, column: ColumnKind, written: pa.Array, faults: Faults) -> pa.Array:
        present = without_gaps(written, self.stated_gaps)
        self._check_gaps(column, written, mask_of(present.is_null()), faults)
        return as_categories(present) if column.kind == "category" else present.cast(pa.string())

    def _numbers(self, column: ColumnKind, written: pa.Array, faults: Faults) -> Array:
        """NaN stands for a gap that is to be filled. A value that makes its row bad becomes 0."""
        if column.kind == "number" and column.spelling != "," and not self.stated_gaps and not is_moment(written.type):
            values = plain_numbers(written) if is_text(written.type) else floats_of(written)
            if values is not None and not unusable(values).any():  # the usual case, and a quick one
                return values
        present = without_gaps(written, self.stated_gaps)
        values = _days(present, column.spelling) if column.kind == "date" else _amounts(present, column.spelling)
        is_gap = mask_of(present.is_null())
        if column.kind == "number":
            is_gap = is_gap | np.isin(values, gap_numbers(self.stated_gaps))
        is_stray = unusable(values) & ~is_gap
        faults.add(is_stray, lambda row: self._stray(column, str(present[row].as_py())))
        self._check_gaps(column, written, is_gap, faults)
        return np.where(is_gap, 0 if self.gap_remedy else np.nan, np.where(is_stray, 0, values))

    def _check_gaps(self, column: ColumnKind, written: pa.Array, is_gap: Array, faults: Faults) -> None:
        def describe(row: int) -> str:
            value = written[row].as_py()
            spelled = "" if value is None or not str(value).strip() else f" ({quoted(str(value))})"
            return f"the column {column.name!r} is empty{spelled}. {self.gap_remedy}"

        if self.gap_remedy:
            faults.add(is_gap, describe)

    def _stray(self, column: ColumnKind, value: str) -> str:
        place = f"{quoted(value)} in the column {column.name!r}"
        other_mark, own_mark = (".", "comma") if column.spelling == "," else (",", "point")
        if column.kind == "date":
            remedies = [f"{place} is no date like {column.spelling or '%Y-%m-%d'}. Correct it, or state --date-format."]
        elif np.isfinite(read_numbers(pa.array([value]), other_mark)[0]) and other_mark in value:
            return f"{place} is no number with a decimal {own_mark}. Write all its numbers alike, or check --decimal."
        else:
            remedies = [f"{place} is not a finite number. Correct it."]
        if "," not in value and len(value) <= 60:  # a comma would separate the flag's values
            remedies.append(f"If it stands for a missing value, pass --na-values={shlex.quote(value)}.")
        if not self.is_settled:
            remedies.append(f"If the column holds codes, pass --categorical-col {shlex.quote(column.name)}.")
        return " ".join(remedies)


def _amounts(column: pa.Array, mark: str | None) -> Array:
    if is_moment(column.type):
        return np.full(len(column), np.nan)
    return read_numbers(column, mark or ".") if is_text(column.type) else floats_of(column)


def _days(column: pa.Array, date_format: str | None) -> Array:
    from kernmill.io.readers.tables.dates import days_of_moments, read_dates

    return days_of_moments(column) if is_moment(column.type) else read_dates(column.cast(pa.string()), date_format)
