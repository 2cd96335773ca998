"""ARFF files, the format of Weka, MEKA and MULAN, as one table.

Each attribute is a column. But in a wide sparse file, the features become one vector.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from xml.etree import ElementTree

from kernmill.core.errors import InputError, quoted
from kernmill.core.partitions import Partitions
from kernmill.io.engine import Engine
from kernmill.io.readers.listing import Listing
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.arff_rows import ArffParser, Attribute
from kernmill.io.readers.tables.records import Charset, Framing, TextRecords, leading_text
from kernmill.io.readers.tables.table import Rows, Table, Unreadable, Wanted, check_column_count, matches, split_names
from kernmill.io.storage.base import Location, Storage

MAX_ATTRIBUTES = 2_000_000  # the driver and each task hold their names
_MAX_COLUMNS = 200  # a sparse file with more features than this gives them as a vector
_VECTOR = "features"

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|[a-z]+)", re.IGNORECASE)
_NOMINAL_VALUE = re.compile(rf"{_QUOTED}|[^\s,][^,]*")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}


@dataclass(frozen=True)
class Header:
    relation: str
    attributes: tuple[Attribute, ...]
    lines: int  # up to and with @data
    is_sparse: bool  # by its first row


def _read_header(storage: Storage, encoding: Charset, path: str) -> Header:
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


def _declared_labels(file: Location, header: Header) -> tuple[str, ...]:
    """In the order of the attributes. MEKA's -C 3 means the first three of them, and -C -3 the last three."""
    names = [attribute.name for attribute in header.attributes]
    if not (meka := re.search(r"[\s:]-C\s+(-?\d+)", header.relation)):
        return _mulan_labels(file, names)
    count = int(meka[1])
    if abs(count) >= len(names):
        raise InputError(
            f"{file}: -C {count} leaves no feature among {len(names)} attributes. Correct the @relation line."
        )
    return tuple(names[:count] if count >= 0 else names[count:])


def _mulan_labels(file: Location, names: list[str]) -> tuple[str, ...]:
    """yeast.xml serves yeast.arff and yeast-train.arff. A folder's only XML file serves any file that it fits."""
    documents = [file.parent / entry.name for entry in file.parent.entries() if entry.name.lower().endswith(".xml")]
    matching = [xml for xml in documents if re.match(re.escape(xml.name[: -len(".xml")]) + r"[-_.]", file.name)]
    if not matching and len(documents) != 1:
        return ()
    xml = max(matching or documents, key=lambda document: len(document.name))
    try:
        elements = ElementTree.fromstring(xml.read()).iterfind(".//{*}label[@name]")
    except ElementTree.ParseError as error:
        if not matching:
            return ()
        raise InputError(f"{xml} should name the labels of {file.name}, but is no XML ({error}). Correct it.") from None
    labels = {element.attrib["name"] for element in elements}
    missing = labels.difference(names)
    if not missing:
        return tuple(name for name in names if name in labels)
    if matching and missing != labels:  # a file of rows to predict may have none of them
        raise InputError(f"{xml} names the label {min(missing)!r}, which is no attribute of {file.name}. Correct it.")
    return ()


def open_table(engine: Engine, listing: Listing, options: ReadOptions, expected: Expectation) -> Table:
    storage, encoding = listing.source.storage, Charset.named(options.encoding)
    path, *others = [file.path for file in listing.files]
    header = _read_header(storage, encoding, path)
    attributes, framings = header.attributes, {path: Framing(header.lines, None)}
    for other in others:
        other_header = _read_header(storage, encoding, other)
        if other_header.attributes != attributes:
            raise InputError(f"{other} declares other attributes than {path}. Give the files one header.")
        framings[other] = Framing(other_header.lines, None)
    labels = _declared_labels(Location(storage, path), header)
    packed = _packed_attributes(path, header, labels, options, expected)
    apart = sorted(set(range(len(attributes))).difference(packed))
    names = [attributes[index].name for index in apart]
    left_out = [name for name in names if name not in labels]
    if packed:
        names.append(_VECTOR)
    check_column_count(path, len(names))
    records = TextRecords(engine, listing, options, "arff", framings)

    def rows(wanted: Wanted) -> Partitions[Rows | Unreadable]:
        columns = [apart[index] if index < len(apart) else None for index in wanted.indices(names, path)]
        return records.parsed(ArffParser(attributes, packed, columns, wanted.names).parse)

    return Table(
        path,
        names,
        rows,
        respread=records.text.respread,
        label_columns=labels,
        vector_columns=(_VECTOR,) if packed else (),
        category_columns=tuple(attributes[index].name for index in apart if attributes[index].is_category),
        dialect=_vector_dialect(path, [attributes[index] for index in packed], left_out, expected) if packed else None,
    )


def _packed_attributes(
    path: str, header: Header, labels: tuple[str, ...], options: ReadOptions, expected: Expectation
) -> tuple[int, ...]:
    """The indices of those that go into the vector; none if each attribute is to be a column."""
    schema = expected.schema
    if options.features_col not in (None, (_VECTOR,)):
        return ()
    no_features = _names_of_no_features(header, labels, options, expected)
    features = [index for index, attribute in enumerate(header.attributes) if attribute.name not in no_features]
    if "attributes" in _stored_dialect(expected):  # as in training, whether this file is dense or sparse
        is_vector = True
    elif schema and schema.columns:
        has_such_attribute = any(attribute.name == _VECTOR for attribute in header.attributes)
        is_vector = schema.columns == (_VECTOR,) and not has_such_attribute
    else:
        is_vector = header.is_sparse and len(features) > _MAX_COLUMNS
    if not is_vector:
        return ()
    for attribute in (header.attributes[index] for index in features):
        if attribute.is_text:
            raise InputError(
                f"{path}: the attribute {attribute.name!r} holds text, and a wide sparse file's features must be "
                "numeric or nominal. Name it with --id-col or --ignore-col."
            )
    return tuple(features)


def _names_of_no_features(
    header: Header, labels: tuple[str, ...], options: ReadOptions, expected: Expectation
) -> set[str]:
    """Where the attributes are words, "label" may be one of them. So it is the label only if none is declared."""
    present = [attribute.name for attribute in header.attributes]
    label = options.label_col or (expected.schema and expected.schema.label_col) or ("" if labels else "label")
    names = {*labels, *str(_stored_dialect(expected).get("left_out", "")).split("\n")}
    exact = set(present)
    for stated in filter(None, [label, options.id_col, options.weight_col, *options.ignore_col]):
        for name in split_names(stated, present):
            names.update([name] if name in exact else matches(name, present))
    return names


def _stored_dialect(expected: Expectation) -> dict[str, str | int | bool]:
    return (expected.schema.dialect or {}) if expected.schema else {}


def _vector_dialect(
    path: str, packed: list[Attribute], left_out: list[str], expected: Expectation
) -> dict[str, str | int | bool]:
    """A vector's features have no names, so the model keeps a checksum of its attributes to compare."""
    checksum = zlib.crc32(repr([(attribute.name, attribute.values) for attribute in packed]).encode())
    if _stored_dialect(expected).get("attributes", checksum) != checksum:
        raise InputError(f"{path} declares other features than the training file did. Give it that file's header.")
    return {"attributes": checksum, "left_out": "\n".join(left_out)}
