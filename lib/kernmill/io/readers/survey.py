"""What the chunks of a data set have seen, with each place as a file and a line."""

from __future__ import annotations

from collections.abc import Iterator

from kernmill.core.errors import InputError
from kernmill.io.readers.chunks import Chunk, IssueKind


class Survey:
    """The chunks' outlines in order: about 200 bytes on the driver for each 4 MB of input, and the files' names."""

    def __init__(self, outlines: list[Chunk]) -> None:
        self.chunks = sorted(outlines, key=lambda chunk: (chunk.file, chunk.order))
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

    def first_place(self, kind: IssueKind) -> str:
        place, _ = next(self.places(kind))
        return place

    def refuse(self, *kinds: IssueKind, remark: str = "") -> None:
        """Raise at the first issue of these kinds, if there is one."""
        for place, message in self.places(*kinds):
            raise InputError(f"{place}: {message}{remark}")
