"""Fitting a `SlotEncoder`. Each column says what it needs of the training rows, and this module gets it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, Values, columns_of
from kernmill.data.columns.scores import MODELS, MOST_SCORES, MOST_WEIGHTS, Scores, folds_by_key
from kernmill.data.encoding.commonest import commonest_values
from kernmill.data.encoding.fitting import TableSummary
from kernmill.data.encoding.slots import SlotEncoder, fold_keys
from kernmill.data.encoding.table import in_small_pieces
from kernmill.data.matrix import Matrix
from kernmill.data.summary import rows_that_count
from kernmill.learner.ridge_passes import RidgeRows
from kernmill.learner.score_fitting import fit_scores, output_mixing
from kernmill.targets.base import Target

_TRUTHS_AT_ONCE = 1 << 21  # rows × outputs


def fit_slot_encoder(
    blocks: Partitions[Block], summary: TableSummary, kinds: Sequence[Column], target: Target, seed: int
) -> SlotEncoder:
    """`blocks` are as they were read, and `summary` is theirs."""
    counted = blocks.map(rows_that_count).filter(len)
    table = _TrainingTable(counted, summary, tuple(kinds), commonest_values(counted, summary, kinds), target, seed)
    samples = columns_of(summary.sample(), kinds)
    encoders = [column.fit_slots(_TrainingColumn(table, place, samples[place])) for place, column in enumerate(kinds)]
    return SlotEncoder(tuple(kinds), tuple(encoders))


@dataclass(frozen=True)
class _TrainingTable:
    blocks: Partitions[Block]
    summary: TableSummary
    kinds: tuple[Column, ...]
    commonest: dict[int, tuple[pa.Array, bool]]
    target: Target
    seed: int


@dataclass(frozen=True)
class _TrainingColumn:
    table: _TrainingTable
    place: int
    sample: Values

    @property
    def rows(self) -> int:
        return self.table.summary.rows

    @property
    def counts(self) -> Any:
        return self.table.summary.counts.get(self.place)

    def commonest(self) -> tuple[pa.Array, bool]:
        return self.table.commonest[self.place]

    @property
    def most_features(self) -> int:
        return MOST_WEIGHTS // (MODELS * min(self.table.target.outputs, MOST_SCORES))

    def fit_scores(self, features_of: Callable[[Values], Matrix], features: int) -> Scores:
        kinds, target, seed, place = self.table.kinds, self.table.target, self.table.seed, self.place
        column, mixing = kinds[place], output_mixing(target.outputs, seed)

        def pieces(block: Block) -> Iterator[Block]:
            present = block.take(~column.gaps(columns_of(block, kinds)[place]))
            for piece in present.pieces(_TRUTHS_AT_ONCE // target.outputs):
                yield from in_small_pieces(piece) if column.has_words else [piece]

        def ridge_rows(block: Block) -> RidgeRows:
            values = columns_of(block, kinds)[place]
            outputs = target.truth(target.coded(block.labels)).astype(np.float64) @ mixing
            folds = folds_by_key(fold_keys(block, column, values), seed)
            return RidgeRows.of(block.rows, features_of(values), outputs, block.row_weights, folds)

        rows = (
            self.table.blocks.flat_map(pieces).filter(len).map(ridge_rows).cache(f"Scoring the column {column.name!r}")
        )
        return fit_scores(rows, features, mixing.shape[1], seed, column.has_words)
