"""What else a column's text shows, beyond numbers and dates that can be read: units, times, currencies and codes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from kernmill.data.columns.date_formats import ANY_DATE, TIME_OF_DAY
from kernmill.data.columns.numerals import MarkEvidence, read_numbers
from kernmill.data.columns.units import split_units

FEW_WORDS = 10
_MOST_UNITS, _MOST_CODES, _LONGEST_STAMP = 20, 5000, 40
_STAMP = r"\d:\d\d|\b(19|20)\d\d[-/. ]\d\d?\b|\b\d\d?[-/., ]+(19|20)\d\d\b"  # a time, or a year beside a number


@dataclass(frozen=True)
class Shapes:
    times: int = 0  # of day
    stamps: int = 0  # values that look like a moment in some spelling
    units: Counter[str] = field(default_factory=Counter)
    marks_with_units: MarkEvidence = field(default_factory=MarkEvidence)
    currencies: frozenset[str] = frozenset()  # the signs beside numbers
    words: frozenset[str] = frozenset()  # up to FEW_WORDS values that are no numbers and no dates
    codes: frozenset[str] = frozenset()  # of digits alone; the first few, whatever their leading zeros

    @staticmethod
    def of(numbers: pa.Array, others: pa.Array, may_be_codes: bool) -> Shapes:
        short = others.filter(pc.less_equal(pc.binary_length(others), _LONGEST_STAMP))
        units, amounts = split_units(short)
        counted = pc.value_counts(units).to_pylist()
        spellings, undated = numbers.unique(), others.filter(pc.invert(pc.match_substring_regex(others, ANY_DATE)))
        priced = spellings.filter(pc.match_substring_regex(spellings, r"\p{Sc}"))
        signs = pc.struct_field(pc.extract_regex(priced, r"(?P<sign>\p{Sc})"), "sign")
        return Shapes(
            times=pc.match_substring_regex(short, TIME_OF_DAY).true_count,
            stamps=pc.match_substring_regex(short, _STAMP).true_count,
            units=_commonest(Counter({own["values"]: own["counts"] for own in counted})),
            marks_with_units=MarkEvidence.of(amounts, read_numbers(amounts, "."), read_numbers(amounts, ",")),
            currencies=frozenset(signs.unique().to_pylist()),
            words=frozenset(pc.utf8_slice_codeunits(undated, 0, _LONGEST_STAMP).unique()[:FEW_WORDS].to_pylist()),
            codes=_codes_among(spellings) if may_be_codes else frozenset(),
        )

    def merge(self, other: Shapes) -> Shapes:
        return Shapes(
            self.times + other.times,
            self.stamps + other.stamps,
            _commonest(self.units + other.units),
            self.marks_with_units.merge(other.marks_with_units),
            self.currencies | other.currencies,
            frozenset(sorted(self.words | other.words)[:FEW_WORDS]),
            frozenset(sorted(self.codes | other.codes, key=lambda code: (code.lstrip("0"), code))[:_MOST_CODES]),
        )

    @property
    def zeros_tell_codes_apart(self) -> bool:
        return len({code.lstrip("0") for code in self.codes}) < len(self.codes)


def _commonest(units: Counter[str]) -> Counter[str]:
    return Counter(dict(units.most_common(_MOST_UNITS)))


def _codes_among(spellings: pa.Array) -> frozenset[str]:
    """Sorted without their zeros, so that two spellings of one number are kept or left together."""
    codes = spellings.filter(pc.ascii_is_decimal(spellings))
    return frozenset(codes.take(pc.sort_indices(pc.ascii_ltrim(codes, "0"))[:_MOST_CODES]).to_pylist())
