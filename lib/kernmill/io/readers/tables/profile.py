"""What a table's values look like, as counts that merge. The kinds of its columns are settled from these."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.hashing import mix
from kernmill.data.columns.centuries import years_of
from kernmill.data.columns.date_formats import ISO, count_dates, days_of_moments
from kernmill.data.columns.numerals import MarkEvidence, read_numbers
from kernmill.data.columns.values import gap_numbers, is_moment, is_text, simplified, value_set, without_gaps
from kernmill.data.columns.vector_cells import MOST_LENGTH, VectorCells, holds_numeric_vectors
from kernmill.data.columns.vector_text import list_lengths
from kernmill.data.columns.words import UNSPACED_SCRIPTS
from kernmill.data.columns.zones import zones_of
from kernmill.data.distinct import Distinct
from kernmill.data.strings import text_hashes
from kernmill.io.readers.tables.plain_counts import PlainCounts
from kernmill.io.readers.tables.shapes import Shapes

FEW_NUMBERS = 20
_HASHED_LETTERS = 256


@dataclass(frozen=True)
class ColumnProfile:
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

    def merge(self, other: ColumnProfile) -> ColumnProfile:
        return ColumnProfile(
            self.gaps + other.gaps,
            self.numbers + other.numbers,
            self.others + other.others,
            self.distinct_numbers.merge(other.distinct_numbers),
            self.distinct_others.merge(other.distinct_others),
            self.marks.merge(other.marks),
            self.dates + other.dates,
            self.words + other.words,
            other.example if self.example is None else self.example,
            self.lengths + other.lengths,
            self.has_vector_type or other.has_vector_type,
            self.shapes.merge(other.shapes),
            self.zones | other.zones,
            self.kept + other.kept,
            self.years | other.years,
        )


Profile = dict[str, ColumnProfile]


@dataclass(frozen=True)
class TableProfile:
    """In each batch, a column counts either among the plain ones or among the others."""

    names: tuple[str, ...] = ()
    plain: PlainCounts | None = None
    others: Profile = field(default_factory=dict)

    def merge(self, other: TableProfile) -> TableProfile:
        plain = self.plain.merge(other.plain) if self.plain and other.plain else self.plain or other.plain
        return TableProfile(self.names or other.names, plain, _merged(self.others, other.others))

    @cached_property
    def by_name(self) -> Profile:
        if (plain := self.plain) is None:
            return self.others
        profiles = {
            self.names[place]: ColumnProfile(
                gaps=int(plain.gaps[place]),
                numbers=int(plain.numbers[place]),
                distinct_numbers=plain.distinct.column(place),
                marks=MarkEvidence(point=int(plain.points[place]), open_points=int(plain.open_points[place])),
            )
            for place in np.flatnonzero(plain.has_rows).tolist()
        }
        return _merged(profiles, self.others)


def _merged(left: Profile, right: Profile) -> Profile:
    return left | {name: left[name].merge(own) if name in left else own for name, own in right.items()}


@dataclass(frozen=True)
class Profiler:
    names: tuple[str, ...]
    stated_gaps: tuple[str, ...]
    date_formats: tuple[str, ...]  # to try besides the usual ones
    categories: frozenset[str] = frozenset()  # the columns that are stated to be such
    kept: tuple[str, ...] = ()

    def profile(self, batch: pa.RecordBatch) -> TableProfile:
        columns = [batch[name] for name in self.names]
        may_be_plain = {place: own for place, own in enumerate(columns) if self._may_be_plain(self.names[place], own)}
        plain = PlainCounts.of(may_be_plain, len(columns), self.stated_gaps, FEW_NUMBERS + 1)
        places = np.flatnonzero(~plain.has_rows).tolist()
        others = {self.names[place]: self._any_column(self.names[place], columns[place]) for place in places}
        return TableProfile(self.names, plain, others)

    def _may_be_plain(self, name: str, column: pa.Array) -> bool:
        if name in self.categories or self._has_own_format:
            return False
        return not (self.kept and is_text(column.type) and self._count_kept(column))

    def _count_kept(self, text: pa.Array) -> int:
        return int(pc.is_in(text, options=value_set(self.kept)).true_count)

    def _any_column(self, name: str, column: pa.Array) -> ColumnProfile:
        if holds_numeric_vectors(column.type):
            return _of_vectors(VectorCells.of(name, column))
        return self._column(simplified(name, column), name in self.categories)

    @cached_property
    def _has_own_format(self) -> bool:
        """Whether dates may look like numbers."""
        return any(date_format.replace("%", "").isalpha() for date_format in self.date_formats)

    def _column(self, column: pa.Array, is_category: bool) -> ColumnProfile:
        present = without_gaps(column, self.stated_gaps).drop_null()
        if is_text(present.type) and (numbers := gap_numbers(self.stated_gaps)):
            is_gap = np.isin(read_numbers(present, "."), numbers) | np.isin(read_numbers(present, ","), numbers)
            present = present.filter(~is_gap)
        gaps = len(column) - len(present)
        kept = self._count_kept(column) if self.kept and is_text(column.type) else 0
        profile = self._present(present, is_category)
        return replace(profile, gaps=gaps, zones=zones_of(present) if profile.dates else frozenset(), kept=kept)

    def _present(self, column: pa.Array, is_category: bool) -> ColumnProfile:
        if is_moment(column.type):
            years = frozenset((ISO, year) for year in years_of(86_400 * days_of_moments(column)))
            return ColumnProfile(others=len(column), dates=Counter({ISO: len(column)}), years=years)
        if not is_text(column.type):
            profile = _of_numbers(np.asarray(column.cast(pa.float64(), safe=False)), MarkEvidence())
            if self._has_own_format and pa.types.is_integer(column.type):  # such as 20240131
                dates, years = count_dates(column.cast(pa.string()), self.date_formats)
                return replace(profile, dates=dates, years=years)
            return profile
        lengths = list_lengths(column)
        if (is_list := lengths > 1).any():  # its start tells enough, and patterns are slow on long values
            column = pc.if_else(is_list, pc.utf8_slice_codeunits(column, 0, _HASHED_LETTERS), column)
        dates, years = count_dates(column, self.date_formats)
        with_point, with_comma = read_numbers(column, "."), read_numbers(column, ",")
        values = np.where(np.isnan(with_point), with_comma, with_point)
        others = column.filter(np.isnan(values))
        profile = _of_numbers(values[~np.isnan(values)], MarkEvidence.of(column, with_point, with_comma))
        hashes = mix(text_hashes(pc.utf8_slice_codeunits(others.unique(), 0, _HASHED_LETTERS)))
        return replace(
            profile,
            others=len(others),
            distinct_others=Distinct.of(hashes, Distinct.budget_for(len(self.names))),
            dates=dates,
            years=years,
            lengths=_count_lengths(lengths[is_list]),
            words=_word_count(others),
            example=others[0].as_py()[:60] if len(others) else None,
            shapes=Shapes.of(column.filter(~np.isnan(values)), others, may_be_codes=is_category or len(others) > 0),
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


def _word_count(text: pa.Array) -> int:
    """In a script without blanks, about two characters make a word."""
    blanks = pc.sum(pc.count_substring(text, " ")).as_py() or 0
    foreign = text.filter(pc.invert(pc.string_is_ascii(text)))
    unspaced = pc.sum(pc.count_substring_regex(foreign, f"[{UNSPACED_SCRIPTS}]")).as_py() or 0
    return int(len(text) + blanks + unspaced // 2)
