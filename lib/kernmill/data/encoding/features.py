"""A table as each column's own features side by side, and then the rates of the columns that have them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from kernmill.core.arrays import Array, offsets
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, ColumnEncoder, OneHot, OnnxInput, Unseen, Values, columns_of
from kernmill.data.encoding.pools import Pools, restored
from kernmill.data.encoding.rates import RateEncoder, folds_of
from kernmill.data.encoding.table import TableEncoder, in_small_pieces
from kernmill.data.matrix import Csr, Matrix, compact, csr

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value


@dataclass(frozen=True)
class FeatureEncoder(TableEncoder):
    kind: ClassVar[str] = "features"
    kinds: tuple[Column, ...]
    encoders: tuple[ColumnEncoder, ...]
    rates: tuple[RateEncoder | None, ...]
    leaves_folds_out: bool = False

    @property
    def width(self) -> int:
        return sum(encoder.width for encoder in self.encoders) + sum(own is not None for own in self.rates)

    def for_training(self) -> TableEncoder:
        return replace(self, leaves_folds_out=True)

    def apply(self, block: Block) -> Iterator[Block]:
        for piece in in_small_pieces(block):
            yield replace(piece, X=self._features(piece), strings=())

    def _features(self, block: Block) -> Matrix:
        columns = [self.matched(place, values) for place, values in enumerate(columns_of(block, self.kinds))]
        folds = folds_of(block.row_units) if self.leaves_folds_out else None
        parts = [encoder.apply(values) for encoder, values in zip(self.encoders, columns, strict=True)]
        for column, rate, values in zip(self.kinds, self.rates, columns, strict=True):
            if rate and (keys := column.rate_keys(values)) is not None:
                parts.append(rate.apply(keys, folds))
        return _side_by_side(parts, len(block))

    def level_features(self, place: int) -> list[int]:
        starts = offsets([encoder.width for encoder in self.encoders])
        features = [int(starts[place]) + own for own in self.encoders[place].level_places]
        if self.rates[place]:
            features.append(int(starts[-1]) + sum(own is not None for own in self.rates[:place]))
        return features

    def categories(self, place: int) -> Sequence[str] | None:
        return self.encoders[place].categories

    def matched(self, place: int, values: Values) -> Values:
        return self.encoders[place].matched(values)

    def unseen(self, place: int, values: Values) -> Unseen | None:
        return self.encoders[place].unseen(values)

    def describe(self, pools: Pools) -> dict[str, Any]:
        return {
            "columns": [pools.described(encoder) for encoder in self.encoders],
            "rates": [pools.described(own) if own else None for own in self.rates],
        }

    @classmethod
    def restore(cls, description: dict[str, Any], arrays: dict[str, Array], kinds: tuple[Column, ...]) -> Self:
        pairs = zip(kinds, description["columns"], strict=True)
        encoders = tuple(column.encoder_class(**restored(stored, arrays)) for column, stored in pairs)
        rates = tuple(RateEncoder(**restored(stored, arrays)) if stored else None for stored in description["rates"])
        return cls(kinds, encoders, rates)

    def onnx_inputs(self) -> list[OnnxInput]:
        return [column.onnx_input() for column in self.kinds]

    def onnx_features(self, inputs: list[Value], stated_gaps: tuple[str, ...]) -> Value:
        parts, rates = [], []
        for column, encoder, rate, given in zip(self.kinds, self.encoders, self.rates, inputs, strict=True):
            own_features, own_rate = column.onnx_features(given, encoder, rate, stated_gaps)
            parts += own_features
            if own_rate is not None:
                rates.append(own_rate)
        return inputs[0].graph.side_by_side(parts + rates).astype(np.float32).astype(float)


def _side_by_side(parts: Sequence[Matrix | OneHot], rows: int) -> Matrix:
    """In float32. Dense and one-hot parts have as many entries in every row, so one pass makes them all sparse."""
    dense = [part for part in parts if isinstance(part, np.ndarray)]
    if len(dense) == len(parts):
        return np.ascontiguousarray(np.hstack(dense), np.float32)
    count = sum(part.shape[1] for part in dense) + sum(isinstance(part, OneHot) for part in parts)
    values, indices = np.ones((count, rows), np.float32), np.empty((count, rows), np.int64)
    ragged: list[tuple[Csr, int]] = []  # each with its first feature
    entry = width = 0
    for part in parts:
        if isinstance(part, OneHot):
            indices[entry] = part.places
            indices[entry] += width
            entry, width = entry + 1, width + part.width
        elif isinstance(part, np.ndarray):
            own = part.shape[1]
            values[entry : entry + own] = part.T
            indices[entry : entry + own] = np.arange(width, width + own)[:, None]
            entry, width = entry + own, width + own
        else:
            ragged.append((part, width))
            width += part.shape[1]
    is_stored = values.T != 0
    X = csr(values.T[is_stored], indices.T[is_stored], offsets(is_stored.sum(axis=1)), width)
    for text, first in ragged:
        X = X + csr(text.data.astype(np.float32), text.indices.astype(np.int64) + first, text.indptr, width)
    return compact(X)
