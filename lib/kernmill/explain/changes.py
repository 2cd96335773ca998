"""Copies of rows with one thing changed: a column given other values, or a word taken out."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets, owners, ragged_take
from kernmill.data.arrow import list_array
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, Values, columns_of, first_slots
from kernmill.data.columns.number import numbers_as_text
from kernmill.data.columns.words import word_counts
from kernmill.data.matrix import csr, to_csr, to_dense, widened
from kernmill.data.schema import ColumnSummary

MOST_REMOVED = 200  # of one row's words, or of its features in a wide matrix
_LEAST_SHARE = 0.02  # of the training rows, for a value to stand in
_RARE_STAND_INS = 20
UNSEEN = "\0"  # the model takes it for a rare category
_ENTRIES_AT_ONCE = 1 << 20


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
    stand_in_of: Array | None = None  # for each copy, which of the column's usual values it has


def column_changes(block: Block, kinds: tuple[Column, ...], usual: dict[str, StandIns]) -> Iterator[Changes]:
    width = sum(column.slots for column in kinds if not column.is_string)
    block = block.with_features(to_dense(widened(block.X, width)))
    columns = zip(kinds, first_slots(kinds), columns_of(block, kinds), strict=True)
    for place, (column, slot, values) in enumerate(columns):
        if column.has_words:
            yield _without_text(block, place, slot)
            yield from _without_words(block, place, slot)
        elif column.is_vector:
            yield _with_mean(block, place, slot, column, values, usual[column.name])
        elif column.name in usual:
            yield _with_stand_ins(block, place, slot, column, values, usual[column.name])


@dataclass(frozen=True)
class StandIns:
    """A column's usual values, with None for a gap, and how often each occurs. A vector has its mean's numbers."""

    values: list[str | float | None]
    shares: Array

    @staticmethod
    def of(summary: ColumnSummary, categories: Sequence[str] | None) -> StandIns:
        """`categories` are all those that the model knows. A few of the rare ones stand for the rest."""
        values, shares = [*summary.values, None], np.delete(summary.counts, -2) / sum(summary.counts)
        common = {value: share for value, share in zip(values, shares, strict=True) if share >= _LEAST_SHARE}
        rest = 1 - sum(common.values())
        if categories is not None and rest >= _LEAST_SHARE:
            rare = [value for value in categories if value not in common] or [UNSEEN]
            rare = rare[:: math.ceil(len(rare) / _RARE_STAND_INS)]
            common |= dict.fromkeys(rare, rest / len(rare))
        weights = np.array(list(common.values()))
        return StandIns(list(common), weights / weights.sum())

    @staticmethod
    def of_mean(summary: ColumnSummary) -> StandIns:
        return StandIns(list(summary.values), np.ones(1))


def _with_stand_ins(block: Block, place: int, slot: int, column: Column, own: Values, usual: StandIns) -> Changes:
    values, shares = usual.values, usual.shares
    rows, choices = np.divmod(np.arange(len(block) * len(values)), len(values))
    if column.is_string:
        copies = _with_strings(block.take(rows), slot, pa.array(values, pa.string()).take(choices))
    else:
        numbers = np.array(values, np.float64)
        differs = own[rows] != numbers[choices]  # the others would have no effect
        rows, choices = rows[differs], choices[differs]
        X = to_dense(block.X)[rows].astype(np.float64)
        X[:, slot] = numbers[choices]
        copies = block.take(rows).with_features(X)
    causes = Causes(np.arange(len(block)), np.full(len(block), place), column.shown(own))
    return Changes(causes, copies, rows, shares[choices], choices)


def _with_mean(block: Block, place: int, slot: int, column: Column, own: Values, usual: StandIns) -> Changes:
    X = to_dense(block.X).astype(np.float64)
    X[:, slot : slot + column.slots] = usual.values
    causes = Causes(np.arange(len(block)), np.full(len(block), place), column.shown(own))
    return _one_copy_each(causes, block.with_features(X))


def _with_strings(block: Block, slot: int, values: pa.Array) -> Block:
    return replace(block, strings=(*block.strings[:slot], values, *block.strings[slot + 1 :]))


def _one_copy_each(causes: Causes, copies: Block) -> Changes:
    return Changes(causes, copies, np.arange(len(copies)), np.ones(len(copies)))


def _without_text(block: Block, place: int, slot: int) -> Changes:
    nothing = pa.nulls(len(block), pa.string())
    causes = Causes(np.arange(len(block)), np.full(len(block), place), nothing, is_reason=False)
    return _one_copy_each(causes, _with_strings(block, slot, nothing))


def _without_words(block: Block, place: int, slot: int) -> Iterator[Changes]:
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
        causes = Causes(rows, np.full(len(rows), place), shown, is_column=False)
        yield _one_copy_each(causes, _with_strings(block.take(rows), slot, texts))


def without_features(block: Block) -> Iterator[Changes]:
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
    kept = np.arange(len(rows)) - np.searchsorted(rows, rows) < MOST_REMOVED
    batches = np.diff(indptr)[rows[kept]].cumsum() // _ENTRIES_AT_ONCE
    return np.split(entries[kept], np.flatnonzero(np.diff(batches)) + 1) if len(rows) else []
