"""Inferring what each column holds, and how its numbers and dates are written, from the training table's profile."""

from __future__ import annotations

import shlex
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from kernmill.core.errors import InputError, assume, quoted
from kernmill.data.columns.base import Column
from kernmill.data.columns.category import ZEROS_COUNT
from kernmill.data.columns.date import DateColumn
from kernmill.data.columns.date_formats import ISO, closest_together, first_year_around, settled_zone
from kernmill.data.columns.exposure import ExposureColumn
from kernmill.data.columns.kinds import column_of
from kernmill.data.columns.number import NumberColumn
from kernmill.data.columns.numerals import MarkEvidence
from kernmill.data.columns.vector import VectorColumn
from kernmill.data.columns.vectors import MOST_LENGTH
from kernmill.io.readers.options import ColumnOptions
from kernmill.io.readers.tables.profile import FEW_NUMBERS, FEW_WORDS, ColumnProfile, Profile
from kernmill.io.readers.tables.table import listed

_ID_ROWS, _ID_SHARE = 20, 0.9  # at least so many values, of which so many are distinct


def infer_column(name: str, column: ColumnProfile, max_bad_rows: int) -> Column | None:
    """None for a column that is left out."""
    if not _has_values(column):
        return None
    if 2 * column.lengths.total() >= column.present:
        return _vector_column(name, column)
    if unit := _shared_unit(column):
        assume(
            f"the values in the column {name!r} are read as numbers of the form {unit!r}. "
            f"If they are codes, pass --categorical-col {shlex.quote(name)}."
        )
        return NumberColumn(name, unit=unit)
    kind = _infer_kind(name, column, max_bad_rows)
    if kind == "number" and not column.numbers:  # several units, of which all but one will be refused at their lines
        return NumberColumn(name, unit=_commonest(column.shapes.units))
    return column_of(name, kind) if kind else None


def _has_values(column: ColumnProfile) -> bool:
    """An empty list is none."""
    return column.present > column.lengths[0]


def _commonest(counts: Counter[str]) -> str | None:
    return max(sorted(counts), key=counts.__getitem__, default=None)


def _shared_unit(column: ColumnProfile) -> str | None:
    """The one unit of most of its values. Beside plain numbers it may be a factor, as in 950 and 1.2k."""
    if len(column.shapes.units) != 1 or column.numbers or column.distinct_others.count <= FEW_NUMBERS:
        return None
    [(unit, count)] = column.shapes.units.items()
    return unit if 2 * count >= column.present else None


def _vector_column(name: str, column: ColumnProfile) -> Column:
    """Its length is the commonest one, and of several the longest."""
    lengths = sorted((length for length in column.lengths if length > 0), reverse=True)
    length = max(lengths, key=column.lengths.__getitem__)
    if length > MOST_LENGTH:
        flag = shlex.quote(name)
        raise InputError(
            f"the vectors in the column {name!r} are longer than {MOST_LENGTH:,}, which is the limit beside other "
            f"columns. Shorten them, use them alone in Parquet with --features-col {flag}, or pass --ignore-col {flag}."
        )
    return VectorColumn(name, length=length)


def _infer_kind(name: str, column: ColumnProfile, max_bad_rows: int) -> str | None:
    """None for an id. Values that a column of numbers or dates does not read are errors at their lines."""
    dates = max(column.dates.values(), default=0)
    # Many different numbers or dates beside a few words make those words stand for gaps, however many rows have them.
    has_few_words = len(column.shapes.words) < FEW_WORDS
    has_many_numbers = has_few_words and len(column.distinct_numbers.hashes) > FEW_NUMBERS and not dates
    has_many_dates = has_few_words and dates > 0 and column.distinct_others.count > FEW_NUMBERS + FEW_WORDS
    if (2 * column.numbers >= column.present or has_many_numbers) and dates < column.present:
        if column.others <= max_bad_rows or not _others_belong(column):
            return "number"
        assume(
            f"the column {name!r} mixes numbers with {column.others:,} values such as {quoted(column.example or '')}, "
            f"so it is read as categories. If those stand for missing numbers, name them with --na-values."
        )
        return "category"
    if 2 * dates >= column.present or has_many_dates:
        return "date"
    if 2 * column.shapes.times >= column.present and (column.shapes.times == column.present or not has_few_words):
        return "time"
    if column.distinct_others.count > FEW_NUMBERS:  # as categories, so many moments or amounts would lose their order
        if 2 * column.shapes.stamps >= column.present:
            return "date"
        if 2 * (column.numbers + column.shapes.units.total()) >= column.present:
            return "number"
    return _kind_of_strings(name, column)


def _kind_of_strings(name: str, column: ColumnProfile) -> str | None:
    distinct, mean_words = column.distinct_others.count, column.words / column.others
    if mean_words >= 3 and (distinct > 200 or distinct > column.others / 5):
        return "text"
    if column.others < _ID_ROWS or distinct < _ID_SHARE * column.others:
        return "category"
    if mean_words >= 1.5:
        return "text"
    flag = shlex.quote(name)
    assume(
        f"the column {name!r} looks like an id, since its values hardly repeat, so it is left out. "
        f"Confirm that with --id-col {flag}, or use it with --categorical-col {flag} or --text-col {flag}."
    )
    return None


def _others_belong(column: ColumnProfile) -> bool:
    """Whether the values that are no numbers are part of the data, as in 0, 1, 2, 3+ or in codes, and not strays."""
    share = column.others / column.present
    if len(column.distinct_numbers.hashes) <= FEW_NUMBERS:
        return column.others >= 5 and share >= 0.01
    with_suffix = sum(rows for unit, rows in column.shapes.units.items() if not unit.endswith("#"))  # as in 2.79k
    return column.distinct_others.count >= 10 and share >= 0.1 and 2 * with_suffix < column.others


def infer_time_column(name: str, profile: ColumnProfile) -> Column:
    dates = max(profile.dates.values(), default=0)
    if 2 * max(dates, profile.numbers) < profile.present:
        example = f", such as {quoted(profile.example)}" if profile.example else ""
        raise InputError(
            f"--time-col names {name!r}, whose values are no dates or numbers{example}. "
            "Name another column, or state --date-format."
        )
    return column_of(name, "date" if dates and dates >= profile.numbers else "number")


@dataclass(frozen=True)
class Spellings:
    """What the user states comes first, then what the column shows, and then what the table's other columns do."""

    profiles: Profile
    kinds: tuple[Column, ...]
    options: ColumnOptions

    def settled(self) -> tuple[Column, ...]:
        return tuple(map(self._settled, self.kinds))

    def _settled(self, column: Column) -> Column:
        profile = self.profiles.get(column.name) or ColumnProfile()
        if isinstance(column, DateColumn):
            spelling = self._date_format(column, profile)
            first_year = first_year_around(_years(profile, spelling))
            return replace(column, spelling=spelling, zone=settled_zone(profile.zones), first_year=first_year)
        if isinstance(column, ExposureColumn) or (isinstance(column, NumberColumn) and column.is_plain):
            marks = profile.shapes.marks_with_units if column.unit else profile.marks
            return replace(
                column, spelling=self._decimal_mark(column, marks), currency=_commonest(profile.shapes.currencies)
            )
        if column.kind == "category" and profile.shapes.zeros_tell_codes_apart:
            return replace(column, spelling=ZEROS_COUNT)
        return column

    def _profiles_of(self, kind: str) -> list[ColumnProfile]:
        names = (column.name for column in self.kinds if column.kind == kind)
        return [self.profiles[name] for name in names if name in self.profiles]

    @cached_property
    def _mark_of_table(self) -> str | None:
        return reduce(
            MarkEvidence.merge, (profile.marks for profile in self._profiles_of("number")), MarkEvidence()
        ).mark

    def _decimal_mark(self, column: Column, marks: MarkEvidence) -> str | None:
        mark = self.options.decimal or marks.mark or self._mark_of_table
        if mark is None and marks.open_commas:
            raise InputError(
                f"the commas in the column {column.name!r} may mark decimals or thousands. "
                "State the decimal mark with --decimal , or --decimal ."
            )
        return mark

    def _date_format(self, column: Column, profile: ColumnProfile) -> str | None:
        if (stated := self.options.date_format) and profile.dates[stated]:
            return stated
        best = _best_formats(profile)
        if len(best) > 1:  # another column may show the order
            shown = [formats[0] for formats in map(_best_formats, self._profiles_of("date")) if len(formats) == 1]
            best = [date_format for date_format in best if date_format in shown] or best
        if len(best) > 1 and not all("%b" in date_format.lower() for date_format in best):
            raise InputError(
                f"the dates in the column {column.name!r}, such as {quoted(profile.example or '')}, may be "
                f"{' or '.join(best)}. Say which with --date-format."
            )
        return best[0] if best else None


def _best_formats(column: ColumnProfile) -> list[str]:
    """Those that read the most values. ISO's needs no choosing."""
    counts = {date_format: count for date_format, count in column.dates.items() if date_format != ISO}
    return sorted(date_format for date_format, count in counts.items() if count == max(counts.values()))


def _years(column: ColumnProfile, spelling: str | None) -> list[int]:
    """In four digits."""
    spelled = [year for date_format, year in column.years if date_format == spelling]
    in_iso = [year for date_format, year in column.years if date_format == ISO]
    return in_iso + (closest_together(spelled) if spelled and "%y" in (spelling or "") else spelled)


def check_readings(kinds: tuple[Column, ...], profiles: Profile, has_semicolons: bool) -> None:
    """Of the table as a whole, once its columns are settled."""
    for column in kinds:
        profile, named = profiles.get(column.name) or ColumnProfile(), f"the column {column.name!r}"
        if column.kind == "number" and has_semicolons and column.spelling is None and profile.marks.open_points:
            raise InputError(
                f"the points in {named} may mark decimals or, as is usual between semicolons, thousands. "
                "State the decimal mark with --decimal . or --decimal ,"
            )
        if isinstance(column, DateColumn) and "%y" in (column.spelling or ""):
            assume(
                f"{named} has years of two digits, taken for {column.first_year} to {column.first_year + 99}. "
                "For others, write all four."
            )
    used = {column.name for column in kinds}
    if empty := [name for name, profile in profiles.items() if name not in used and not _has_values(profile)]:
        names = listed(empty, 8)
        assume(f"columns with no values are left out: {names}. To keep one, name it with --categorical-col.")
