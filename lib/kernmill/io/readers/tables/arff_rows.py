"""A piece of ARFF text as batches of typed columns, and of sparse vectors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from kernmill.core.arrays import Array, offsets, owners
from kernmill.core.errors import quoted
from kernmill.data.arrow import list_array
from kernmill.io.readers.tables import arff_scanner as scanner
from kernmill.io.readers.tables.table import BATCH_CELLS, LONG_FIELD, MAX_FIELD_BYTES, Rows, explained
from kernmill.io.readers.text import Piece

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}")
_CAUSES = {
    scanner.UNCLOSED_QUOTE: "has a quote that is not closed. Close it, and write a quote inside a value as \\'.",
    scanner.BAD_INDEX: "is not a sparse row such as {{0 1.5, 3 a}}. State each index from 0 to {last} at most once.",
    scanner.UNCLOSED_BRACE: "has no closing brace. Complete the row.",
    scanner.WEIGHTED: "has a weight or other text after its values. Make the weight an attribute, for --weight-col.",
    scanner.WRONG_COUNT: "does not have {count} values. Write ? for a gap, and quote text with commas or spaces.",
}


class Attribute(NamedTuple):
    name: str
    is_numeric: bool = False
    values: tuple[str, ...] = ()  # of a nominal attribute

    @property
    def is_text(self) -> bool:
        return not (self.is_numeric or self.values)

    @property
    def is_category(self) -> bool:
        return bool(self.values) and set(self.values) != {"0", "1"}


@dataclass(frozen=True)
class _Values:
    """Stated values, with the row and the attribute of each."""

    rows: Array
    attributes: Array
    texts: pa.StringArray
    numbers: Array  # a number itself, or a nominal value's index in its list; NaN for a gap, for text, and if wrong


@dataclass(frozen=True)
class ArffParser:
    attributes: tuple[Attribute, ...]
    packed: tuple[int, ...]  # the attributes that make up the vector
    columns: list[int | None]  # the attribute of each wanted column; None stands for the vector
    names: list[str]

    def parse(self, piece: Piece) -> Iterator[Rows]:
        cells = scanner.scan(piece.text, len(self.attributes))
        values = _Values(owners(cells.indptr), cells.attributes, cells.values, self._numbers(cells))

        def batch_of(start: int, stop: int) -> pa.RecordBatch:
            span = np.s_[cells.indptr[start] : cells.indptr[stop]]
            part = _Values(values.rows[span] - start, values.attributes[span], values.texts[span], values.numbers[span])
            return self._batch(part, stop - start)

        whole = Rows(
            piece.file,
            piece.order,
            pa.record_batch([]),
            lines=piece.header_lines + cells.lines.astype(np.int64),
            line_count=piece.header_lines + len(cells.line_starts) - 1,
            malformed=self._wrong_values(values) | self._wrong_rows(piece.text, cells),
        )
        return whole.in_batches(max(1, BATCH_CELLS // len(self.columns)), batch_of)

    @cached_property
    def _is_numeric(self) -> Array:
        return np.array([attribute.is_numeric for attribute in self.attributes])

    @cached_property
    def _value_counts(self) -> Array:
        return np.array([len(attribute.values) for attribute in self.attributes])

    @cached_property
    def _nominal_keys(self) -> pa.StringArray:
        """Every nominal value after its attribute's index, so that one look-up serves all the attributes."""
        keys = [f"{index} {value}" for index, attribute in enumerate(self.attributes) for value in attribute.values]
        return pa.array(keys, pa.string())

    @cached_property
    def _widths(self) -> Array:
        """Each attribute's features in the vector. A nominal one's first value, which sparse rows omit, has none."""
        is_packed = np.isin(np.arange(len(self.attributes)), self.packed) & (None in self.columns)
        return np.where(self._is_numeric, 1, np.maximum(self._value_counts - 1, 1)) * is_packed

    def _numbers(self, cells: scanner.Cells) -> Array:
        numbers = np.full(len(cells.values), np.nan)
        is_numeric = self._is_numeric[cells.attributes]
        numbers[is_numeric] = _floats(cells.values.filter(is_numeric))
        is_nominal = self._value_counts[cells.attributes] > 0
        attributes = cells.attributes[is_nominal]
        keys = pc.binary_join_element_wise(pa.array(attributes).cast(pa.string()), cells.values.filter(is_nominal), " ")
        found = pc.index_in(keys, self._nominal_keys).cast(pa.float64()).to_numpy(zero_copy_only=False)
        numbers[is_nominal] = found - offsets(self._value_counts)[attributes]
        return numbers

    def _wrong_rows(self, text: bytes, cells: scanner.Cells) -> dict[int, str]:
        count = len(self.attributes)

        def describe(row: int) -> str:
            start = cells.line_starts[cells.lines[row]]
            shown = quoted(text[start : start + 200].partition(b"\n")[0])
            return f"{shown} {_CAUSES[cells.verdicts[row]].format(count=count, last=count - 1)}"

        return explained(np.flatnonzero(cells.verdicts != scanner.GOOD), describe)

    def _wrong_values(self, values: _Values) -> dict[int, str]:
        """Only the wanted attributes count."""
        is_packed = self._widths > 0
        is_wanted = is_packed | np.isin(np.arange(len(is_packed)), [one for one in self.columns if one is not None])
        is_text = ~self._is_numeric & (self._value_counts == 0)
        is_stated = values.texts.is_valid().to_numpy(zero_copy_only=False)
        needs_number = np.where(is_stated, ~is_text[values.attributes], is_packed[values.attributes])
        is_long = np.asarray(pc.binary_length(values.texts).fill_null(0)) > MAX_FIELD_BYTES
        is_wrong = ((needs_number & np.isnan(values.numbers)) | is_long) & is_wanted[values.attributes]
        wrong = np.flatnonzero(is_wrong)

        def describe(row: int) -> str:
            cell = int(wrong[np.searchsorted(values.rows[wrong], row)])
            return _why_wrong(self.attributes[values.attributes[cell]], values.texts[cell].as_py())

        return explained(np.unique(values.rows[wrong]), describe)

    def _batch(self, values: _Values, row_count: int) -> pa.RecordBatch:
        cells_of = sparse.csc_array(
            (np.arange(len(values.rows)), (values.rows, values.attributes)), shape=(row_count, len(self.attributes))
        )
        columns = []
        for index in self.columns:
            if index is None:
                columns.append(self._vectors(values, row_count))
            else:
                cells = cells_of.data[cells_of.indptr[index] : cells_of.indptr[index + 1]]
                columns.append(_column(self.attributes[index], values, cells, row_count))
        return pa.record_batch(columns, self.names)

    def _vectors(self, values: _Values, row_count: int) -> pa.StructArray:
        """As Spark ML's sparse vectors are stored."""
        kept = (self._widths[values.attributes] > 0) & (np.nan_to_num(values.numbers) != 0)
        attributes, numbers = values.attributes[kept], values.numbers[kept]
        is_numeric, firsts = self._is_numeric[attributes], offsets(self._widths)
        indices = firsts[attributes] + np.where(is_numeric, 0, numbers - 1).astype(np.int64)
        entries = np.where(is_numeric, numbers, 1.0)
        X = sparse.csr_array((entries, (values.rows[kept], indices)), shape=(row_count, firsts[-1]))
        X.sort_indices()
        sizes = pa.array(np.full(row_count, firsts[-1], np.int32))
        parts = [sizes, list_array(X.indices.astype(np.int32), X.indptr), list_array(X.data, X.indptr)]
        return pa.StructArray.from_arrays(parts, ["size", "indices", "values"])


def _floats(texts: pa.StringArray) -> Array:
    """NaN stands for whatever is no number."""
    try:
        numbers = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None).cast(pa.float64())
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def _column(attribute: Attribute, values: _Values, cells: Array, row_count: int) -> pa.Array:
    """What a sparse row omits is 0, a nominal attribute's first value, or no text."""
    if attribute.is_text:
        cell_of_row = np.full(row_count, -1)
        cell_of_row[values.rows[cells]] = cells
        return values.texts.take(pa.array(cell_of_row, mask=cell_of_row < 0))
    numbers = np.zeros(row_count)
    numbers[values.rows[cells]] = values.numbers[cells]
    is_gap = np.isnan(numbers)
    if attribute.is_numeric:
        return pa.array(numbers, mask=is_gap)
    declared = pa.array(attribute.values, pa.string())
    if all(map(_WHOLE_NUMBER.fullmatch, attribute.values)):
        declared = declared.cast(pa.int64() if attribute.is_category else pa.int8())
    return declared.take(pa.array(np.nan_to_num(numbers).astype(np.int32), mask=is_gap))


def _why_wrong(attribute: Attribute, text: str | None) -> str:
    name = attribute.name
    if text is None:
        return f"the attribute {name!r} is ?, and a wide sparse file can have no gaps. Write a value, or omit it for 0."
    if attribute.is_text:
        return f"in the attribute {name!r}, {LONG_FIELD}"
    if attribute.is_numeric:
        return f"{quoted(text)} in the attribute {name!r} is not a number. Write it like 0.5 or 1e-3, or ? for a gap."
    return f"{quoted(text)} is not among the values of the attribute {name!r}. Correct it, or add it to the header."
