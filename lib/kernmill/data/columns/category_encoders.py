"""A category as one-hot features, or as one slot of codes.

Under both, a value that training did not have counts as a known one, if it is spelled nearly like that one alone.
"""

from __future__ import annotations

import unicodedata
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets, positions_in
from kernmill.data.columns.base import ColumnEncoder, OneHot, TrainingColumn
from kernmill.data.columns.values import distinct_with_rows, mask_of
from kernmill.data.schema import Slot
from kernmill.data.strings import text_hashes, utf8_bytes

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value

MOST_COUNTED = 20_000  # distinct values of a column; beyond that, the common ones are found in a sample
_MOST_FEATURES = 1000
_FEWEST_ROWS = 5  # for a feature of its own
_MOST_RESPELLED = 10_000  # values whose other spellings an ONNX graph lists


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
        values, rows = distinct_with_rows(both["value"].combine_chunks(), both["rows"].to_numpy())
        return ValueCounts(pa.table({"value": values, "rows": rows}) if len(values) <= MOST_COUNTED else None)

    def commonest(self, fewest_rows: int, most: int = _MOST_FEATURES) -> tuple[str, ...]:
        assert self.table is not None
        common = self.table.filter(pc.greater_equal(self.table["rows"], fewest_rows))
        ordered = common.sort_by([("rows", "descending"), ("value", "ascending")])
        return tuple(ordered["value"][:most].to_pylist())


def loose_hashes(values: pa.Array) -> Array:
    """As labels' `loose_spelling`: the same for values that differ by case, a final period, blanks or Unicode form."""
    if pc.string_is_ascii(values).false_count:  # upper case first, since σ and ς share one
        folded = pc.utf8_lower(pc.utf8_upper(pc.utf8_normalize(values, "NFKD")))
        folded = pc.replace_substring(folded, "ß", "ss")
    else:
        folded = pc.ascii_lower(values)
    return text_hashes(pc.replace_substring_regex(folded, r"[\s\p{Z}]+|\.$", ""))


@dataclass(frozen=True)
class _NearMatches:
    known: pa.Array
    hashes: Array  # ascending: the loose ones that just one known value has
    indices: Array  # of those values

    @staticmethod
    def of(known: pa.Array) -> _NearMatches:
        hashes, indices, counts = np.unique(loose_hashes(known), return_index=True, return_counts=True)
        is_single = (counts == 1) & (hashes != 0)  # the empty value, which stands for a gap, has the hash 0
        return _NearMatches(known, hashes[is_single], indices[is_single])

    def applied(self, values: pa.Array, is_unknown: Array) -> pa.Array:
        """The values, with its match in place of each unknown one that has a match."""
        coded = values.filter(is_unknown).dictionary_encode()
        found = positions_in(self.hashes, loose_hashes(coded.dictionary))
        if not (found >= 0).any():
            return values
        matches = self.known.take(pa.array(self.indices[found], mask=found < 0)).cast(values.type)
        replacements = pc.coalesce(matches, coded.dictionary).take(coded.indices)
        return pc.replace_with_mask(values, pa.array(is_unknown), replacements)


class Unseen(NamedTuple):
    """How many of a column's values training did not have, and the first of them in words."""

    rows: int
    example: str


@dataclass(frozen=True)
class CategoryEncoder(ColumnEncoder):
    knows_all_values: bool

    @property
    @abstractmethod
    def known(self) -> pa.Array:
        """The values that it tells apart, the commonest first."""

    @abstractmethod
    def _is_unknown(self, values: pa.Array) -> Array:
        """A mask of the values that training did not have as they are spelled. A gap is none of them."""

    def _is_unseen(self, values: pa.Array) -> Array:
        """For values that are already matched."""
        return self._is_unknown(values)

    @property
    def categories(self) -> list[str]:
        """The commonest values."""
        return [value for value in self.known[:_MOST_FEATURES].to_pylist() if value]

    @cached_property
    def _near_matches(self) -> _NearMatches:
        return _NearMatches.of(self.known)

    def matched(self, values: pa.Array) -> pa.Array:
        """The same array if nothing changes."""
        is_unknown = self._is_unknown(values)
        return self._near_matches.applied(values, is_unknown) if is_unknown.any() else values

    def unknown(self, values: pa.Array) -> pa.Array:
        """Those that training did not have as they are spelled."""
        is_unknown = self._is_unknown(values)
        return values.filter(is_unknown) if is_unknown.any() else values[:0]

    def unseen(self, values: pa.Array) -> Unseen | None:
        if not len(unknown := self.unknown(values)):
            return None
        matched = self.matched(unknown)
        unseen = matched.filter(self._is_unseen(matched))
        rarity = "" if self.knows_all_values else ", rare ones included"
        return Unseen(len(unseen), f"{unseen[0].as_py()[:40]!r}{rarity}") if len(unseen) else None

    def onnx_codes(self, text: Value, values: Sequence[str]) -> Value:
        """Each row's position among the values, from 1, or else 0. A graph can only list their usual spellings."""
        codes = {value: code for code, value in enumerate(values, 1)}
        variants = self._usual_variants(values[:_MOST_RESPELLED])
        codes = {variant: codes[match] for variant, match in variants.items() if match in codes} | codes
        composed = {unicodedata.normalize("NFC", value): code for value, code in codes.items() if not value.isascii()}
        truths = {case(truth): codes.get(truth, 0) for truth in ("true", "false") for case in (str.title, str.upper)}
        return text.looked_up(composed | codes | truths)

    def _usual_variants(self, values: Sequence[str]) -> dict[str, str]:
        """Other spellings, each with the value that it counts as."""
        cases = (str, str.lower, str.upper, str.title, str.capitalize)
        forms = {form for value in values for form in (value, value.removesuffix("."), value.replace(" ", ""))}
        variants = sorted({case(form) + end for form in forms for case in cases for end in ("", ".")})
        matches = self.matched(pa.array(variants, pa.string())).to_pylist()
        as_floats = {f"{value}.0": value for value in values if value.removeprefix("-").isdecimal()}
        return dict(zip(variants, matches, strict=True)) | as_floats


@dataclass(frozen=True)
class OneHotEncoder(CategoryEncoder):
    """After the features of `values` comes one that rare and unseen values share, and then one for a gap."""

    values: tuple[str, ...]
    seen: Array  # the hashes of all the training values, or only of `values` if there were too many
    flags_gaps: bool
    further_values: tuple[str, ...] = ()  # with no feature, but rows enough for a rate
    seen_loosely: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # see `_NearMatches.hashes`

    @classmethod
    def fit(cls, training: TrainingColumn) -> Self:
        counts, knows_all_values = training.counts, training.counts.table is not None
        in_sample = ValueCounts.of(training.sample, most=len(training.sample))
        fewest_rows = min(_FEWEST_ROWS, 1 + training.rows // 10)  # in a tiny table, every value is rare
        values = (counts if knows_all_values else in_sample).commonest(fewest_rows)
        seen = counts.table["value"].combine_chunks() if knows_all_values else pa.array(values, pa.string())
        further: tuple[str, ...] = ()
        if len(values) == _MOST_FEATURES or not knows_all_values:
            further = tuple(sorted(set(in_sample.commonest(_FEWEST_ROWS, len(training.sample))).difference(values)))
        hashes, loose = np.sort(text_hashes(seen)), _NearMatches.of(seen).hashes
        return cls(knows_all_values, values, hashes, training.has_gaps, further, loose)

    @property
    def width(self) -> int:
        return len(self.values) + 1 + self.flags_gaps

    @property
    def known(self) -> pa.Array:
        """The rarer values all have the same features, so it would change nothing to match one of them."""
        return pa.array((*self.values, *self.further_values), pa.string())

    @cached_property
    def _with_features(self) -> pa.Array:
        return pa.array(self.values, pa.string())

    def _is_unknown(self, values: pa.Array) -> Array:
        is_unknown = positions_in(self.seen, text_hashes(values)) < 0
        return is_unknown & mask_of(values.is_valid()) if values.null_count else is_unknown

    def _is_unseen(self, values: pa.Array) -> Array:
        return np.asarray(self._is_unknown(values) & (positions_in(self.seen_loosely, loose_hashes(values)) < 0))

    def apply(self, values: pa.Array) -> OneHot:
        """For values that are already matched, as their rates need them too."""
        return OneHot(indices_in(self._with_features, values, self.flags_gaps), self.width)

    def onnx(self, values: Value) -> Value:
        shared = len(self.values)
        index_by_code = values.graph.constant([shared, *range(shared), shared + self.flags_gaps])
        indices = index_by_code.take(self.onnx_codes(values, [*self.values, ""]), axis=0)
        return indices.equals(np.arange(self.width)).astype(float)


def indices_in(known: pa.Array, values: pa.Array, flags_gaps: bool) -> Array:
    """Each value's position among the known ones. After those comes one for all others, and perhaps one for a gap."""
    found = pc.index_in(values, known)
    indices = np.asarray((found.fill_null(len(known)) if found.null_count else found).to_numpy())
    return np.where(mask_of(values.is_null()), len(known) + 1, indices) if flags_gaps and values.null_count else indices


@dataclass(frozen=True)
class CategoryCodes(CategoryEncoder):
    """For millions of values. The kept ones have the codes from 1, and any other has 0. The empty one is the gap."""

    text: Array  # the values' UTF-8 bytes, end to end
    lengths: Array  # in bytes

    width = 1

    @classmethod
    def fit(cls, training: TrainingColumn) -> Self:
        assert training.commonest is not None
        values, knows_all_values = training.commonest
        text, bounds = utf8_bytes(values)
        return cls(knows_all_values, text.copy(), np.diff(bounds).astype(np.uint16))

    @property
    def slots(self) -> tuple[Slot, ...]:
        return (Slot(categories=len(self.lengths) + 1),)

    @property
    def known(self) -> pa.Array:
        buffers = [None, pa.py_buffer(offsets(self.lengths)), pa.py_buffer(self.text)]
        return pa.Array.from_buffers(pa.large_string(), len(self.lengths), buffers)

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        """The values' hashes in ascending order, and their codes. A last code of 0 answers for position −1."""
        hashes = text_hashes(self.known)
        order = np.argsort(hashes)
        return hashes[order], np.append(order + 1, 0).astype(np.int32)

    def _codes(self, values: pa.Array) -> Array:
        """A null has the hash of the empty value."""
        hashes, codes = self._index
        return np.asarray(codes[positions_in(hashes, text_hashes(values))])

    def _is_unknown(self, values: pa.Array) -> Array:
        is_unknown = np.asarray(self._codes(values) == 0)
        return is_unknown & mask_of(values.is_valid()) if values.null_count else is_unknown

    def apply(self, values: pa.Array) -> Array:
        codes = self._codes(values)
        if not codes.all():
            codes[codes == 0] = self._codes(self.matched(values.filter(codes == 0)))
        return codes[:, None]

    def onnx(self, values: Value) -> Value:
        return self.onnx_codes(values, self.known.to_pylist()).astype(float)
