"""Mending the cuts between the pieces of a file, so that each task gets whole records and no header.

A file is cut at line breaks, but a quoted field may hold some. Whether a piece starts within quotes depends on all the
text before it. So a first pass scans each piece both ways, and the driver then follows the one way that is true.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.io.readers.libsvm.scanner import MAX_LINE_BYTES
from kernmill.io.readers.tables.csv.scanner import COMPLETE, OPEN, scan
from kernmill.io.readers.tables.decoding import plain_lines
from kernmill.io.readers.text import Piece, Split, TextSource

# What the driver may hold of records that cross a cut. Only Hadoop's pieces count: tasks can read local ones again.
CARRIED_BYTES = 256 << 20

Place: TypeAlias = tuple[str, tuple[int, int]]
_WITHIN_QUOTES = b'"\n'  # put before a piece, it has the scanner start in a field that an earlier line opened


class Framing(NamedTuple):
    """What must be known of a file to find its records."""

    header_lines: int  # all those before the first row
    separator: str | None  # None if every line is a record


class Continuation(NamedTuple):
    """The first `length` bytes of a piece, which belong to a record of an earlier piece."""

    source: TextSource
    length: int

    def text(self) -> bytes:
        return b"".join(plain_lines(piece.text) for piece in self.source.pieces())[: self.length]


@dataclass
class Mending:
    """What the tasks must do besides reading their own pieces."""

    header_lines: dict[Place, int] = field(default_factory=dict)  # to pass over
    given_away: dict[Place, int] = field(default_factory=dict)  # the bytes that are a continuation
    continuations: dict[Place, list[Continuation]] = field(default_factory=dict)
    last: Place | None = None  # a fault lies there, so nothing after it need be read


@dataclass(frozen=True)
class _Outline:
    """A piece's lines, and how its text ends if it starts between records, or within quotes."""

    place: Place
    lines: int
    ending: int = COMPLETE
    ending_if_within: int = OPEN
    continuation_bytes: int = 0  # if it starts within quotes
    closes_record: bool = False  # likewise
    is_held: bool = False  # its text cannot be read by another task


def after_lines(text: bytes, count: int) -> tuple[bytes, int]:
    """The text without its first `count` lines, and how many of them it had."""
    if not count:
        return text, 0
    if count == 1:  # the usual header
        _, line_break, rest = text.partition(b"\n")
        return rest, len(line_break)
    line_ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))[:count]
    return text[line_ends[-1] + 1 :], len(line_ends)


def uncut(framings: dict[str, Framing]) -> Mending:
    """For files that each come in one source."""
    return Mending({(path, (0, 0)): framing.header_lines for path, framing in framings.items()})


def mend(sources: Partitions[TextSource], framings: dict[str, Framing]) -> Mending:
    assumed = uncut(framings).header_lines
    outlines = _outlines(sources, framings, assumed)
    header_lines = assumed | _header_lines_by_piece(outlines, framings)
    has_quoting = any(framing.separator for framing in framings.values())
    if not has_quoting:
        return Mending(header_lines)
    if header_lines != assumed:  # a header is longer than its file's first piece, and its quotes were counted
        outlines = _outlines(sources, framings, header_lines)
    owners, last = _follow_quotes(outlines)
    lengths = {outline.place: outline.continuation_bytes for outline in outlines if outline.place in owners}
    _check_budget([outline for outline in outlines if outline.place in owners and outline.is_held])
    continuations = defaultdict(list)
    for continuation in _continuations(sources, lengths):
        continuations[owners[continuation.source.place]].append(continuation)
    return Mending(header_lines, lengths, dict(continuations), last)


def _outlines(
    sources: Partitions[TextSource], framings: dict[str, Framing], header_lines: dict[Place, int]
) -> list[_Outline]:
    def outlines(source: TextSource) -> list[_Outline]:
        if isinstance(source, Split) and source.end is None:  # one task reads all of a stream
            return []
        path, _ = source.place
        skipped, is_held = header_lines.get(source.place, 0), isinstance(source, Piece)
        pieces = (piece for piece in source.pieces() if not piece.failure)
        return [replace(_outline(piece, framings[path].separator, skipped), is_held=is_held) for piece in pieces]

    return sorted(sources.flat_map(outlines).collect("Finding rows"), key=lambda outline: outline.place)


def _outline(piece: Piece, separator: str | None, header_lines: int) -> _Outline:
    text = plain_lines(piece.text)
    lines = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
    text, _ = after_lines(text, header_lines)
    if separator is None or b'"' not in text:
        return _Outline(piece.place, lines, continuation_bytes=len(text))
    within = scan(_WITHIN_QUOTES + text, separator)
    closes_record = len(within) > 0
    length = int(within.starts[1]) - len(_WITHIN_QUOTES) if closes_record else len(text)
    return _Outline(piece.place, lines, scan(text, separator).ending, within.ending, length, closes_record)


def _header_lines_by_piece(outlines: list[_Outline], framings: dict[str, Framing]) -> dict[Place, int]:
    """How many lines of the header are still to come where a piece starts, if any are."""
    to_come = {path: framing.header_lines for path, framing in framings.items()}
    by_piece = {}
    for outline in outlines:
        path, _ = outline.place
        if to_come[path] > 0:
            by_piece[outline.place] = to_come[path]
            to_come[path] -= outline.lines
    return by_piece


def _follow_quotes(outlines: list[_Outline]) -> tuple[dict[Place, Place], Place | None]:
    """For each piece that starts within quotes, the one in which that record began; and the piece of a first fault."""
    owners: dict[Place, Place] = {}
    for _path, of_file in groupby(outlines, key=lambda outline: outline.place[0]):
        owner: Place | None = None  # of the record that is open
        carried = 0
        for outline in of_file:
            ending = outline.ending
            if owner is not None:
                owners[outline.place] = owner
                carried += outline.continuation_bytes
                ending = outline.ending_if_within
            if ending not in (COMPLETE, OPEN) or carried > MAX_LINE_BYTES:
                return owners, outline.place
            if ending == COMPLETE:
                owner, carried = None, 0
            elif owner is None or outline.closes_record:
                owner, carried = outline.place, 0
        if owner is not None:
            return owners, owner
    return owners, None


def _check_budget(carried: list[_Outline]) -> None:
    if sum(outline.continuation_bytes for outline in carried) > CARRIED_BYTES:
        path, _ = carried[0].place
        raise InputError(
            f"{path}: the quoted fields that cross from one task's text into the next are over the limit of "
            f"{CARRIED_BYTES >> 20} MiB in all. Save the table as Parquet."
        )


def _continuations(sources: Partitions[TextSource], lengths: dict[Place, int]) -> list[Continuation]:
    if not lengths:
        return []

    def continuation(source: TextSource) -> Continuation:
        length = lengths[source.place]
        if isinstance(source, Piece):
            source = replace(source, text=plain_lines(source.text)[:length])
        return Continuation(source, length)

    found = sources.filter(lambda source: source.place in lengths).map(continuation).collect()
    return sorted(found, key=lambda continuation: continuation.source.place)
