"""JSON Lines: one object a line. A key that a line lacks is a gap."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, quoted
from kernmill.data.columns.values import lengths_of, mask_of
from kernmill.io.engine import Engine
from kernmill.io.readers.listing import Listing
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.cells import Cells, Holds, json_query, table_of_cells
from kernmill.io.readers.tables.records import Framing, TextRecords
from kernmill.io.readers.tables.table import Rows, Table, Unreadable, explained
from kernmill.io.readers.text import LONG_LINE, MAX_LINE_BYTES, Piece

_TYPES = {
    **dict.fromkeys(["BIGINT", "UBIGINT", "DOUBLE"], Holds.NUMBER),
    "VARCHAR": Holds.TEXT,
    "BOOLEAN": Holds.TRUTH,
    "NULL": Holds.GAP,
    "ARRAY": Holds.NUMBER_LIST,
    "OBJECT": Holds.NESTED,
}
# Of arrays and objects, which DuckDB gives back without blanks. A later pattern overrules an earlier one.
_PATTERNS = {
    Holds.WHOLE_LIST: r"^\[(-?\d{1,19}[,\]]|\]$)*$",
    Holds.TEXT_LIST: r'^\[[^"]*"',
    Holds.NESTED: r'^\[([^"]|"([^"\\]|\\.)*")*[\[{]',
    Holds.ML_VECTOR: r'^\{("(type|size|indices)":[^"]*)*"values":\[[^"]*("(type|size|indices)":[^"]*)*$',
}


def open_table(engine: Engine, listing: Listing, options: ReadOptions, expected: Expectation) -> Table | None:
    """None if the files have only blank lines."""
    records = TextRecords(engine, listing, options, "jsonl", {file.path: Framing(0, None) for file in listing.files})
    parsed = records.parsed(lambda piece: [_cells_of(piece)]).cache("Parsing the files")
    table = table_of_cells(listing.files[0].path, parsed, options, expected)
    if table.names:
        return replace(table, respread=records.text.respread)
    if fault := parsed.flat_map(_first_fault).fold(lambda *both: min(both, key=lambda one: (one.file, one.order))):
        line = "" if fault.line is None or any(fault.order) else f":{fault.line + 1}"  # known in the first piece only
        raise InputError(f"{fault.file}{line}: {fault.message}")
    return None


def _first_fault(cells: Cells | Unreadable) -> list[Unreadable]:
    """Of a piece without any key."""
    if isinstance(cells, Unreadable):
        return [cells]
    rows = cells.whole
    assert rows.lines is not None
    cause = rows.malformed.get(0, "the object has no keys. Give it the row's values.")
    return [Unreadable(rows.file, rows.order, cause, line) for line in rows.lines[:1].tolist()]


def _cells_of(piece: Piece) -> Cells | Unreadable:
    every_line = pc.split_pattern(pa.array([piece.text], pa.string()), "\n").flatten()[:-1]
    for line in pc.indices_nonzero(pc.greater(pc.binary_length(every_line), MAX_LINE_BYTES))[:1].to_pylist():
        return Unreadable(piece.file, piece.order, LONG_LINE, line)
    every_line = pc.ascii_trim_whitespace(every_line)
    is_blank = mask_of(pc.equal(every_line, ""))
    objects = every_line.filter(~is_blank)
    keys, values, types = json_query(
        "json_keys(value), json_extract_string(value, '$.*'), json_type(value, '$.*')", objects
    )
    malformed = explained(
        np.flatnonzero(mask_of(keys.is_null()) | ~mask_of(pc.starts_with(objects, "{"))),
        lambda row: f"{quoted(objects[row].as_py())} is no JSON object. Write one whole object on each line.",
    )
    lines, blank_lines = np.flatnonzero(~is_blank), tuple(np.flatnonzero(is_blank).tolist())
    whole = Rows(piece.file, piece.order, pa.record_batch([]), lines, len(every_line), blank_lines, malformed)
    coded, text = keys.flatten().dictionary_encode(), values.flatten()
    rows = np.repeat(np.arange(len(objects), dtype=np.int32), lengths_of(keys))
    return Cells(whole, coded.dictionary.to_pylist(), rows, np.asarray(coded.indices), _held(text, types), text)


def _held(text: pa.Array, types: pa.ListArray) -> Array:
    """The `Holds` of each value, from DuckDB's names of their types."""
    held = np.array(list(_TYPES.values()), np.uint16)[np.asarray(pc.index_in(types.flatten(), pa.array(list(_TYPES))))]
    composite = np.flatnonzero(held & (Holds.NUMBER_LIST | Holds.NESTED))
    composite_text = text.take(composite)
    for holds, pattern in _PATTERNS.items() if len(composite) else ():
        held[composite[mask_of(pc.match_substring_regex(composite_text, pattern))]] = holds
    return np.asarray(held)
