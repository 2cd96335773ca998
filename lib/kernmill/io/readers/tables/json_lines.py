"""JSON Lines: one object a line. A key that a line lacks is a gap."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.errors import InputError, quoted
from kernmill.data.columns.values import lengths_of, mask_of
from kernmill.io.engine import Engine
from kernmill.io.readers.libsvm.scanner import MAX_LINE_BYTES
from kernmill.io.readers.messages import LONG_LINE, START_BYTES, other_format
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.cells import Cells
from kernmill.io.readers.tables.decoding import Charset, Undecodable, plain_lines
from kernmill.io.readers.tables.json_values import members_of
from kernmill.io.readers.tables.parsed import parsed_table
from kernmill.io.readers.tables.stretches import explained
from kernmill.io.readers.tables.table import Table, Unreadable
from kernmill.io.readers.text import Piece, TextSource
from kernmill.io.storage.base import Entry, Location


def json_lines_table(
    engine: Engine, source: Location, files: list[Entry], tasks: int, options: ReadOptions, expected: Expectation
) -> Table | None:
    """None if the files have only blank lines."""
    encoding = Charset.named(options.encoding)
    text = engine.table_text(source, files, tasks, encoding.wide)
    parsed = text.sources.flat_map(partial(_cells_of_source, encoding)).cache("Parsing the files")
    table = parsed_table(files[0].path, parsed, options, expected)
    if table.names:
        return replace(table, respread=text.respread)
    if fault := parsed.flat_map(_first_fault).fold(lambda *both: min(both, key=lambda own: (own.file, own.order))):
        knows_line = fault.line is not None and not any(fault.order)
        raise InputError(f"{fault.file}{f':{(fault.line or 0) + 1}' if knows_line else ''}: {fault.message}")
    return None


def _first_fault(cells: Cells | Unreadable) -> list[Unreadable]:
    """Of a piece without any key."""
    if isinstance(cells, Unreadable):
        return [cells]
    cause = cells.malformed.get(0, "the object has no keys. Give it the row's values.")
    return [Unreadable(cells.file, cells.order, cause, line) for line in cells.lines[:1].tolist()]


def _cells_of_source(encoding: Charset, source: TextSource) -> Iterator[Cells | Unreadable]:
    return (_cells_of(piece, encoding) for piece in source.pieces())


def _cells_of(piece: Piece, encoding: Charset) -> Cells | Unreadable:
    if cause := piece.failure or (not any(piece.order) and other_format(piece.text[:START_BYTES], "jsonl")):
        return Unreadable(piece.file, piece.order, cause)
    try:
        content = encoding.as_utf8(plain_lines(piece.text))
    except Undecodable as error:
        return Unreadable(piece.file, piece.order, str(error), error.line)
    every_line = pc.split_pattern(pa.array([content], pa.string()), "\n").flatten()[:-1]
    for line in pc.indices_nonzero(pc.greater(pc.binary_length(every_line), MAX_LINE_BYTES))[:1].to_pylist():
        return Unreadable(piece.file, piece.order, LONG_LINE, line)
    every_line = pc.ascii_trim_whitespace(every_line)
    is_blank = mask_of(pc.equal(every_line, ""))
    objects = every_line.filter(~is_blank)
    keys, text, types = members_of(objects)
    bad_rows = np.flatnonzero(mask_of(keys.is_null()) | ~mask_of(pc.starts_with(objects, "{")))
    coded = keys.flatten().dictionary_encode()
    return Cells(
        piece.file,
        piece.order,
        coded.dictionary.to_pylist(),
        np.repeat(np.arange(len(objects), dtype=np.int32), lengths_of(keys)),
        np.asarray(coded.indices),
        types,
        text,
        np.flatnonzero(~is_blank),
        len(every_line),
        tuple(np.flatnonzero(is_blank).tolist()),
        explained(
            bad_rows,
            lambda row: f"{quoted(objects[row].as_py())} is no JSON object. Write one whole object on each line.",
        ),
    )
