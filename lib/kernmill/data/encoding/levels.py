"""Columns that move with time, and an encoding without their level.

A date's level and season can carry a trend, or only the accidents of each week, which later rows will not share.
Its weekday and its hour are safe either way.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, OnnxInput, Unseen, Values, columns_of
from kernmill.data.encoding.pools import Pools
from kernmill.data.encoding.table import TableEncoder
from kernmill.data.matrix import is_sparse, with_values

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value

_MOVES_FROM = 0.85  # a rank correlation; a column that steps once, half way, has 0.87
_FEWEST_ROWS = 30


def moving_with(order: Array, sample: Block, kinds: Sequence[Column]) -> list[int]:
    """The places of the dates and numbers that rise or fall with `order`, which has a number for each row."""
    columns = enumerate(zip(kinds, columns_of(sample, kinds), strict=True))
    ordered = ((place, values) for place, (column, values) in columns if column.is_plain or column.is_date)
    return [place for place, values in ordered if abs(correlation_of_ranks(values, order)) >= _MOVES_FROM]


def correlation_of_ranks(values: Array, order: Array) -> float:
    """Spearman's, over the rows that have a value; 0 if they are few."""
    is_present = ~np.isnan(values)
    ranks = [_ranks(own[is_present]) for own in (values, order)]
    if is_present.sum() < _FEWEST_ROWS or not all(map(np.ptp, ranks)):
        return 0
    return float(np.corrcoef(ranks)[0, 1])


def _ranks(values: Array) -> Array:
    ascending = np.sort(values)
    return np.searchsorted(ascending, values, "left") + np.searchsorted(ascending, values, "right")


def last_dates(sample: Block, kinds: Sequence[Column]) -> dict[str, float]:
    columns = zip(kinds, columns_of(sample, kinds), strict=True)
    return {own.name: float(np.nanmax(days)) for own, days in columns if own.is_date and not np.isnan(days).all()}


@dataclass(frozen=True)
class WithoutLevels(TableEncoder):
    """Another encoding, with some of its features always 0."""

    kind: ClassVar[str] = ""  # it is stored as the other encoding, with one more key
    whole: TableEncoder
    blanked: tuple[int, ...]

    @staticmethod
    def of(whole: TableEncoder, places: Sequence[int]) -> WithoutLevels:
        return WithoutLevels(whole, tuple(feature for place in places for feature in whole.level_features(place)))

    @property
    def width(self) -> int:
        return self.whole.width

    def apply(self, block: Block) -> Iterator[Block]:
        return map(self.blank, self.whole.apply(block))

    def blank(self, encoded: Block) -> Block:
        X = encoded.X
        if is_sparse(X):
            return encoded.with_features(with_values(X, np.where(np.isin(X.indices, self.blanked), 0, X.data)))
        return encoded.with_features(np.where(self._is_blanked, 0, X))

    @property
    def _is_blanked(self) -> Array:
        return np.isin(np.arange(self.width), self.blanked)

    def level_features(self, place: int) -> list[int]:
        return []

    def describe(self, pools: Pools) -> dict[str, Any]:
        return self.whole.describe(pools) | {"kind": self.whole.kind, "blanked": list(self.blanked)}

    def onnx_inputs(self) -> list[OnnxInput]:
        return self.whole.onnx_inputs()

    def onnx_features(self, inputs: list[Value], stated_gaps: tuple[str, ...]) -> Value:
        features = self.whole.onnx_features(inputs, stated_gaps)
        return features.graph.constant(self._is_blanked).choose(0.0, features)

    def categories(self, place: int) -> Sequence[str] | None:
        return self.whole.categories(place)

    def matched(self, place: int, values: Values) -> Values:
        return self.whole.matched(place, values)

    def unseen(self, place: int, values: Values) -> Unseen | None:
        return self.whole.unseen(place, values)
