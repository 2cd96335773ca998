"""Whether the label column of a table holds quantities, where no task is stated."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.data.columns.values import floats_of

_WITH_POINT = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?\s*$"
_WITH_COMMA = r"^\s*[+-]?\d+,\d*[1-9]\d*\s*$"
_PAIR = r"^\s*[+-]?\d+,\d+\s*$"
_JUDGED_FROM = 20  # rows


@dataclass(frozen=True)
class Fractions:
    """How many labels have one."""

    with_point: int = 0
    with_comma: int = 0  # or else they are sets of two labels
    rows: int = 0
    pairs: int = 0  # of whole numbers that a comma joins
    commas: int = 0  # labels with any
    example: str = ""  # of the pairs

    @staticmethod
    def of(column: pa.Array, from_text: bool) -> Fractions:
        """Text in a typed column is a name, however it looks."""
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            return Fractions(_count(column.cast(pa.float64())), 0, len(column))
        if not (from_text and pa.types.is_string(column.type)):
            return Fractions(rows=len(column))
        odd = column.filter(pc.invert(pc.ascii_is_decimal(column)))
        numbers = pc.ascii_trim_whitespace(odd.filter(pc.match_substring_regex(odd, _WITH_POINT)))
        pairs = odd.filter(pc.match_substring_regex(odd, _PAIR))
        with_comma, commas = pc.match_substring_regex(pairs, _WITH_COMMA), pc.match_substring(odd, ",")
        example = pairs[0].as_py()[:60] if len(pairs) else ""
        return Fractions(_count(numbers), with_comma.true_count, len(column), len(pairs), commas.true_count, example)

    def merge(self, other: Fractions) -> Fractions:
        counts = {name: count + vars(other)[name] for name, count in vars(self).items() if name != "example"}
        return Fractions(**counts, example=self.example or other.example)

    @property
    def may_have_decimal_commas(self) -> bool:
        return 0 < self.pairs == self.commas

    @property
    def are_hardly_sets(self) -> bool:
        """Sets differ in size. Of numbers with one decimal, nine in ten have a comma."""
        return self.rows >= _JUDGED_FROM and self.pairs >= 0.75 * self.rows

    def under(self, mark: str | None) -> int:
        """`mark` is the decimal mark of the table's other numbers."""
        return self.with_point + (self.with_comma if mark == "," else 0)


def _count(numbers: pa.Array) -> int:
    values = floats_of(numbers)
    return int(np.count_nonzero(values > np.floor(values)))
