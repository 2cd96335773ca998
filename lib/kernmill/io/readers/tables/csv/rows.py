"""A stretch of CSV as a batch. Every field stays text, so that no type is guessed from a part of the file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from kernmill.core.arrays import Array
from kernmill.core.errors import quoted
from kernmill.io.readers.tables.csv.scanner import BLANK, COMPLETE, FILLED, MISQUOTED, Records, scan
from kernmill.io.readers.tables.header import Layout
from kernmill.io.readers.tables.stretches import Stretch, explained
from kernmill.io.readers.tables.table import Rows, Unreadable

_JOINED = (
    "a field starts with a quote that a later line closes, and the lines between look like rows. "
    'Quote such a field, and write each quote inside it twice ("").'
)


@dataclass(frozen=True)
class CsvParser:
    layout: Layout
    places: list[int]  # of the wanted columns among the fields
    names: list[str]

    def parse(self, stretch: Stretch) -> Iterator[Rows | Unreadable]:
        is_wanted = np.isin(np.arange(len(self.layout.fields)), self.places)
        records = scan(stretch.text, self.layout.separator, is_wanted)
        yield self._rows(stretch, records)
        if records.ending != COMPLETE:
            line, cause = records.fault()
            yield Unreadable(stretch.file, (*stretch.order, 1), cause, line - int(records.lines[-1]))

    def _rows(self, stretch: Stretch, records: Records) -> Rows:
        is_sound = (records.kinds == FILLED) & (records.field_counts == len(self.layout.fields))
        sound = np.flatnonzero(is_sound)
        columns = _columns(records, is_sound, self.layout)
        is_row = records.kinds != BLANK
        if self.layout.has_header:  # on any line, because files get concatenated
            is_row[sound[_rows_equal_to(columns, [name or "" for name in self.layout.fields])]] = False

        causes = explained(np.flatnonzero(is_row & ~is_sound), partial(self._why_unsound, records))
        for place, name in enumerate(self.layout.fields):
            if name is None:
                cause = f"column {place + 1} has a value but no name. Name it, or remove it."
                causes |= dict.fromkeys(sound[~_equal(columns[place], "")].tolist(), cause)

        causes |= explained(self._joined_rows(records, sound), lambda record: _JOINED)
        batch = pa.record_batch([columns[place] for place in self.places], self.names)
        if not np.array_equal(is_row, is_sound):  # an unsound record keeps its place, as a row of nulls
            place_in_batch = np.cumsum(is_sound) - 1
            batch = batch.take(pa.array(place_in_batch[is_row], mask=~is_sound[is_row]))
        row_of = np.cumsum(is_row) - 1
        lines = stretch.header_lines + records.lines.astype(np.int64)
        return Rows(
            stretch.file,
            (*stretch.order, 0),
            batch,
            lines=lines[:-1][is_row],
            line_count=int(lines[-1]),
            blank_lines=tuple(lines[:-1][records.kinds == BLANK].tolist()),
            malformed={int(row_of[record]): cause for record, cause in causes.items()},
            members=stretch.members,
        )

    def _joined_rows(self, records: Records, sound: Array) -> Array:
        """Records of several lines, each of which has just a row's tabs. Many programs write TSV with no quoting."""
        spanning = sound[np.diff(records.lines)[sound] > 1]
        if self.layout.separator != "\t" or len(self.layout.fields) == 1 or not len(spanning):
            return spanning[:0]
        tabs = np.flatnonzero(np.frombuffer(records.text, np.uint8) == ord("\t"))
        counts = np.diff(np.searchsorted(tabs, records.starts))[spanning]
        return spanning[counts == np.diff(records.lines)[spanning] * (len(self.layout.fields) - 1)]

    def _why_unsound(self, records: Records, record: int) -> str:
        shown = quoted(records.record(record))
        if records.kinds[record] == MISQUOTED:
            return (
                f"{shown} has text after a closing quote. Quote the whole field, and write each quote inside it "
                """twice (""); Spark's writer does so with the option escape='"'."""
            )
        count, expected = records.field_counts[record], len(self.layout.fields)
        if count < expected:
            remedy = "Complete the row, or remove it if it is a note or a total."
        elif count > 2 * expected or expected == 1:
            remedy = (
                "If a title comes before the table, pass --skip-rows. Otherwise quote text that holds the separator."
            )
        else:
            remedy = f"Quote text and numbers that hold the separator {self.layout.separator!r}."
        return f"{shown} has {count} fields, and the table {expected}. {remedy}"


def _columns(records: Records, is_sound: Array, layout: Layout) -> list[pa.Array]:
    """Every field of the sound records."""
    if not is_sound.any():
        return [pa.array([], pa.string())] * len(layout.fields)
    buffers = [None, pa.py_buffer(records.starts), pa.py_buffer(records.text)]
    texts = pa.Array.from_buffers(pa.binary(), len(records), buffers)
    if not is_sound.all():
        texts = texts.filter(is_sound)
    text = texts.buffers()[2].slice(0, texts.total_values_length)
    numbered = [str(place) for place in range(len(layout.fields))]
    table = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=numbered),
        csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
        csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.string()), check_utf8=False),
    )
    [batch] = table.combine_chunks().to_batches()
    return list(batch.columns)


def _equal(column: pa.Array, value: str) -> Array:
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(column), value).to_numpy(zero_copy_only=False))


def _rows_equal_to(columns: list[pa.Array], values: list[str]) -> Array:
    """Their positions. Most rows differ in the first column already, and are compared no further."""
    candidates = np.flatnonzero(_equal(columns[0], values[0]))
    for column, value in zip(columns, values, strict=True):
        if not len(candidates):
            break
        candidates = candidates[_equal(column.take(candidates), value)]
    return candidates
