"""Cells as a table. Values are text, as in CSV, but for the columns that hold lists or only true and false."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, quoted
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import BLOCK_BYTES
from kernmill.data.columns.values import mask_of, without_gaps
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.cells import Cells, Holds
from kernmill.io.readers.tables.json_values import lists_of, shape_of
from kernmill.io.readers.tables.table import MAX_COLUMNS, Rows, Table, Unreadable, Wanted, as_spelled, folded
from kernmill.io.readers.tables.typed_rows import long_fields

# Gaps cost nothing in these files, and as much as values once they are read.
_FREE_CELLS, _MOST_CELLS_A_VALUE = 10_000_000, 100
_BATCH_CELLS = BLOCK_BYTES // 4
_FEWER = "Keep names that vary in the values, as in one list or text, and not in the keys or the header."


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
        held, values = (dict(zip(cells.names, own, strict=True)) for own in (cells.held, counts))
        loose, codes = np.unique(np.array(list(map(folded, cells.names)), object), return_inverse=True)
        distinct: set[str] = set()
        if len(loose) < len(cells.names):
            spellings = np.unique(cells.rows.astype(np.int64) * len(codes) + cells.columns)
            rows, columns = np.divmod(spellings, len(codes))
            pairs, times = np.unique(rows * len(loose) + codes[columns], return_counts=True)
            distinct = set(loose[pairs[times > 1] % len(loose)])
        return _Outline(len(cells.lines), held, Counter(values), distinct)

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


def parsed_table(
    place: str,
    parsed: Partitions[Cells | Unreadable],
    options: ReadOptions,
    expected: Expectation,
    names: list[str] | None = None,
) -> Table:
    """`parsed` is cached. Without a header's `names`, the columns are all those that occur."""
    outline = parsed.flat_map(lambda own: [_Outline.of(own)] if isinstance(own, Cells) else []).fold(_Outline.merge)
    outline = outline or _Outline()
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
        own_names = [spellings[name] for name in as_spelled(wanted.names, list(spellings))]
        size, filled = row_count * len(own_names), sum(values[name] for name in own_names)
        if size > max(_FREE_CELLS, _MOST_CELLS_A_VALUE * filled):
            rarest = quoted(min(own_names, key=values.__getitem__))
            raise InputError(
                f"{place}: {row_count:,} rows have {len(own_names):,} columns such as {rarest}, and only {filled:,} "
                f"values. The limit is {_MOST_CELLS_A_VALUE} cells for each value. {_FEWER} "
                "Or name the columns to use with --features-col."
            )
        columns = [
            _Column(name, held[own], (options.decimal or marks.get(name)) == ",", options.stated_gaps)
            for name, own in zip(wanted.names, own_names, strict=True)
        ]
        return parsed.flat_map(_Selection(wanted, columns, own_names, spellings).rows)

    names = list(held) if names is None else names
    vectors = tuple(name for name in names if shape_of(held[spellings[name]]))
    return Table(place, names, rows, is_text=True, vector_columns=vectors)


@dataclass(frozen=True)
class _Column:
    name: str
    held: Holds  # in the whole table, so that every batch has one type
    has_decimal_commas: bool  # it will be read so, and under that mark a typed 1.234 would be 1234
    stated_gaps: tuple[str, ...]

    def read(self, text: pa.Array, types: Array) -> tuple[pa.Array, dict[int, str]]:
        """Its values, and the rows that hold what it cannot."""
        values, is_misfit = text, types & (Holds.NESTED | Holds.UNSAVED) > 0
        if shape := shape_of(self.held):
            values = lists_of(text, shape)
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
        return values, {row: self._why_misfit(value, own) for row, value, own in causes}

    def _why_misfit(self, value: str, held: int) -> str:
        if held == Holds.UNSAVED:
            cause = "is a formula with no saved value. Open the workbook in a spreadsheet and save it"
        elif held == Holds.NESTED:
            cause = "is nested. Give each of its values a key of its own"
        else:
            cause = "is not a list like those of other rows. Write it as one"
        flag = shlex.quote(self.name)
        return f"{quoted(value)} in the column {self.name!r} {cause}, or leave the column out with --ignore-col {flag}."


@dataclass(frozen=True)
class _Selection:
    wanted: Wanted
    columns: list[_Column]
    own_names: list[str]  # of those columns in the table
    spellings: dict[str, str]

    def rows(self, cells: Cells | Unreadable) -> Iterator[Rows | Unreadable]:
        if isinstance(cells, Unreadable):
            yield cells
            return
        if cells.header_line is not None and (problem := self.wanted.problem(cells.names)):
            yield Unreadable(cells.file, cells.order, problem, cells.header_line)
            return
        place_of = {name: place for place, name in enumerate(dict.fromkeys(self.own_names))}
        places = np.array([place_of.get(self.spellings[name], -1) for name in cells.names], np.int32)[cells.columns]
        chosen = np.flatnonzero(places >= 0)
        empty = pa.record_batch([pa.array([], pa.string())] * len(self.columns), self.wanted.names)
        whole = Rows(cells.file, cells.order, empty, cells.lines, cells.line_count, cells.blank_lines, cells.malformed)
        if not len(cells.lines):
            yield whole
        step, rows = max(1, _BATCH_CELLS // len(place_of)), cells.rows[chosen]
        for start in range(0, len(cells.lines), step):
            first, last = np.searchsorted(rows, [start, start + step])
            own, own_rows = chosen[first:last], rows[first:last] - start
            grid = np.full((len(place_of), min(step, len(cells.lines) - start)), -1)
            grid[places[own], own_rows] = own
            batch, causes = self._batch(cells, [grid[place_of[name]] for name in self.own_names])
            for cell in own[grid[places[own], own_rows] != own].tolist():
                name = quoted(cells.names[cells.columns[cell]])
                causes[int(cells.rows[cell]) - start] = f"the key {name} occurs twice in the line. Keep one."
            part = whole.part(start, batch)
            yield replace(part, malformed=long_fields(batch) | causes | part.malformed)

    def _batch(self, cells: Cells, grid: list[Array]) -> tuple[pa.RecordBatch, dict[int, str]]:
        """`grid` has each column's cell in each row, or −1."""
        arrays, causes = [], dict[int, str]()
        for column, own in zip(self.columns, grid, strict=True):
            types = np.zeros(len(own), np.uint16)
            types[own >= 0] = cells.types[own[own >= 0]]
            values, misfits = column.read(cells.text.take(pa.array(own, mask=own < 0)), types)
            arrays.append(values)
            causes = misfits | causes
        return pa.record_batch(arrays, self.wanted.names), causes
