"""How one CSV file is laid out: its separator, where its header is, and the names of its columns."""

from __future__ import annotations

import csv
import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from kernmill.core.errors import InputError
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.csv import scanner
from kernmill.io.readers.tables.csv.separator import (
    announced_separator,
    separator_by_extension,
    sniffed_separator,
    stated_separator,
)
from kernmill.io.readers.tables.decoding import Charset, leading_text
from kernmill.io.readers.tables.table import MAX_FIELD_BYTES, check_column_count
from kernmill.io.storage.base import Storage

_HEAD_RECORDS = 100  # among which the header is looked for
_PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)*")  # an index that was saved, read as a column, and saved again
_LIBSVM_LINE = re.compile(r"\S*(\s+(qid|\d+):[-+.\deE]+)+\s*")


@dataclass(frozen=True)
class Layout:
    separator: str
    fields: tuple[str | None, ...]  # each one's name; None if it has none and must be empty
    has_header: bool
    first_line: int  # of the header, or of the first row; from 0
    header_lines: int  # all those before the first row

    @property
    def names(self) -> list[str]:
        return [name for name in self.fields if name is not None]

    @property
    def index_columns(self) -> tuple[str, ...]:
        """The row names that R and pandas write before the columns."""
        leading = list(takewhile(lambda name: not name, self.names))
        unnamed = [""] if leading and self.names.count("") == len(leading) else []
        return (*unnamed, *filter(_PANDAS_INDEX.fullmatch, self.names))


@dataclass(frozen=True)
class _Record:
    fields: list[str]  # without the blanks around them
    line: int
    next_line: int
    starts_quoted: bool

    @property
    def filled(self) -> int:
        return sum(map(bool, self.fields))

    def named(self, known_names: set[str]) -> int:
        return sum(own.casefold() in known_names for own in self.fields)


@dataclass(frozen=True)
class _Head:
    """The first lines of a file, after those that are to be skipped."""

    path: str
    text: str
    skipped: int
    announced: str | None  # the separator of a sep= line
    _records: dict[str, list[_Record]] = field(default_factory=dict)  # by separator

    def records(self, separator: str) -> list[_Record]:
        """Those that are not blank. A fault among them is left to the tasks, which report the first of any kind."""
        if separator not in self._records:
            self._records[separator] = self._parsed(separator)
        return self._records[separator]

    def _parsed(self, separator: str) -> list[_Record]:
        scanned = scanner.scan(self.text.encode(), separator)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_BYTES))
        records: list[_Record] = []
        for number in np.flatnonzero(scanned.kinds != scanner.BLANK)[:_HEAD_RECORDS]:
            line, next_line = (self.skipped + scanned.lines[number : number + 2]).tolist()
            if not records:
                check_column_count(f"{self.path}:{line + 1}", scanned.field_counts[number])
            text = scanned.record(number).decode()
            fields = next(csv.reader([text], delimiter=separator))
            records.append(_Record([own.strip() for own in fields], line, next_line, text.startswith('"')))
        return records

    def is_plainly(self, layout: Layout) -> bool:
        """Whether it starts with a header that names every field, and all its lines have that many."""
        if self.skipped or layout.header_lines != 1 or not all(layout.fields) or len(layout.fields) == 1:
            return False
        return all(line.count(layout.separator) == len(layout.fields) - 1 for line in self.text.split("\n") if line)

    def refuse_fault(self, separator: str) -> None:
        scanned = scanner.scan(self.text.encode(), separator)
        if scanned.ending != scanner.COMPLETE:
            line, cause = scanned.fault()
            raise InputError(f"{self.path}:{self.skipped + line + 1}: {cause}")


@dataclass(frozen=True)
class LayoutReader:
    storage: Storage
    encoding: Charset
    options: ReadOptions
    expected: Expectation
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
        if not self.options.header:
            numbered = tuple(f"_c{place}" for place in range(len(first.fields)))
            return Layout(separator, numbered, False, first.line, head.skipped)
        place = self._header_place(records)
        header, rows = records[place], records[place + 1 :]
        check_column_count(f"{path}:{header.line + 1}", len(header.fields))
        return Layout(separator, _field_names(header, rows, separator), True, header.line, header.next_line)

    def _known_names(self) -> set[str]:
        """Those that the options or the model lead us to expect, in lower case."""
        options, schema = self.options, self.expected.schema
        label = options.label_col or (schema and schema.label_col) or "label"
        features = options.features_col or (schema and schema.columns) or ()
        names = (label, *label.split(","), options.id_col, options.weight_col, *features)
        return {name.strip().casefold() for name in names if name}

    def _head(self, path: str) -> _Head:
        to_skip = self.options.skip_rows or 0
        kept, skipped, announced = "", 0, None
        with closing(leading_text(self.storage, path, self.encoding, "csv")) as texts:
            for number, text in enumerate(texts):
                if number == 0 and (announced := announced_separator(text)):
                    to_skip = max(to_skip, 1)
                *passed, rest = text.split("\n", to_skip - skipped)
                skipped += len(passed)
                kept += rest
                if _is_enough(kept):
                    break
        if self.options.skip_rows and not kept.strip():
            raise InputError(
                f"{path}: nothing is left after --skip-rows {to_skip}. Count only the lines before the header."
            )
        return _Head(path, kept, skipped, announced)

    def _separator(self, head: _Head) -> str:
        if self.options.delimiter is not None:
            return stated_separator(self.options.delimiter)
        if head.announced:
            return head.announced
        schema = self.expected.schema
        stored = (schema.dialect or {}).get("delimiter") if schema else None
        usual = str(stored or separator_by_extension(head.path))
        if self._shows_known_columns(head.records(usual)):
            return usual
        return sniffed_separator(head.text, self._known_names() if self.options.header else set()) or usual

    def _shows_known_columns(self, records: list[_Record]) -> bool:
        if not records:
            return False
        if self.options.header:
            header = records[self._header_place(records)]
            return header.filled > 1 and header.named(self._known_names()) > 0
        trained = self.expected.schema.columns if self.expected.schema else None
        numbered = {f"_c{place}" for place in range(len(records[0].fields))}
        return trained is not None and numbered.issuperset(trained)

    def _header_place(self, records: list[_Record]) -> int:
        """The first record that names the most known columns, if only titles come before it. Otherwise the first."""
        if self.options.skip_rows is not None:
            return 0
        known_names = self._known_names()
        merits = [(record.named(known_names), record.filled > 1) for record in records]
        best = merits.index(max(merits))
        follows_titles = all(record.filled < records[best].filled for record in records[:best])
        return best if follows_titles else 0


def _is_enough(head: str) -> bool:
    """Whether it surely holds the header and some rows."""
    if len(head) > 2 * MAX_FIELD_BYTES:
        return True
    lines_outside_quotes = "".join(head.split('"')[::2]).split("\n")
    return sum(bool(line.strip(",;| \t")) for line in lines_outside_quotes) >= 20


def _field_names(header: _Record, rows: list[_Record], separator: str) -> tuple[str | None, ...]:
    """A name for each field of the rows, which may have one more or one less than the header."""
    names = list(header.fields)
    width = Counter(len(row.fields) for row in rows).most_common(1)[0][0] if rows else len(names)
    usual = [row for row in rows if len(row.fields) == width]
    if width == len(names) + 1:
        if not any(row.fields[-1] for row in usual):  # only the rows end with a separator
            names.append("")
        elif _start_with_row_names(usual, separator):
            names.insert(0, "")
    elif width < len(names) and not any(names[width:]):  # only the header does
        del names[width:]
    named = [place for place, name in enumerate(names) if name]
    fields: list[str | None] = list(names)
    for place in range(named[0], len(names)) if named else ():
        if not names[place] and (place > named[-1] or not any(any(row.fields[place : place + 1]) for row in usual)):
            fields[place] = None
    return tuple(fields)


def _start_with_row_names(rows: list[_Record], separator: str) -> bool:
    """As R's write.table has them. A decimal comma in every row also adds a field, and must stay an error."""
    firsts = [row.fields[0] for row in rows]
    if len(set(firsts)) < len(firsts):
        return False
    are_counted = len(rows) > 2 and firsts == [str(number + 1) for number in range(len(rows))]
    return separator == "\t" or are_counted or all(row.starts_quoted for row in rows)
