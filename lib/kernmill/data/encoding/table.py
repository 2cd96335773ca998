"""The fitted encoding of a whole table: from the columns as they were read to a learner's matrix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from kernmill.core.arrays import Array, offsets
from kernmill.data.blocks import BLOCK_BYTES, Block
from kernmill.data.columns.base import Column, ColumnEncoder, OneHot, OnnxInput, Values, columns_of
from kernmill.data.columns.category_encoders import CategoryEncoder
from kernmill.data.columns.number import onnx_numbers
from kernmill.data.columns.scores import RateEncoder, rate_folds
from kernmill.data.matrix import Csr, Matrix, as_matrix, compact, csr, is_sparse, to_csr, with_values
from kernmill.data.schema import Slot

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value

_BYTES_PER_COLUMN, _BYTES_PER_LETTER = 24, 20  # about what a field, and a byte of text, become as features


def in_small_pieces(block: Block) -> Iterator[Block]:
    """Pieces whose features will take about BLOCK_BYTES."""
    if len(block) == 1:
        return iter([block])
    fields = len(block) * (block.X.shape[1] + len(block.strings))
    encoded_bytes = _BYTES_PER_COLUMN * fields + _BYTES_PER_LETTER * sum(column.nbytes for column in block.strings)
    return block.pieces(max(1, len(block) * BLOCK_BYTES // max(encoded_bytes, 1)))


@dataclass(frozen=True)
class TableEncoder:
    """The outputs of each column's encoder side by side, then the rates, and then all of `second`.

    Slots are dense float64, with NaN for a gap. Features are float32, and sparse where that is smaller.
    """

    kinds: tuple[Column, ...] = ()
    encoders: tuple[ColumnEncoder, ...] = ()  # one for each column
    has_slots: bool = False
    rates: dict[int, RateEncoder] = field(default_factory=dict)  # by column index, ascending; only beside features
    blanked: tuple[int, ...] = ()  # outputs that are always 0
    second: TableEncoder | None = None  # for a blend whose members take different encodings
    is_out_of_fold: bool = False

    def for_training(self) -> Self:
        """For the very rows that it was fitted on."""
        return replace(self, is_out_of_fold=True)

    def joined(self, second: TableEncoder) -> Self:
        return replace(self, second=second)

    def without_levels(self, columns: Sequence[int]) -> Self:
        """For a learner that cannot forecast. It would give later rows the accidents of the last week."""
        return replace(self, blanked=self.levels_of(columns))

    def levels_of(self, columns: Sequence[int]) -> tuple[int, ...]:
        """The outputs that would tell the time, if those columns do. A date's weekday and hour are none of them."""
        return tuple(index for column in columns for index in self._level_indices(column))

    def _level_indices(self, column: int) -> list[int]:
        starts = offsets([encoder.width for encoder in self.encoders]).tolist()
        indices = [starts[column] + index for index in self.encoders[column].level_indices]
        return [*indices, starts[-1] + list(self.rates).index(column)] if column in self.rates else indices

    @property
    def is_plain(self) -> bool:
        """Whether its outputs are the input's numbers as they are."""
        return False

    @property
    def width(self) -> int:
        return self._first_width + (self.second.width if self.second else 0)

    @property
    def _first_width(self) -> int:
        return sum(encoder.width for encoder in self.encoders) + len(self.rates)

    @property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(slot for encoder in self.encoders for slot in encoder.slots)

    @cached_property
    def category_encoders(self) -> dict[int, CategoryEncoder]:
        """By column index."""
        return {index: encoder for index, encoder in enumerate(self.encoders) if isinstance(encoder, CategoryEncoder)}

    def categories(self, column: int) -> Sequence[str] | None:
        """The commonest values of the column at this index, if it is of categories."""
        return self.category_encoders[column].categories if column in self.category_encoders else None

    def matched(self, columns: Sequence[Values]) -> list[Values]:
        """With a known category instead of each unseen one that nearly matches it."""
        known = self.category_encoders
        return [known[index].matched(values) if index in known else values for index, values in enumerate(columns)]

    # Applying it

    def apply(self, block: Block) -> Iterator[Block]:
        """The same rows with their outputs, in one or more blocks."""
        for piece in in_small_pieces(block) if self._grows or self.second else [block]:
            X = self.blank(self._encode(piece))
            if self.second:
                halves = X, self.second.blank(self.second._encode(piece))
                X = compact(as_matrix(sparse.hstack([to_csr(half) for half in halves])))
            yield replace(piece, X=X, strings=())

    @property
    def _grows(self) -> bool:
        """Whether encoding takes far more room than the columns do."""
        return not self.has_slots or any(column.has_words for column in self.kinds)

    def _encode(self, block: Block) -> Matrix:
        columns = columns_of(block, self.kinds)
        if self.has_slots:  # codes match their values as they look them up
            return np.ascontiguousarray(np.hstack(self._parts(block, columns)), np.float64)
        columns = self.matched(columns)
        parts = self._parts(block, columns)
        folds = rate_folds(block.row_units) if self.is_out_of_fold else None
        for index, rates in self.rates.items():
            if (keys := self.kinds[index].rate_keys(columns[index])) is not None:
                parts.append(rates.apply(keys, folds))
        return _side_by_side(parts, len(block))

    def _parts(self, block: Block, columns: Sequence[Values]) -> list[Any]:
        return [
            encoder.apply_out_of_fold(values, partial(kind.fold_keys, values, block))
            if self.is_out_of_fold
            else encoder.apply(values)
            for kind, encoder, values in zip(self.kinds, self.encoders, columns, strict=True)
        ]

    def blank(self, X: Matrix) -> Matrix:
        if not self.blanked:
            return X
        if is_sparse(X):
            return with_values(X, np.where(np.isin(X.indices, self.blanked), 0, X.data))
        return np.where(self._is_blanked, 0, X)

    @property
    def _is_blanked(self) -> Array:
        return np.isin(np.arange(self._first_width), self.blanked)

    # Exporting it

    def onnx_inputs(self) -> list[OnnxInput]:
        return [column.onnx_input() for column in self.kinds]

    def onnx_features(self, inputs: list[Value], stated_gaps: tuple[str, ...]) -> Value:
        """`apply` as a graph, in float64."""
        X = self._onnx_encode(inputs, stated_gaps)
        if self.blanked:
            X = X.graph.constant(self._is_blanked).choose(0.0, X)
        return X.graph.side_by_side([X, self.second.onnx_features(inputs, stated_gaps)]) if self.second else X

    def _onnx_encode(self, inputs: list[Value], stated_gaps: tuple[str, ...]) -> Value:
        columns = [kind.onnx_read(given, stated_gaps) for kind, given in zip(self.kinds, inputs, strict=True)]
        parts = [encoder.onnx(values) for encoder, values in zip(self.encoders, columns, strict=True)]
        for index, rates in self.rates.items():
            parts.append(self.kinds[index].onnx_rates(columns[index], rates, self.encoders[index]))
        X = inputs[0].graph.side_by_side(parts)
        return X if self.has_slots else X.astype(np.float32).astype(float)


@dataclass(frozen=True)
class PlainEncoder(TableEncoder):
    """A table of numbers keeps its values, as LIBSVM would be given them. Only its gaps are filled, all at once."""

    medians: Array = field(kw_only=True)

    _grows = False

    def _level_indices(self, column: int) -> list[int]:
        return [column]

    @property
    def is_plain(self) -> bool:
        return not (self.blanked or self.second)

    @property
    def _first_width(self) -> int:
        return len(self.medians)

    def _encode(self, block: Block) -> Matrix:
        X = block.X
        if is_sparse(X) or not np.isnan(X).any():  # vectors have no gaps
            return X
        return compact(np.where(np.isnan(X), self.medians, X))

    def onnx_inputs(self) -> list[OnnxInput]:
        return [OnnxInput("X", np.float32, len(self.medians))]

    def _onnx_encode(self, inputs: list[Value], stated_gaps: tuple[str, ...]) -> Value:
        X = onnx_numbers(inputs[0], stated_gaps)
        return X.then("IsNaN").choose(self.medians, X)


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
            indices[entry] = part.indices
            indices[entry] += width
            entry, width = entry + 1, width + part.width
        elif isinstance(part, np.ndarray):
            size = part.shape[1]
            values[entry : entry + size] = part.T
            indices[entry : entry + size] = np.arange(width, width + size)[:, None]
            entry, width = entry + size, width + size
        else:
            ragged.append((part, width))
            width += part.shape[1]
    is_stored = values.T != 0
    X = csr(values.T[is_stored], indices.T[is_stored], offsets(is_stored.sum(axis=1)), width)
    for text, first in ragged:
        X = X + csr(text.data.astype(np.float32), text.indices.astype(np.int64) + first, text.indptr, width)
    return compact(X)
