"""A column of categories, read so that each value has one spelling."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.blocks import Faults
from kernmill.data.columns.base import Column, OnnxInput
from kernmill.data.columns.category_encoders import CategoryCodes, OneHotEncoder, ValueCounts, indices_in
from kernmill.data.columns.scores import RateEncoder
from kernmill.data.columns.values import GAPS, is_text, simplified, value_set
from kernmill.data.labels import by_loose_spelling
from kernmill.data.schema import ColumnSummary, ReadRules
from kernmill.data.strings import are_plain_names, text_hashes

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value

_LONGEST = 256  # characters that tell categories apart
_USUAL_VALUES = 30
ZEROS_COUNT = "leading zeros"  # the spelling of a column in which training had codes such as both 0117 and 117
_TRUTHS = ("True", "TRUE", "False", "FALSE")
_WHOLE_NUMBER = r"(\+?0*\d{1,15}|-0*[1-9]\d{0,14})(\.0+)?"  # that float64 holds exactly
_UNPADDED_NUMBER = r"(\+?0|[+-]?[1-9]\d{0,14})(\.0+)?"


class CategoryColumn(Column):
    kind = "category"
    feature_encoder = OneHotEncoder
    slot_encoder = CategoryCodes
    is_string = True
    can_drift = True

    def read(self, written: pa.Array, rules: ReadRules, faults: Faults) -> pa.Array:
        """One spelling for each value, whichever type a reader gave it: 7, 7.0 and "007" are the same category."""
        written = _decimals_as_text(written) if pa.types.is_decimal(written.type) else simplified(self.name, written)
        if _needs_no_change(written, rules.stated_gaps):  # the usual case, and a quick one
            return written
        text = _values_as_text(self._read_strings(written, rules, faults))
        if pa.types.is_integer(written.type):  # each has one spelling already
            return text
        coded = text.dictionary_encode()
        as_written = coded.dictionary
        canonical = _canonical(as_written, self.spelling == ZEROS_COUNT)
        return text if canonical.equals(as_written) else canonical.take(coded.indices)

    def count(self, values: pa.Array) -> ValueCounts:
        return ValueCounts.of(values)

    def rate_keys(self, values: pa.Array) -> Array:
        return text_hashes(values)

    def onnx_input(self) -> OnnxInput:
        return OnnxInput(self.name, object)

    def onnx_read(self, given: Value, stated_gaps: tuple[str, ...]) -> Value:
        """007 and 7.0 become 7. Listing such spellings would make the table of a million ids ten times as long."""
        text = given.trimmed()
        is_gap = text.looked_up({gap: 1 for gap in GAPS if gap not in self.kept} | dict.fromkeys(stated_gaps, 1)) > 0
        pattern = _UNPADDED_NUMBER if self.spelling == ZEROS_COUNT else _WHOLE_NUMBER
        is_whole = text.then("RegexFullMatch", pattern=pattern)
        numbers = is_whole.choose(text, "0").astype(float).astype(np.int64).astype(object)
        return is_gap.choose("", is_whole.choose(numbers, text))

    def onnx_rates(self, values: Value, rates: RateEncoder, encoder: OneHotEncoder) -> Value:
        known = [*encoder.known.to_pylist(), ""]
        keys = self.rate_keys(pa.array(known))
        if not np.isin(rates.keys, keys).all():
            raise InputError(
                f"this model of an earlier release knows the rarer values of the column {self.name!r} by their hashes, "
                "which ONNX cannot express. Train it again, or serve it with kernmill.load."
            )
        rate_by_code = values.graph.constant(np.append(0.0, rates.apply(keys, None)))
        return rate_by_code.take(encoder.onnx_codes(values, known), axis=0)

    def summary(self, sample: pa.Array) -> ColumnSummary:
        usual = ValueCounts.of(sample, most=len(sample)).commonest(1, _USUAL_VALUES)
        return ColumnSummary(self.name, usual, tuple(self.bin_counts(sample, usual).tolist()))

    def bins_of(self, values: pa.Array, usual: Sequence[Any]) -> Array:
        return indices_in(pa.array(usual, pa.string()), values, flags_gaps=True)

    def bin_names(self, usual: Sequence[Any]) -> list[str]:
        return [*(repr(unicodedata.normalize("NFC", value)[:40]) for value in usual), "other categories"]

    def shown(self, values: pa.Array) -> pa.Array:
        coded = values.dictionary_encode()  # older versions of Arrow do not compose
        composed = [unicodedata.normalize("NFC", value) for value in coded.dictionary.to_pylist()]
        return pa.array(composed, pa.string()).take(coded.indices)

    def sort_keys(self, values: pa.Array) -> Array:
        return text_hashes(values)

    def near_spellings(self, counts: ValueCounts) -> list[list[str]]:
        """Among the commonest values."""
        if counts.table is None:
            return []
        return [group for group in by_loose_spelling(counts.commonest(1)).values() if len(group) > 1]


def _needs_no_change(written: pa.Array, stated_gaps: tuple[str, ...]) -> bool:
    if not (is_text(written.type) and are_plain_names(written, _LONGEST)):
        return False
    return not pc.is_in(written, options=value_set((*GAPS, *stated_gaps, *_TRUTHS))).true_count


def _values_as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_string(column.type):
        return column
    if not pa.types.is_floating(column.type):
        return column.cast(pa.string())
    is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
    wholes = pc.if_else(is_whole, column, None).cast(pa.int64(), safe=False)
    return pc.coalesce(wholes.cast(pa.string()), column.cast(pa.string()))


def _decimals_as_text(column: pa.Array) -> pa.Array:
    """Whole ones keep all their digits, which a float would round. The others are spelled as floats are."""
    exact = column.cast(pa.string())
    is_whole = pc.match_substring_regex(exact, r"^-?\d+(\.0+)?$")
    return pc.if_else(is_whole, exact, _values_as_text(exact.cast(pa.float64())))


def _canonical(values: pa.Array, zeros_count: bool) -> pa.Array:
    values = pc.utf8_normalize(pc.utf8_slice_codeunits(values, 0, _LONGEST), "NFD")  # Arrow does not compose
    zeros = "" if zeros_count else "0*"
    values = pc.replace_substring_regex(values, rf"^(?:\+|(-))?{zeros}(\d+)(?:\.0+)?$", r"\1\2")
    is_truth = pc.is_in(values, options=value_set(_TRUTHS))
    return pc.if_else(is_truth, pc.ascii_lower(values), values) if is_truth.true_count else values
