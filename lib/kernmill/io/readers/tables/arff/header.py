"""What an ARFF file declares before its rows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from kernmill.core.errors import InputError, quoted
from kernmill.io.readers.tables.decoding import Charset, leading_text
from kernmill.io.storage.base import Storage

MAX_ATTRIBUTES = 2_000_000  # the driver and each task hold their names

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|[a-z]+)", re.IGNORECASE)
_NOMINAL_VALUE = re.compile(rf"{_QUOTED}|[^\s,][^,]*")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}


class Attribute(NamedTuple):
    name: str
    is_numeric: bool = False
    values: tuple[str, ...] = ()  # of a nominal attribute

    @property
    def is_text(self) -> bool:
        return not (self.is_numeric or self.values)

    @property
    def is_category(self) -> bool:
        return bool(self.values) and set(self.values) != {"0", "1"}


@dataclass(frozen=True)
class Header:
    relation: str
    attributes: tuple[Attribute, ...]
    lines: int  # up to and with @data
    is_sparse: bool  # by its first row


def read_header(storage: Storage, encoding: Charset, path: str) -> Header:
    relation, attributes = "", list[Attribute]()
    with closing(leading_text(storage, path, encoding, "arff")) as texts:
        statements = _statements(texts)
        for number, line in statements:
            keyword = line.split(maxsplit=1)[0].lower()
            if keyword == "@relation":
                relation = line
            elif keyword == "@attribute":
                attributes.append(_attribute(f"{path}:{number}", line))
            elif keyword == "@data" and attributes:
                _, first_row = next(statements, (0, ""))
                return Header(relation, tuple(attributes), number, first_row.startswith("{"))
            else:
                remedy = "Put @data before the rows." if attributes else "If this is no ARFF file, see --format."
                raise InputError(f"{path}:{number}: {quoted(line)} stands where an @attribute line should. {remedy}")
            if len(attributes) > MAX_ATTRIBUTES:
                raise InputError(
                    f"{path}:{number}: the attributes are over the limit of {MAX_ATTRIBUTES:,}. Write it as libsvm."
                )
    raise InputError(f"{path}: the file has no @data line. It may be truncated; copy it again.")


def _statements(texts: Iterator[str]) -> Iterator[tuple[int, str]]:
    """The lines that are neither blank nor comments, with their numbers."""
    lines = (line.strip() for text in texts for line in text.split("\n")[:-1])
    return ((number, line) for number, line in enumerate(lines, 1) if line and not line.startswith("%"))


def _attribute(place: str, line: str) -> Attribute:
    match = _ATTRIBUTE.match(line)
    if match is None:
        raise InputError(f"{place}: {quoted(line)} is no attribute. Write its name and its whole type on one line.")
    name, kind = _unquoted(match[1]), match[2]
    if values := kind.startswith("{") and _NOMINAL_VALUE.findall(kind[1:-1]):
        return Attribute(name, values=tuple(dict.fromkeys(map(_unquoted, values))))
    if kind.lower() in ("numeric", "real", "integer"):
        return Attribute(name, is_numeric=True)
    if kind.lower() in ("string", "date"):
        return Attribute(name)
    raise InputError(
        f"{place}: the attribute {name!r} has the type {quoted(kind)}. Use numeric, string, date or {{a,b}}, "
        "and quote a name that holds spaces."
    )


def _unquoted(word: str) -> str:
    if not re.fullmatch(_QUOTED, word):
        return word.strip()
    return re.sub(r"\\(.)", lambda match: _ESCAPED.get(match[1], match[1]), word[1:-1])
