"""What a table's values look like, as counts that merge. The kinds of its columns are settled from these."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.hashing import mix
from kernmill.data.columns.base import map_columns
from kernmill.data.columns.date_formats import (
    ANY_DATE,
    ISO,
    TIME_OF_DAY,
    count_dates,
    days_of_moments,
    years_of,
    zones_of,
)
from kernmill.data.columns.numerals import MarkEvidence, Run, read_numbers, runs_of, split_units, starting_with_numbers
from kernmill.data.columns.text import UNSPACED_SCRIPTS
from kernmill.data.columns.values import (
    distinct_with_rows,
    gap_numbers,
    is_moment,
    is_text,
    mask_of,
    simplified,
    value_set,
    without_gaps,
)
from kernmill.data.columns.vectors import MOST_LENGTH, VectorCells, holds_numeric_vectors, list_lengths
from kernmill.data.distinct import Distinct, DistinctByColumn
from kernmill.data.strings import text_hashes
from kernmill.io.readers.options import ColumnOptions
from kernmill.io.readers.tables.table import Mergeable, merged

FEW_NUMBERS = 20
_HASHED_LETTERS = 256
FEW_WORDS = 10
_MOST_UNITS, _MOST_CODES, _LONGEST = 20, 5000, 40
_STAMP = (  # a time, a year beside a number, or a day and a time in digits
    r"\d:\d\d|\b(19|20)\d\d[-/. ]\d\d?\b|\b\d\d?[-/., ]+(19|20)\d\d\b"
    r"|^(19|20)\d\d[01]\d[0-3]\d[-_ ][0-2]\d([0-5]\d){2}$"
)


@dataclass(frozen=True)
class Shapes(Mergeable):
    """What a column's text shows beyond the numbers and dates that can be read."""

    times: int = 0  # of day
    stamps: int = 0  # values that look like a moment in some spelling
    units: Counter[str] = field(default_factory=Counter)
    marks_with_units: MarkEvidence = field(default_factory=MarkEvidence)
    currencies: Counter[str] = field(default_factory=Counter)  # the signs beside numbers
    words: frozenset[str] = frozenset()  # up to FEW_WORDS values that are no numbers and no dates
    codes: frozenset[str] = frozenset()  # of digits alone; the first few, whatever their leading zeros

    @staticmethod
    def of_others(others: pa.Array, rows: Array) -> Shapes:
        """Most values are matched only against a digit: patterns cost more than reading."""
        values, rows = distinct_with_rows(pc.utf8_slice_codeunits(others, 0, _LONGEST + 1), rows)
        has_digit = mask_of(pc.match_substring_regex(values, r"\d"))
        shapes = Shapes(words=frozenset(values.filter(~has_digit)[:FEW_WORDS].to_pylist()))
        if has_digit.any():
            return shapes.merge(Shapes._of_others_with_digits(values.filter(has_digit), pa.array(rows[has_digit])))
        return shapes

    @staticmethod
    def _of_others_with_digits(values: pa.Array, rows: pa.Array) -> Shapes:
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
    def of_numbers(spellings: pa.Array, rows: Array, may_be_codes: bool) -> Shapes:
        signs = pc.struct_field(pc.extract_regex(spellings, r"(?P<sign>\p{Sc})"), "sign")
        codes = _codes_among(spellings) if may_be_codes else frozenset[str]()
        return Shapes(currencies=_rows_by_unit(signs, pa.array(rows)), codes=codes)

    def merge(self, other: Shapes) -> Shapes:
        """Each collection stays within its limit."""
        both = super().merge(other)
        return replace(
            both,
            units=Counter(dict(both.units.most_common(_MOST_UNITS))),
            words=frozenset(sorted(both.words)[:FEW_WORDS]),
            codes=frozenset(sorted(both.codes, key=lambda code: (code.lstrip("0"), code))[:_MOST_CODES]),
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


def _codes_among(spellings: pa.Array) -> frozenset[str]:
    """Sorted without their zeros, so that two spellings of one number are kept or left together."""
    codes = spellings.filter(pc.ascii_is_decimal(spellings))
    return frozenset(codes.take(pc.sort_indices(pc.ascii_ltrim(codes, "0"))[:_MOST_CODES]).to_pylist())


@dataclass(frozen=True)
class PlainCounts(Mergeable):
    """Arrays with an entry a column, over the batches in which it had plain numbers. See `MarkEvidence` for points."""

    gaps: Array
    numbers: Array
    points: Array
    open_points: Array
    distinct: DistinctByColumn

    @staticmethod
    def of(columns: Mapping[int, pa.Array], width: int, stated_gaps: tuple[str, ...]) -> PlainCounts:
        """Of some of a batch's `width` columns, by their indices."""
        most = FEW_NUMBERS + 1
        gaps, numbers, points, open_points = np.zeros((4, width), np.int64)
        distinct = DistinctByColumn.empty(width, most)
        for run in runs_of(starting_with_numbers(columns, stated_gaps), stated_gaps):
            indices, values = run.places[run.is_plain], run.values[run.is_plain]
            gaps[indices] = np.isnan(values).sum(axis=1)
            numbers[indices] = values.shape[1] - gaps[indices]
            hashes = DistinctByColumn.of_numbers(values, most).hashes
            distinct.hashes[indices, : hashes.shape[1]] = hashes
            if is_text(run.written.type):
                points[indices], open_points[indices] = (counts[run.is_plain] for counts in _points(run))
        return PlainCounts(gaps, numbers, points, open_points, distinct)

    @property
    def has_rows(self) -> Array:
        return np.asarray(self.gaps + self.numbers > 0)


def _points(run: Run) -> tuple[Array, Array]:
    """How many of a column's points mark decimals, and how many may mark thousands, as in 1.234. One settles all."""
    offset = np.asarray(pc.find_substring(run.written, ".").fill_null(-1)).reshape(run.values.shape)
    length = np.asarray(pc.binary_length(run.written).fill_null(0)).reshape(run.values.shape)
    has_point, size = (offset >= 0) & ~np.isnan(run.values), np.abs(run.values)
    may_group = (offset == length - 4) & (size >= 1) & (size < 1000)
    count, is_settled = has_point.sum(axis=1), (has_point & ~may_group).any(axis=1)
    return count * is_settled, count * ~is_settled


@dataclass(frozen=True)
class ColumnProfile(Mergeable):
    """`others` are the values that are no numbers."""

    gaps: int = 0
    numbers: int = 0
    others: int = 0
    distinct_numbers: Distinct = field(default_factory=Distinct)  # counted up to just beyond FEW_NUMBERS
    distinct_others: Distinct = field(default_factory=Distinct)
    marks: MarkEvidence = field(default_factory=MarkEvidence)
    dates: Counter[str] = field(default_factory=Counter)  # by the format that reads them
    words: int = 0  # in the others
    example: str | None = None  # the first of the others
    lengths: Counter[int] = field(default_factory=Counter)  # of the others that are vectors, up to MOST_LENGTH + 1
    has_vector_type: bool = False  # even if all its vectors are null
    shapes: Shapes = field(default_factory=Shapes)
    zones: frozenset[str] = frozenset()  # of its times
    kept: int = 0  # of the gaps: those that are values if the column is one of strings
    years: frozenset[tuple[str, int]] = frozenset()  # each with the format that reads it

    @property
    def present(self) -> int:
        return self.numbers + self.others

    def counts(self, is_string: bool) -> tuple[int, int | None]:
        """Its gaps, and its distinct values unless it has numbers or vectors."""
        gaps = self.gaps - self.kept if is_string else self.gaps
        return gaps, None if self.numbers or self.lengths else min(self.distinct_others.count, self.others)


Profile = dict[str, ColumnProfile]


@dataclass(frozen=True)
class TableProfile(Mergeable):
    """In each batch, a column counts either among the plain ones or among the others."""

    names: tuple[str, ...] = ()
    plain: PlainCounts | None = None
    others: Profile = field(default_factory=dict)

    @cached_property
    def by_name(self) -> Profile:
        if (plain := self.plain) is None:
            return self.others
        profiles = {
            self.names[index]: ColumnProfile(
                gaps=int(plain.gaps[index]),
                numbers=int(plain.numbers[index]),
                distinct_numbers=plain.distinct.column(index),
                marks=MarkEvidence(point=int(plain.points[index]), open_points=int(plain.open_points[index])),
            )
            for index in np.flatnonzero(plain.has_rows).tolist()
        }
        return dict(merged(profiles, self.others))


@dataclass(frozen=True)
class Profiler:
    names: tuple[str, ...]
    options: ColumnOptions
    categories: frozenset[str] = frozenset()  # the columns that are stated to be such

    def profile(self, batch: pa.RecordBatch) -> TableProfile:
        columns = [batch[name] for name in self.names]
        may_be_plain = {
            index: column for index, column in enumerate(columns) if self._may_be_plain(self.names[index], column)
        }
        plain = PlainCounts.of(may_be_plain, len(columns), self.options.stated_gaps)
        indices = np.flatnonzero(~plain.has_rows).tolist()
        names = [self.names[index] for index in indices]
        others = map_columns(self._column, len(batch), names, [columns[index] for index in indices])
        return TableProfile(self.names, plain, dict(zip(names, others, strict=True)))

    def _may_be_plain(self, name: str, column: pa.Array) -> bool:
        return not (name in self.categories or self._dates_may_be_numbers or self._count_kept(column))

    def _count_kept(self, column: pa.Array) -> int:
        if not (self.options.keep_values and is_text(column.type)):
            return 0
        return int(pc.is_in(column, options=value_set(self.options.kept_values)).true_count)

    @cached_property
    def _date_formats(self) -> tuple[str, ...]:
        """To try besides the usual ones."""
        return (self.options.date_format,) if self.options.date_format else ()

    @cached_property
    def _dates_may_be_numbers(self) -> bool:
        return (self.options.date_format or "").replace("%", "").isalpha()

    def _column(self, name: str, column: pa.Array) -> ColumnProfile:
        if holds_numeric_vectors(column.type):
            return _of_vectors(VectorCells.of(name, column))
        column, stated_gaps = simplified(name, column), self.options.stated_gaps
        if is_text(column.type):
            present, rows = self._distinct_text(column)
            profile = self._of_text(present, rows, name in self.categories)
        else:
            present = without_gaps(column, stated_gaps).drop_null()
            profile = self._of_typed(present)
        zones = zones_of(present) if profile.dates else frozenset()
        return replace(profile, gaps=len(column) - profile.present, zones=zones, kept=self._count_kept(column))

    def _distinct_text(self, column: pa.Array) -> tuple[pa.Array, Array]:
        """The values that are no gaps, and their numbers of rows. Patterns are slow, so each is matched once."""
        counted, stated_gaps = pc.value_counts(column), self.options.stated_gaps
        text, rows = distinct_with_rows(
            without_gaps(counted.field("values"), stated_gaps), np.asarray(counted.field("counts"))
        )
        if numbers := gap_numbers(stated_gaps):
            is_gap = np.isin(read_numbers(text, "."), numbers) | np.isin(read_numbers(text, ","), numbers)
            return text.filter(~is_gap), rows[~is_gap]
        return text, rows

    def _of_typed(self, column: pa.Array) -> ColumnProfile:
        if is_moment(column.type):
            years = frozenset((ISO, year) for year in years_of(86_400 * days_of_moments(column)))
            return ColumnProfile(others=len(column), dates=Counter({ISO: len(column)}), years=years)
        profile = _of_numbers(np.asarray(column.cast(pa.float64(), safe=False)), MarkEvidence())
        if self._dates_may_be_numbers and pa.types.is_integer(column.type):  # such as 20240131
            dates, years = count_dates(column.cast(pa.string()), self._date_formats)
            return replace(profile, dates=dates, years=years)
        return profile

    def _of_text(self, text: pa.Array, rows: Array, is_category: bool) -> ColumnProfile:
        lengths = list_lengths(text)
        if (is_list := lengths > 1).any():  # its start tells enough, and patterns are slow on long values
            text = pc.if_else(is_list, pc.utf8_slice_codeunits(text, 0, _HASHED_LETTERS), text)
        dates, years = count_dates(text, self._date_formats, rows)
        with_point, with_comma = read_numbers(text, "."), read_numbers(text, ",")
        values = np.where(np.isnan(with_point), with_comma, with_point)
        is_other = np.isnan(values)
        others, other_rows = text.filter(is_other), rows[is_other]
        hashes = mix(text_hashes(pc.utf8_slice_codeunits(others, 0, _HASHED_LETTERS)))
        shapes = Shapes.of_others(others, other_rows)
        if not is_other.all():
            may_be_codes = is_category or len(others) > 0
            shapes = shapes.merge(Shapes.of_numbers(text.filter(~is_other), rows[~is_other], may_be_codes))
        return replace(
            _of_numbers(values[~is_other], MarkEvidence.of(text, with_point, with_comma, rows)),
            numbers=int(rows[~is_other].sum()),
            others=int(other_rows.sum()),
            distinct_others=Distinct.of(hashes, Distinct.budget_for(len(self.names))),
            dates=dates,
            years=years,
            lengths=_count_lengths(lengths[is_list].repeat(rows[is_list])),
            words=_word_count(others, other_rows),
            example=others[0].as_py()[:60] if len(others) else None,
            shapes=shapes,
        )


def _of_numbers(values: Array, marks: MarkEvidence) -> ColumnProfile:
    most = FEW_NUMBERS + 1
    distinct = Distinct.of_numbers(values[:200], most)
    if len(distinct.hashes) < most:  # otherwise they are not few, whatever follows
        distinct = Distinct.of_numbers(np.unique(values), most)
    return ColumnProfile(numbers=len(values), distinct_numbers=distinct, marks=marks)


def _of_vectors(cells: VectorCells) -> ColumnProfile:
    lengths = _count_lengths(cells.lengths[~cells.is_null])
    return ColumnProfile(gaps=int(cells.is_null.sum()), others=lengths.total(), lengths=lengths, has_vector_type=True)


def _count_lengths(lengths: Array) -> Counter[int]:
    distinct, counts = np.unique(np.minimum(lengths, MOST_LENGTH + 1), return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def _word_count(text: pa.Array, rows: Array) -> int:
    """In a script without blanks, about two characters make a word."""
    blanks, is_foreign = np.asarray(pc.count_substring(text, " ")), ~mask_of(pc.string_is_ascii(text))
    unspaced = np.asarray(pc.count_substring_regex(text.filter(is_foreign), f"[{UNSPACED_SCRIPTS}]"))
    return int(rows @ (1 + blanks) + rows[is_foreign] @ unspaced // 2)
