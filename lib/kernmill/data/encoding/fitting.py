"""Fitting an encoding: one pass of summaries whose size does not grow with the rows or their distinct values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.hashing import uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.encoding.categories import CategoryEncoder, ValueCounts
from kernmill.data.encoding.dates import DateEncoder
from kernmill.data.encoding.numbers import NumberEncoder, median_of
from kernmill.data.encoding.rates import FEWEST_ROWS, RateEncoder, folds_of
from kernmill.data.encoding.table import (
    Encoder,
    FeatureEncoder,
    PlainEncoder,
    TableEncoder,
    columns_of,
    gaps_in,
    in_small_pieces,
)
from kernmill.data.encoding.text import TextCounts, TextEncoder
from kernmill.data.labels import Name, Vocabulary
from kernmill.data.matrix import to_dense
from kernmill.data.schema import ColumnKind
from kernmill.data.summary import rows_that_count

_SAMPLE_ROWS, _SAMPLE_FIELDS = 50_000, 2_000_000  # what the driver gathers, though never under 200 rows


@dataclass
class TableSummary:
    rows: int
    gaps: Array  # of each column
    values: dict[int, ValueCounts]  # by the place of a category column
    words: dict[int, TextCounts]  # and of a text column
    drawn: list[Block]  # the parts of a uniform sample, without its texts

    @staticmethod
    def of(block: Block, kinds: Sequence[ColumnKind], share: float) -> TableSummary:
        values, words, kept = {}, {}, []
        places = [place for place, column in enumerate(kinds) if column.is_string]
        for place, strings in zip(places, block.strings, strict=True):
            if kinds[place].kind == "text":
                words[place] = TextCounts.of(strings)
                kept.append(pa.nulls(len(block), pa.string()))
            else:
                values[place] = ValueCounts.of(strings)
                kept.append(strings)
        drawn = replace(block, ids=None, strings=tuple(kept)).take(uniform(block.rows, 0, "encoding") < share)
        gaps = np.array([gaps_in(column) for column in columns_of(block, kinds)])
        return TableSummary(len(block), gaps, values, words, [drawn])

    def merge(self, other: TableSummary) -> TableSummary:
        return TableSummary(
            self.rows + other.rows,
            self.gaps + other.gaps,
            {place: own.merge(other.values[place]) for place, own in self.values.items()},
            {place: own.merge(other.words[place]) for place, own in self.words.items()},
            self.drawn + [part for part in other.drawn if len(part)],
        )

    def sample(self) -> Block:
        return Block.concatenate(self.drawn)


def summarise(blocks: Partitions[Block], kinds: tuple[ColumnKind, ...], most_rows: int) -> TableSummary:
    """A row is drawn by its number alone, so the split into blocks does not show in the model."""
    share = np.clip(_SAMPLE_FIELDS / len(kinds), 200, _SAMPLE_ROWS) / max(most_rows, 1)
    counted = blocks.map(rows_that_count).filter(len)
    if any(column.kind == "text" for column in kinds):
        counted = counted.flat_map(in_small_pieces)
    summaries = counted.map(lambda block: TableSummary.of(block, kinds, share))
    summary = summaries.fold(TableSummary.merge, "Summarising the columns")
    if summary is None:
        raise InputError("there is no row to train on: the input is empty, or every weight is zero.")
    return summary


def fit_encoding(
    summary: TableSummary, kinds: tuple[ColumnKind, ...], keeps_numbers: bool, positive: Name | None
) -> TableEncoder:
    """A table of numbers stays as it is if it has no gaps, or if `keeps_numbers` asks for that.

    `positive` is the label that is set against the rest, if one is.
    """
    sample = summary.sample()
    if all(column.kind == "number" for column in kinds) and (keeps_numbers or not summary.gaps.any()):
        return PlainEncoder(np.array([median_of(column) for column in to_dense(sample.X).T]))
    drawn = columns_of(sample, kinds)
    encoders = [_fit_column(summary, place, column, drawn[place]) for place, column in enumerate(kinds)]
    rates: list[RateEncoder | None] = [None] * len(kinds)
    if (is_second := _second_of_two_classes(sample, positive)) is not None:
        folds = folds_of(sample.rows)
        for place, column in enumerate(kinds):
            if column.kind in ("number", "category"):
                rates[place] = RateEncoder.fit(drawn[place], is_second, folds)
    return FeatureEncoder(kinds, tuple(encoders), tuple(rates))


def _second_of_two_classes(sample: Block, positive: Name | None) -> Array | None:
    """A mask of its rows; None unless the sample has two classes, and rows enough for rates."""
    if len(sample) < FEWEST_ROWS or sample.labels.indptr is not None:
        return None
    vocabulary = Vocabulary.of(sample.labels.used_names())
    if positive is None and len(vocabulary) != 2:
        return None
    is_second = vocabulary.classes(sample.labels) == (1 if positive is None else vocabulary.places([positive])[0])
    return np.asarray(is_second) if 0 < is_second.sum() < len(sample) else None


def _fit_column(summary: TableSummary, place: int, column: ColumnKind, drawn: Array | pa.Array) -> Encoder:
    has_gaps = bool(summary.gaps[place])
    if column.kind == "category":
        return CategoryEncoder.fit(summary.values[place], drawn, summary.rows, has_gaps)
    if column.kind == "text":
        return TextEncoder.fit(summary.words[place], summary.rows)
    if column.kind == "date":
        return DateEncoder.fit(drawn, has_gaps)
    return NumberEncoder.fit(drawn, has_gaps)
