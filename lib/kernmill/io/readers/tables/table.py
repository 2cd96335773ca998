"""What every kind of table gives its reader: the names of its columns, and then its rows as Arrow batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import BLOCK_BYTES
from kernmill.io.readers.small_files import Members

if TYPE_CHECKING:
    import pyarrow as pa

FROM_LIBSVM = "numFeatures"  # the metadata by which Spark's own libsvm reader marks its vectors too
MAX_COLUMNS = 100_000
MAX_FIELD_BYTES = 8 << 20
LONG_FIELD = f"a field is longer than the limit of {MAX_FIELD_BYTES >> 20} MiB. Shorten it, or remove its column."


@dataclass(frozen=True)
class Rows:
    """One batch, with the wanted columns under the wanted names. `order` sorts a file's batches.

    For text and sheets, `lines` has each row's line within the batch, and `malformed` explains the bad rows.
    """

    file: str
    order: tuple[int, ...]
    batch: pa.RecordBatch
    lines: Array | None = None
    line_count: int = 0
    blank_lines: tuple[int, ...] = ()
    malformed: dict[int, str] = field(default_factory=dict)
    members: Members | None = None  # if it is several files, of which `file` is the first

    def pieces(self, most_rows: int) -> Iterator[Rows]:
        """A batch of several small files stays whole."""
        if self.members is not None or not len(self.batch):
            yield self
            return
        for start in range(0, len(self.batch), most_rows):
            yield self.part(start, self.batch.slice(start, most_rows))

    def part(self, start: int, batch: pa.RecordBatch) -> Rows:
        """`batch` in the place of as many rows from `start`, with the lines from there up to the next row."""
        stop = start + len(batch)
        malformed = {row - start: why for row, why in self.malformed.items() if start <= row < stop}
        part = replace(self, order=(*self.order, start), batch=batch, line_count=0, malformed=malformed)
        if self.lines is None:
            return part
        first = int(self.lines[start]) if start else 0
        end = int(self.lines[stop]) if stop < len(self.lines) else self.line_count
        blank_lines = tuple(line - first for line in self.blank_lines if first <= line < end)
        return replace(part, lines=self.lines[start:stop] - first, line_count=end - first, blank_lines=blank_lines)


@dataclass(frozen=True)
class Unreadable:
    """Stands for the rest of a file. `line` counts from 0 at the first line that no earlier batch covers."""

    file: str
    order: tuple[int, ...]
    message: str
    line: int | None = None


class Wanted(Protocol):
    """The columns to read."""

    @property
    def names(self) -> list[str]: ...

    def problem(self, present: list[str]) -> str | None:
        """Why a file with these columns cannot be read."""


@dataclass(frozen=True)
class Table:
    """Columns that are yet to be read."""

    place: str
    names: list[str]
    rows: Callable[[Wanted], Partitions[Rows | Unreadable]]
    is_text: bool = False  # numbers arrive as text, as they were written
    respread: int | None = None  # a number of tasks, if the batches need a shuffle
    index_columns: tuple[str, ...] = ()  # pandas' index, which is a feature only if the user names it
    partition_columns: tuple[str, ...] = ()  # from folder names; likewise
    label_columns: tuple[str, ...] = ()  # those that the file itself declares to be labels
    category_columns: tuple[str, ...] = ()  # and to be categories
    vector_columns: tuple[str, ...] = ()  # those of lists or ML vectors
    is_from_libsvm: bool = False  # its sparse vectors were read from a libsvm file
    dialect: dict[str, str | int | bool] | None = None


def check_column_count(place: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"{place}: the table has {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Keep the features in one column of arrays in Parquet, or write them as libsvm."
        )


def folded(name: str) -> str:
    return name.strip().casefold()


def matches(name: str, present: list[str]) -> list[str]:
    """The columns that a name stands for: those spelled just so, or else those that differ only in case or blanks."""
    if name in present:
        return [name] * present.count(name)
    return [other for other in present if folded(other) == folded(name)]


def as_spelled(names: list[str], present: list[str]) -> list[str]:
    """The file's own spelling of each name. Every name must have a match."""
    exact = set(present)
    return [name if name in exact else matches(name, present)[0] for name in names]


def sized(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The batches, cut to about BLOCK_BYTES each."""
    for batch in batches:
        step = max(1, BLOCK_BYTES * len(batch) // max(batch.nbytes, 1)) if len(batch) > 1 else 1
        for start in range(0, len(batch), step):
            yield batch.slice(start, step)
