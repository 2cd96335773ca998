"""What the chunks of a data set have seen, with each place as a file and a line."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from itertools import groupby
from operator import attrgetter

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.io.readers.chunks import Chunk, IssueKind, RowKey
from kernmill.io.readers.totals import ColumnSums


class Survey:
    """The chunks' outlines in order: up to 2 KB on the driver for each 4 MB of input, and the files' names."""

    def __init__(self, chunks: Partitions[Chunk]) -> None:
        self.whole_chunks = chunks.cache("Reading the rows")
        self.chunks = sorted(
            self.whole_chunks.map(Chunk.outline).collect(), key=lambda chunk: (chunk.file, chunk.order)
        )
        self.rows = 0
        self.rows_in: dict[str, int] = {}  # by file
        # For each chunk's (file, order): its first row in the data set, and its first line in the file.
        self.firsts: dict[tuple[str, tuple[int, ...]], tuple[int, int]] = {}
        lines_in: dict[str, int] = {}
        for chunk in self.chunks:
            assert not chunk.rows or (chunk.file, chunk.order) not in self.firsts, "two chunks would share row numbers"
            lines_before = lines_in.get(chunk.file, 0)
            self.firsts[chunk.file, chunk.order] = self.rows, lines_before + 1
            self.rows += chunk.rows
            self.rows_in[chunk.file] = self.rows_in.get(chunk.file, 0) + chunk.rows
            lines_in[chunk.file] = lines_before + chunk.lines

    def count(self, *kinds: IssueKind) -> int:
        return sum(chunk.count(kind) for chunk in self.chunks for kind in kinds)

    def places(self, *kinds: IssueKind) -> Iterator[tuple[str, str]]:
        """(file:line, message), in order."""
        for chunk in self.chunks:
            found = [place for kind in kinds if kind in chunk.issues for place in chunk.issues[kind].places]
            for line, message in sorted(found, key=lambda place: place[0] or 0):
                yield self.place(chunk, line), message

    def place(self, chunk: Chunk, line: int | None) -> str:
        if line is None:
            return chunk.file
        if chunk.members:
            file, number = chunk.members.place(line)
            return f"{file}{chunk.unit}{number}"
        _, first_line = self.firsts[chunk.file, chunk.order]
        return f"{chunk.file}{chunk.unit}{first_line + line}"

    def place_of_row(self, row: int) -> str:
        """It takes a pass, since the driver does not hold the rows' lines."""
        outline = next(own for own in self.chunks if own.rows and row < self.firsts[own.file, own.order][0] + own.rows)
        key = outline.file, outline.order
        within = row - self.firsts[key][0]
        (line,) = (
            self.whole_chunks.filter(lambda chunk: bool(chunk.rows) and (chunk.file, chunk.order) == key)
            .map(lambda chunk: within if chunk.row_lines is None else int(chunk.row_lines[within]))
            .collect()
        )
        return self.place(outline, line)

    def totals(self) -> list[RowKey]:
        """The last rows of files that are the sum of their other rows."""
        found = []
        for file, of_file in groupby((chunk for chunk in self.chunks if chunk.sums), attrgetter("file")):
            chunks = list(of_file)
            sums = reduce(ColumnSums.followed_by, filter(None, (chunk.sums for chunk in chunks)))
            found += [(file, chunks[-1].order, row) for row in sums.only_totals().last_rows.tolist()]
        return found

    def first_place(self, kind: IssueKind) -> str:
        place, _ = next(self.places(kind))
        return place

    def refuse(self, *kinds: IssueKind, remark: str = "") -> None:
        """Raise at the first issue of these kinds, if there is one."""
        for place, message in self.places(*kinds):
            raise InputError(f"{place}: {message}{remark}")
