"""The text of CSV and ARFF files: its encoding, its line ends, and its first lines as the driver reads them."""

from __future__ import annotations

import codecs
from collections.abc import Generator
from dataclasses import dataclass

from kernmill.core.errors import InputError, quoted
from kernmill.io.readers.libsvm.scanner import MAX_LINE_BYTES
from kernmill.io.readers.messages import LONG_LINE, START_BYTES, other_format
from kernmill.io.readers.text import READ_ERRORS, is_wide, stream_pieces, unpacked, why_unreadable
from kernmill.io.storage.base import Storage


class Undecodable(Exception):
    """`line` counts from 0."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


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
            return Charset(wide=name) if is_wide(name) else Charset(codecs.lookup(name).name.removesuffix("-sig"))
        except (LookupError, UnicodeError):
            raise InputError(f"--encoding {name!r} is not known. Use a name such as cp1252 or utf-16.") from None

    def decoded(self, text: bytes) -> str:
        try:
            return text.decode(self.of_pieces)
        except UnicodeDecodeError as error:
            line_start = text.rfind(b"\n", 0, error.start) + 1
            shown = text[max(line_start, error.start - 20) : error.end + 20].partition(b"\n")[0]
            raise Undecodable(
                text.count(b"\n", 0, error.start),
                f"{quoted(shown)} is not {self.of_pieces.upper()} text. "
                "Name the file's encoding, as in --encoding cp1252, or save it as UTF-8.",
            ) from None

    def as_utf8(self, text: bytes) -> bytes:
        decoded = self.decoded(text)
        return text if self.of_pieces == "utf-8" else decoded.encode()


def plain_lines(text: bytes) -> bytes:
    """Every line ends with LF, as it does after Hadoop's reader, and none starts with a byte order mark."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if codecs.BOM_UTF8[:1] in text:  # a search for one byte is many times faster
        text = text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return text


def leading_text(storage: Storage, path: str, encoding: Charset, read_as: str) -> Generator[str, None, None]:
    """The file from its start, a few whole lines at a time, for the caller to stop when it has the header."""
    lines = 0
    try:
        with storage.reader(path) as file:
            for piece in stream_pieces(path, unpacked(path, file, encoding.wide), START_BYTES):
                if not lines:
                    _check_start(path, piece.text, encoding, read_as)
                text = plain_lines(piece.text)
                if text.find(b"\n") > MAX_LINE_BYTES:
                    raise InputError(f"{path}:{lines + 1}: {LONG_LINE}")
                yield encoding.decoded(text)
                lines += text.count(b"\n")
    except Undecodable as error:
        raise InputError(f"{path}:{lines + error.line + 1}: {error}") from None
    except READ_ERRORS as error:
        raise InputError(f"{path}: {why_unreadable(path, error)}") from None


def _check_start(path: str, start: bytes, encoding: Charset, read_as: str) -> None:
    if cause := other_format(start[:START_BYTES], read_as):
        raise InputError(f"{path}: {cause}")
    if start.startswith(codecs.BOM_UTF8) and encoding.of_pieces != "utf-8":
        raise InputError(f"{path}: the file starts with UTF-8's byte order mark. Leave out --encoding.")
