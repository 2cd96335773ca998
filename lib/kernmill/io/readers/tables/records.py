"""The text of a table's files as pieces of whole records in UTF-8, without the header, wherever the files were cut.

A file is cut at line breaks, but a quoted field may hold some. Whether a piece starts within quotes depends on all the
text before it. So a first pass scans each piece both ways, and the driver then follows the one way that is true.
"""

from __future__ import annotations

import codecs
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from kernmill.core.errors import InputError, quoted
from kernmill.core.partitions import Partitions
from kernmill.io.engine import Engine
from kernmill.io.readers.listing import Listing
from kernmill.io.readers.options import ReadOptions
from kernmill.io.readers.tables.csv_scanner import COMPLETE, OPEN, scan
from kernmill.io.readers.tables.table import Unreadable
from kernmill.io.readers.text import (
    LONG_LINE,
    MAX_LINE_BYTES,
    START_BYTES,
    Piece,
    Position,
    Split,
    TextSource,
    joined_pieces,
    read_until_refused,
)
from kernmill.io.storage.base import Storage

T = TypeVar("T")

_WITHIN_QUOTES = b'"\n'  # put before a piece, it has the scanner start in a field that an earlier line opened


@dataclass(frozen=True)
class Charset:
    """A wide encoding is decoded as the file is read. Any other is decoded piece by piece, in the tasks."""

    of_pieces: str = "utf-8"
    wide: str | None = None

    @staticmethod
    def named(name: str | None) -> Charset:
        if name is None:
            return Charset()
        try:
            is_wide = not "a\n".encode(name).endswith(b"a\n")  # a line break is not the byte LF, as in UTF-16
            return Charset(wide=name) if is_wide else Charset(codecs.lookup(name).name.removesuffix("-sig"))
        except (LookupError, UnicodeError):
            raise InputError(f"--encoding {name!r} is not known. Use a name such as cp1252 or utf-16.") from None

    def checked(self, piece: Piece, read_as: str) -> Piece:
        """It fails if it starts a file that is plainly in another format or encoding."""
        if piece.order == (0, 0) and piece.text.startswith(codecs.BOM_UTF8) and self.of_pieces != "utf-8":
            return replace(piece, failure="the file starts with UTF-8's byte order mark. Leave out --encoding.")
        return piece.checked(read_as)

    def as_utf8(self, piece: Piece) -> Piece:
        if piece.failure:
            return piece
        text = piece.text
        try:
            decoded = text.decode(self.of_pieces)
        except UnicodeDecodeError as error:
            line_start = text.rfind(b"\n", 0, error.start) + 1
            shown = text[max(line_start, error.start - 20) : error.end + 20].partition(b"\n")[0]
            cause = (
                f"{quoted(shown)} is not {self.of_pieces.upper()} text. "
                "Name the file's encoding, as in --encoding cp1252, or save it as UTF-8."
            )
            return replace(piece, failure=cause, failure_line=piece.header_lines + text.count(b"\n", 0, error.start))
        return piece if self.of_pieces == "utf-8" else replace(piece, text=decoded.encode())


def _plain_lines(text: bytes) -> bytes:
    """Every line ends with LF, as it does after Hadoop's reader, and none starts with a byte order mark."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if codecs.BOM_UTF8[:1] in text:  # a search for one byte is many times faster
        text = text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return text


def _after_lines(text: bytes, count: int) -> tuple[bytes, int]:
    """The text without its first `count` lines, and how many of them it had."""
    *passed, rest = text.split(b"\n", count)
    return rest, len(passed)


def leading_text(storage: Storage, path: str, encoding: Charset, read_as: str) -> Generator[str, None, None]:
    """The file from its start, a few whole lines at a time, for the caller to stop when it has the header."""
    lines = 0
    with closing(Split(storage, path, wide_encoding=encoding.wide, piece_bytes=START_BYTES).pieces()) as pieces:
        for raw in pieces:
            piece = encoding.as_utf8(replace(encoding.checked(raw, read_as), text=_plain_lines(raw.text)))
            if piece.failure:
                line = "" if piece.failure_line is None else f":{lines + piece.failure_line + 1}"
                raise InputError(f"{path}{line}: {piece.failure}")
            if piece.text.find(b"\n") > MAX_LINE_BYTES:
                raise InputError(f"{path}:{lines + 1}: {LONG_LINE}")
            yield piece.text.decode()
            lines += piece.text.count(b"\n")


class Framing(NamedTuple):
    """What must be known of a file to find its records."""

    header_lines: int  # all those before the first row
    separator: str | None  # None if every line is a record


class _Continuation(NamedTuple):
    """The first `length` bytes of a piece, which belong to a record of an earlier piece."""

    source: TextSource
    length: int

    def text(self) -> bytes:
        return b"".join(_plain_lines(piece.text) for piece in self.source.pieces())[: self.length]


@dataclass
class _Mending:
    """What the tasks must do besides reading their pieces."""

    header_lines: dict[Position, int] = field(default_factory=dict)  # to pass over
    given_away: dict[Position, int] = field(default_factory=dict)  # the bytes that are a continuation
    continuations: dict[Position, list[_Continuation]] = field(default_factory=dict)
    first_fault: Position | None = None

    def applied(self, source: TextSource, pieces: Iterator[Piece], separator: str | None) -> Iterator[Piece]:
        """In a stream, a record that is open at the end of a piece waits for the next."""
        header_lines, waiting = self.header_lines.get(source.position, 0), b""
        for piece in pieces:
            if piece.failure:
                yield piece
                return
            text, skipped = _after_lines(_plain_lines(piece.text), header_lines)
            header_lines -= skipped
            continued = [continuation.text() for continuation in self.continuations.get(piece.position, [])]
            text, waiting = waiting + text[self.given_away.get(piece.position, 0) :] + b"".join(continued), b""
            if _is_stream(source) and separator and b'"' in text and (records := scan(text, separator)).ending == OPEN:
                text, waiting = text[: records.starts[-1]], text[records.starts[-1] :]
            yield Piece(piece.file, piece.order, text, header_lines=skipped)
        if waiting:
            yield Piece(piece.file, (0, piece.order[1] + 1), waiting)


@dataclass(frozen=True)
class _Outline:
    """A piece's lines, and how its text ends if it starts between records, or within quotes."""

    position: Position
    is_held: bool  # its text cannot be read by another task, so the driver carries its continuation
    lines: int
    ending: int = COMPLETE
    ending_if_within: int = OPEN
    continuation_bytes: int = 0  # if it starts within quotes
    closes_record: bool = False  # likewise


class TextRecords:
    """The records of the files that have a framing. The cuts are mended once, when rows are first asked for."""

    def __init__(
        self, engine: Engine, listing: Listing, options: ReadOptions, read_as: str, framings: dict[str, Framing]
    ) -> None:
        self._read_as, self._framings, self._encoding = read_as, framings, Charset.named(options.encoding)
        self._max_carried_bytes = engine.max_carried_bytes
        files = [file for file in listing.files if file.path in framings]
        tasks = options.partitions or engine.task_count(listing.files)
        self.text = engine.table_text(listing.source, files, tasks, self._encoding.wide)

    @cached_property
    def _mending(self) -> _Mending:
        framings = self._framings
        assumed = {(path, (0, 0)): framing.header_lines for path, framing in framings.items()}
        if not self.text.is_cut or set(framings.values()) == {Framing(0, None)}:
            return _Mending(assumed)
        sources = self.text.runs.flat_map(iter)
        outlines = _outlines(sources, framings, assumed)
        header_lines = assumed | _header_lines_by_piece(outlines, framings)
        if not any(framing.separator for framing in framings.values()):
            return _Mending(header_lines)
        if header_lines != assumed:  # a header is longer than its file's first piece, and its quotes were counted
            outlines = _outlines(sources, framings, header_lines)
        owners, first_fault = _follow_quotes(outlines)
        continuing = [outline for outline in outlines if outline.position in owners]
        if sum(outline.continuation_bytes for outline in continuing if outline.is_held) > self._max_carried_bytes:
            raise InputError(
                f"{continuing[0].position[0]}: the quoted fields that cross from one task's text into the next are "
                f"over the limit of {self._max_carried_bytes >> 20} MiB in all. Save the table as Parquet."
            )
        lengths = {outline.position: outline.continuation_bytes for outline in continuing}
        continuations: dict[Position, list[_Continuation]] = {}
        for continuation in _continuations(sources, lengths) if lengths else ():
            continuations.setdefault(owners[continuation.source.position], []).append(continuation)
        return _Mending(header_lines, lengths, continuations, first_fault)

    def parsed(
        self, parse: Callable[[Piece], Iterable[T]], kind: Callable[[Piece], object] = lambda piece: None
    ) -> Partitions[T | Unreadable]:
        """A piece's text is empty or ends with LF. Small files of one `kind` other than None are parsed as one."""
        mending, framings, encoding, read_as = self._mending, self._framings, self._encoding, self._read_as

        def pieces_of(source: TextSource) -> Iterator[Piece]:
            pieces = (encoding.checked(piece, read_as) for piece in source.pieces())
            return map(encoding.as_utf8, mending.applied(source, pieces, framings[source.position[0]].separator))

        def read(run: list[TextSource]) -> Iterator[T | Unreadable]:
            for piece in pieces_of(run[0]) if len(run) == 1 else joined_pieces(map(pieces_of, run), kind):
                if piece.failure:
                    yield Unreadable(piece.file, piece.order, piece.failure, piece.failure_line)
                else:
                    yield from parse(piece)

        return read_until_refused(self.text.runs, read, lambda item: isinstance(item, Unreadable), mending.first_fault)


def _is_stream(source: TextSource) -> bool:
    """One task reads all of a stream. Any other source has at most one piece."""
    return isinstance(source, Split) and source.end is None


def _outlines(
    sources: Partitions[TextSource], framings: dict[str, Framing], header_lines: dict[Position, int]
) -> list[_Outline]:
    def outlines(source: TextSource) -> list[_Outline]:
        if _is_stream(source):
            return []
        path, _ = source.position
        skipped, is_held = header_lines.get(source.position, 0), isinstance(source, Piece)
        pieces = (piece for piece in source.pieces() if not piece.failure)
        return [_outline(piece, framings[path].separator, skipped, is_held) for piece in pieces]

    return sorted(sources.flat_map(outlines).collect("Finding rows"), key=lambda outline: outline.position)


def _outline(piece: Piece, separator: str | None, header_lines: int, is_held: bool) -> _Outline:
    text = _plain_lines(piece.text)
    lines = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
    text, _ = _after_lines(text, header_lines)
    if separator is None or b'"' not in text:
        return _Outline(piece.position, is_held, lines, continuation_bytes=len(text))
    within = scan(_WITHIN_QUOTES + text, separator)
    closes_record = len(within) > 0
    length = int(within.starts[1]) - len(_WITHIN_QUOTES) if closes_record else len(text)
    return _Outline(piece.position, is_held, lines, scan(text, separator).ending, within.ending, length, closes_record)


def _header_lines_by_piece(outlines: list[_Outline], framings: dict[str, Framing]) -> dict[Position, int]:
    """How many lines of the header are still to come where a piece starts, if any are."""
    to_come = {path: framing.header_lines for path, framing in framings.items()}
    by_piece = {}
    for outline in outlines:
        path, _ = outline.position
        if to_come[path] > 0:
            by_piece[outline.position] = to_come[path]
            to_come[path] -= outline.lines
    return by_piece


def _follow_quotes(outlines: list[_Outline]) -> tuple[dict[Position, Position], Position | None]:
    """For each piece that starts within quotes, the one in which that record began; and the piece of a first fault."""
    owners: dict[Position, Position] = {}
    for _path, of_file in groupby(outlines, key=lambda outline: outline.position[0]):
        owner: Position | None = None  # of the record that is open
        carried = 0
        for outline in of_file:
            ending = outline.ending
            if owner is not None:
                owners[outline.position] = owner
                carried += outline.continuation_bytes
                ending = outline.ending_if_within
            if ending not in (COMPLETE, OPEN) or carried > MAX_LINE_BYTES:
                return owners, outline.position
            if ending == COMPLETE:
                owner, carried = None, 0
            elif owner is None or outline.closes_record:
                owner, carried = outline.position, 0
        if owner is not None:
            return owners, owner
    return owners, None


def _continuations(sources: Partitions[TextSource], lengths: dict[Position, int]) -> list[_Continuation]:
    def continuation(source: TextSource) -> _Continuation:
        length = lengths[source.position]
        if isinstance(source, Piece):
            source = replace(source, text=_plain_lines(source.text)[:length])
        return _Continuation(source, length)

    found = sources.filter(lambda source: source.position in lengths).map(continuation).collect()
    return sorted(found, key=lambda continuation: continuation.source.position)
