"""The columns that say which rows may be on different sides of a split: the time and the group."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, quoted
from kernmill.data.columns.base import Column
from kernmill.data.columns.kinds import column_of
from kernmill.data.faults import Faults
from kernmill.data.schema import ReadRules
from kernmill.data.strings import text_hashes
from kernmill.io.readers.options import ReadOptions
from kernmill.io.readers.tables.columns import Columns
from kernmill.io.readers.tables.kinds import Spellings
from kernmill.io.readers.tables.profile import ColumnProfile, Profiler, TableProfile
from kernmill.io.readers.tables.table import Rows, Table, Unreadable


def time_column(table: Table, columns: Columns, options: ReadOptions) -> Column | None:
    """How the times are written. That takes a pass of its own, since they need not be a feature."""
    name = columns.time
    if name is None:
        return None
    profiler = Profiler((name,), options.stated_gaps, (options.date_format,) if options.date_format else ())

    def profile_of(rows: Rows | Unreadable) -> Iterator[TableProfile]:
        if isinstance(rows, Rows) and len(rows.batch):
            with suppress(InputError):  # a column of the wrong type, which its chunk reports with the file
                yield profiler.profile(rows.batch)

    merged = table.rows(columns).flat_map(profile_of).fold(TableProfile.merge, "Reading the times")
    profile = merged.by_name if merged else {}
    try:
        column = column_of(name, _kind_of_times(name, profile.get(name, ColumnProfile())))
        return Spellings(profile, (column,), options.decimal, options.date_format).settled()[0]
    except InputError as error:
        raise InputError(f"{table.place}: {error}") from None


def _kind_of_times(name: str, profile: ColumnProfile) -> str:
    dates = max(profile.dates.values(), default=0)
    if 2 * max(dates, profile.numbers) < profile.present:
        example = f", such as {quoted(profile.example)}" if profile.example else ""
        raise InputError(
            f"--time-col names {name!r}, whose values are no dates or numbers{example}. "
            "Name another column, or state --date-format."
        )
    return "date" if dates and dates >= profile.numbers else "number"


def read_times(column: Column, batch: pa.RecordBatch, rules: ReadRules, faults: Faults) -> Array:
    strict = replace(rules, gap_remedy="--time-col needs a time in every row. Fill it in, or drop the row.")
    times: Array = column.read(batch[column.name], replace(strict, is_training=False), faults)
    return times


def read_groups(name: str, batch: pa.RecordBatch, rules: ReadRules, faults: Faults) -> Array:
    """64 bits of each row's group."""
    strict = replace(rules, gap_remedy="--group-col needs a group in every row. Fill it in, or drop the row.")
    return text_hashes(column_of(name, "category").read(batch[name], strict, faults))
