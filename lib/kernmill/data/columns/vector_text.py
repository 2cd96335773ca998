"""Lists of numbers as pandas, NumPy, JSON and PostgreSQL write them into a field of text."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets
from kernmill.core.errors import quoted
from kernmill.data.columns.values import lengths_of, mask_of
from kernmill.data.faults import Faults

_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|nan|NaN|inf|Infinity)|None|null"
_ENTRY = rf"(?:{_NUMBER}|np\.\w+\((?:{_NUMBER})\)|\.\.\.)"  # NumPy 2 writes its scalars as np.float32(0.5)
_ENTRIES = rf"\s*(?:{_ENTRY}(?:(?:\s*,\s*|\s+){_ENTRY})*)?\s*"
_TUPLE = rf"\({_ENTRY}(?:, {_ENTRY})+\)"  # with its blanks, since (1,234) is an accountant's minus
_LIST = rf"^(?:\[{_ENTRIES}\]|\{{{_ENTRIES}\}}|array\(\[{_ENTRIES}\](?:,\s*dtype=\w+)?\)|{_TUPLE})$"


def list_lengths(text: pa.Array) -> Array:
    """0 for a value that is no list."""
    is_list = pc.match_substring_regex(text, _LIST)
    if not is_list.true_count:
        return np.zeros(len(text), np.int64)
    return lengths_of(_entries(pc.if_else(is_list, text, None)))


def parsed_lists(name: str, text: pa.Array, faults: Faults, remedy: str = "") -> pa.Array:
    """Lists of float64. A gap is null, and so is a value that goes to `faults`."""
    is_list, is_cut = mask_of(pc.match_substring_regex(text, _LIST)), mask_of(pc.match_substring(text, "..."))

    def describe(row: int) -> str:
        subject = f"{quoted(text[row].as_py())} in the column {name!r}"
        if is_list[row]:
            return (
                f"{subject} lacks numbers, which NumPy has replaced by '...'. Write the arrays as lists, or to Parquet."
            )
        return f"{subject} is no vector. Write a list of numbers, such as [0.5, 2].{remedy}"

    is_whole = is_list & ~is_cut
    faults.add(mask_of(text.is_valid()) & ~is_whole, describe)
    entries = _entries(pc.if_else(is_whole, text, None))
    flat = entries.flatten()
    numbers = pc.if_else(pc.is_in(flat, pa.array(["None", "null"])), None, flat).cast(pa.float64())
    return pa.LargeListArray.from_arrays(offsets(lengths_of(entries)), numbers, mask=pa.array(~is_whole))


def _entries(lists: pa.Array) -> pa.Array:
    """Of values that are lists or null. An empty list has no entry."""
    bare = pc.replace_substring_regex(lists, r"^array|np\.\w+|dtype=\w+", "")
    for mark in ",()":
        bare = pc.replace_substring(bare, mark, " ")
    bare = pc.ascii_trim(bare, "[]{} \t\r\n\f")
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(bare, ""), None, bare))
