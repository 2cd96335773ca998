"""A model's input columns, their usual values, and the reference rows that are made of those."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.core.errors import assume
from kernmill.core.hashing import generator
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column
from kernmill.data.columns.number import NumberColumn
from kernmill.data.encoding.drift import summaries_of
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, select_columns, stack, to_dense, widened
from kernmill.data.schema import WIDE_FROM, ColumnSummary, Schema

_REFERENCES, _STEPS_PER_VALUE = (4, 8), 1.8  # the fewest and the most; and what a row may cost for each usual value
MOST_WALKS = 2 * _REFERENCES[1]  # from each reference, in one order of the columns and in its reverse
MOST_ITEMS = 200  # of one row's words, or of its features in a wide matrix, that get an effect of their own
_LEAST_SHARE = 0.02  # of the training rows, for a value to be a usual one
_MOST_RARE_VALUES = 20
UNSEEN = "\0"  # the model takes it for a rare category
_FEWEST_ROWS = 20  # that show a feature's usual values
_TRIED_ORDERS, _COMPARED_COLUMNS = 2000, 6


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


@dataclass(frozen=True)
class Inputs:
    """A wide matrix has no `kinds`: its features are set to 0, and not to their usual values."""

    schema: Schema
    kinds: tuple[Column, ...]
    usual: dict[str, UsualValues]
    references: Block | None = None  # the rows that effects are measured from

    @staticmethod
    def of(schema: Schema, draw_sample: Callable[[], Block]) -> Inputs:
        """A model that was not trained on a table's columns takes their usual values from the rows to explain."""
        if schema.takes_matrices and schema.features >= WIDE_FROM:
            return Inputs(schema, (), {})
        kinds = schema.kinds or tuple(NumberColumn(schema.feature_name(index)) for index in range(schema.features))
        summaries = schema.summaries or summaries_of(_typical_rows(draw_sample(), schema), kinds)
        encoding = schema.encoding
        categories = {column.name: encoding.categories(index) for index, column in enumerate(kinds) if encoding}
        vectors = {column.name for column in kinds if column.is_vector}
        usual = {
            summary.name: UsualValues.of_mean(summary)
            if summary.name in vectors
            else UsualValues.of(summary, categories.get(summary.name))
            for summary in summaries
        }
        return Inputs(schema, kinds, usual, _references(kinds, usual))

    @property
    def copies_per_row(self) -> int:
        """Roughly."""
        if not self.kinds:
            return MOST_ITEMS
        return sum(MOST_ITEMS if column.has_words else MOST_WALKS for column in self.kinds)

    def name_of(self, column: int) -> str:
        return self.kinds[column].name if self.kinds else self.schema.feature_name(column)

    def in_full(self, block: Block) -> Block:
        """With dense numbers, of which none is left off at the end, and strings of one type."""
        width = sum(column.slots for column in self.kinds if not column.is_string)
        X = to_dense(widened(block.X, width)).astype(np.float64)
        return replace(block, X=X, strings=tuple(column.cast(pa.string()) for column in block.strings))

    def features(self, block: Block) -> Matrix:
        encoding = self.schema.encoding
        return block.X if encoding is None else stack([piece.X for piece in encoding.apply(block)])


def _typical_rows(sample: Block, schema: Schema) -> Block:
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


def _references(kinds: Sequence[Column], usual: dict[str, UsualValues]) -> Block:
    """A Latin hypercube: each column has its usual values in proportion, in an order unrelated to its neighbours'.

    They have no text, and a vector is its mean.
    """
    shares = [own.shares for own in usual.values()]
    steps = 2 * sum(1 - own @ own for own in shares)  # of one reference's walks: a column that agrees takes none
    count = int(
        np.clip(_STEPS_PER_VALUE * sum(map(len, shares)) / max(steps, 1e-9), *_REFERENCES) if shares else _REFERENCES[0]
    )
    numbers, strings, levels = [np.empty((0, count))], [], (np.arange(count) + 0.5) / count
    tried, orders = generator(0, "references").permuted(np.tile(levels, (_TRIED_ORDERS, 1)), axis=1), [levels]
    for column in kinds:
        values: list[str | float | None] = [None] * count
        if column.is_vector:
            numbers.append(np.tile(np.array(usual[column.name].values)[:, None], count))
            continue
        if own := usual.get(column.name):
            products = (tried - 0.5) @ (np.array(orders[-_COMPARED_COLUMNS:]) - 0.5).T
            orders.append(tried[(products**2).sum(axis=1).argmin()])
            values = [own.values[index] for index in np.searchsorted(own.shares.cumsum(), orders[-1])]
        if column.is_string:
            strings.append(pa.array(values, pa.string()))
        else:
            numbers.append(np.array(values, np.float64)[None])
    return Block(np.arange(count), np.concatenate(numbers).T, Labels.absent(count), strings=tuple(strings))
