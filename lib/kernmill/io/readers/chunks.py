"""What a reader makes of one stretch of input, before anyone knows how many rows and lines precede it.

Bad input travels as data: a task that raised would be retried, and could not know its line number.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.labels import as_number
from kernmill.io.readers.small_files import Members
from kernmill.io.readers.totals import ColumnSums

PLACES_SHOWN = 5
MANY_WHOLE_LABELS = 50  # more may well be amounts, and no classes

RowKey = tuple[str, tuple[int, ...], int]  # a chunk's file and order, and a row in it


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
    DOUBTFUL_LABEL = auto()  # such as NA, which may stand for no label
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


class Header(NamedTuple):
    """The counts on the first line of an Extreme Classification file."""

    rows: int
    features: int
    labels: int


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
    array_lengths: dict[int, int] = field(default_factory=dict)  # of dense feature arrays, with the first line of each
    whole_labels: frozenset[int] = frozenset()  # up to one more than MANY_WHOLE_LABELS
    unit: str = ":"  # between the file and the line in a message
    members: Members | None = None  # if it is several files, of which `file` is the first
    row_lines: Array | None = None  # each row's line in the chunk, unless the two are the same
    sums: ColumnSums | None = None  # of a table in which the last row may be a total
    checksum: int = 0  # an outline's `label_checksum`

    @staticmethod
    def unreadable(file: str, order: tuple[int, ...], message: str, line: int | None = None) -> Chunk:
        return Chunk(file, order, issues={IssueKind.FATAL: Issue(1, [(line, message)])})

    def count(self, kind: IssueKind) -> int:
        return self.issues[kind].count if kind in self.issues else 0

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
        return replace(self, block=None, row_lines=None, whole_labels=whole, checksum=self.label_checksum())
