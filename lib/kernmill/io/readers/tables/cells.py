"""The filled cells of sheets or of JSON lines, as a table. Only the wanted ones ever become columns.

Values are text, as in CSV, but for the columns that hold lists or only true and false.
"""

from __future__ import annotations

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntFlag, auto
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, quoted
from kernmill.core.partitions import Partitions
from kernmill.data.columns.values import mask_of, without_gaps
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.table import (
    BATCH_CELLS,
    MAX_COLUMNS,
    Rows,
    Table,
    Unreadable,
    Wanted,
    as_spelled,
    folded,
)
from kernmill.io.readers.tables.typed_rows import long_fields

# Gaps cost nothing in these files, and as much as values once they are read.
_FREE_CELLS, _MOST_CELLS_A_VALUE = 10_000_000, 100
_FEWER = "Keep names that vary in the values, as in one list or text, and not in the keys or the header."


class Holds(IntFlag):
    """What a cell was typed as. A column holds whatever its cells do."""

    TEXT = auto()
    NUMBER = auto()
    TRUTH = auto()
    GAP = auto()
    WHOLE_LIST = auto()
    NUMBER_LIST = auto()
    TEXT_LIST = auto()
    ML_VECTOR = auto()
    NESTED = auto()  # any other object, or a list of lists
    UNSAVED = auto()  # a formula that was never calculated


_SHAPES = {  # the first that a column holds serves all its rows
    Holds.ML_VECTOR: {"size": "BIGINT", "indices": ["BIGINT"], "values": ["DOUBLE"]},
    Holds.TEXT_LIST: ["VARCHAR"],
    Holds.NUMBER_LIST: ["DOUBLE"],
    Holds.WHOLE_LIST: ["BIGINT"],
}


@dataclass(frozen=True)
class Cells:
    """`rows`, `columns`, `types` and `text` have an entry for each cell, in the order of the rows."""

    whole: Rows  # the rows' file and lines, with no batch yet
    names: list[str]
    rows: Array
    columns: Array  # indices into `names`
    types: Array  # of `Holds`
    text: pa.Array  # as a CSV file would have it
    header_line: int | None = None  # if a header declares the names; otherwise a name that is absent is a gap


@cache
def _database() -> Any:
    """DuckDB keeps long integers and NaN as written. It gets no threads, so each query runs in its task's."""
    import duckdb

    return duckdb.connect(config={"threads": 1, "enable_external_access": False, "autoload_known_extensions": False})


def json_query(expressions: str, text: pa.Array) -> list[pa.Array]:
    """In the expressions, `value` is each entry of the text, or null if that is no JSON."""
    with _database().cursor() as cursor:
        cursor.register("given", pa.table({"text": text}))
        valid = "select case when json_valid(text) then text end as value from given"
        table = pa.table(cursor.sql(f"select {expressions} from ({valid})"))
        return [column.combine_chunks() for column in table.columns]


@dataclass
class _Outline:
    """What the driver learns of all the cells: an entry a column, up to just beyond the limit."""

    rows: int = 0
    held: dict[str, Holds] = field(default_factory=dict)
    values: Counter[str] = field(default_factory=Counter)
    distinct: set[str] = field(default_factory=set)  # folded names, of which one row has several spellings

    @staticmethod
    def of(cells: Cells) -> _Outline:
        counts = np.bincount(cells.columns, minlength=len(cells.names)).tolist()
        types = np.zeros(len(cells.names), np.uint16)
        np.bitwise_or.at(types, cells.columns, cells.types)
        held = dict(zip(cells.names, map(Holds, types.tolist()), strict=True))
        values = Counter(dict(zip(cells.names, counts, strict=True)))
        loose, codes = np.unique(np.array(list(map(folded, cells.names)), object), return_inverse=True)
        distinct: set[str] = set()
        if len(loose) < len(cells.names):
            spellings = np.unique(cells.rows.astype(np.int64) * len(codes) + cells.columns)
            rows, columns = np.divmod(spellings, len(codes))
            pairs, times = np.unique(rows * len(loose) + codes[columns], return_counts=True)
            distinct = set(loose[pairs[times > 1] % len(loose)])
        return _Outline(cells.whole.count, held, values, distinct)

    def merge(self, other: _Outline) -> _Outline:
        if len(self.held) <= MAX_COLUMNS:
            self.rows += other.rows
            self.held |= {name: held | self.held.get(name, 0) for name, held in other.held.items()}
            self.values.update(other.values)
            self.distinct |= other.distinct
        return self

    def first_spellings(self) -> dict[str, str]:
        """Names that differ only in case or blanks are one column, unless a row has both."""
        first: dict[str, str] = {}
        return {
            name: name if folded(name) in self.distinct else first.setdefault(folded(name), name) for name in self.held
        }


def table_of_cells(
    place: str,
    parsed: Partitions[Cells | Unreadable],
    options: ReadOptions,
    expected: Expectation,
    names: list[str] | None = None,
) -> Table:
    """`parsed` is cached. Without a header's `names`, the columns are all those that occur."""
    outlines = parsed.flat_map(lambda cells: [_Outline.of(cells)] if isinstance(cells, Cells) else [])
    outline = outlines.fold(_Outline.merge) or _Outline()
    if len(outline.held) > MAX_COLUMNS:
        last = quoted(next(reversed(outline.held)))
        raise InputError(f"{place}: the table has over {MAX_COLUMNS:,} columns, the limit, such as {last}. {_FEWER}")
    spellings, row_count = outline.first_spellings(), outline.rows
    held, values = dict.fromkeys(spellings.values(), Holds(0)), Counter[str]()
    for name, first in spellings.items():
        held[first] |= outline.held[name]
        values[first] += outline.values[name]
    kinds = expected.schema.kinds if expected.schema else ()
    marks = {column.name: column.spelling for column in kinds if column.is_plain}

    def rows(wanted: Wanted) -> Partitions[Rows | Unreadable]:
        sources = [spellings[name] for name in as_spelled(wanted.names, list(spellings))]
        size, filled = row_count * len(sources), sum(values[name] for name in sources)
        if size > max(_FREE_CELLS, _MOST_CELLS_A_VALUE * filled):
            rarest = quoted(min(sources, key=values.__getitem__))
            raise InputError(
                f"{place}: {row_count:,} rows have {len(sources):,} columns such as {rarest}, and only {filled:,} "
                f"values. The limit is {_MOST_CELLS_A_VALUE} cells for each value. {_FEWER} "
                "Or name the columns to use with --features-col."
            )
        columns = [
            _Column(name, source, held[source], (options.decimal or marks.get(name)) == ",", options.stated_gaps)
            for name, source in zip(wanted.names, sources, strict=True)
        ]
        return parsed.flat_map(partial(_rows_of, wanted, columns, spellings))

    names = list(held) if names is None else names
    vectors = tuple(name for name in names if held[spellings[name]] & sum(_SHAPES))
    return Table(place, names, rows, is_text=True, vector_columns=vectors)


@dataclass(frozen=True)
class _Column:
    name: str
    source: str  # its first spelling in the table
    held: Holds  # in the whole table, so that every batch has one type
    has_decimal_commas: bool  # it will be read so, and under that mark a typed 1.234 would be 1234
    stated_gaps: tuple[str, ...]

    def read(self, cells: Cells, chosen: Array) -> tuple[pa.Array, dict[int, str]]:
        """Its values, and the rows that hold what it cannot. `chosen` has each row's cell, or −1."""
        text, types = cells.text.take(pa.array(chosen, mask=chosen < 0)), np.zeros(len(chosen), np.uint16)
        types[chosen >= 0] = cells.types[chosen[chosen >= 0]]
        values, is_misfit = text, types & (Holds.NESTED | Holds.UNSAVED) > 0
        if shape := next((json.dumps(shape) for held, shape in _SHAPES.items() if self.held & held), None):
            starts_well = pc.starts_with(text, shape[0])
            [values] = json_query(f"json_transform(value, '{shape}')", pc.if_else(starts_well, text, None))
            is_misfit |= mask_of(values.is_null()) & mask_of(without_gaps(text, self.stated_gaps).is_valid())
        elif self.held & ~Holds.GAP == Holds.TRUTH:
            values = pa.array(mask_of(pc.equal(text, "true")), mask=types != Holds.TRUTH)
        elif self.has_decimal_commas:
            values = pc.if_else(pa.array(types == Holds.NUMBER), pc.replace_substring(text, ".", ","), text)
        if not is_misfit.any():
            return values, {}
        misfits = np.flatnonzero(is_misfit)
        causes = zip(misfits.tolist(), text.take(misfits).to_pylist(), types[misfits].tolist(), strict=True)
        values = values.take(pa.array(np.arange(len(values)), mask=is_misfit))
        return values, {row: self._why_misfit(value, held) for row, value, held in causes}

    def _why_misfit(self, value: str, held: int) -> str:
        if held == Holds.UNSAVED:
            cause = "is a formula with no saved value. Open the workbook in a spreadsheet and save it"
        elif held == Holds.NESTED:
            cause = "is nested. Give each of its values a key of its own"
        else:
            cause = "is not a list like those of other rows. Write it as one"
        flag = shlex.quote(self.name)
        return f"{quoted(value)} in the column {self.name!r} {cause}, or leave the column out with --ignore-col {flag}."


def _rows_of(
    wanted: Wanted, columns: list[_Column], spellings: dict[str, str], cells: Cells | Unreadable
) -> Iterator[Rows | Unreadable]:
    if isinstance(cells, Unreadable):
        yield cells
        return
    if cells.header_line is not None and (problem := wanted.problem(cells.names)):
        yield Unreadable(cells.whole.file, cells.whole.order, problem, cells.header_line)
        return
    index_of = {name: index for index, name in enumerate(dict.fromkeys(column.source for column in columns))}
    indices = np.array([index_of.get(spellings[name], -1) for name in cells.names], np.int32)[cells.columns]
    chosen = np.flatnonzero(indices >= 0)
    chosen_rows = cells.rows[chosen]
    for start, stop, part in cells.whole.parts(max(1, BATCH_CELLS // len(index_of))):
        in_part = chosen[slice(*np.searchsorted(chosen_rows, [start, stop]))]
        rows = cells.rows[in_part] - start
        grid = np.full((len(index_of), stop - start), -1)  # each column's cell in each row
        grid[indices[in_part], rows] = in_part
        arrays, causes = [], dict[int, str]()
        for column in columns:
            values, misfits = column.read(cells, grid[index_of[column.source]])
            arrays.append(values)
            causes = misfits | causes
        for cell in in_part[grid[indices[in_part], rows] != in_part].tolist():
            name = quoted(cells.names[cells.columns[cell]])
            causes[int(cells.rows[cell]) - start] = f"the key {name} occurs twice in the line. Keep one."
        batch = pa.record_batch(arrays, wanted.names)
        yield replace(part, batch=batch, malformed=long_fields(batch) | causes | part.malformed)
