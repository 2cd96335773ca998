"""Numbers with a unit that is no single currency sign, such as R$ 12.50 or 3 kg. A unit is written "R$ #" or "# kg"."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

# Letters directly before a number are usually a code's, as in A12, so they need a currency sign or a blank.
_WITH_UNIT = r"^(?P<before>\pL{0,3}\p{Sc} ?|\pL{2,3}\.? )?(?P<number>[+-]?\d[\d.,]*)(?P<after> ?[\pL°/²³]{1,8})?$"


def split_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The units and the numbers of those values that have both."""
    parts = pc.extract_regex(text.filter(pc.match_substring_regex(text, _WITH_UNIT)), _WITH_UNIT)
    before, number, after = (pc.struct_field(parts, name).cast(pa.string()) for name in ("before", "number", "after"))
    units = pc.binary_join_element_wise(pc.utf8_trim_whitespace(before), "#", pc.utf8_trim_whitespace(after), " ")
    units = pc.utf8_trim_whitespace(units)
    has_unit = pc.not_equal(units, "#")
    return units.filter(has_unit), number.filter(has_unit)


def without_unit(text: pa.Array, unit: str | None) -> pa.Array:
    """A value with another unit, or with none, stays as it is."""
    if unit is None:
        return text
    before, after = (part.strip() for part in unit.split("#"))
    return pc.replace_substring_regex(text, rf"^\s*\Q{before}\E ?([+-]?\d[\d.,]*) ?\Q{after}\E\s*$", r"\1")
