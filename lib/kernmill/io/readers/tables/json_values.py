"""JSON text taken apart by DuckDB, which keeps long integers and NaN as written, and needs no one type for a key."""

from __future__ import annotations

import json
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.data.columns.values import mask_of
from kernmill.io.readers.tables.cells import Holds

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_TYPES = {
    **dict.fromkeys(["BIGINT", "UBIGINT", "DOUBLE"], Holds.NUMBER),
    "VARCHAR": Holds.TEXT,
    "BOOLEAN": Holds.TRUTH,
    "NULL": Holds.GAP,
    "ARRAY": Holds.NUMBER_LIST,
    "OBJECT": Holds.NESTED,
}
# Of arrays and objects, which DuckDB gives back without blanks. A later pattern overrules an earlier one.
_PATTERNS = {
    Holds.WHOLE_LIST: r"^\[(-?\d{1,19}[,\]]|\]$)*$",
    Holds.TEXT_LIST: r'^\[[^"]*"',
    Holds.NESTED: r'^\[([^"]|"([^"\\]|\\.)*")*[\[{]',
    Holds.ML_VECTOR: r'^\{("(type|size|indices)":[^"]*)*"values":\[[^"]*("(type|size|indices)":[^"]*)*$',
}
_SHAPES = {  # the first that a column holds serves all its rows
    Holds.ML_VECTOR: {"size": "BIGINT", "indices": ["BIGINT"], "values": ["DOUBLE"]},
    Holds.TEXT_LIST: ["VARCHAR"],
    Holds.NUMBER_LIST: ["DOUBLE"],
    Holds.WHOLE_LIST: ["BIGINT"],
}


@cache
def _database() -> DuckDBPyConnection:
    """With no threads of its own, so that each query runs in its task's thread."""
    import duckdb

    return duckdb.connect(config={"threads": 1, "enable_external_access": False, "autoload_known_extensions": False})


def _selected(expressions: str, text: pa.Array) -> list[pa.Array]:
    """In the expressions, `value` is each entry of the text, or null if that is no JSON."""
    with _database().cursor() as cursor:
        cursor.register("given", pa.table({"text": text}))
        valid = "select case when json_valid(text) then text end as value from given"
        return [own.combine_chunks() for own in pa.table(cursor.sql(f"select {expressions} from ({valid})")).columns]


def members_of(objects: pa.Array) -> tuple[pa.ListArray, pa.Array, Array]:
    """Each object's keys, or null if it is no JSON; and for all the keys in a row, the values and their types."""
    keys, values, types = _selected(
        "json_keys(value), json_extract_string(value, '$.*'), json_type(value, '$.*')", objects
    )
    text = values.flatten()
    held = np.array(list(_TYPES.values()), np.uint16)[np.asarray(pc.index_in(types.flatten(), pa.array(list(_TYPES))))]
    composite = np.flatnonzero(held & (Holds.NUMBER_LIST | Holds.NESTED))
    composite_text = text.take(composite)
    for own, pattern in _PATTERNS.items() if len(composite) else ():
        held[composite[mask_of(pc.match_substring_regex(composite_text, pattern))]] = own
    return keys, text, held


def shape_of(held: Holds) -> str | None:
    """For `lists_of`. None if the column holds no lists."""
    return next((json.dumps(shape) for own, shape in _SHAPES.items() if held & own), None)


def lists_of(text: pa.Array, shape: str) -> pa.Array:
    """Null for whatever has another shape."""
    starts_well = pc.starts_with(text, shape[0])
    [lists] = _selected(f"json_transform(value, '{shape}')", pc.if_else(starts_well, text, None))
    return lists
