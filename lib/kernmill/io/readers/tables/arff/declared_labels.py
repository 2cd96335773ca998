"""Which attributes of an ARFF file are labels, as MEKA or MULAN says it."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from kernmill.core.errors import InputError
from kernmill.io.readers.tables.arff.header import Header
from kernmill.io.storage.base import Location


def declared_labels(file: Location, header: Header) -> tuple[str, ...]:
    """In the order of the attributes."""
    names = [attribute.name for attribute in header.attributes]
    if meka := re.search(r"[\s:]-C\s+(-?\d+)", header.relation):
        return _counted_labels(file, int(meka[1]), names)
    return _mulan_labels(file, names)


def _counted_labels(file: Location, count: int, names: list[str]) -> tuple[str, ...]:
    """MEKA's -C 3 means the first three attributes, and -C -3 the last three."""
    if abs(count) >= len(names):
        raise InputError(
            f"{file}: -C {count} leaves no feature among {len(names)} attributes. Correct the @relation line."
        )
    return tuple(names[:count] if count >= 0 else names[count:])


def _mulan_labels(file: Location, names: list[str]) -> tuple[str, ...]:
    """yeast.xml serves yeast.arff and yeast-train.arff. A folder's only XML file serves any file that it fits."""
    documents = [file.parent / entry.name for entry in file.parent.entries() if entry.name.lower().endswith(".xml")]
    own = [xml for xml in documents if re.match(re.escape(xml.name[: -len(".xml")]) + r"[-_.]", file.name)]
    if not own and len(documents) != 1:
        return ()
    xml = max(own or documents, key=lambda document: len(document.name))
    try:
        elements = ElementTree.fromstring(xml.read()).iterfind(".//{*}label[@name]")
    except ElementTree.ParseError as error:
        if not own:
            return ()
        raise InputError(f"{xml} should name the labels of {file.name}, but is no XML ({error}). Correct it.") from None
    labels = {element.attrib["name"] for element in elements}
    missing = labels.difference(names)
    if not missing:
        return tuple(name for name in names if name in labels)
    if own and missing != labels:  # a file of rows to predict may have none of them
        raise InputError(f"{xml} names the label {min(missing)!r}, which is no attribute of {file.name}. Correct it.")
    return ()
