"""Text files cut into pieces of whole lines, and why a file cannot be read. A line ends with LF, CRLF or CR."""

from __future__ import annotations

import bz2
import codecs
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, TypeAlias, TypeVar

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import BLOCK_BYTES
from kernmill.io.readers.small_files import Members, joined
from kernmill.io.storage.base import LocalStorage, Storage

T = TypeVar("T")

_SIGNATURES = {
    b"\x1f\x8b": "is gzip-compressed. Give it the extension .gz.",
    b"BZh9": "is bzip2-compressed. Give it the extension .bz2.",
    b"\xfd7zXZ": "is xz-compressed. Give it the extension .xz.",
    b"\x28\xb5\x2f\xfd": "is zstd-compressed. Give it the extension .zst.",
    b"PK\x03\x04": "is a zip archive or an Excel workbook. Unpack it, or use --format excel.",
    b"\xd0\xcf\x11\xe0": "is an Excel workbook. Use --format excel.",
    b"PAR1": "is Parquet. Use --format parquet.",
}
_ARFF = re.compile(rb"(\xef\xbb\xbf)?(\s|%[^\r\n]*+)*+@relation\s", re.IGNORECASE)
_UTF16 = re.compile(rb"\xff\xfe|\xfe\xff|\0?([^\0]\0){2}")

START_BYTES = 1 << 16  # enough to tell a file's kind, even after the long comments of an ARFF file
TABLE_HINT = " If this is a table, use --format csv."
MAX_LINE_BYTES = 64 << 20
LONG_LINE = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB. Check that the file has line breaks."


def other_format(start: bytes, read_as: str) -> str | None:
    """Why a file that starts so is refused as a whole, if it is plainly not in the format that it is read as."""
    for signature, cause in _SIGNATURES.items():
        if start.startswith(signature):
            return "the file " + cause
    if read_as != "arff" and _ARFF.match(start):
        return "the file is ARFF. Use --format arff."
    if read_as != "parquet" and _UTF16.match(start):
        remedy = "Save the file as UTF-8." if read_as == "libsvm" else "Use --encoding utf-16, or save it as UTF-8."
        return f"the text is UTF-16, or not text at all. {remedy}"
    return None


def _open_zstd(file: BinaryIO) -> Any:
    import pyarrow as pa

    return pa.input_stream(file, compression="zstd")


_DECOMPRESSORS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": _open_zstd}
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError)
AFTER_ALL_PIECES = 2**62  # in a piece's order, so that a failure follows whatever was read before it

Position: TypeAlias = tuple[str, tuple[int, int]]  # a piece's file, and its order in that file


def _decompressor(path: str) -> Any:
    return _DECOMPRESSORS.get(os.path.splitext(path)[1].lower())


def unpacked(path: str, file: BinaryIO, wide_encoding: str | None = None) -> BinaryIO:
    """The file's content, decompressed if its name says so. Text in a wide encoding comes as UTF-8."""
    opener = _decompressor(path)
    stream = opener(file) if opener else file
    return codecs.EncodedFile(stream, "utf-8", wide_encoding) if wide_encoding else stream


def why_unreadable(path: str, error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return f"the text is not in the stated encoding ({error}). Correct --encoding, or save the file as UTF-8."
    is_from_storage = getattr(error, "errno", None) or str(error).startswith(path)
    if _decompressor(path) and not is_from_storage:
        return f"the archive is truncated or damaged ({error}). Copy or compress it again."
    return f"cannot be read ({error}). Check its permissions, and on a cluster that every machine sees this path."


@dataclass(frozen=True)
class Piece:
    """`text` ends with LF. `offset` is where it lies in a plain local file, from which lines can be read again."""

    file: str
    order: tuple[int, int]
    text: bytes = b"\n"
    offset: int | None = None
    failure: str | None = None
    failure_line: int | None = None
    header_lines: int = 0  # those that were taken off its start
    members: Members | None = None  # if it is several files

    @property
    def position(self) -> Position:
        return self.file, self.order

    def pieces(self) -> Iterator[Piece]:
        yield self

    def checked(self, read_as: str) -> Piece:
        """It fails if it starts a file that is plainly in another format."""
        if self.order == (0, 0) and (cause := other_format(self.text[:START_BYTES], read_as)):
            return replace(self, failure=cause)
        return self


@dataclass(frozen=True)
class Split:
    """The lines of a file that start at start:end; with no end, the whole stream."""

    storage: Storage
    path: str
    start: int = 0
    end: int | None = None
    wide_encoding: str | None = None  # of a stream
    piece_bytes: int = BLOCK_BYTES  # the most that is read at a time from a stream, or to find a line's start

    @property
    def position(self) -> Position:
        return self.path, (self.start, 0)

    @property
    def is_packed(self) -> bool:
        return bool(_decompressor(self.path))

    def pieces(self) -> Generator[Piece, None, None]:
        try:
            with self.storage.reader(self.path) as file:
                if self.end is None:
                    yield from stream_pieces(self.path, unpacked(self.path, file, self.wide_encoding), self.piece_bytes)
                elif (first := self._next_line_start(file, self.start, self.end)) < self.end:
                    last = self._next_line_start(file, self.end, self.end + MAX_LINE_BYTES + 2)
                    file.seek(first)
                    offset = first if isinstance(self.storage, LocalStorage) else None
                    yield Piece(self.path, (self.start, 0), terminated(file.read(last - first)), offset)
        except READ_ERRORS as error:
            yield Piece(self.path, (self.start, AFTER_ALL_PIECES), failure=why_unreadable(self.path, error))

    def _next_line_start(self, file: BinaryIO, start: int, limit: int) -> int:
        """The first line start from `start` on; the limit, or the file's end, if there is none before."""
        if start == 0:
            return 0
        size = min(self.piece_bytes, 1 << 14)
        for offset in range(start - 1, limit, size):
            file.seek(offset)
            window = file.read(size + 1)  # the last byte only completes a CRLF
            if breaks := [index for mark in (b"\n", b"\r") if (index := window.find(mark, 0, size)) >= 0]:
                return offset + min(breaks) + (2 if window.startswith(b"\r\n", min(breaks)) else 1)
            if len(window) <= size:
                return offset + len(window)
        return limit


TextSource: TypeAlias = Split | Piece  # text that a task is yet to read, or already holds


@dataclass(frozen=True)
class TableText:
    """The text of a table's files, on its way to the tasks."""

    runs: Partitions[list[TextSource]]
    is_cut: bool  # some file may come in several sources
    respread: int | None  # a number of tasks, if the rows need a shuffle


def terminated(text: bytes) -> bytes:
    return text if text.endswith(b"\n") else text + b"\n"


def joined_pieces(files: Iterable[Iterator[Piece]], kind: Callable[[Piece], object]) -> Iterator[Piece]:
    """Each file's pieces, with small neighbours of the same `kind` joined into one."""

    def join(pieces: list[Piece]) -> Piece:
        texts = [piece.text for piece in pieces]
        line_counts = [text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n") for text in texts]
        members = Members.of((piece.file for piece in pieces), line_counts, pieces[0].header_lines)
        return Piece(pieces[0].file, pieces[0].order, b"".join(texts), members=members)

    return joined(files, lambda piece: None if piece.failure else kind(piece), lambda piece: len(piece.text), join)


def read_until_refused(
    runs: Partitions[list[TextSource]],
    read: Callable[[list[TextSource]], Iterable[T]],
    is_refused: Callable[[T], object],
    first_fault: Position | None = None,
) -> Partitions[T]:
    """What `read` makes of each run. The text after a sure refusal need not be read."""
    faults = [first_fault] if first_fault else []

    def read_run(run: list[TextSource]) -> Iterator[T]:
        if any(fault < run[0].position for fault in faults):
            return
        for item in read(run):
            yield item
            if is_refused(item):
                faults.append(run[0].position)
                return

    return runs.flat_map(read_run)


def stream_pieces(name: str, stream: BinaryIO, piece_bytes: int = BLOCK_BYTES) -> Iterator[Piece]:
    """Stops at a line over the limit, of which it gives enough to be refused."""
    rest, number = b"", 0
    while len(rest) <= MAX_LINE_BYTES + 1 and (more := stream.read(max(piece_bytes, len(rest)))):
        rest += more
        last_break = max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1))  # a last CR may be half of a CRLF
        if last_break >= 0:
            yield Piece(name, (0, number), terminated(rest[: last_break + 1]))
            rest = rest[last_break + 1 :]
            number += 1
    if rest:
        yield Piece(name, (0, number), terminated(rest))


def splits_of(whole: Split, size: int | None, split_bytes: int) -> list[Split]:
    """A file of unknown size, such as a pipe, stays one stream. So does one that must be unpacked or decoded first."""
    if size is None or whole.wide_encoding or (size and whole.is_packed):
        return [whole]
    return [replace(whole, start=start, end=min(start + split_bytes, size)) for start in range(0, size, split_bytes)]
