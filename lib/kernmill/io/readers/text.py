"""Text files cut into pieces of whole lines. A line ends with LF, CRLF or CR, as it does for Hadoop."""

from __future__ import annotations

import bz2
import codecs
import gzip
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol, Self, TypeAlias, cast

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import BLOCK_BYTES
from kernmill.io.readers.libsvm.scanner import MAX_LINE_BYTES
from kernmill.io.readers.small_files import Members
from kernmill.io.storage.base import Storage
from kernmill.io.storage.local import LocalStorage


class ByteStream(Protocol):
    """What we use of a file, or of a decompressor over one."""

    def read(self, size: int, /) -> bytes: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: Any) -> None: ...


Decompressor: TypeAlias = Callable[[str | BinaryIO], ByteStream]


def _open_zstd(source: str | BinaryIO) -> ByteStream:
    import pyarrow as pa

    return pa.input_stream(source, compression="zstd")


DECOMPRESSORS: dict[str, Decompressor] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,  # type: ignore[dict-item]  # it takes a path and a file in separate overloads
    ".xz": lzma.open,
    ".zst": _open_zstd,
}
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError)
AFTER_ALL_PIECES = 2**62  # in a piece's order, so that a failure follows whatever was read before it
_LOOK_AHEAD = 1 << 14


def decompressor(path: str) -> Decompressor | None:
    return DECOMPRESSORS.get(os.path.splitext(path)[1].lower())


def is_wide(encoding: str | None) -> bool:
    """Whether a line break is anything but the byte LF, as in UTF-16. Such text cannot be cut before it is decoded."""
    return encoding is not None and not "a\n".encode(encoding).endswith(b"a\n")


def unpacked(path: str, file: BinaryIO, wide_encoding: str | None = None) -> ByteStream:
    """The file's content, decompressed if its name says so. Text in a wide encoding comes as UTF-8."""
    opener = decompressor(path)
    stream = opener(file) if opener else file
    if wide_encoding:
        return codecs.EncodedFile(cast(BinaryIO, stream), "utf-8", wide_encoding)
    return stream


def why_unreadable(path: str, error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return f"the text is not in the stated encoding ({error}). Correct --encoding, or save the file as UTF-8."
    is_from_storage = getattr(error, "errno", None) or str(error).startswith(path)
    if decompressor(path) and not is_from_storage:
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
    members: Members | None = None  # if it is several files

    @property
    def place(self) -> tuple[str, tuple[int, int]]:
        return self.file, self.order

    def pieces(self) -> Iterator[Piece]:
        yield self


@dataclass(frozen=True)
class Split:
    """The lines of a file that start at start:end; with no end, the whole stream."""

    storage: Storage
    path: str
    start: int = 0
    end: int | None = None
    wide_encoding: str | None = None  # of a stream

    @property
    def place(self) -> tuple[str, tuple[int, int]]:
        return self.path, (self.start, 0)

    def pieces(self) -> Iterator[Piece]:
        try:
            with self.storage.reader(self.path) as file:
                if self.end is None:
                    yield from stream_pieces(self.path, unpacked(self.path, file, self.wide_encoding))
                elif (first := _next_line_start(file, self.start, self.end)) < self.end:
                    last = _next_line_start(file, self.end, self.end + MAX_LINE_BYTES + 2)
                    file.seek(first)
                    offset = first if isinstance(self.storage, LocalStorage) else None
                    yield Piece(self.path, (self.start, 0), terminated(file.read(last - first)), offset)
        except READ_ERRORS as error:
            yield Piece(self.path, (self.start, AFTER_ALL_PIECES), failure=why_unreadable(self.path, error))


TextSource: TypeAlias = Split | Piece  # text that a task is yet to read, or already holds


@dataclass(frozen=True)
class TableText:
    """The text of CSV or ARFF files, on its way to the tasks."""

    runs: Partitions[list[TextSource]]
    is_cut: bool  # some file may come in several sources
    respread: int | None  # a number of tasks, if the rows need a shuffle

    @property
    def sources(self) -> Partitions[TextSource]:
        return self.runs.flat_map(iter)


def terminated(text: bytes) -> bytes:
    return text if text.endswith(b"\n") else text + b"\n"


def _next_line_start(file: BinaryIO, position: int, limit: int) -> int:
    """The first line start at or after the position; the limit, or the file's end, if there is none before."""
    if position == 0:
        return 0
    position -= 1
    while position < limit:
        file.seek(position)
        window = file.read(_LOOK_AHEAD + 1)
        breaks = [place for mark in (b"\n", b"\r") if (place := window.find(mark, 0, _LOOK_AHEAD)) >= 0]
        if breaks:
            line_end = min(breaks)
            break_length = 2 if window.startswith(b"\r\n", line_end) else 1
            return position + line_end + break_length
        if len(window) <= _LOOK_AHEAD:
            return position + len(window)
        position += _LOOK_AHEAD
    return limit


def stream_pieces(name: str, stream: ByteStream, piece_bytes: int = BLOCK_BYTES) -> Iterator[Piece]:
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


def splits_of(storage: Storage, path: str, size: int | None, split_bytes: int) -> list[Split]:
    """A file of unknown size, such as a pipe, is read as a stream."""
    if size is None or (size and decompressor(path)):
        return [Split(storage, path)]
    return [Split(storage, path, start, min(start + split_bytes, size)) for start in range(0, size, split_bytes)]
