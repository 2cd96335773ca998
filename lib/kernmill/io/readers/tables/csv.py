"""CSV files as one table. Each file has its own separator and header, and its columns are found by their names.

Every field stays text, so that no type is guessed from a part of the file.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, quoted
from kernmill.core.partitions import Partitions
from kernmill.io.engine import Engine
from kernmill.io.readers.listing import Listing
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.csv_scanner import BLANK, COMPLETE, FILLED, MISQUOTED, Records, scan
from kernmill.io.readers.tables.header import HEAD_RECORDS, HeaderFinder, Layout, Record
from kernmill.io.readers.tables.records import Charset, Framing, TextRecords, leading_text
from kernmill.io.readers.tables.table import (
    MAX_FIELD_BYTES,
    Rows,
    Table,
    Unreadable,
    Wanted,
    check_column_count,
    explained,
)
from kernmill.io.readers.text import Piece
from kernmill.io.storage.base import Storage

_LIBSVM_LINE = re.compile(r"\S*(\s+(qid|\d+):[-+.\deE]+)+\s*")
_SEP_LINE = re.compile(r'"?sep=([ -!#-~\t])"?[,;\t]*\n', re.IGNORECASE)  # as Excel reads it
# If several fit every line, the first is taken: decimal commas beside semicolons are commoner than the reverse.
_SEPARATORS = "\t;,|"
_SAMPLE_LINES = 200
_JOINED = (
    "a field starts with a quote that a later line closes, and the lines between look like rows. "
    'Quote such a field, and write each quote inside it twice ("").'
)


def open_table(engine: Engine, listing: Listing, options: ReadOptions, expected: Expectation) -> Table | None:
    """None if the files have only blank lines."""
    storage, paths = listing.source.storage, [file.path for file in listing.files]
    reader = _LayoutReader(storage, Charset.named(options.encoding), HeaderFinder(options, expected.schema))
    paths_of: dict[Layout, list[str]] = {}  # files that are alike share one layout, so its names are held once
    for path, layout in zip(paths, storage.look_at_each(paths, reader.layout), strict=True):
        if layout is not None:
            paths_of.setdefault(layout, []).append(path)
    if not paths_of:
        return None
    framings = {
        path: Framing(layout.header_lines, layout.separator) for layout, alike in paths_of.items() for path in alike
    }
    records = TextRecords(engine, listing, options, "csv", framings)

    def rows(wanted: Wanted) -> Partitions[Rows | Unreadable]:
        parsers: dict[str, _Parser] = {}
        for layout, alike in paths_of.items():
            named = [index for index, name in enumerate(layout.fields) if name is not None]
            indices = [named[index] for index in wanted.indices(layout.names, layout.place(alike[0]))]
            parsers |= dict.fromkeys(alike, _Parser(layout, indices, wanted.names))

        def parser_if_whole(piece: Piece) -> _Parser | None:
            parser = parsers[piece.file]
            return parser if piece.text and scan(piece.text, parser.layout.separator).ending == COMPLETE else None

        return records.parsed(lambda piece: parsers[piece.file].parse(piece), parser_if_whole)

    first, (path, *_) = next(iter(paths_of.items()))
    return Table(
        first.place(path),
        first.names,
        rows,
        is_text=True,
        respread=records.text.respread,
        index_columns=first.index_columns,
        dialect={"delimiter": first.separator},
    )


@dataclass(frozen=True)
class _Head:
    """The first lines of a file, after those that are to be skipped."""

    path: str
    text: str
    skipped: int
    announced: str | None  # the separator of a sep= line
    _records: dict[str, list[Record]] = field(default_factory=dict)  # by separator

    def records(self, separator: str) -> list[Record]:
        """Those that are not blank. A fault among them is left to the tasks, which report the first of any kind."""
        if separator not in self._records:
            self._records[separator] = self._parsed(separator)
        return self._records[separator]

    def _parsed(self, separator: str) -> list[Record]:
        scanned = scan(self.text.encode(), separator)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_BYTES))
        records: list[Record] = []
        for number in np.flatnonzero(scanned.kinds != BLANK)[:HEAD_RECORDS]:
            line, next_line = (self.skipped + scanned.lines[number : number + 2]).tolist()
            if not records:
                check_column_count(f"{self.path}:{line + 1}", scanned.field_counts[number])
            text = scanned.record(number).decode()
            fields = next(csv.reader([text], delimiter=separator))
            records.append(Record([value.strip() for value in fields], line, next_line, text.startswith('"')))
        return records

    def is_plainly(self, layout: Layout) -> bool:
        """Whether it starts with a header that names every field, and all its lines have that many."""
        if self.skipped or layout.header_lines != 1 or not all(layout.fields) or len(layout.fields) == 1:
            return False
        return all(line.count(layout.separator) == len(layout.fields) - 1 for line in self.text.split("\n") if line)

    def refuse_fault(self, separator: str) -> None:
        scanned = scan(self.text.encode(), separator)
        if scanned.ending != COMPLETE:
            line, cause = scanned.fault()
            raise InputError(f"{self.path}:{self.skipped + line + 1}: {cause}")


@dataclass(frozen=True)
class _LayoutReader:
    storage: Storage
    encoding: Charset
    finder: HeaderFinder
    _plain: dict[str, Layout] = field(default_factory=dict)  # by the header's line, which most files of a folder share

    def layout(self, path: str) -> Layout | None:
        """None if the file has only blank lines."""
        head = self._head(path)
        first_line = head.text.partition("\n")[0]
        if (known := self._plain.get(first_line)) and head.is_plainly(known):
            return known
        layout = self._layout_of(head)
        if layout and head.is_plainly(layout):
            self._plain[first_line] = layout
        return layout

    def _layout_of(self, head: _Head) -> Layout | None:
        path, separator = head.path, self._separator(head)
        records = head.records(separator)
        if not records:
            head.refuse_fault(separator)
            return None
        first = records[0]
        if len(first.fields) == 1 and _LIBSVM_LINE.fullmatch(first.fields[0]):
            raise InputError(f"{path}:{first.line + 1}: the line has index:value pairs. Use --format libsvm.")
        return self.finder.layout(head.path, records, separator, head.skipped)

    def _head(self, path: str) -> _Head:
        to_skip = self.finder.options.skip_rows or 0
        kept, skipped, announced = "", 0, None
        with closing(leading_text(self.storage, path, self.encoding, "csv")) as texts:
            for number, text in enumerate(texts):
                if number == 0 and (sep_line := _SEP_LINE.match(text)):
                    announced, to_skip = sep_line[1], max(to_skip, 1)
                *passed, rest = text.split("\n", to_skip - skipped)
                skipped += len(passed)
                kept += rest
                if _is_enough(kept):
                    break
        if self.finder.options.skip_rows and not kept.strip():
            raise InputError(
                f"{path}: nothing is left after --skip-rows {to_skip}. Count only the lines before the header."
            )
        return _Head(path, kept, skipped, announced)

    def _separator(self, head: _Head) -> str:
        options, schema = self.finder.options, self.finder.schema
        if options.delimiter is not None:
            return _stated_separator(options.delimiter)
        if head.announced:
            return head.announced
        stored = (schema.dialect or {}).get("delimiter") if schema else None
        is_tsv = ".tsv" in head.path.lower()[-8:]  # with room for a compression's extension
        usual = str(stored or ("\t" if is_tsv else ","))
        if self._shows_known_columns(head.records(usual)):
            return usual
        return _sniffed_separator(head.text, self.finder.known_names if options.header else set()) or usual

    def _shows_known_columns(self, records: list[Record]) -> bool:
        if not records:
            return False
        if self.finder.options.header:
            header = records[self.finder.header_index(records)]
            return header.filled > 1 and header.named(self.finder.known_names) > 0
        trained = self.finder.schema.columns if self.finder.schema else None
        numbered = {f"_c{index}" for index in range(len(records[0].fields))}
        return trained is not None and numbered.issuperset(trained)


def _is_enough(head: str) -> bool:
    """Whether it surely holds the header and some rows."""
    if len(head) > 2 * MAX_FIELD_BYTES:
        return True
    lines_outside_quotes = "".join(head.split('"')[::2]).split("\n")
    return sum(bool(line.strip(",;| \t")) for line in lines_outside_quotes) >= 20


def _stated_separator(delimiter: str) -> str:
    if delimiter in ("tab", "\\t"):
        return "\t"
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise InputError(f"--delimiter must be one character, or tab, not {delimiter!r}.")
    return delimiter


def _sniffed_separator(head: str, known_names: set[str]) -> str | None:
    """None if the text shows none. A line that names a known column is asked alone, as titles and values mislead."""
    naming = [line for line in head.split("\n")[:_SAMPLE_LINES] if _words(line) & known_names]
    if naming:
        head = next((line for line in naming if len(_words(line)) > 1), naming[0])
    # The sniffer would also guess at the quote character, which is fixed. So it sees no quotes, and nothing quoted.
    unquoted = re.sub("""["']""", "", re.sub(r'"[^"]*"', "x", head))
    if unquoted.count("\t") == unquoted.count(",\t"):  # tabs only pad the commas
        unquoted = unquoted.replace("\t", "")
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff("\n".join(unquoted.split("\n")[:_SAMPLE_LINES]), _SEPARATORS).delimiter
    except csv.Error:
        return None


def _words(line: str) -> set[str]:
    return {word.strip('" ').casefold() for word in re.split(f"[{_SEPARATORS}]", line)}


@dataclass(frozen=True)
class _Parser:
    layout: Layout
    indices: list[int]  # of the wanted columns among the fields
    names: list[str]

    def parse(self, piece: Piece) -> Iterator[Rows | Unreadable]:
        is_wanted = np.isin(np.arange(len(self.layout.fields)), self.indices)
        records = scan(piece.text, self.layout.separator, is_wanted)
        yield self._rows(piece, records)
        if records.ending != COMPLETE:
            line, cause = records.fault()
            yield Unreadable(piece.file, (*piece.order, 1), cause, line - int(records.lines[-1]))

    def _rows(self, piece: Piece, records: Records) -> Rows:
        is_sound = (records.kinds == FILLED) & (records.field_counts == len(self.layout.fields))
        sound = np.flatnonzero(is_sound)
        columns = _columns(records, is_sound, self.layout)
        is_row = records.kinds != BLANK
        if self.layout.has_header:  # on any line, because files get concatenated
            is_row[sound[_rows_equal_to(columns, [name or "" for name in self.layout.fields])]] = False

        causes = explained(np.flatnonzero(is_row & ~is_sound), partial(self._why_unsound, records))
        for index, name in enumerate(self.layout.fields):
            if name is None:
                cause = f"column {index + 1} has a value but no name. Name it, or remove it."
                causes |= dict.fromkeys(sound[~_equal(columns[index], "")].tolist(), cause)

        causes |= explained(self._joined_rows(records, sound), lambda record: _JOINED)
        batch = pa.record_batch([columns[index] for index in self.indices], self.names)
        if not np.array_equal(is_row, is_sound):  # an unsound record keeps its place, as a row of nulls
            index_in_batch = np.cumsum(is_sound) - 1
            batch = batch.take(pa.array(index_in_batch[is_row], mask=~is_sound[is_row]))
        row_of = np.cumsum(is_row) - 1
        lines = piece.header_lines + records.lines.astype(np.int64)
        return Rows(
            piece.file,
            (*piece.order, 0),
            batch,
            lines=lines[:-1][is_row],
            line_count=int(lines[-1]),
            blank_lines=tuple(lines[:-1][records.kinds == BLANK].tolist()),
            malformed={int(row_of[record]): cause for record, cause in causes.items()},
            members=piece.members,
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
    numbered = [str(index) for index in range(len(layout.fields))]
    table = arrow_csv.read_csv(
        pa.BufferReader(text),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=numbered),
        arrow_csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.string()), check_utf8=False),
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
