"""A model's input columns, as the user knows them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kernmill.core.errors import assume
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column
from kernmill.data.columns.number import NumberColumn
from kernmill.data.encoding.drift import summaries_of
from kernmill.data.matrix import Matrix, select_columns, stack, to_dense
from kernmill.data.schema import WIDE_FROM, Schema
from kernmill.explain.changes import MOST_REMOVED, Changes, StandIns, column_changes, without_features

_FEWEST_ROWS = 20
_COPIES_PER_COLUMN = 10


@dataclass(frozen=True)
class Inputs:
    """A wide matrix has no `kinds`: its features are set to 0, and not to their usual values."""

    schema: Schema
    kinds: tuple[Column, ...]
    usual: dict[str, StandIns]

    @staticmethod
    def of(schema: Schema, draw_sample: Callable[[], Block]) -> Inputs:
        """A model that was not trained on a table's columns takes their usual values from the rows to explain."""
        if schema.takes_matrices and schema.features >= WIDE_FROM:
            return Inputs(schema, (), {})
        kinds = schema.kinds or _numbered_columns(schema)
        summaries = schema.summaries or summaries_of(_with_usual_values(draw_sample(), schema), kinds)
        encoding = schema.encoding
        categories = {column.name: encoding.categories(place) for place, column in enumerate(kinds) if encoding}
        vectors = {column.name for column in kinds if column.is_vector}
        usual = {
            own.name: StandIns.of_mean(own) if own.name in vectors else StandIns.of(own, categories.get(own.name))
            for own in summaries
        }
        return Inputs(schema, kinds, usual)

    @property
    def copies_per_row(self) -> int:
        """Roughly."""
        if not self.kinds:
            return MOST_REMOVED
        return sum(MOST_REMOVED if column.has_words else _COPIES_PER_COLUMN for column in self.kinds)

    def name_of(self, column: int) -> str:
        return self.kinds[column].name if self.kinds else self.schema.feature_name(column)

    def changes(self, block: Block) -> Iterator[Changes]:
        return column_changes(block, self.kinds, self.usual) if self.kinds else without_features(block)

    def features(self, block: Block) -> Matrix:
        encoding = self.schema.encoding
        return block.X if encoding is None else stack([piece.X for piece in encoding.apply(block)])


def _numbered_columns(schema: Schema) -> tuple[Column, ...]:
    return tuple(NumberColumn(schema.feature_name(place)) for place in range(schema.features))


def _with_usual_values(sample: Block, schema: Schema) -> Block:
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
