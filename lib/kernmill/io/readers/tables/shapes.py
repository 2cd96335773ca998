"""What else a column's text shows, beyond numbers and dates that can be read: units, times, currencies and codes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from kernmill.data.columns.date_formats import ANY_DATE, TIME_OF_DAY
from kernmill.data.columns.numerals import MarkEvidence, read_numbers, split_units

FEW_WORDS = 10
_MOST_UNITS, _MOST_CODES, _LONGEST = 20, 5000, 40
_STAMP = (  # a time, a year beside a number, or a day and a time in digits
    r"\d:\d\d|\b(19|20)\d\d[-/. ]\d\d?\b|\b\d\d?[-/., ]+(19|20)\d\d\b"
    r"|^(19|20)\d\d[01]\d[0-3]\d[-_ ][0-2]\d([0-5]\d){2}$"
)


@dataclass(frozen=True)
class Shapes:
    times: int = 0  # of day
    stamps: int = 0  # values that look like a moment in some spelling
    units: Counter[str] = field(default_factory=Counter)
    marks_with_units: MarkEvidence = field(default_factory=MarkEvidence)
    currencies: Counter[str] = field(default_factory=Counter)  # the signs beside numbers
    words: frozenset[str] = frozenset()  # up to FEW_WORDS values that are no numbers and no dates
    codes: frozenset[str] = frozenset()  # of digits alone; the first few, whatever their leading zeros

    @staticmethod
    def of(numbers: pa.Array, others: pa.Array, may_be_codes: bool) -> Shapes:
        """Each distinct value is matched once, and most only against a digit: patterns cost more than reading."""
        counted = pc.value_counts(pc.utf8_slice_codeunits(others, 0, _LONGEST + 1))
        has_digit = pc.match_substring_regex(counted.field("values"), r"\d")
        words = counted.field("values").filter(pc.invert(has_digit))[:FEW_WORDS]
        shapes = Shapes(words=frozenset(words.to_pylist()))
        if has_digit.true_count:
            shapes = shapes.merge(Shapes._of_others_with_digits(counted.filter(has_digit)))
        return shapes.merge(Shapes._of_numbers(pc.value_counts(numbers), may_be_codes)) if len(numbers) else shapes

    @staticmethod
    def _of_others_with_digits(counted: pa.StructArray) -> Shapes:
        values, rows = counted.field("values"), counted.field("counts")
        is_short = pc.less_equal(pc.utf8_length(values), _LONGEST)

        def rows_like(pattern: str) -> int:
            return int(pc.sum(rows.filter(pc.and_(is_short, pc.match_substring_regex(values, pattern)))).as_py() or 0)

        undated = values.filter(pc.invert(pc.match_substring_regex(values, ANY_DATE)))
        shapes = Shapes(rows_like(TIME_OF_DAY), rows_like(_STAMP), words=frozenset(undated[:FEW_WORDS].to_pylist()))
        units, amounts = split_units(values)
        if units.null_count == len(units):
            return shapes
        amounts = amounts.filter(units.is_valid())
        marks = MarkEvidence.of(amounts, read_numbers(amounts, "."), read_numbers(amounts, ","))
        return replace(shapes, units=_rows_by_unit(units, rows), marks_with_units=marks)

    @staticmethod
    def _of_numbers(counted: pa.StructArray, may_be_codes: bool) -> Shapes:
        spellings = counted.field("values")
        signs = pc.struct_field(pc.extract_regex(spellings, r"(?P<sign>\p{Sc})"), "sign")
        codes = _codes_among(spellings) if may_be_codes else frozenset[str]()
        return Shapes(currencies=_rows_by_unit(signs, counted.field("counts")), codes=codes)

    def merge(self, other: Shapes) -> Shapes:
        return Shapes(
            self.times + other.times,
            self.stamps + other.stamps,
            _commonest(self.units + other.units),
            self.marks_with_units.merge(other.marks_with_units),
            self.currencies + other.currencies,
            frozenset(sorted(self.words | other.words)[:FEW_WORDS]),
            frozenset(sorted(self.codes | other.codes, key=lambda code: (code.lstrip("0"), code))[:_MOST_CODES]),
        )

    @property
    def zeros_tell_codes_apart(self) -> bool:
        return len({code.lstrip("0") for code in self.codes}) < len(self.codes)


def _rows_by_unit(units: pa.Array, rows: pa.Array) -> Counter[str]:
    if units.null_count == len(units):
        return Counter()
    totals = pa.table({"unit": units, "rows": rows}).drop_null().group_by("unit", use_threads=False)
    commonest = totals.aggregate([("rows", "sum")]).sort_by([("rows_sum", "descending")])[:_MOST_UNITS]
    return Counter(dict(zip(commonest["unit"].to_pylist(), commonest["rows_sum"].to_pylist(), strict=True)))


def _commonest(units: Counter[str]) -> Counter[str]:
    return Counter(dict(units.most_common(_MOST_UNITS)))


def _codes_among(spellings: pa.Array) -> frozenset[str]:
    """Sorted without their zeros, so that two spellings of one number are kept or left together."""
    codes = spellings.filter(pc.ascii_is_decimal(spellings))
    return frozenset(codes.take(pc.sort_indices(pc.ascii_ltrim(codes, "0"))[:_MOST_CODES]).to_pylist())
