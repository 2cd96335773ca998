"""One sheet of each Excel workbook as one table. A task reads each workbook whole.

The cells come one by one from openpyxl, or for the older .xls from xlrd. Readers that build a sheet's whole rectangle
are faster, but one far cell or one shared string exhausts their memory.
"""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any
from zipfile import ZipFile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.compute as pc
import xlrd
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from kernmill.core.arrays import Array, offsets, owners
from kernmill.core.errors import InputError, assume, quoted
from kernmill.core.partitions import Partitions
from kernmill.io.engine import Engine
from kernmill.io.readers.listing import Listing
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.cells import Cells, Holds, table_of_cells
from kernmill.io.readers.tables.header import HEAD_RECORDS, HeaderFinder, Layout, Record
from kernmill.io.readers.tables.table import Mergeable, Rows, Table, Unreadable, explained, folded, listed, matches

MAX_CELLS, MAX_TEXT_BYTES = 20_000_000, 256 << 20
_EMPTY_RUN = 100  # of columns, which ends a table that has no header
MAX_UNPACKED_BYTES = 1 << 30
_XLS = b"\xd0\xcf\x11\xe0"
_ERROR = "#N/A", Holds.GAP

Cell = tuple[int, int, str, Holds]  # its row and its column from 0, and its text
Merge = tuple[int, int, int]  # the first row, the row after the last, and the first column


@dataclass(frozen=True)
class _Summary(Mergeable):
    """What the driver needs of the workbooks. Each field is that of the first one that has it."""

    first: tuple[str, Layout] | None = None
    choice: str | None = None  # of a sheet among several
    failure: str | None = None


def open_table(engine: Engine, listing: Listing, options: ReadOptions, expected: Expectation) -> Table | None:
    """None if the sheets are empty."""
    contents = listing.source.storage.read_each([file.path for file in listing.files], engine.tasks)
    read = contents.map(partial(_read, HeaderFinder(options, expected.schema))).cache("Parsing the files")
    summary = read.map(itemgetter(0)).total(_Summary.merge)
    if summary.failure:
        raise InputError(summary.failure)
    if summary.choice:
        assume(summary.choice)
    if summary.first is None:
        return None
    path, layout = summary.first
    cells: Partitions[Cells | Unreadable] = read.flat_map(itemgetter(1))
    table = table_of_cells(layout.place(path), cells, options, expected, layout.names)
    tasks = options.partitions or engine.task_count(listing.files)
    return replace(table, respread=tasks, index_columns=layout.index_columns, dialect={})


def _read(finder: HeaderFinder, file: tuple[str, bytes]) -> tuple[_Summary, list[Cells]]:
    path, content = file
    try:
        sheets = _sheets_of(content)
        found = _first_table(path, _candidates(sheets, finder.options.sheet), finder)
    except InputError as error:
        return _Summary(failure=f"{path}: {error}"), []
    except Exception as error:  # the libraries pass on whatever a damaged file makes zip, XML or their sheet code raise
        cause = quoted(str(error) or type(error).__name__)
        remedy = "Save it again as .xlsx with no password, or see --format."
        return _Summary(failure=f"{path}: it cannot be read as a workbook ({cause}). {remedy}"), []
    if found is None:
        return _Summary(), []
    (name, cells, layout), choice = found, None
    if not finder.options.sheet and (others := [sheet.name for sheet in sheets if sheet.name != name]):
        choice = f"{path}: the sheet {name!r} is read, and not {listed(others)}. See --sheet."
    return _Summary((path, layout), choice), [cells.under(path, layout)]


def _candidates(sheets: list[Sheet], stated: str | None) -> list[Sheet]:
    names = [sheet.name for sheet in sheets]
    if found := [sheet for sheet in sheets if (sheet.name in matches(stated, names) if stated else sheet.is_visible)]:
        return found
    if stated:
        raise InputError(f"there is no sheet {stated!r}, only {listed(names)}. See --sheet.")
    raise InputError("it has no visible sheet that can be read. Save it as an Excel workbook, or see --sheet.")


def _first_table(path: str, sheets: list[Sheet], finder: HeaderFinder) -> tuple[str, SheetCells, Layout] | None:
    """The first sheet that names a known column, as a sheet of notes does not; or else the first with cells."""
    first, skipped = None, finder.options.skip_rows or 0
    for sheet in sheets:
        if (cells := SheetCells.of(sheet)) and cells.lines[-1] >= skipped:
            layout = cells.layout(path, finder)
            if not layout.has_header or finder.known_names.intersection(map(folded, layout.names)):
                return sheet.name, cells, layout
            first = first or (sheet.name, cells, layout)
    if skipped and not first:
        raise InputError(f"nothing is left after --skip-rows {skipped}. Count only the rows before the header.")
    return first


@dataclass(frozen=True)
class Sheet:
    name: str
    is_visible: bool
    cells: Callable[[list[Merge]], Iterator[Cell]]  # at its end, the list has the merged ranges


def _sheets_of(content: bytes) -> list[Sheet]:
    if content.startswith(_XLS):
        book = xlrd.open_workbook(file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
        return [Sheet(sheet.name, not sheet.visibility, partial(_xls_cells, book, sheet)) for sheet in book.sheets()]
    if sum(part.file_size for part in ZipFile(io.BytesIO(content)).infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB. Save the sheet as CSV.")
    warnings.filterwarnings("ignore", module="openpyxl")  # of the styles and extensions that it would not write again
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
    return [
        Sheet(sheet.title, sheet.sheet_state == "visible", partial(_xlsx_cells, book, sheet))
        for sheet in book.worksheets
    ]


class _Parser(WorkSheetParser):
    """The read-only sheet trusts the extent that the file states, and has no merged ranges. Its parser does neither."""

    def parse_cell(self, element: Any) -> Cell:
        cell = super().parse_cell(element)
        position, value = (cell["row"] - 1, cell["column"] - 1), cell["value"]
        if value is not None:
            return *position, *(_ERROR if cell["data_type"] == "e" else _as_text(value))
        if cell["data_type"] == "n" and (formula := element.find(FORMULA_TAG)) is not None:
            return *position, f"={formula.text or ''}", Holds.UNSAVED
        return *position, "", Holds.GAP


def _xlsx_cells(book: Any, sheet: Any, merges: list[Merge]) -> Iterator[Cell]:
    with sheet._get_source() as source:
        parser = _Parser(source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats)
        for _, cells in parser.parse():
            parser.row_dimensions.clear()
            yield from cells
    ranges = parser.merged_cells.mergeCell if parser.merged_cells else ()
    merges += [(merged.min_row - 1, merged.max_row, merged.min_col - 1) for merged in ranges]


def _xls_cells(book: Any, sheet: Any, merges: list[Merge]) -> Iterator[Cell]:
    for row in range(sheet.nrows):
        for column, cell in enumerate(sheet.row(row)):
            value = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
            if cell.ctype == xlrd.XL_CELL_DATE:
                is_duration = "[h" in book.format_map[book.xf_list[cell.xf_index].format_key].format_str.lower()
                value = from_excel(value, MAC_EPOCH if book.datemode else WINDOWS_EPOCH, is_duration)
            yield row, column, *(_ERROR if cell.ctype == xlrd.XL_CELL_ERROR else _as_text(value))
    merges += [merged[:3] for merged in sheet.merged_cells]


def _as_text(value: object) -> tuple[str, Holds]:
    """With all its digits, whatever the cell's format shows. A duration is its seconds."""
    if isinstance(value, str):
        return value.replace("_x000D_\n", "\n"), Holds.TEXT  # Excel's escape for CR
    if isinstance(value, bool):
        return str(value).lower(), Holds.TRUTH
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, int | float):
        return repr(value).removesuffix(".0"), Holds.NUMBER
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value), Holds.TEXT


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
        numbers = _cell_numbers(self.lines, self.columns)
        if not len(merges) and (np.diff(numbers) > 0).all():
            return self
        order, corners = np.argsort(numbers, kind="stable"), _cell_numbers(merges[:, 0], merges[:, 2])
        sources = order[np.searchsorted(numbers, corners, sorter=order).clip(max=len(numbers) - 1)]
        heights = np.where(numbers[sources] == corners, merges[:, 1] - merges[:, 0], 0).clip(min=0)
        sizes, further = np.asarray(pc.binary_length(self.text), np.int64), (heights - 1).clip(min=0)
        _check_size(len(numbers) + further.sum(), sizes.sum() + further @ sizes[sources], int(self.lines.max()))
        starts = offsets(heights)
        merge = owners(starts)
        lines = np.concatenate([merges[merge, 0] + np.arange(len(merge)) - starts[merge], self.lines])
        cells = np.concatenate([sources[merge], np.arange(len(numbers))])
        _, first = np.unique(_cell_numbers(lines, self.columns[cells]), return_index=True)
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
            names = (name if column in filled else None for column, name in enumerate(layout.fields))
            return replace(layout, fields=tuple(names))
        # A stray cell must not bring thousands of empty columns with it.
        ends = (column for column in range(min(used), width) if used.isdisjoint(range(column, column + _EMPTY_RUN)))
        return replace(layout, fields=layout.fields[: next(ends, width)])

    def under(self, path: str, layout: Layout) -> Cells:
        body = self.take(np.flatnonzero(self.lines >= layout.header_lines))
        line_count = int(self.lines[-1]) + 1
        blank_lines = np.setdiff1d(np.arange(layout.header_lines, line_count), body.lines)
        if layout.has_header:
            body = body.take(np.flatnonzero(~np.isin(body.lines, body._repeats_of(layout))))
        lines, rows = np.unique(body.lines, return_inverse=True)
        is_named = np.array([name is not None for name in (*layout.fields, None)])
        has_name = is_named[body.columns.clip(max=len(layout.fields))]
        named, strays = np.flatnonzero(has_name), np.flatnonzero(~has_name)
        bad_rows, first = np.unique(rows[strays], return_index=True)
        malformed = explained(bad_rows, lambda row: body._why_stray(int(strays[first[np.searchsorted(bad_rows, row)]])))
        blanks = tuple(blank_lines.tolist())
        whole = Rows(path, (0,), pa.record_batch([]), lines.astype(np.int64), line_count, blanks, malformed)
        columns = (np.cumsum(is_named, dtype=np.int32) - 1)[body.columns[named]]
        types, text = body.types[named], body.text.take(named)
        return Cells(whole, layout.names, rows[named].astype(np.int32), columns, types, text, layout.first_line)

    def _repeats_of(self, layout: Layout) -> Array:
        """The lines that hold the header again."""
        names = pa.array([name or "" for name in (*layout.fields, None)])
        index_of_name = np.asarray(pc.index_in(names, names))[self.columns.clip(max=len(layout.fields))]
        is_name = np.asarray(pc.index_in(pc.utf8_trim_whitespace(self.text), names).fill_null(-1)) == index_of_name
        lines, counts = np.unique(self.lines[is_name], return_counts=True)
        return np.asarray(lines[counts == sum(map(bool, layout.fields))])

    def _why_stray(self, cell: int) -> str:
        name = f"{get_column_letter(int(self.columns[cell]) + 1)}{self.lines[cell] + 1}"
        value = quoted(self.text[cell].as_py())
        return f"the cell {name} holds {value}, and its column has no name. Name the column, or clear the cell."


def _cell_numbers(lines: Array, columns: Array) -> Array:
    return np.asarray(lines.astype(np.int64) << 16 | columns)


def _in_parts(cells: Iterator[Cell], part_cells: int = 1000) -> Iterator[tuple[Array, Array, Array, pa.Array]]:
    """The size is checked before a part's text is copied, since many cells may share one long string."""
    count = size = 0
    while part := list(islice(cells, part_cells)):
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
