"""Shapley values by permutation (Štrumbelj and Kononenko 2010).

A walk leads from a reference row to an explained one, by changing one thing at a time. Its steps add up to the
difference of their results, for any model. A cause's effect is its mean step, over some orders and their reverses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets, owners, ragged_take
from kernmill.core.hashing import generator, mix
from kernmill.data.arrow import list_array
from kernmill.data.blocks import Block
from kernmill.data.columns.base import columns_of, first_slots
from kernmill.data.columns.number import numbers_as_text
from kernmill.data.columns.text import word_counts
from kernmill.data.columns.values import mask_of
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, csr, to_csr, to_dense
from kernmill.data.strings import text_hashes
from kernmill.explain.inputs import MOST_ITEMS, Inputs

_VALUES_AT_ONCE = 1 << 21  # of the copies of one walk, or of their results


@dataclass(frozen=True)
class Causes:
    """Each is one row's value in one column, or one of its words."""

    rows: Array  # positions in the block
    columns: Array
    values: pa.Array  # as text
    is_reason: Array  # a whole text is none, since its words are; nor are a row's items beyond the first
    are_words: bool = False


@dataclass(frozen=True)
class Walk:
    """A row's steps stand together, in their order. Each ends where the next starts, and the last at the row itself."""

    causes: Array  # of each step
    starts: Matrix  # the features before each


@dataclass(frozen=True)
class Game:
    causes: Causes
    walks: Iterable[Walk]
    walk_count: int


def games(inputs: Inputs, block: Block, labels: int) -> Iterator[Game]:
    if not inputs.kinds:
        yield from _of_features(inputs, block, labels)
        return
    block = inputs.in_full(block)
    step = max(_VALUES_AT_ONCE // len(inputs.kinds) // max(block.X.shape[1], labels), 1)
    for first in range(0, len(block), step):
        yield _of_columns(inputs, block, np.arange(first, min(first + step, len(block))))
    for index, (column, slot) in enumerate(zip(inputs.kinds, first_slots(inputs.kinds), strict=True)):
        if column.has_words:
            yield from _of_words(inputs, block, index, slot, labels)


def _of_columns(inputs: Inputs, block: Block, rows: Array) -> Game:
    """The cause of a row's column has the index row · columns + column."""
    kinds, block, count = inputs.kinds, block.take(rows), len(inputs.kinds)
    shown = [
        pa.nulls(len(rows), pa.string()) if column.has_words else column.shown(values).cast(pa.string())
        for column, values in zip(kinds, columns_of(block, kinds), strict=True)
    ]
    of_rows, columns = np.divmod(np.arange(len(rows) * count), count)
    has_words = np.array([column.has_words for column in kinds])
    causes = Causes(
        rows[of_rows], columns, pa.concat_arrays(shown).take(columns * len(rows) + of_rows), ~has_words[columns]
    )
    ends = _Ends.of(inputs, block)
    walks = range(2 * len(ends.references))
    return Game(causes, filter(None, map(ends.walk, walks)), len(walks))


@dataclass(frozen=True)
class _Ends:
    """The rows and the references, with the column that each of their numbers and strings belongs to."""

    rows: Block
    references: Block
    of_numbers: Array
    of_strings: Array
    is_exposure: Array  # by column
    features: Callable[[Block], Matrix]

    @staticmethod
    def of(inputs: Inputs, rows: Block) -> _Ends:
        """Slots are few, and each comes from one column. So they are encoded once, and not for every step."""
        kinds, encoding, references = inputs.kinds, inputs.schema.encoding, inputs.references
        columns, is_exposure = np.arange(len(kinds)), np.array([column.kind == "exposure" for column in kinds])
        assert references is not None
        if encoding and encoding.has_slots and not encoding.second:
            rows, references = (replace(own, X=inputs.features(own), strings=()) for own in (rows, references))
            of_slots = np.repeat(columns, [encoder.width for encoder in encoding.encoders])
            return _Ends(rows, references, of_slots, columns[:0], is_exposure, attrgetter("X"))
        of_numbers = np.repeat(columns, [0 if column.is_string else column.slots for column in kinds])
        of_strings = np.flatnonzero([column.is_string for column in kinds])
        return _Ends(rows, references, of_numbers, of_strings, is_exposure, inputs.features)

    def walk(self, number: int) -> Walk | None:
        """None if it has no step. The exposure stays the row's own."""
        block, reference, count = self.rows, self.references.take(np.array([number // 2])), len(self.is_exposure)
        order = generator(0, "walks", number // 2).permutation(count)[:: 1 if number % 2 else -1]
        rows, turns = np.nonzero((self._differs_from(reference) & ~self.is_exposure)[:, order])
        turn_of = np.where(self.is_exposure, -1, np.argsort(order))  # after which a column has the row's own value
        strings = tuple(
            pa.concat_arrays([own, other]).take(np.where(turn_of[index] < turns, rows, len(block)))
            for index, own, other in zip(self.of_strings, block.strings, reference.strings, strict=True)
        )
        X = np.where(turn_of[self.of_numbers] < turns[:, None], to_dense(block.X)[rows], to_dense(reference.X))
        copies = Block(block.rows[rows], X, Labels.absent(len(rows)), strings=strings)
        return Walk(rows * count + order[turns], self.features(copies)) if len(rows) else None

    def _differs_from(self, reference: Block) -> Array:
        """rows × columns."""
        X, numbers = to_dense(self.rows.X), to_dense(reference.X)
        differs = np.zeros((len(X), len(self.is_exposure)), bool)
        rows, slots = np.nonzero((numbers != X) & ~(np.isnan(X) & np.isnan(numbers)))
        differs[rows, self.of_numbers[slots]] = True
        for index, own, other in zip(self.of_strings, self.rows.strings, reference.strings, strict=True):
            is_equal = own.is_null() if other.null_count else pc.equal(own, other[0]).fill_null(False)
            differs[:, index] = ~mask_of(is_equal)
        return differs


def _of_words(inputs: Inputs, block: Block, index: int, slot: int, labels: int) -> Iterator[Game]:
    """From no text, with the row's own values in the other columns. A word enters wherever it stands in the row."""
    words, in_turn = word_counts(block.strings[slot])
    words, indptr, codes = words.cast(pa.string()), in_turn.indptr, in_turn.indices
    _, firsts, distinct = np.unique(owners(indptr) * len(words) + codes, return_index=True, return_inverse=True)
    item_of, firsts = np.argsort(np.argsort(firsts))[distinct], np.sort(firsts)

    def copies(rows: Array, bounds: Array, entries: Array) -> Matrix:
        texts, own = pc.binary_join(list_array(words.take(codes[entries]), bounds), " "), block.take(rows)
        return inputs.features(replace(own, strings=(*own.strings[:slot], texts, *own.strings[slot + 1 :])))

    shown, rows = pc.utf8_normalize(words, "NFC").take(codes[firsts]), owners(indptr)[firsts]
    causes = Causes(rows, np.full(len(rows), index), shown, np.ones(len(rows), bool), are_words=True)
    return _of_items(causes, text_hashes(words)[codes[firsts]], indptr, item_of, copies, max(labels, block.X.shape[1]))


def _of_features(inputs: Inputs, block: Block, labels: int) -> Iterator[Game]:
    """For a wide matrix, from a row of zeros."""
    X = to_csr(block.X)
    largest = np.lexsort((-np.abs(X.data), owners(X.indptr)))

    def copies(rows: Array, bounds: Array, entries: Array) -> Matrix:
        kept = csr(X.data[entries], X.indices[entries], bounds, X.shape[1])
        return inputs.features(block.take(rows).with_features(kept))

    causes = Causes(owners(X.indptr), X.indices[largest], numbers_as_text(X.data[largest]), np.ones(X.nnz, bool))
    return _of_items(causes, causes.columns.astype(np.uint64), X.indptr, np.argsort(largest), copies, labels)


def _of_items(
    items: Causes,
    keys: Array,
    indptr: Array,
    item_of: Array,
    copies: Callable[[Array, Array, Array], Matrix],
    values_per_copy: int,
) -> Iterator[Game]:
    """Rows consist of entries, each of which belongs to an item. A row's items beyond its first ones enter together.

    The `keys` order the items, so a row's effects owe nothing to the other rows. `copies` takes each one's row, and
    the ragged entries that it has, and gives their features.
    """
    ranks = np.arange(len(keys)) - np.searchsorted(items.rows, items.rows)
    kept = np.flatnonzero(ranks <= MOST_ITEMS)
    cause_of = np.searchsorted(kept, item_of, side="right") - 1
    rows, tickets = items.rows[kept], mix(keys[kept])
    sizes = np.bincount(rows, minlength=len(indptr) - 1) * np.maximum(np.diff(indptr), values_per_copy)
    groups = (sizes.cumsum() // _VALUES_AT_ONCE)[rows]

    def walk(own: Array, order_keys: Array) -> Walk:
        order = np.lexsort((order_keys[own], rows[own]))
        bounds, entries = ragged_take(indptr, rows[own])
        has_entered = np.argsort(order)[cause_of[entries] - own[0]] < owners(bounds)
        return Walk(order, copies(rows[own], offsets(has_entered)[bounds], entries[has_entered]))

    for own in np.split(np.arange(len(kept)), np.flatnonzero(np.diff(groups)) + 1) if len(kept) else []:
        at = kept[own]
        causes = Causes(rows[own], items.columns[at], items.values.take(at), ranks[at] < MOST_ITEMS, items.are_words)
        yield Game(causes, map(partial(walk, own), (tickets, ~tickets)), 2)
