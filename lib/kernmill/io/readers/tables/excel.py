"""One sheet of each Excel workbook, read whole by the fastexcel package in a task."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import pyarrow as pa

from kernmill.core.errors import InputError
from kernmill.data.columns.values import mask_of
from kernmill.io.engine import Engine
from kernmill.io.readers.options import ReadOptions
from kernmill.io.readers.tables.parsed import parsed_table
from kernmill.io.readers.tables.table import Rows, Table, Unreadable
from kernmill.io.storage.base import Entry, Location

_UNNAMED = "__UNNAMED__"  # how fastexcel begins the name of a column that has none


def excel_table(engine: Engine, source: Location, files: list[Entry], tasks: int, options: ReadOptions) -> Table:
    if not find_spec("fastexcel"):
        raise InputError(f"{source} needs the excel extra. In a clone of Kernmill, run pip install '.[excel]'.")
    contents = source.storage.read_each([file.path for file in files], engine.tasks)
    table = parsed_table(files[0].path, contents.flat_map(partial(_rows_of, options)), tasks, may_lack=False)
    return replace(table, index_columns=tuple(name for name in table.names if name == f"{_UNNAMED}0"))


def _rows_of(options: ReadOptions, file: tuple[str, bytes]) -> Iterator[Rows | Unreadable]:
    import fastexcel

    path, content = file
    try:
        book = fastexcel.read_excel(content)
        sheet = book.load_sheet(options.sheet or 0, header_row=options.skip_rows or 0, schema_sample_rows=None)
        batch = sheet.to_arrow()
    except fastexcel.SheetNotFoundError:
        yield Unreadable(path, (0,), f"there is no sheet {options.sheet!r}, only {book.sheet_names}. See --sheet.")
        return
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        yield Unreadable(path, (0,), f"it cannot be read as a workbook ({cause}). Save it again, or see --format.")
        return
    batch = batch.rename_columns([name.strip() for name in batch.schema.names])
    is_filled = np.zeros(len(batch), bool)
    for column in batch.columns:
        is_filled |= mask_of(column.is_valid())
    first_line = 1 + (options.skip_rows or 0)
    yield Rows(path, (0,), batch.filter(pa.array(is_filled)), first_line + np.flatnonzero(is_filled))
