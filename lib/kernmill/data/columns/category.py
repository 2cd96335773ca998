"""A column of categories, as one 0/1 feature for each common value."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, positions_in
from kernmill.core.errors import InputError
from kernmill.data.columns.base import Column, ColumnEncoder, OneHot, OnnxInput, Unseen
from kernmill.data.columns.codes import CategoryCodes
from kernmill.data.columns.near_matches import NearMatches, loose_hashes, usual_variants
from kernmill.data.columns.slots import TrainingColumn
from kernmill.data.columns.values import GAPS, is_text, mask_of, simplified, value_set
from kernmill.data.faults import Faults
from kernmill.data.labels import by_loose_spelling
from kernmill.data.schema import ColumnSummary, ReadRules
from kernmill.data.strings import are_plain_names, text_hashes

if TYPE_CHECKING:
    from kernmill.data.encoding.rates import RateEncoder
    from kernmill.data.onnx_graph import Value

MOST_COUNTED = 20_000  # distinct values of a column; beyond that, the common ones are found in a sample
MOST_FEATURES = 1000
_FEWEST_ROWS = 5  # for a feature of its own
_LONGEST = 256  # characters that tell categories apart
_USUAL_VALUES = 30
ZEROS_COUNT = "leading zeros"  # the spelling of a column in which training had codes such as both 0117 and 117
_TRUTHS = ("True", "TRUE", "False", "FALSE")


@dataclass(frozen=True)
class ValueCounts:
    """How often each value occurs. `table` is None once there are too many values to count."""

    table: pa.Table | None

    @staticmethod
    def of(column: pa.Array, most: int = MOST_COUNTED) -> ValueCounts:
        counted = pc.value_counts(column.drop_null())
        if len(counted) > most:
            return ValueCounts(None)
        return ValueCounts(pa.table({"value": counted.field("values"), "rows": counted.field("counts")}))

    def merge(self, other: ValueCounts) -> ValueCounts:
        if self.table is None or other.table is None:
            return ValueCounts(None)
        both = pa.concat_tables([self.table, other.table])
        summed = both.group_by("value", use_threads=False).aggregate([("rows", "sum")])
        if len(summed) > MOST_COUNTED:
            return ValueCounts(None)
        return ValueCounts(pa.table({"value": summed["value"], "rows": summed["rows_sum"]}))

    def commonest(self, fewest_rows: int, most: int = MOST_FEATURES) -> tuple[str, ...]:
        assert self.table is not None
        common = self.table.filter(pc.greater_equal(self.table["rows"], fewest_rows))
        ordered = common.sort_by([("rows", "descending"), ("value", "ascending")])
        return tuple(ordered["value"][:most].to_pylist())


@dataclass(frozen=True)
class CategoryEncoder(ColumnEncoder):
    """After the features of `values` comes one that rare and unseen values share, and then one for a gap."""

    values: tuple[str, ...]
    seen: Array  # the hashes of all the training values, or only of `values` if there were too many
    knows_all_values: bool
    flags_gaps: bool
    further_values: tuple[str, ...] = ()  # with no feature, but rows enough for a rate
    seen_loosely: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # see `NearMatches.hashes`

    @staticmethod
    def fit(counts: ValueCounts, sample: pa.Array, rows: int, has_gaps: bool) -> CategoryEncoder:
        fewest_rows = min(_FEWEST_ROWS, 1 + rows // 10)  # in a tiny table, every value is rare
        if counts.table is None:
            values = ValueCounts.of(sample, most=len(sample)).commonest(fewest_rows)
            seen = pa.array(values, pa.string())
        else:
            values, seen = counts.commonest(fewest_rows), counts.table["value"].combine_chunks()
        further: tuple[str, ...] = ()
        if len(values) == MOST_FEATURES or counts.table is None:
            common = ValueCounts.of(sample, most=len(sample)).commonest(_FEWEST_ROWS, most=len(sample))
            further = tuple(sorted(set(common).difference(values)))
        hashes, loose = np.sort(text_hashes(seen)), NearMatches.of(seen).hashes
        return CategoryEncoder(values, hashes, counts.table is not None, has_gaps, further, loose)

    @property
    def width(self) -> int:
        return len(self.values) + 1 + self.flags_gaps

    @cached_property
    def _value_set(self) -> pa.Array:
        return pa.array(self.values, pa.string())

    @property
    def categories(self) -> tuple[str, ...]:
        return self.values

    def apply(self, values: pa.Array) -> OneHot:
        shared = len(self.values)
        places = _places_in(self._value_set, values)
        if self.flags_gaps and values.null_count:
            places = np.where(mask_of(values.is_null()), shared + 1, places)
        return OneHot(places, self.width)

    @cached_property
    def _near_matches(self) -> NearMatches:
        """The rarer values all have the same features, so it would change nothing to match one of them."""
        return NearMatches.of(pa.array((*self.values, *self.further_values), pa.string()))

    def _is_unknown(self, values: pa.Array) -> Array:
        is_unknown = positions_in(self.seen, text_hashes(values)) < 0
        return is_unknown & mask_of(values.is_valid()) if values.null_count else is_unknown

    def matched(self, values: pa.Array) -> pa.Array:
        is_unknown = self._is_unknown(values)
        return self._near_matches.applied(values, is_unknown) if is_unknown.any() else values

    def unseen(self, values: pa.Array) -> Unseen | None:
        present = self.matched(values)
        (rows,) = self._is_unknown(present).nonzero()
        if len(rows):
            rows = rows[positions_in(self.seen_loosely, loose_hashes(present.take(rows))) < 0]
        if not len(rows):
            return None
        rarity = "" if self.knows_all_values else ", rare ones included"
        return Unseen(len(rows), f"{present[int(rows[0])].as_py()[:40]!r}{rarity}")


class CategoryColumn(Column):
    kind = "category"
    encoder_class = CategoryEncoder
    slots_class = CategoryCodes
    is_string = True
    can_drift = True

    def read(self, written: pa.Array, rules: ReadRules, faults: Faults) -> pa.Array:
        """One spelling for each value, whichever type a reader gave it: 7, 7.0 and "007" are the same category."""
        written = _decimals_as_text(written) if pa.types.is_decimal(written.type) else simplified(self.name, written)
        if _needs_no_change(written, rules.stated_gaps):  # the usual case, and a quick one
            return written
        text = _values_as_text(self._read_strings(written, rules, faults))
        coded = text.dictionary_encode()
        as_written = coded.dictionary
        canonical = _canonical(as_written, self.spelling == ZEROS_COUNT)
        return text if canonical.equals(as_written) else canonical.take(coded.indices)

    def count(self, values: pa.Array) -> ValueCounts:
        return ValueCounts.of(values)

    def fit_encoder(self, sample: pa.Array, counts: ValueCounts, rows: int, has_gaps: bool) -> CategoryEncoder:
        return CategoryEncoder.fit(counts, sample, rows, has_gaps)

    def fit_slots(self, training: TrainingColumn) -> CategoryCodes:
        return CategoryCodes.of(*training.commonest())

    def rate_keys(self, values: pa.Array) -> Array:
        return text_hashes(values)

    def onnx_input(self) -> OnnxInput:
        return OnnxInput(self.name, object)

    def onnx_features(
        self, given: Value, encoder: CategoryEncoder, rate: RateEncoder | None, stated_gaps: tuple[str, ...]
    ) -> tuple[list[Value], Value | None]:
        zeros_count = self.spelling == ZEROS_COUNT
        rated = (*encoder.values, *encoder.further_values)
        variants = usual_variants(rated, encoder.matched)
        places = onnx_places(given, encoder.values, variants, stated_gaps, zeros_count)
        known = places.at_most(encoder.width - 1)  # with no feature of its own, a gap counts as a rare value
        features = [known.equals(np.arange(encoder.width)).astype(float)]
        if rate is None:
            return features, None
        if encoder.further_values:
            places = onnx_places(given, rated, variants, stated_gaps, zeros_count)
        return features, given.graph.constant(self._rates_by_place(rated, rate)).take(places, 0)

    def _rates_by_place(self, values: Sequence[str], rate: RateEncoder) -> Array:
        """By `onnx_places`."""
        keys = self.rate_keys(pa.array([*values, None], pa.string()))
        if not np.isin(rate.keys, keys).all():
            raise InputError(
                f"this model of an earlier release knows the rarer values of the column {self.name!r} by their hashes, "
                "which ONNX cannot express. Train it again, or serve it with kernmill.load."
            )
        return np.insert(rate.apply(keys, None)[:, 0], len(values), 0)

    def summary(self, sample: pa.Array) -> ColumnSummary:
        usual = ValueCounts.of(sample, most=len(sample)).commonest(1)[:_USUAL_VALUES]
        return ColumnSummary(self.name, usual, tuple(self.bin_counts(sample, usual).tolist()))

    def bins_of(self, values: pa.Array, usual: Sequence[Any]) -> Array:
        places = _places_in(pa.array(usual, pa.string()), values)
        return np.where(mask_of(values.is_null()), len(usual) + 1, places)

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


def _places_in(known: pa.Array, values: pa.Array) -> Array:
    """Each value's position among the known ones, or their number if it is none of them."""
    places = pc.index_in(values, known)
    return np.asarray((places.fill_null(len(known)) if places.null_count else places).to_numpy())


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


def _spellings(value: str, zeros_count: bool) -> set[str]:
    """The usual ones of those that `read` takes for this category."""
    spellings = {value, unicodedata.normalize("NFC", value)}
    if value in ("true", "false"):
        spellings |= {value.title(), value.upper()}
    if value.removeprefix("-").isdecimal():
        spellings |= {f"{value}.0", *(value.zfill(digits) for digits in range(2, 13) if not zeros_count)}
    return spellings


def onnx_places(
    given: Value, categories: Sequence[str], variants: dict[str, str], stated_gaps: tuple[str, ...], zeros_count: bool
) -> Value:
    """A common value's position; after those, one for any other value, and then one for a gap."""
    other = len(categories)
    places = {spelling: place for place, value in enumerate(categories) for spelling in _spellings(value, zeros_count)}
    places = {variant: places[match] for variant, match in variants.items() if match in places} | places
    places |= dict.fromkeys((*GAPS, *stated_gaps), other + 1)
    places |= {value: place for place, value in enumerate(categories)}  # also those that are kept from being gaps
    table = {"keys_strings": list(places), "values_int64s": list(places.values())}
    return given.trimmed().then("LabelEncoder", domain="ai.onnx.ml", default_int64=other, **table)
