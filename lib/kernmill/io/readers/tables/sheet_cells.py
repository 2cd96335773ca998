"""One sheet's filled cells as arrays, within limits, and then as the rows under its header."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from openpyxl.utils import get_column_letter

from kernmill.core.arrays import Array, offsets, owners
from kernmill.core.errors import InputError, quoted
from kernmill.io.readers.tables.cells import Cells
from kernmill.io.readers.tables.header import HEAD_RECORDS, HeaderFinder, Layout, Record
from kernmill.io.readers.tables.stretches import explained
from kernmill.io.readers.tables.workbooks import Cell, Merge, Sheet

MAX_CELLS, MAX_TEXT_BYTES = 20_000_000, 256 << 20
_CELLS_AT_ONCE = 1000
_EMPTY_RUN = 100  # of columns, which ends a table that has no header


@dataclass(frozen=True)
class SheetCells:
    """An entry for each filled cell, row by row."""

    lines: Array
    columns: Array
    types: Array
    text: pa.Array

    @staticmethod
    def of(sheet: Sheet) -> SheetCells | None:
        """None if it is empty."""
        merges: list[Merge] = []
        if not (parts := list(_in_parts(cell for cell in sheet.cells(merges) if cell[2].strip()))):
            return None
        lines, columns, types, texts = zip(*parts, strict=True)
        cells = SheetCells(
            np.concatenate(lines), np.concatenate(columns), np.concatenate(types), pa.concat_arrays(texts)
        )
        return cells._with_merges(np.array(merges, np.int64).reshape(-1, 3))

    def take(self, cells: Array) -> SheetCells:
        return SheetCells(self.lines[cells], self.columns[cells], self.types[cells], self.text.take(cells))

    def _with_merges(self, merges: Array) -> SheetCells:
        """A merged cell is in each of its rows. It stays in its first column, so that a title remains one value."""
        places = _places(self.lines, self.columns)
        if not len(merges) and (np.diff(places) > 0).all():
            return self
        order, corners = np.argsort(places, kind="stable"), _places(merges[:, 0], merges[:, 2])
        sources = order[np.searchsorted(places, corners, sorter=order).clip(max=len(places) - 1)]
        heights = np.where(places[sources] == corners, merges[:, 1] - merges[:, 0], 0).clip(min=0)
        sizes, further = np.asarray(pc.binary_length(self.text), np.int64), (heights - 1).clip(min=0)
        _check_size(len(places) + further.sum(), sizes.sum() + further @ sizes[sources], int(self.lines.max()))
        starts = offsets(heights)
        merge = owners(starts)
        lines = np.concatenate([merges[merge, 0] + np.arange(len(merge)) - starts[merge], self.lines])
        cells = np.concatenate([sources[merge], np.arange(len(places))])
        _, first = np.unique(_places(lines, self.columns[cells]), return_index=True)
        return replace(self.take(cells[first]), lines=lines[first])

    def layout(self, path: str, finder: HeaderFinder) -> Layout:
        """That of the sheet's CSV form. It is as wide as the first rows, and any filled columns next to those."""
        skipped = finder.options.skip_rows or 0
        head = np.unique(self.lines[self.lines >= skipped])[:HEAD_RECORDS].tolist()
        bounds = np.searchsorted(self.lines, [*head, head[-1] + 1]).tolist()
        width = int(self.columns[bounds[0] : bounds[-1]].max()) + 1
        used = set(np.unique(self.columns[bounds[0] :]).tolist())
        while width in used:
            width += 1
        records = []
        for line, start, stop in zip(head, bounds, bounds[1:], strict=False):
            fields = np.full(width, "", object)
            fields[self.columns[start:stop]] = pc.utf8_trim_whitespace(self.text[start:stop]).to_pylist()
            records.append(Record(fields.tolist(), line, line + 1, starts_quoted=False))
        layout = finder.layout(path, records, "", skipped)
        if layout.has_header:
            filled = set(np.unique(self.columns[self.lines >= layout.first_line]).tolist())
            names = (name if place in filled else None for place, name in enumerate(layout.fields))
            return replace(layout, fields=tuple(names))
        # A stray cell must not bring thousands of empty columns with it.
        ends = (place for place in range(min(used), width) if used.isdisjoint(range(place, place + _EMPTY_RUN)))
        return replace(layout, fields=layout.fields[: next(ends, width)])

    def under(self, path: str, layout: Layout) -> Cells:
        own = self.take(np.flatnonzero(self.lines >= layout.header_lines))
        line_count = int(self.lines[-1]) + 1
        blank_lines = np.setdiff1d(np.arange(layout.header_lines, line_count), own.lines)
        if layout.has_header:
            own = own.take(np.flatnonzero(~np.isin(own.lines, own._repeats_of(layout))))
        lines, rows = np.unique(own.lines, return_inverse=True)
        is_named = np.array([name is not None for name in (*layout.fields, None)])
        has_name = is_named[own.columns.clip(max=len(layout.fields))]
        named, strays = np.flatnonzero(has_name), np.flatnonzero(~has_name)
        bad_rows, first = np.unique(rows[strays], return_index=True)
        return Cells(
            path,
            (0,),
            layout.names,
            rows[named].astype(np.int32),
            (np.cumsum(is_named, dtype=np.int32) - 1)[own.columns[named]],
            own.types[named],
            own.text.take(named),
            lines.astype(np.int64),
            line_count,
            tuple(blank_lines.tolist()),
            explained(bad_rows, lambda row: own._why_stray(int(strays[first[np.searchsorted(bad_rows, row)]]))),
            layout.first_line,
        )

    def _repeats_of(self, layout: Layout) -> Array:
        """The lines that hold the header again."""
        names = pa.array([name or "" for name in (*layout.fields, None)])
        place_of_name = np.asarray(pc.index_in(names, names))[self.columns.clip(max=len(layout.fields))]
        is_name = np.asarray(pc.index_in(pc.utf8_trim_whitespace(self.text), names).fill_null(-1)) == place_of_name
        lines, counts = np.unique(self.lines[is_name], return_counts=True)
        return np.asarray(lines[counts == sum(map(bool, layout.fields))])

    def _why_stray(self, cell: int) -> str:
        name = f"{get_column_letter(int(self.columns[cell]) + 1)}{self.lines[cell] + 1}"
        value = quoted(self.text[cell].as_py())
        return f"the cell {name} holds {value}, and its column has no name. Name the column, or clear the cell."


def _places(lines: Array, columns: Array) -> Array:
    return np.asarray(lines.astype(np.int64) << 16 | columns)


def _in_parts(cells: Iterator[Cell]) -> Iterator[tuple[Array, Array, Array, pa.Array]]:
    """The size is checked before a part's text is copied, since many cells may share one long string."""
    count = size = 0
    while part := list(islice(cells, _CELLS_AT_ONCE)):
        lines, columns, texts, types = zip(*part, strict=True)
        if max(lines) >= 1 << 20 or max(columns) >= 1 << 14:
            raise InputError("it has a cell beyond XFD1048576, where a sheet ends. Save it again, or as CSV.")
        count += len(part)
        _check_size(count, size + sum(map(len, texts)), lines[-1])
        text = pa.array(texts, pa.string())
        size += pc.sum(pc.binary_length(text)).as_py()
        yield np.array(lines, np.int32), np.array(columns, np.int32), np.array(types, np.uint16), text


def _check_size(count: int, size: int, line: int) -> None:
    if count > MAX_CELLS or size > MAX_TEXT_BYTES:
        limit = f"{MAX_CELLS:,} filled cells" if count > MAX_CELLS else f"{MAX_TEXT_BYTES >> 20} MiB of text"
        raise InputError(
            f"by row {line + 1:,}, the sheet has more than the limit of {limit}. "
            "Remove the columns that are not needed, or save it as CSV."
        )
