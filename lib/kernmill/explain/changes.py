"""A model's input columns, and copies of rows with one thing changed: a column's value, or a word removed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets, owners, ragged_take
from kernmill.core.errors import assume
from kernmill.data.arrow import list_array
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, Values, columns_of, first_slots
from kernmill.data.columns.number import NumberColumn, numbers_as_text
from kernmill.data.columns.text import word_counts
from kernmill.data.encoding.drift import summaries_of
from kernmill.data.matrix import Matrix, csr, select_columns, stack, to_csr, to_dense, widened
from kernmill.data.schema import WIDE_FROM, ColumnSummary, Schema

COPIES_PER_COLUMN = 10  # of a row, roughly
MOST_REMOVED = 200  # of one row's words, or of its features in a wide matrix
_LEAST_SHARE = 0.02  # of the training rows, for a value to be a usual one
_MOST_RARE_VALUES = 20
UNSEEN = "\0"  # the model takes it for a rare category
_ENTRIES_AT_ONCE = 1 << 20
_FEWEST_ROWS = 20  # that show a feature's usual values


@dataclass(frozen=True)
class Causes:
    """Each is one row's value in one column, or one of its words."""

    rows: Array  # positions in the block
    columns: Array
    values: pa.Array  # as text
    is_reason: bool = True  # a whole text is none, since its words are
    is_column: bool = True  # a word is none


@dataclass(frozen=True)
class Changes:
    """A cause's effect is Σ share · (result of its row − result of the copy), over its copies."""

    causes: Causes
    copies: Block
    cause_of: Array  # for each copy
    shares: Array
    value_of: Array | None = None  # for each copy, which of the column's usual values it has


@dataclass(frozen=True)
class UsualValues:
    """A column's usual values, with None for a gap, and how often each occurs. A vector has its mean's numbers."""

    values: list[str | float | None]
    shares: Array

    @staticmethod
    def of(summary: ColumnSummary, categories: Sequence[str] | None) -> UsualValues:
        """`categories` are all those that the model knows. A few of the rare ones stand for the rest."""
        values, shares = [*summary.values, None], np.delete(summary.counts, -2) / sum(summary.counts)
        common = {value: share for value, share in zip(values, shares, strict=True) if share >= _LEAST_SHARE}
        rest = 1 - sum(common.values())
        if categories is not None and rest >= _LEAST_SHARE:
            rare = [value for value in categories if value not in common] or [UNSEEN]
            rare = rare[:: math.ceil(len(rare) / _MOST_RARE_VALUES)]
            common |= dict.fromkeys(rare, rest / len(rare))
        weights = np.array(list(common.values()))
        return UsualValues(list(common), weights / weights.sum())

    @staticmethod
    def of_mean(summary: ColumnSummary) -> UsualValues:
        return UsualValues(list(summary.values), np.ones(1))


def _column_changes(block: Block, kinds: tuple[Column, ...], usual: dict[str, UsualValues]) -> Iterator[Changes]:
    width = sum(column.slots for column in kinds if not column.is_string)
    block = block.with_features(to_dense(widened(block.X, width)))
    columns = zip(kinds, first_slots(kinds), columns_of(block, kinds), strict=True)
    for index, (column, slot, values) in enumerate(columns):
        rows, indices = np.arange(len(block)), np.full(len(block), index)
        if column.has_words:
            nothing = pa.nulls(len(block), pa.string())
            yield _one_copy_each(Causes(rows, indices, nothing, is_reason=False), _with_strings(block, slot, nothing))
            yield from _without_words(block, index, slot)
        elif column.is_vector:
            X = to_dense(block.X).astype(np.float64)
            X[:, slot : slot + column.slots] = usual[column.name].values
            yield _one_copy_each(Causes(rows, indices, column.shown(values)), block.with_features(X))
        elif column.name in usual:
            copies, cause_of, value_of = _with_usual_values(block, slot, column, values, usual[column.name].values)
            shares = usual[column.name].shares[value_of]
            yield Changes(Causes(rows, indices, column.shown(values)), copies, cause_of, shares, value_of)


def _with_usual_values(
    block: Block, slot: int, column: Column, actual: Values, usual: list[str | float | None]
) -> tuple[Block, Array, Array]:
    """A copy of each row for each usual value; and for each copy, its row and which value it has."""
    rows, choices = np.divmod(np.arange(len(block) * len(usual)), len(usual))
    if column.is_string:
        return _with_strings(block.take(rows), slot, pa.array(usual, pa.string()).take(choices)), rows, choices
    numbers = np.array(usual, np.float64)
    differs = actual[rows] != numbers[choices]  # the others would have no effect
    rows, choices = rows[differs], choices[differs]
    X = to_dense(block.X)[rows].astype(np.float64)
    X[:, slot] = numbers[choices]
    return block.take(rows).with_features(X), rows, choices


def _with_strings(block: Block, slot: int, values: pa.Array) -> Block:
    return replace(block, strings=(*block.strings[:slot], values, *block.strings[slot + 1 :]))


def _one_copy_each(causes: Causes, copies: Block) -> Changes:
    return Changes(causes, copies, np.arange(len(copies)), np.ones(len(copies)))


def _without_words(block: Block, index: int, slot: int) -> Iterator[Changes]:
    """Each of a row's first distinct words is taken out wherever it stands in that row."""
    words, in_turn = word_counts(block.strings[slot])
    indptr, codes = in_turn.indptr, in_turn.indices
    firsts = np.sort(np.unique(owners(indptr) * len(words) + codes, return_index=True)[1])
    for removed in _in_batches(indptr, firsts):
        rows = owners(indptr)[removed]
        bounds, entries = ragged_take(indptr, rows)
        stays = codes[entries] != codes[removed][owners(bounds)]
        texts = pc.binary_join(
            list_array(words.cast(pa.string()).take(codes[entries[stays]]), offsets(stays)[bounds]), " "
        )
        shown = pc.utf8_normalize(words.take(codes[removed]).cast(pa.string()), "NFC")
        causes = Causes(rows, np.full(len(rows), index), shown, is_column=False)
        yield _one_copy_each(causes, _with_strings(block.take(rows), slot, texts))


def _without_features(block: Block) -> Iterator[Changes]:
    """For a wide matrix: each of a row's largest values is set to 0."""
    X = to_csr(block.X)
    for removed in _in_batches(X.indptr, np.lexsort((-np.abs(X.data), owners(X.indptr)))):
        rows = owners(X.indptr)[removed]
        bounds, entries = ragged_take(X.indptr, rows)
        stays = entries != removed[owners(bounds)]
        copies = csr(X.data[entries[stays]], X.indices[entries[stays]], offsets(stays)[bounds], X.shape[1])
        causes = Causes(rows, X.indices[removed], numbers_as_text(X.data[removed]))
        yield _one_copy_each(causes, block.take(rows).with_features(copies))


def _in_batches(indptr: Array, entries: Array) -> list[Array]:
    """The first MOST_REMOVED of each row's entries, in batches whose copies of the rows are of bounded size."""
    rows = owners(indptr)[entries]
    kept = is_among_first(rows, MOST_REMOVED)
    batches = np.diff(indptr)[rows[kept]].cumsum() // _ENTRIES_AT_ONCE
    return np.split(entries[kept], np.flatnonzero(np.diff(batches)) + 1) if len(rows) else []


def is_among_first(ascending: Array, count: int) -> Array:
    """A mask of the first entries of each value."""
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending) < count


@dataclass(frozen=True)
class Inputs:
    """A wide matrix has no `kinds`: its features are set to 0, and not to their usual values."""

    schema: Schema
    kinds: tuple[Column, ...]
    usual: dict[str, UsualValues]

    @staticmethod
    def of(schema: Schema, draw_sample: Callable[[], Block]) -> Inputs:
        """A model that was not trained on a table's columns takes their usual values from the rows to explain."""
        if schema.takes_matrices and schema.features >= WIDE_FROM:
            return Inputs(schema, (), {})
        kinds = schema.kinds or tuple(NumberColumn(schema.feature_name(index)) for index in range(schema.features))
        summaries = schema.summaries or summaries_of(_reference_rows(draw_sample(), schema), kinds)
        encoding = schema.encoding
        categories = {column.name: encoding.categories(index) for index, column in enumerate(kinds) if encoding}
        vectors = {column.name for column in kinds if column.is_vector}
        usual = {
            summary.name: UsualValues.of_mean(summary)
            if summary.name in vectors
            else UsualValues.of(summary, categories.get(summary.name))
            for summary in summaries
        }
        return Inputs(schema, kinds, usual)

    @property
    def copies_per_row(self) -> int:
        """Roughly."""
        if not self.kinds:
            return MOST_REMOVED
        return sum(MOST_REMOVED if column.has_words else COPIES_PER_COLUMN for column in self.kinds)

    def name_of(self, column: int) -> str:
        return self.kinds[column].name if self.kinds else self.schema.feature_name(column)

    def changes(self, block: Block) -> Iterator[Changes]:
        return _column_changes(block, self.kinds, self.usual) if self.kinds else _without_features(block)

    def features(self, block: Block) -> Matrix:
        encoding = self.schema.encoding
        return block.X if encoding is None else stack([piece.X for piece in encoding.apply(block)])


def _reference_rows(sample: Block, schema: Schema) -> Block:
    if not schema.takes_matrices:
        return sample
    X = to_dense(select_columns(sample.X, np.arange(schema.features)))
    if len(sample) < _FEWEST_ROWS:
        assume(
            "the model holds no summary of its features, and so few rows do not show their usual values. "
            f"Effects are measured against 0; explain {_FEWEST_ROWS} or more rows at once to avoid that."
        )
        X = np.zeros_like(X)
    else:
        assume(
            "the model holds no summary of its features, so effects are measured against the rows being explained. "
            "They mislead unless those are like the training rows; do not explain only the flagged ones."
        )
    return sample.with_features(X)
