"""JSON Lines: one object a line, parsed by Arrow. A key that a line lacks is a gap."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator

import pyarrow as pa
from pyarrow import json

from kernmill.core.errors import quoted
from kernmill.io.engine import Engine
from kernmill.io.readers.tables.decoding import plain_lines
from kernmill.io.readers.tables.parsed import parsed_table
from kernmill.io.readers.tables.table import Rows, Table, Unreadable
from kernmill.io.readers.tables.typed_rows import long_fields
from kernmill.io.readers.text import Piece, TextSource
from kernmill.io.storage.base import Entry, Location


def json_lines_table(engine: Engine, source: Location, files: list[Entry], tasks: int) -> Table:
    runs, is_well_spread = engine.text_pieces(source, files, tasks)
    return parsed_table(files[0].path, runs.flat_map(_rows_of_run), None if is_well_spread else tasks, may_lack=True)


def _rows_of_run(run: list[TextSource]) -> Iterator[Rows | Unreadable]:
    for piece in (piece for source in run for piece in source.pieces()):
        if piece.failure:
            yield Unreadable(piece.file, piece.order, piece.failure)
        elif (text := plain_lines(piece.text)).strip():
            yield _rows_of(piece, text)


def _rows_of(piece: Piece, text: bytes) -> Rows | Unreadable:
    try:
        table = _parsed(text, None)
        # Arrow takes text for timestamps if all of a piece's values are such. Training decides that, from all rows.
        if dated := [(own.name, pa.string()) for own in table.schema if pa.types.is_timestamp(own.type)]:
            table = _parsed(text, pa.schema(dated)).select(table.schema.names)
    except pa.ArrowInvalid as error:
        return Unreadable(piece.file, piece.order, _why_refused(piece, text, str(error)))
    [batch] = table.combine_chunks().to_batches()
    return Rows(piece.file, piece.order, batch, malformed=long_fields(batch))


def _parsed(text: bytes, stated: pa.Schema | None) -> pa.Table:
    in_one_block = json.ReadOptions(use_threads=False, block_size=len(text) + 1)
    table = json.read_json(pa.BufferReader(text), in_one_block, json.ParseOptions(explicit_schema=stated))
    table.validate(full=True)
    return table


def _why_refused(piece: Piece, text: bytes, error: str) -> str:
    """Only a file's first piece knows its line numbers, so the line's text is shown too."""
    lines = text.splitlines()

    def fails_by(last: int) -> bool:
        try:
            _parsed(b"\n".join([b"{}", *lines[: last + 1]]), None)
        except pa.ArrowInvalid:
            return True
        return False

    first = bisect_left(range(len(lines) - 1), True, key=fails_by)
    place = f"line {first + 1}" if piece.order == (0, 0) else "the line"
    cause = error.removeprefix("JSON parse error: ").partition(" in row ")[0]
    return (
        f"{place}, {quoted(lines[first])}, cannot be read ({cause}). "
        "Write one object a line in UTF-8, with one type of value for each key."
    )
