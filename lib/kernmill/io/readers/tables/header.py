"""Where the header of a CSV file or a sheet is, and the names that it gives the columns."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from kernmill.data.schema import Schema
from kernmill.io.readers.options import ReadOptions
from kernmill.io.readers.tables.table import check_column_count

HEAD_RECORDS = 100  # among which the header is looked for
_PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)*")  # an index that was saved, read as a column, and saved again


@dataclass(frozen=True)
class Layout:
    separator: str  # empty for a sheet
    fields: tuple[str | None, ...]  # each one's name; None if it has none and must be empty
    has_header: bool
    first_line: int  # of the header, or of the first row; from 0
    header_lines: int  # all those before the first row

    def place(self, path: str) -> str:
        return f"{path}:{self.first_line + 1}"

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
class Record:
    fields: list[str]  # without the blanks around them
    line: int
    next_line: int
    starts_quoted: bool

    @property
    def filled(self) -> int:
        return sum(map(bool, self.fields))

    def named(self, known_names: set[str]) -> int:
        return sum(value.casefold() in known_names for value in self.fields)


@dataclass(frozen=True)
class HeaderFinder:
    options: ReadOptions
    schema: Schema | None  # a model's

    def layout(self, path: str, records: list[Record], separator: str, skipped: int) -> Layout:
        """`records` are the first that are not blank, after the `skipped` lines."""
        if not self.options.header:
            numbered = tuple(f"_c{index}" for index in range(len(records[0].fields)))
            return Layout(separator, numbered, False, records[0].line, skipped)
        index = self.header_index(records)
        header, rows = records[index], records[index + 1 :]
        check_column_count(f"{path}:{header.line + 1}", len(header.fields))
        return Layout(separator, _field_names(header, rows, separator), True, header.line, header.next_line)

    @cached_property
    def known_names(self) -> set[str]:
        """Those that the options or the model lead us to expect, in lower case."""
        options, schema = self.options, self.schema
        label = options.label_col or (schema and schema.label_col) or "label"
        features = options.features_col or (schema and schema.columns) or ()
        names = (label, *label.split(","), options.id_col, options.weight_col, *features)
        return {name.strip().casefold() for name in names if name}

    def header_index(self, records: list[Record]) -> int:
        """The first record that names the most known columns, if only titles come before it. Otherwise the first."""
        if self.options.skip_rows is not None:
            return 0
        merits = [(record.named(self.known_names), record.filled > 1) for record in records]
        best = merits.index(max(merits))
        follows_titles = all(record.filled < records[best].filled for record in records[:best])
        return best if follows_titles else 0


def _field_names(header: Record, rows: list[Record], separator: str) -> tuple[str | None, ...]:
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
    named = [index for index, name in enumerate(names) if name]
    fields: list[str | None] = list(names)
    for index in range(named[0], len(names)) if named else ():
        if not names[index] and (index > named[-1] or not any(any(row.fields[index : index + 1]) for row in usual)):
            fields[index] = None
    return tuple(fields)


def _start_with_row_names(rows: list[Record], separator: str) -> bool:
    """As R's write.table has them. A decimal comma in every row also adds a field, and must stay an error."""
    firsts = [row.fields[0] for row in rows]
    if len(set(firsts)) < len(firsts):
        return False
    are_counted = len(rows) > 2 and firsts == [str(number + 1) for number in range(len(rows))]
    return separator == "\t" or are_counted or all(row.starts_quoted for row in rows)
