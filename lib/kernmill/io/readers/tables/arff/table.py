"""ARFF files as one table: a column for each attribute, or, for a wide sparse file, one vector of the features."""

from __future__ import annotations

import zlib
from functools import partial

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.io.engine import Engine
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.arff.declared_labels import declared_labels
from kernmill.io.readers.tables.arff.header import Attribute, Header, read_header
from kernmill.io.readers.tables.arff.rows import ArffParser
from kernmill.io.readers.tables.cuts import Framing
from kernmill.io.readers.tables.decoding import Charset
from kernmill.io.readers.tables.stretches import Stretches
from kernmill.io.readers.tables.table import Rows, Table, Unreadable, Wanted, as_spelled, check_column_count, matches
from kernmill.io.storage.base import Entry, Location

WIDE = 200  # a sparse file with more features than this gives them as a vector
_VECTOR = "features"


def arff_table(
    engine: Engine, source: Location, files: list[Entry], tasks: int, options: ReadOptions, expected: Expectation
) -> Table:
    encoding, path = Charset.named(options.encoding), files[0].path
    header, framings = _common_header(source, files, encoding)
    attributes = header.attributes
    labels = declared_labels(Location(source.storage, path), header)
    packed = _packed_attributes(path, header, labels, options, expected)
    apart = sorted(set(range(len(attributes))).difference(packed))
    names = [attributes[place].name for place in apart]
    place_of: dict[str, int | None] = dict(zip(names, apart, strict=True))
    left_out = [name for name in names if name not in labels]
    if packed:
        names.append(_VECTOR)
        place_of[_VECTOR] = None
    check_column_count(path, len(names))
    text = engine.table_text(source, files, tasks, encoding.wide)
    stretches = Stretches(text, framings, encoding)

    def rows(wanted: Wanted) -> Partitions[Rows | Unreadable]:
        places = [place_of[name] for name in as_spelled(wanted.names, names)]
        return stretches.parsed(ArffParser(attributes, packed, places, wanted.names).parse)

    return Table(
        path,
        names,
        rows,
        respread=text.respread,
        label_columns=labels,
        vector_columns=(_VECTOR,) if packed else (),
        category_columns=tuple(attributes[place].name for place in apart if attributes[place].is_category),
        dialect=_vector_dialect(path, [attributes[place] for place in packed], left_out, expected) if packed else None,
    )


def _common_header(source: Location, files: list[Entry], encoding: Charset) -> tuple[Header, dict[str, Framing]]:
    first, *others = [file.path for file in files]
    read = partial(read_header, source.storage, encoding)
    header = read(first)
    framings = {first: Framing(header.lines, None)}
    for path in others:
        own = read(path)
        if own.attributes != header.attributes:
            raise InputError(f"{path} declares other attributes than {first}. Give the files one header.")
        framings[path] = Framing(own.lines, None)
    return header, framings


def _packed_attributes(
    path: str, header: Header, labels: tuple[str, ...], options: ReadOptions, expected: Expectation
) -> tuple[int, ...]:
    """The places of those that go into the vector; none if each attribute is to be a column."""
    schema = expected.schema
    if options.features_col not in (None, (_VECTOR,)):
        return ()
    no_features = _names_of_no_features(header, labels, options, expected)
    features = [place for place, own in enumerate(header.attributes) if own.name not in no_features]
    if "attributes" in _stored_dialect(expected):  # as in training, whether this file is dense or sparse
        is_vector = True
    elif schema and schema.columns:
        has_such_attribute = any(attribute.name == _VECTOR for attribute in header.attributes)
        is_vector = schema.columns == (_VECTOR,) and not has_such_attribute
    else:
        is_vector = header.is_sparse and len(features) > WIDE
    if not is_vector:
        return ()
    for attribute in (header.attributes[place] for place in features):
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
        for name in [stated] if stated in exact else map(str.strip, stated.split(",")):
            names.update([name] if name in exact else matches(name, present))
    return names


def _stored_dialect(expected: Expectation) -> dict[str, str | int | bool]:
    return (expected.schema.dialect or {}) if expected.schema else {}


def _vector_dialect(
    path: str, packed: list[Attribute], left_out: list[str], expected: Expectation
) -> dict[str, str | int | bool]:
    """A vector's features have no names, so the model keeps a checksum of its attributes to compare."""
    checksum = zlib.crc32(repr([(own.name, own.values) for own in packed]).encode())
    if _stored_dialect(expected).get("attributes", checksum) != checksum:
        raise InputError(f"{path} declares other features than the training file did. Give it that file's header.")
    return {"attributes": checksum, "left_out": "\n".join(left_out)}
