"""The fitted encoding of a whole table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from scipy import sparse

from kernmill.core.arrays import Array
from kernmill.data.blocks import BLOCK_BYTES, Block
from kernmill.data.encoding.categories import CategoryEncoder
from kernmill.data.encoding.numbers import NumberEncoder
from kernmill.data.encoding.rates import RateEncoder, folds_of
from kernmill.data.encoding.text import TextEncoder
from kernmill.data.matrix import Matrix, as_matrix, compact, is_sparse, to_csr, to_dense
from kernmill.data.schema import ColumnKind

Encoder = NumberEncoder | CategoryEncoder | TextEncoder

_BYTES_PER_COLUMN, _BYTES_PER_LETTER = 24, 20  # about what a field, and a byte of text, become as features


def columns_of(block: Block, kinds: Sequence[ColumnKind]) -> list[Any]:
    """The columns of a block that is not yet encoded, in the order of their kinds: NumPy's arrays, or Arrow's."""
    numbers, strings = iter(to_dense(block.X).T), iter(block.strings)
    return [next(strings if column.is_string else numbers) for column in kinds]


def gaps_in(column: Array | pa.Array) -> int:
    return int(np.isnan(column).sum() if isinstance(column, np.ndarray) else column.null_count)


def in_small_pieces(block: Block) -> Iterator[Block]:
    """Pieces whose features will take about BLOCK_BYTES."""
    fields = len(block) * (block.X.shape[1] + len(block.strings))
    encoded_bytes = _BYTES_PER_COLUMN * fields + _BYTES_PER_LETTER * sum(column.nbytes for column in block.strings)
    return block.pieces(max(1, len(block) * BLOCK_BYTES // max(encoded_bytes, 1)))


class TableEncoder(ABC):
    is_plain: ClassVar[bool]

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def apply(self, block: Block) -> Iterator[Block]:
        """The same rows with their features, in one or more blocks."""

    def for_training(self) -> TableEncoder:
        """For the very rows that it was fitted on."""
        return self


@dataclass(frozen=True)
class PlainEncoder(TableEncoder):
    """A table of numbers keeps its values, as LIBSVM would be given them. Only its gaps are filled."""

    is_plain: ClassVar[bool] = True
    medians: Array

    @property
    def width(self) -> int:
        return len(self.medians)

    def apply(self, block: Block) -> Iterator[Block]:
        X = block.X
        if is_sparse(X) or not np.isnan(X).any():  # vectors have no gaps
            yield block
        else:
            yield block.with_features(compact(np.where(np.isnan(X), self.medians, X)))


@dataclass(frozen=True)
class FeatureEncoder(TableEncoder):
    """Each column's features side by side, and then the rates of the columns that have them."""

    is_plain: ClassVar[bool] = False
    kinds: tuple[ColumnKind, ...]
    encoders: tuple[Encoder, ...]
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
        columns = columns_of(block, self.kinds)
        folds = folds_of(block.rows) if self.leaves_folds_out else None
        parts: list[Matrix] = [encoder.apply(column) for encoder, column in zip(self.encoders, columns, strict=True)]
        parts += [own.apply(column, folds) for own, column in zip(self.rates, columns, strict=True) if own]
        parts = [part.astype(np.float32) for part in parts]
        if not any(map(is_sparse, parts)):
            return np.hstack([to_dense(part) for part in parts])
        return compact(as_matrix(sparse.hstack([to_csr(part) for part in parts], format="csr")))
