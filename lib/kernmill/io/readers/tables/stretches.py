"""The rows of CSV and ARFF files, read from stretches of whole records in UTF-8, wherever the files were cut."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.io.readers.chunks import PLACES_SHOWN
from kernmill.io.readers.small_files import Members, joined
from kernmill.io.readers.tables.csv.scanner import COMPLETE, OPEN, scan
from kernmill.io.readers.tables.cuts import Framing, Mending, Place, after_lines, mend, uncut
from kernmill.io.readers.tables.decoding import Charset, Undecodable, plain_lines
from kernmill.io.readers.tables.table import Rows, Unreadable
from kernmill.io.readers.text import Piece, Split, TableText, TextSource


@dataclass(frozen=True)
class Stretch:
    """`text` is empty or ends with LF. It follows `header_lines` lines that no other stretch counts."""

    file: str
    order: tuple[int, ...]
    text: bytes
    header_lines: int
    members: Members | None = None  # if it is several files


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
    encoding: Charset

    @cached_property
    def _mending(self) -> Mending:
        return mend(self.text.sources, self.framings) if self.text.is_cut else uncut(self.framings)

    def parsed(self, parse: Parser, layouts: Mapping[str, object] | None = None) -> Partitions[Rows | Unreadable]:
        """Small CSV files that have the same one of the `layouts` are parsed as one."""
        mending, framings, encoding = self._mending, self.framings, self.encoding
        faults: list[Place] = [mending.last] if mending.last else []  # whatever follows one need not be read

        def stretches_of(source: TextSource) -> Iterator[Stretch | Unreadable]:
            path, _ = source.place
            return (_decoded(own, encoding) for own in _stretches(source, mending, framings[path].separator))

        def layout_if_whole(stretch: Stretch | Unreadable) -> object:
            if layouts is None or isinstance(stretch, Unreadable) or not stretch.text:
                return None
            is_whole = scan(stretch.text, framings[stretch.file].separator or ",").ending == COMPLETE
            return layouts[stretch.file] if is_whole else None

        def read(run: list[TextSource]) -> Iterator[Rows | Unreadable]:
            if any(place < run[0].place for place in faults):
                return
            files = map(stretches_of, run)
            for stretch in next(files) if len(run) == 1 else joined(files, layout_if_whole, _size, _one_stretch):
                for rows in [stretch] if isinstance(stretch, Unreadable) else parse(stretch):
                    yield rows
                    if isinstance(rows, Unreadable):
                        faults.append(run[0].place)
                        return

        return self.text.runs.flat_map(read)


def _decoded(stretch: Stretch | Unreadable, encoding: Charset) -> Stretch | Unreadable:
    if isinstance(stretch, Unreadable):
        return stretch
    try:
        return Stretch(stretch.file, stretch.order, encoding.as_utf8(stretch.text), stretch.header_lines)
    except Undecodable as error:
        return Unreadable(stretch.file, stretch.order, str(error), stretch.header_lines + error.line)


def _size(stretch: Stretch | Unreadable) -> int:
    return len(stretch.text) if isinstance(stretch, Stretch) else 0


def _one_stretch(files: list[Stretch | Unreadable]) -> Stretch:
    parts = [stretch for stretch in files if isinstance(stretch, Stretch)]
    first, texts = parts[0], [stretch.text for stretch in parts]
    members = Members.of((stretch.file for stretch in parts), [text.count(b"\n") for text in texts], first.header_lines)
    return Stretch(first.file, first.order, b"".join(texts), 0, members)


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
