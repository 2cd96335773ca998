"""What every kind of table gives its reader: the names of its columns, and then its rows as Arrow batches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, quoted
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import BLOCK_BYTES
from kernmill.io.readers.chunks import PLACES_SHOWN
from kernmill.io.readers.small_files import Members

if TYPE_CHECKING:
    import pyarrow as pa

FROM_LIBSVM = "numFeatures"  # the metadata by which Spark's own libsvm reader marks its vectors too
MAX_COLUMNS = 100_000
BATCH_CELLS = BLOCK_BYTES // 2  # as many as a block of text can hold. Sparse rows may stand for far more.
MAX_FIELD_BYTES = 8 << 20
LONG_FIELD = f"a field is longer than the limit of {MAX_FIELD_BYTES >> 20} MiB. Shorten it, or remove its column."


@dataclass(frozen=True)
class Rows:
    """One batch, with the wanted columns under the wanted names. `order` sorts a file's batches.

    For text and sheets, `lines` has each row's line within the batch, and `malformed` explains the bad rows. A reader
    may leave the batch empty at first, and make one for each of the `parts`.
    """

    file: str
    order: tuple[int, ...]
    batch: pa.RecordBatch
    lines: Array | None = None
    line_count: int = 0
    blank_lines: tuple[int, ...] = ()
    malformed: dict[int, str] = field(default_factory=dict)
    members: Members | None = None  # if it is several files, of which `file` is the first

    @property
    def count(self) -> int:
        return len(self.batch if self.lines is None else self.lines)

    def parts(self, most_rows: int) -> Iterator[tuple[int, int, Rows]]:
        """Each part's start and stop, and the part, with the lines up to the next one's first row."""
        count = self.count
        for start in range(0, max(count, 1), most_rows):  # without rows there are still lines to count
            stop = min(start + most_rows, count)
            malformed = {row - start: why for row, why in self.malformed.items() if start <= row < stop}
            part = Rows(self.file, (*self.order, start), self.batch[start:stop], malformed=malformed)
            if self.lines is not None:
                first = int(self.lines[start]) if start else 0
                end = int(self.lines[stop]) if stop < count else self.line_count
                blank_lines = tuple(line - first for line in self.blank_lines if first <= line < end)
                part = replace(
                    part, lines=self.lines[start:stop] - first, line_count=end - first, blank_lines=blank_lines
                )
            yield start, stop, part


def explained(bad_rows: Array, describe: Callable[[int], str]) -> dict[int, str]:
    """For `Rows.malformed`. Only the first few causes are ever shown, so no words are spent on the rest."""
    causes = dict.fromkeys(bad_rows.tolist(), "the row is malformed, as are earlier ones.")
    return causes | {row: describe(row) for row in bad_rows[:PLACES_SHOWN].tolist()}


@dataclass(frozen=True)
class Unreadable:
    """Stands for the rest of a file. `line` counts from 0 at the first line that no earlier batch covers."""

    file: str
    order: tuple[int, ...]
    message: str
    line: int | None = None


@dataclass(frozen=True)
class Wanted:
    """The columns to read, and what to tell the user of one that a file lacks."""

    names: list[str]
    remedy: str = "Add it, or name the feature columns with --features-col."
    flags: dict[str, str] = field(default_factory=dict)  # the option that names a column, if it is no feature
    is_csv: bool = False

    def problem(self, present: list[str]) -> str | None:
        """Why a file with these columns cannot be read."""
        exact = Counter(present)
        if not (inexact := [name for name in self.names if exact[name] != 1]):
            return None
        loose = Counter(map(folded, present))
        found = {name: exact[name] or loose[folded(name)] for name in inexact}
        for name in sorted(found, key=found.__getitem__):  # a missing one says more than a repeated one
            if found[name] > 1:
                return f"the column {name!r} occurs twice. Rename one."
            if not found[name]:
                return f"there is no column {name!r}, only {listed(present)}. {self.advice(name, present)}"
        return None

    def advice(self, name: str, present: list[str]) -> str:
        remedy = f"Name it with {self.flags[name]}." if name in self.flags else self.remedy
        if not self.is_csv:
            return remedy
        for mark, spelled in (("\t", "tab"), (";", "';'"), ("|", "'|'"), (",", "','")):
            if any(mark in other for other in present):
                return f"If that is the separator, use --delimiter {spelled}; and --no-header if line 1 is data."
        return f"{remedy} If the file's header is not its first line, see --skip-rows and --no-header."

    def indices(self, present: list[str], place: str) -> list[int]:
        """Where each wanted column is among the present ones."""
        if problem := self.problem(present):
            raise InputError(f"{place}: {problem}")
        index_of = {name: index for index, name in enumerate(present)}
        return [index_of[name] for name in as_spelled(self.names, present)]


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


class Mergeable:
    """A base for frozen dataclasses that say what some batches hold. Two of them merge field by field."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def merge(self, other: Self) -> Self:
        return type(self)(*(merged(getattr(self, name), getattr(other, name)) for name in self.__dataclass_fields__))


def merged(first: Any, second: Any) -> Any:
    """Counts add up, sets unite and dicts merge by key. Of two flags, texts or tuples, the first that is set holds."""
    if first is None or second is None:
        return second if first is None else first
    if hasattr(first, "merge"):
        return first.merge(second)
    if isinstance(first, (bool, str, tuple)):
        return first or second
    if isinstance(first, frozenset):
        return first | second
    if type(first) is dict:
        return first | {key: merged(first.get(key), value) for key, value in second.items()}
    return first + second


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(map(quoted, names[:most])) or "none at all"
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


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


def first_match(name: str, present: list[str]) -> str:
    """The name itself, if it has none."""
    return next(iter(matches(name, present)), name)


def split_names(value: str, present: list[str]) -> list[str]:
    """The names in an option's value. Commas separate them, unless a column has that very name."""
    return [value] if matches(value, present) else [name.strip() for name in value.split(",")]


def as_spelled(names: list[str], present: list[str]) -> list[str]:
    """The file's spelling of each name. Every name must have a match."""
    exact = set(present)
    return [name if name in exact else matches(name, present)[0] for name in names]


def sized(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The batches, cut to about BLOCK_BYTES each."""
    for batch in batches:
        if len(batch) and batch.get_total_buffer_size() <= BLOCK_BYTES:  # far quicker to find than `nbytes`
            yield batch
            continue
        step = max(1, BLOCK_BYTES * len(batch) // max(batch.nbytes, 1))
        for start in range(0, len(batch), step):
            yield batch.slice(start, step)
