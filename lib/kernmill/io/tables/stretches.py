"""The rows of CSV and ARFF files, read from stretches of whole records in UTF-8, wherever the files were cut."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.io.chunks import PLACES_SHOWN
from kernmill.io.tables.csv.scanner import OPEN, scan
from kernmill.io.tables.cuts import Framing, Mending, Place, after_lines, mend, uncut
from kernmill.io.tables.decoding import Encoding, Undecodable, plain_lines
from kernmill.io.tables.joining import joined_rows
from kernmill.io.tables.table import Rows, Unreadable
from kernmill.io.text import Piece, Split, TableText, TextSource


@dataclass(frozen=True)
class Stretch:
    """`text` is empty or ends with LF. It follows `header_lines` lines that no other stretch counts."""

    file: str
    order: tuple[int, ...]
    text: bytes
    header_lines: int


Parser = Callable[[Stretch], Iterator[Rows | Unreadable]]


def explained(bad_rows: Array, describe: Callable[[int], str]) -> dict[int, str]:
    """A cause for each row. Only the first few are ever shown, so no words are spent on the rest."""
    causes = dict.fromkeys(bad_rows.tolist(), "the row is malformed, as are earlier ones.")
    return causes | {row: describe(row) for row in bad_rows[:PLACES_SHOWN].tolist()}


@dataclass
class Stretches:
    """The pass that mends the cuts is made once, when rows are first asked for."""

    text: TableText
    framings: dict[str, Framing]
    encoding: Encoding

    @cached_property
    def _mending(self) -> Mending:
        return mend(self.text.sources, self.framings) if self.text.is_cut else uncut(self.framings)

    def parsed(self, parse: Parser) -> Partitions[Rows | Unreadable]:
        mending, framings, encoding = self._mending, self.framings, self.encoding
        faults: list[Place] = [mending.last] if mending.last else []  # whatever follows one need not be read

        def read(source: TextSource) -> Iterator[Rows | Unreadable]:
            if any(place < source.place for place in faults):
                return
            path, _ = source.place
            for stretch in _stretches(source, mending, framings[path].separator):
                for rows in _rows(stretch, encoding, parse):
                    yield rows
                    if isinstance(rows, Unreadable):
                        faults.append(source.place)
                        return

        return self.text.runs.flat_map(lambda run: joined_rows(map(read, run)))


def _rows(stretch: Stretch | Unreadable, encoding: Encoding, parse: Parser) -> Iterator[Rows | Unreadable]:
    if isinstance(stretch, Unreadable):
        yield stretch
        return
    try:
        text = encoding.as_utf8(stretch.text)
    except Undecodable as error:
        yield Unreadable(stretch.file, stretch.order, str(error), stretch.header_lines + error.line)
        return
    yield from parse(Stretch(stretch.file, stretch.order, text, stretch.header_lines))


def _stretches(source: TextSource, mending: Mending, separator: str | None) -> Iterator[Stretch | Unreadable]:
    header_lines = mending.header_lines.get(source.place, 0)
    if isinstance(source, Split) and source.end is None:
        yield from _stretches_of_stream(source.pieces(), header_lines, separator)
        return
    for piece in source.pieces():  # there is at most one
        if piece.failure:
            yield Unreadable(piece.file, piece.order, piece.failure)
            return
        text, skipped = after_lines(plain_lines(piece.text), header_lines)
        own = text[mending.given_away.get(source.place, 0) :]
        continued = [continuation.text() for continuation in mending.continuations.get(source.place, [])]
        yield Stretch(piece.file, piece.order, b"".join([own, *continued]), skipped)


def _stretches_of_stream(
    pieces: Iterator[Piece], header_lines: int, separator: str | None
) -> Iterator[Stretch | Unreadable]:
    """A record that is open at the end of a piece waits for the next."""
    waiting = b""
    for piece in pieces:
        if piece.failure:
            yield Unreadable(piece.file, piece.order, piece.failure)
            return
        text, skipped = after_lines(plain_lines(piece.text), header_lines)
        header_lines -= skipped
        text, waiting = waiting + text, b""
        if separator is not None and b'"' in text:
            records = scan(text, separator)
            if records.ending == OPEN:
                text, waiting = text[: records.starts[-1]], text[records.starts[-1] :]
        yield Stretch(piece.file, piece.order, text, skipped)
    if waiting:
        start, number = piece.order
        yield Stretch(piece.file, (start, number + 1), waiting, 0)
