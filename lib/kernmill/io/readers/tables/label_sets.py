"""Label sets that are written in one text field."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.data.columns.values import mask_of

_BRACKETED = r"^(?s:\[.*\]|\{.*\}|\(.*\)|set\(\))$"  # a list, an array, a set or a tuple, as Python prints them


def written_as_sets(text: pa.Array) -> Array:
    return mask_of(pc.match_substring_regex(text, ",|" + _BRACKETED))


def may_be_one_label(text: pa.Array) -> Array:
    """Words with commas may be. Numbers with commas, and lists in brackets, are sets."""
    return ~mask_of(pc.match_substring_regex(text, r"^[\d, ]*$|" + _BRACKETED))


def null_if_empty(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(text, ""), None, text)


def split_sets(text: pa.Array, separator: str) -> pa.ListArray:
    """Lists of labels, from text such as a|b. Where commas join them, ['a', 'b'] and [1 2] are lists too."""
    if separator == ",":
        text = _without_brackets(text)
    lists = pc.split_pattern(text.fill_null(""), separator)
    parts = pc.ascii_trim_whitespace(lists.values)
    return pa.ListArray.from_arrays(lists.offsets, null_if_empty(parts))


def _without_brackets(text: pa.Array) -> pa.Array:
    # numpy prints no commas: put them between quoted labels, and between numbers or booleans.
    bare = pc.replace_substring_regex(text, r"(['\"])\s+(['\"])", ",")
    spaced_values = pc.match_substring_regex(bare, r"^\[([-\d.\s]|True|False)*\]$")
    bare = pc.if_else(spaced_values, pc.replace_substring_regex(bare, r"\s+", ","), bare)
    # Drop the brackets and quotes. Text that had no brackets stays as it was written.
    bare = pc.replace_substring_regex(bare, r"^set\(|^[\[{(]|[\]})]$|['\"]", "")
    return pc.if_else(pc.match_substring_regex(text, _BRACKETED), bare, text)
