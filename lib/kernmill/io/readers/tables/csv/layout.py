"""How one CSV file is laid out: its separator, where its header is, and the names of its columns."""

from __future__ import annotations

import csv
import re
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from kernmill.core.errors import InputError
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.csv import scanner
from kernmill.io.readers.tables.decoding import Charset, leading_text
from kernmill.io.readers.tables.header import HEAD_RECORDS, HeaderFinder, Layout, Record
from kernmill.io.readers.tables.table import MAX_FIELD_BYTES, check_column_count
from kernmill.io.storage.base import Storage

_LIBSVM_LINE = re.compile(r"\S*(\s+(qid|\d+):[-+.\deE]+)+\s*")
# If several fit every line, the first is taken: decimal commas beside semicolons are commoner than the reverse.
_SEPARATORS = "\t;,|"
_SAMPLE_LINES = 200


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
        scanned = scanner.scan(self.text.encode(), separator)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_BYTES))
        records: list[Record] = []
        for number in np.flatnonzero(scanned.kinds != scanner.BLANK)[:HEAD_RECORDS]:
            line, next_line = (self.skipped + scanned.lines[number : number + 2]).tolist()
            if not records:
                check_column_count(f"{self.path}:{line + 1}", scanned.field_counts[number])
            text = scanned.record(number).decode()
            fields = next(csv.reader([text], delimiter=separator))
            records.append(Record([own.strip() for own in fields], line, next_line, text.startswith('"')))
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

    @property
    def _finder(self) -> HeaderFinder:
        return HeaderFinder(self.options, self.expected)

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
        return self._finder.layout(head.path, records, separator, head.skipped)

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
        return sniffed_separator(head.text, self._finder.known_names() if self.options.header else set()) or usual

    def _shows_known_columns(self, records: list[Record]) -> bool:
        if not records:
            return False
        if self.options.header:
            header = records[self._finder.header_place(records)]
            return header.filled > 1 and header.named(self._finder.known_names()) > 0
        trained = self.expected.schema.columns if self.expected.schema else None
        numbered = {f"_c{place}" for place in range(len(records[0].fields))}
        return trained is not None and numbered.issuperset(trained)


def _is_enough(head: str) -> bool:
    """Whether it surely holds the header and some rows."""
    if len(head) > 2 * MAX_FIELD_BYTES:
        return True
    lines_outside_quotes = "".join(head.split('"')[::2]).split("\n")
    return sum(bool(line.strip(",;| \t")) for line in lines_outside_quotes) >= 20


def stated_separator(delimiter: str) -> str:
    if delimiter in ("tab", "\\t"):
        return "\t"
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise InputError(f"--delimiter must be one character, or tab, not {delimiter!r}.")
    return delimiter


def announced_separator(head: str) -> str | None:
    """Excel takes it from a first line such as sep=;"""
    match = re.match(r'"?sep=([ -!#-~\t])"?[,;\t]*\n', head, re.IGNORECASE)
    return match[1] if match else None


def separator_by_extension(path: str) -> str:
    is_tsv = ".tsv" in path.lower()[-8:]  # with room for a compression's extension
    return "\t" if is_tsv else ","


def sniffed_separator(head: str, known_names: set[str]) -> str | None:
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
