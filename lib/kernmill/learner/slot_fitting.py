"""Fitting a table's slots. Unlike its features, they take further passes: for exact counts, and for scores."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, Values, columns_of
from kernmill.data.columns.scores import MODELS, Scores, folds_by_key
from kernmill.data.encoding.commonest import VALUE_BUDGET, ValueBudget, commonest_values
from kernmill.data.encoding.fitting import TableSummary
from kernmill.data.encoding.table import TableEncoder, in_small_pieces
from kernmill.data.matrix import Matrix
from kernmill.data.summary import rows_that_count
from kernmill.learner.score_fitting import (
    MOST_SCORES,
    RIDGE_SETTINGS,
    RidgeRows,
    RidgeSettings,
    fit_scores,
    output_mixing,
)
from kernmill.targets.base import Target

_TRUTHS_AT_ONCE = 1 << 21  # rows × outputs


def fit_slot_encoder(
    blocks: Partitions[Block],
    summary: TableSummary,
    kinds: tuple[Column, ...],
    target: Target,
    seed: int,
    budget: ValueBudget = VALUE_BUDGET,
    ridge: RidgeSettings = RIDGE_SETTINGS,
) -> TableEncoder:
    """`blocks` are as they were read, and `summary` is theirs."""
    blocks = blocks.map(rows_that_count).filter(len)

    def scores_of(index: int, features_of: Callable[[Values], Matrix], width: int) -> Scores:
        """Fitted on the rows that are no gaps."""
        column, mixing = kinds[index], output_mixing(target.outputs, seed)

        def pieces(block: Block) -> Iterator[Block]:
            present = block.take(~column.gaps(columns_of(block, kinds)[index]))
            for piece in present.pieces(_TRUTHS_AT_ONCE // target.outputs):
                yield from in_small_pieces(piece) if column.has_words else [piece]

        def ridge_rows(block: Block) -> RidgeRows:
            values = columns_of(block, kinds)[index]
            outputs = target.truth(target.coded(block.labels)).astype(np.float64) @ mixing
            folds = folds_by_key(column.fold_keys(values, block), seed)
            return RidgeRows.of(block.rows, features_of(values), outputs, block.row_weights, folds)

        rows = blocks.flat_map(pieces).filter(len).map(ridge_rows).cache(f"Scoring the column {column.name!r}")
        return fit_scores(rows, width, mixing.shape[1], seed, column.has_words, ridge)

    commonest, encoders = commonest_values(blocks, summary, budget), []
    most_features = ridge.most_weights // (MODELS * min(target.outputs, MOST_SCORES))
    for index, training in enumerate(summary.training_columns()):
        for_slots = replace(
            training, commonest=commonest.get(index), fit_scores=partial(scores_of, index), most_features=most_features
        )
        encoders.append(kinds[index].slot_encoder.fit(for_slots))
    return TableEncoder(kinds, tuple(encoders), has_slots=True)
