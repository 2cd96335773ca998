"""One sheet of each Excel workbook as one table. A task reads each workbook whole."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from kernmill.core.errors import InputError, assume, quoted
from kernmill.core.partitions import Partitions
from kernmill.io.engine import Engine
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.cells import Cells
from kernmill.io.readers.tables.header import HeaderFinder, Layout
from kernmill.io.readers.tables.parsed import parsed_table
from kernmill.io.readers.tables.table import Table, Unreadable, folded, matches
from kernmill.io.storage.base import Entry, Location

if TYPE_CHECKING:  # these need the excel extra
    from kernmill.io.readers.tables.sheet_cells import SheetCells
    from kernmill.io.readers.tables.workbooks import Sheet


@dataclass(frozen=True)
class _Summary:
    """What the driver needs of the workbooks. Each field is that of the first one that has it."""

    first: tuple[str, Layout] | None = None
    choice: str | None = None  # of a sheet among several
    failure: str | None = None

    def merge(self, other: _Summary) -> _Summary:
        return _Summary(self.first or other.first, self.choice or other.choice, self.failure or other.failure)


def excel_table(
    engine: Engine, source: Location, files: list[Entry], tasks: int, options: ReadOptions, expected: Expectation
) -> Table | None:
    """None if the sheets are empty."""
    if not (find_spec("openpyxl") and find_spec("xlrd")):
        raise InputError(f"{source} needs the excel extra. In a clone of Kernmill, run pip install '.[excel]'.")
    contents = source.storage.read_each([file.path for file in files], engine.tasks)
    read = contents.map(partial(_read, HeaderFinder(options, expected))).cache("Parsing the files")
    summary = read.map(lambda own: own[0]).total(_Summary.merge)
    if summary.failure:
        raise InputError(summary.failure)
    if summary.choice:
        assume(summary.choice)
    if summary.first is None:
        return None
    path, layout = summary.first
    cells: Partitions[Cells | Unreadable] = read.flat_map(lambda own: own[1])
    table = parsed_table(f"{path}:{layout.first_line + 1}", cells, options, expected, layout.names)
    return replace(table, respread=tasks, index_columns=layout.index_columns, dialect={})


def _read(finder: HeaderFinder, file: tuple[str, bytes]) -> tuple[_Summary, list[Cells]]:
    from kernmill.io.readers.tables.workbooks import sheets_of

    path, content = file
    try:
        sheets = sheets_of(content)
        found = _first_table(path, _candidates(sheets, finder.options.sheet), finder)
    except InputError as error:
        return _Summary(failure=f"{path}: {error}"), []
    except Exception as error:  # the libraries pass on whatever a damaged file makes zip, XML or their own code raise
        cause = quoted(str(error) or type(error).__name__)
        remedy = "Save it again as .xlsx with no password, or see --format."
        return _Summary(failure=f"{path}: it cannot be read as a workbook ({cause}). {remedy}"), []
    if found is None:
        return _Summary(), []
    (name, cells, layout), choice = found, None
    if not finder.options.sheet and (others := [own.name for own in sheets if own.name != name]):
        choice = f"{path}: the sheet {name!r} is read, and not {_listed(others)}. See --sheet."
    return _Summary((path, layout), choice), [cells.under(path, layout)]


def _candidates(sheets: list[Sheet], stated: str | None) -> list[Sheet]:
    names = [own.name for own in sheets]
    if found := [own for own in sheets if (own.name in matches(stated, names) if stated else own.is_visible)]:
        return found
    if stated:
        raise InputError(f"there is no sheet {stated!r}, only {_listed(names)}. See --sheet.")
    raise InputError("it has no visible sheet that can be read. Save it as an Excel workbook, or see --sheet.")


def _first_table(path: str, sheets: list[Sheet], finder: HeaderFinder) -> tuple[str, SheetCells, Layout] | None:
    """The first sheet that names a known column, as a sheet of notes does not; or else the first with cells."""
    from kernmill.io.readers.tables.sheet_cells import SheetCells

    first, skipped = None, finder.options.skip_rows or 0
    for sheet in sheets:
        if (cells := SheetCells.of(sheet)) and cells.lines[-1] >= skipped:
            layout = cells.layout(path, finder)
            if not layout.has_header or finder.known_names().intersection(map(folded, layout.names)):
                return sheet.name, cells, layout
            first = first or (sheet.name, cells, layout)
    if skipped and not first:
        raise InputError(f"nothing is left after --skip-rows {skipped}. Count only the rows before the header.")
    return first


def _listed(names: list[str]) -> str:
    return ", ".join(map(quoted, names[:8])) + (", ..." if len(names) > 8 else "")
