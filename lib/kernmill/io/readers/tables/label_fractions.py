"""Whether the label column of a table holds quantities, where no task is stated."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.data.columns.values import floats_of

_WITH_POINT = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?\s*$"
_WITH_COMMA = r"^\s*[+-]?\d+,\d*[1-9]\d*\s*$"


@dataclass(frozen=True)
class Fractions:
    """How many labels have one."""

    with_point: int = 0
    with_comma: int = 0  # or else they are sets of two labels
    rows: int = 0

    @staticmethod
    def of(column: pa.Array, from_text: bool) -> Fractions:
        """Text in a typed column is a name, however it looks."""
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            return Fractions(_count(column.cast(pa.float64())), 0, len(column))
        if not (from_text and pa.types.is_string(column.type)):
            return Fractions(rows=len(column))
        odd = column.filter(pc.invert(pc.ascii_is_decimal(column)))
        numbers = pc.ascii_trim_whitespace(odd.filter(pc.match_substring_regex(odd, _WITH_POINT)))
        return Fractions(_count(numbers), pc.sum(pc.match_substring_regex(odd, _WITH_COMMA)).as_py() or 0, len(column))

    def merge(self, other: Fractions) -> Fractions:
        return Fractions(self.with_point + other.with_point, self.with_comma + other.with_comma, self.rows + other.rows)

    def under(self, mark: str | None) -> int:
        """`mark` is the decimal mark of the table's other numbers."""
        return self.with_point + (self.with_comma if mark == "," else 0)


def _count(numbers: pa.Array) -> int:
    values = floats_of(numbers)
    return int(np.count_nonzero(values > np.floor(values)))
