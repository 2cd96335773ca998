"""What a reader makes of one piece of input, before anyone knows how many rows precede it, and the survey of them all.

Bad input travels as data: a task that raised would be retried, and could not know its line number.
"""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import reduce
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block, Faults
from kernmill.data.labels import as_number
from kernmill.io.readers.small_files import Members

PLACES_SHOWN = 5
MANY_WHOLE_LABELS = 50  # more may well be amounts, and no classes

ChunkKey = tuple[str, tuple[int, ...]]  # its file and its order


class IssueKind(Enum):
    """Things that matter once all the chunks are known."""

    FATAL = auto()  # cannot be skipped
    BAD_ROW = auto()
    BAD_LABEL = auto()  # a bad row where labels are needed
    NO_LABEL = auto()
    LABEL_SET = auto()
    FRACTION = auto()  # a label that can only be a quantity
    NO_NUMBER = auto()  # a bad row where the label is a quantity
    TEXT_LABEL = auto()  # any that is no number, such as a code with a leading zero
    PERHAPS_MISSING = auto()  # such as NA, which may stand for no label
    JOINED_LABEL = auto()  # such as a|b, which may be several
    SPACED_LABEL = auto()  # likewise, with blanks
    ZERO_ONE_LIST = auto()  # two or more labels, all of them 0 or 1
    REPEATING_ZERO_ONE_LIST = auto()
    OTHER_LIST = auto()  # any other row with labels, where rows may have several
    INDEX_ZERO = auto()
    BLANK = auto()  # a CSV line with no value in any field
    WIDER = auto()  # than the model


@dataclass(frozen=True)
class Issue:
    """How many rows show something, and the first few as (line in the chunk, or None; what to tell the user)."""

    count: int
    places: list[tuple[int | None, str]]


class RowIssues(Faults):
    """The bad rows of one chunk, and what else its rows show. `lines` has each row's line in the chunk."""

    def __init__(self, lines: Array) -> None:
        super().__init__(np.zeros(len(lines), bool))
        self.lines = lines
        self.found: dict[IssueKind, Issue] = {}

    def note(self, kind: IssueKind, mask: Array, describe: Callable[[int], str] = lambda row: "") -> None:
        if len(rows := np.flatnonzero(mask)):
            places = [(int(self.lines[row]), describe(row)) for row in rows[:PLACES_SHOWN].tolist()]
            self.found[kind] = Issue(len(rows), list(places))

    @property
    def skipped(self) -> Array | None:
        return self.bad if self.bad.any() else None


class Header(NamedTuple):
    """The counts on the first line of an Extreme Classification file."""

    rows: int
    features: int
    labels: int


@dataclass(frozen=True)
class ColumnSums:
    """Shows whether a file's last row is the sum of its others. Arrays are files × columns; a gap counts as 0."""

    last_rows: Array  # each file's, in its chunk
    last: Array  # that row's values
    sums: Array  # of the rows before it, as are the next two
    largest: Array
    terms: Array  # values other than 0

    @staticmethod
    def of(values: Array, starts: Array) -> ColumnSums:
        """`starts` has the first row of each file."""
        before, last_rows = np.nan_to_num(values.astype(np.float64)), np.append(starts[1:], len(values)) - 1
        last = before[last_rows]
        before[last_rows] = 0
        largest = np.maximum.reduceat(np.abs(before), starts)
        terms = np.add.reduceat(before != 0, starts, dtype=np.int64)
        return ColumnSums(last_rows, last, np.add.reduceat(before, starts), largest, terms)

    def followed_by(self, other: ColumnSums) -> ColumnSums:
        """For two chunks of one file."""
        if self.last.shape != other.last.shape:  # their vectors differ in length, which is refused later
            return other
        largest = np.maximum.reduce([self.largest, np.abs(self.last), other.largest])
        terms = self.terms + (self.last != 0) + other.terms
        return ColumnSums(other.last_rows, other.last, self.sums + self.last + other.sums, largest, terms)

    def only_totals(self, tolerance: float = 1e-3, min_terms: int = 5) -> ColumnSums:
        """The files that end in one. A total may hold means in some columns, so a third of its numbers will do."""
        is_sum = (np.abs(self.last - self.sums) <= tolerance * np.abs(self.last)) & (self.last != 0)
        is_beyond_chance = is_sum & (self.terms >= min_terms) & (np.abs(self.last) > 2 * self.largest)
        is_total = is_beyond_chance.any(axis=1) & (3 * is_sum.sum(axis=1) >= np.count_nonzero(self.last, axis=1))
        return ColumnSums(**{name: array[is_total] for name, array in vars(self).items()})


@dataclass(frozen=True)
class Chunk:
    """`order` sorts a file's chunks. The block's rows count from 0, and its columns from `index_base`."""

    file: str
    order: tuple[int, ...]
    lines: int = 0
    rows: int = 0
    width: int = 0
    index_base: int = 0
    block: Block | None = None
    issues: dict[IssueKind, Issue] = field(default_factory=dict)
    header: Header | None = None
    array_lengths: tuple[tuple[int, int], ...] = ()  # of dense feature arrays, each after the first line that has it
    whole_labels: frozenset[int] = frozenset()  # up to one more than MANY_WHOLE_LABELS
    unit: str = ":"  # between the file and the line in a message
    members: Members | None = None  # if it is several files, of which `file` is the first
    row_lines: Array | None = None  # each row's line in the chunk, unless the two are the same
    sums: ColumnSums | None = None  # of a table in which the last row may be a total
    checksum: int = 0  # an outline's `label_checksum`
    findings: Any = None  # of the first pass over a table

    @staticmethod
    def unreadable(file: str, order: tuple[int, ...], message: str, line: int | None = None) -> Chunk:
        return Chunk(file, order, issues={IssueKind.FATAL: Issue(1, [(line, message)])})

    @property
    def key(self) -> ChunkKey:
        return self.file, self.order

    def count(self, *kinds: IssueKind) -> int:
        return sum(self.issues[kind].count for kind in kinds if kind in self.issues)

    def label_checksum(self) -> int:
        """It shows when a query that is computed again gives its rows in another order."""
        if self.block is None:
            return self.checksum
        labels = self.block.labels
        values = labels.codes if labels.numbers is None else labels.numbers
        return zlib.crc32(values.tobytes(), zlib.crc32(repr(labels.names).encode()))

    def outline(self) -> Chunk:
        """What the driver needs of it."""
        names = self.block.labels.names[: MANY_WHOLE_LABELS + 1] if self.block else ()
        whole = frozenset(number for number in map(as_number, names) if isinstance(number, int))
        return replace(
            self, block=None, row_lines=None, findings=None, whole_labels=whole, checksum=self.label_checksum()
        )


class Survey:
    """The chunks' outlines in order: up to 2 KB on the driver for each 4 MB of input, and the files' names."""

    def __init__(self, chunks: Partitions[Chunk]) -> None:
        self.whole_chunks = chunks.cache("Reading the rows")
        self.chunks = sorted(self.whole_chunks.map(Chunk.outline).collect(), key=attrgetter("key"))
        self.rows = 0
        self.first_rows: dict[ChunkKey, int] = {}  # in the data set
        self.first_lines: dict[ChunkKey, int] = {}  # in the file
        lines_in = Counter[str]()
        for chunk in self.chunks:
            assert not chunk.rows or chunk.key not in self.first_rows, "two chunks would share row numbers"
            self.first_rows[chunk.key], self.first_lines[chunk.key] = self.rows, lines_in[chunk.file] + 1
            self.rows += chunk.rows
            lines_in[chunk.file] += chunk.lines

    def count(self, *kinds: IssueKind) -> int:
        return sum(chunk.count(*kinds) for chunk in self.chunks)

    def places(self, *kinds: IssueKind) -> Iterator[tuple[str, str]]:
        """(file:line, message), in order."""
        for chunk in self.chunks:
            found = [place for kind in kinds if kind in chunk.issues for place in chunk.issues[kind].places]
            for line, message in sorted(found, key=lambda place: place[0] or 0):
                yield self.place(chunk, line), message

    def place(self, chunk: Chunk, line: int | None) -> str:
        if line is None:
            return chunk.file
        file, number = chunk.file, self.first_lines[chunk.key] + line
        if chunk.members:
            file, number = chunk.members.file_and_line(line)
        return f"{file}{chunk.unit}{number}"

    def place_of_row(self, row: int) -> str:
        """It takes a pass, since the driver does not hold the rows' lines."""
        outline = next(chunk for chunk in self.chunks if chunk.rows and row < self.first_rows[chunk.key] + chunk.rows)
        key, within = outline.key, row - self.first_rows[outline.key]
        (line,) = (
            self.whole_chunks.filter(lambda chunk: chunk.rows and chunk.key == key)
            .map(lambda chunk: within if chunk.row_lines is None else int(chunk.row_lines[within]))
            .collect()
        )
        return self.place(outline, line)

    def totals(self) -> dict[ChunkKey, list[int]]:
        """The last rows of files that are the sum of their other rows."""
        found = {}
        for _, of_file in groupby((chunk for chunk in self.chunks if chunk.sums), attrgetter("file")):
            chunks = list(of_file)
            sums = reduce(ColumnSums.followed_by, filter(None, (chunk.sums for chunk in chunks)))
            if rows := sums.only_totals().last_rows.tolist():
                found[chunks[-1].key] = rows
        return found

    def first_place(self, kind: IssueKind) -> str:
        place, _ = next(self.places(kind))
        return place

    def refuse(self, *kinds: IssueKind, remark: str = "") -> None:
        """Raise at the first issue of these kinds, if there is one."""
        for place, message in self.places(*kinds):
            raise InputError(f"{place}: {message}{remark}")
