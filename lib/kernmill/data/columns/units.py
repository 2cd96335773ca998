"""Numbers with a unit that is no single currency sign, such as R$ 12.50 or 3 kg. A unit is written "R$ #" or "# kg"."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

_LETTER = r"[^\x00-.0-@\[-`{-\x7f]"  # or a slash, or anything beyond ASCII; \pL is slow to compile
# Letters directly before a number are usually a code's, as in A12, so they need a currency sign or a blank.
_BEFORE = rf"[A-Za-z]{{0,3}}\p{{Sc}} ?|{_LETTER}{{2,3}}\.? "
_WITH_UNIT = rf"^(?P<before>{_BEFORE})?(?P<number>[+-]?\d[\d.,]*)(?P<after> ?{_LETTER}{{1,8}})?$"


def split_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each value's unit and its number. The unit is null unless the value has both."""
    parts = pc.extract_regex(text, _WITH_UNIT)
    before, number, after = (pc.struct_field(parts, name).cast(pa.string()) for name in ("before", "number", "after"))
    units = pc.binary_join_element_wise(pc.utf8_trim_whitespace(before), "#", pc.utf8_trim_whitespace(after), " ")
    units = pc.utf8_trim_whitespace(units)
    return pc.if_else(pc.equal(units, "#"), None, units), number


def without_unit(text: pa.Array, unit: str | None) -> pa.Array:
    """A value with another unit, or with none, stays as it is."""
    if unit is None:
        return text
    before, after = (part.strip() for part in unit.split("#"))
    return pc.replace_substring_regex(text, rf"^\s*\Q{before}\E ?([+-]?\d[\d.,]*) ?\Q{after}\E\s*$", r"\1")
