"""The sheets of a workbook, cell by cell: from openpyxl, or for the older .xls from xlrd.

Readers that build a sheet's whole rectangle are faster, but one far cell or one shared string exhausts their memory.
"""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import partial
from typing import Any
from zipfile import ZipFile

import openpyxl
import xlrd
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from kernmill.core.errors import InputError
from kernmill.io.readers.tables.cells import Holds

MAX_UNPACKED_BYTES = 1 << 30
_XLS = b"\xd0\xcf\x11\xe0"
_ERROR = "#N/A", Holds.GAP

Cell = tuple[int, int, str, Holds]  # its row and its column from 0, and its text
Merge = tuple[int, int, int]  # the first row, the row after the last, and the first column


@dataclass(frozen=True)
class Sheet:
    name: str
    is_visible: bool
    cells: Callable[[list[Merge]], Iterator[Cell]]  # at its end, the list has the merged ranges


def sheets_of(content: bytes) -> list[Sheet]:
    if content.startswith(_XLS):
        book = xlrd.open_workbook(file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
        return [Sheet(own.name, not own.visibility, partial(_xls_cells, book, own)) for own in book.sheets()]
    if sum(part.file_size for part in ZipFile(io.BytesIO(content)).infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB. Save the sheet as CSV.")
    warnings.filterwarnings("ignore", module="openpyxl")  # of the styles and extensions that it would not write again
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
    return [Sheet(own.title, own.sheet_state == "visible", partial(_xlsx_cells, book, own)) for own in book.worksheets]


class _Parser(WorkSheetParser):
    """The read-only sheet trusts the extent that the file states, and has no merged ranges. Its parser does neither."""

    def parse_cell(self, element: Any) -> Cell:
        cell = super().parse_cell(element)
        place, value = (cell["row"] - 1, cell["column"] - 1), cell["value"]
        if value is not None:
            return *place, *(_ERROR if cell["data_type"] == "e" else _as_text(value))
        if cell["data_type"] == "n" and (formula := element.find(FORMULA_TAG)) is not None:
            return *place, f"={formula.text or ''}", Holds.UNSAVED
        return *place, "", Holds.GAP


def _xlsx_cells(book: Any, sheet: Any, merges: list[Merge]) -> Iterator[Cell]:
    with sheet._get_source() as source:
        parser = _Parser(source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats)
        for _, cells in parser.parse():
            parser.row_dimensions.clear()
            yield from cells
    ranges = parser.merged_cells.mergeCell if parser.merged_cells else ()
    merges += [(own.min_row - 1, own.max_row, own.min_col - 1) for own in ranges]


def _xls_cells(book: Any, sheet: Any, merges: list[Merge]) -> Iterator[Cell]:
    for row in range(sheet.nrows):
        for column, cell in enumerate(sheet.row(row)):
            value = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
            if cell.ctype == xlrd.XL_CELL_DATE:
                is_duration = "[h" in book.format_map[book.xf_list[cell.xf_index].format_key].format_str.lower()
                value = from_excel(value, MAC_EPOCH if book.datemode else WINDOWS_EPOCH, is_duration)
            yield row, column, *(_ERROR if cell.ctype == xlrd.XL_CELL_ERROR else _as_text(value))
    merges += [own[:3] for own in sheet.merged_cells]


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
