"""A column of categories as one slot of whole numbers, for millions of distinct values."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets, positions_in
from kernmill.data.columns.base import Unseen
from kernmill.data.columns.near_matches import MOST_EXPORTED, NearMatches, usual_variants
from kernmill.data.columns.slots import ColumnSlots
from kernmill.data.columns.values import GAPS, mask_of
from kernmill.data.encoding.slot_names import Slot
from kernmill.data.strings import text_hashes, utf8_bytes

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value

OTHER_NAME, GAP_NAME = "(other)", "(missing)"
_LISTED = 1000  # values in `categories`
_WHOLE_NUMBER = r"(\+?0*\d{1,15}|-0*[1-9]\d{0,14})(\.0+)?"  # that float64 holds exactly
_UNPADDED_NUMBER = r"(\+?0|[+-]?[1-9]\d{0,14})(\.0+)?"


@dataclass(frozen=True)
class CategoryCodes(ColumnSlots):
    """The kept values have the codes from 1, and any other has 0. The empty value stands for a gap."""

    text: Array  # the values' UTF-8 bytes, end to end
    lengths: Array  # in bytes
    knows_all_values: bool

    @staticmethod
    def of(values: pa.Array, knows_all_values: bool) -> CategoryCodes:
        text, bounds = utf8_bytes(values)
        return CategoryCodes(text.copy(), np.diff(bounds).astype(np.uint16), knows_all_values)

    def __getstate__(self) -> dict[str, object]:
        """Tasks make the index anew, since it is larger than what it is made of."""
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @cached_property
    def _values(self) -> pa.Array:
        buffers = [None, pa.py_buffer(offsets(self.lengths)), pa.py_buffer(self.text)]
        return pa.Array.from_buffers(pa.large_string(), len(self.lengths), buffers)

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        """The values' hashes in ascending order, and their codes. A last code of 0 answers for position −1."""
        hashes = text_hashes(self._values)
        order = np.argsort(hashes)
        return hashes[order], np.append(order + 1, 0).astype(np.int32)

    @cached_property
    def _near_matches(self) -> NearMatches:
        return NearMatches.of(self._values)

    def _codes(self, values: pa.Array) -> Array:
        codes = self._exact_codes(values)
        matched = self._matched(values, codes)
        return codes if matched is values else self._exact_codes(matched)

    def matched(self, values: pa.Array) -> pa.Array:
        return self._matched(values, self._exact_codes(values))

    def _matched(self, values: pa.Array, codes: Array) -> pa.Array:
        if codes.all():
            return values
        is_unknown = (codes == 0) & mask_of(values.is_valid())
        return self._near_matches.applied(values, is_unknown) if is_unknown.any() else values

    def _exact_codes(self, values: pa.Array) -> Array:
        """A null has the hash of the empty value."""
        hashes, codes = self._index
        return np.asarray(codes[positions_in(hashes, text_hashes(values))])

    def named(self, column: str) -> list[Slot]:
        return [Slot(column, None, len(self.lengths) + 1)]

    def apply(self, values: pa.Array, keys: Array | None) -> Array:
        return self._codes(values)[:, None]

    @property
    def categories(self) -> list[str]:
        return [value for value in self._values[:_LISTED].to_pylist() if value]

    def unseen(self, values: pa.Array) -> Unseen | None:
        present = values.drop_null() if values.null_count else values
        rows = np.flatnonzero(self._codes(present) == 0)
        if not len(rows):
            return None
        rarity = "" if self.knows_all_values else ", rare ones included"
        return Unseen(len(rows), f"{present[int(rows[0])].as_py()[:40]!r}{rarity}")

    def value_names(self, codes: Array) -> list[str]:
        places = pa.array(codes.astype(np.int64) - 1, mask=codes == 0)
        return [_name_of(value) for value in self._values.take(places).to_pylist()]

    def onnx(self, given: Value, stated_gaps: tuple[str, ...]) -> Value:
        text = given.trimmed()
        codes = self._codes_by_spelling()
        gaps = [gap for gap in (*GAPS, *stated_gaps) if not (gap and gap in codes)]  # a value may be kept from them
        is_gap = _onnx_lookup(text, dict.fromkeys(gaps, 1)) > 0
        variants = usual_variants(self._values[:MOST_EXPORTED].to_pylist(), self.matched)
        codes = {variant: codes[match] for variant, match in variants.items()} | codes
        zeros_count = pc.match_substring_regex(self._values, r"^-?0\d+$").true_count > 0
        plain = _onnx_plain_numbers(text, _UNPADDED_NUMBER if zeros_count else _WHOLE_NUMBER)
        return _onnx_lookup(is_gap.choose("", plain), codes).astype(float)

    def _codes_by_spelling(self) -> dict[str, int]:
        """The values as they are kept, and their other usual spellings."""
        values = self._values.to_pylist()
        codes = {value: code for code, value in enumerate(values, 1)}
        for place in np.flatnonzero(~mask_of(pc.string_is_ascii(self._values))).tolist():
            codes.setdefault(unicodedata.normalize("NFC", values[place]), place + 1)
        for truth in ("true", "false"):
            codes[truth.title()] = codes[truth.upper()] = codes.get(truth, 0)
        return codes


def _name_of(value: str | None) -> str:
    if value is None:
        return OTHER_NAME
    return unicodedata.normalize("NFC", value) or GAP_NAME


def _onnx_lookup(text: Value, table: dict[str, int]) -> Value:
    """0 for what the table lacks."""
    entries = {"keys_strings": list(table), "values_int64s": list(table.values())}
    return text.then("LabelEncoder", domain="ai.onnx.ml", default_int64=0, **entries)


def _onnx_plain_numbers(text: Value, pattern: str) -> Value:
    """007 and 7.0 become 7. Listing such spellings would make the table of a million ids ten times as long."""
    is_whole = text.then("RegexFullMatch", pattern=pattern)
    numbers = is_whole.choose(text, "0").astype(float).astype(np.int64)
    return is_whole.choose(numbers.astype(object), text)
