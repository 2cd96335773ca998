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
from kernmill.data.columns.base import Column, Counts, columns_of, gap_counts
from kernmill.data.columns.number import median_of
from kernmill.data.encoding.drift import summaries_of
from kernmill.data.encoding.features import FeatureEncoder
from kernmill.data.encoding.levels import last_dates
from kernmill.data.encoding.plain import PlainEncoder
from kernmill.data.encoding.rates import FEWEST_ROWS, NO_RATES, RateEncoder, folds_of
from kernmill.data.encoding.suspects import tell_of_near_spellings, warn_of_leaks
from kernmill.data.encoding.table import TableEncoder, in_small_pieces
from kernmill.data.encoding.unseen import HELD_OUT_FROM, SidesOfValues
from kernmill.data.labels import Name, Vocabulary
from kernmill.data.matrix import to_dense
from kernmill.data.schema import Schema
from kernmill.data.summary import rows_that_count

_SAMPLE_ROWS, _SAMPLE_FIELDS = 50_000, 2_000_000  # what the driver gathers, though never under 200 rows


@dataclass
class TableSummary:
    rows: int
    gaps: Array  # of each column
    counts: dict[int, Counts]  # by the place of each column that has them
    drawn: list[Block]  # the parts of a uniform sample, without its texts
    sides: dict[int, SidesOfValues]  # by the place of each column of categories

    @staticmethod
    def of(block: Block, kinds: Sequence[Column], share: float, seed: int, counts_values: bool) -> TableSummary:
        counts, sides, kept = {}, {}, []
        for place, (column, values) in enumerate(zip(kinds, columns_of(block, kinds), strict=True)):
            if counts_values and (own := column.count(values)) is not None:
                counts[place] = own
            if counts_values and column.is_string and column.can_drift:
                sides[place] = SidesOfValues.of(values, block.row_places >= HELD_OUT_FROM)
            if column.is_string:
                kept.append(pa.nulls(len(block), pa.string()) if column.has_words else values)
        drawn = replace(block, ids=None, strings=tuple(kept)).take(uniform(block.rows, seed, "encoding") < share)
        return TableSummary(len(block), gap_counts(block, kinds), counts, [drawn], sides)

    def merge(self, other: TableSummary) -> TableSummary:
        return TableSummary(
            self.rows + other.rows,
            self.gaps + other.gaps,
            {place: own.merge(other.counts[place]) for place, own in self.counts.items()},
            self.drawn + [part for part in other.drawn if len(part)],
            {place: own.merge(other.sides[place]) for place, own in self.sides.items()},
        )

    def sample(self) -> Block:
        return Block.concatenate(self.drawn)


def summarise(
    blocks: Partitions[Block], kinds: tuple[Column, ...], most_rows: int, seed: int = 0, counts_values: bool = True
) -> TableSummary:
    """A row is drawn by its number alone, so the split into blocks does not show in the model."""
    slots = sum(column.slots for column in kinds)
    share = np.clip(_SAMPLE_FIELDS / slots, 200, _SAMPLE_ROWS) / max(most_rows, 1)
    counted = blocks.map(rows_that_count).filter(len)
    if counts_values and any(column.has_words for column in kinds):
        counted = counted.flat_map(in_small_pieces)
    summaries = counted.map(lambda block: TableSummary.of(block, kinds, share, seed, counts_values))
    summary = summaries.fold(TableSummary.merge, "Summarising the columns")
    if summary is None:
        raise InputError("there is no row to train on: the input is empty, or every weight is zero.")
    return summary


def checked_summary(blocks: Partitions[Block], schema: Schema, most_rows: int, seed: int) -> TableSummary:
    """With warnings of columns that look wrong."""
    kinds = schema.kinds
    summary = summarise(blocks, kinds, most_rows, seed)
    warn_of_leaks(summary.sample(), kinds)
    tell_of_near_spellings(summary.counts, kinds)
    return summary


def with_encoder(schema: Schema, summary: TableSummary, encoder: TableEncoder) -> Schema:
    sample = summary.sample()
    dates = None if schema.time_col else last_dates(sample, schema.kinds) or None
    shares = _unseen_shares(summary, sample, schema.kinds, encoder)
    summaries = tuple(replace(own, unseen_share=shares.get(own.name)) for own in summaries_of(sample, schema.kinds))
    return replace(schema, encoding=encoder, features=encoder.width, summaries=summaries, last_dates=dates)


def _unseen_shares(
    summary: TableSummary, sample: Block, kinds: Sequence[Column], encoder: TableEncoder
) -> dict[str, float]:
    """An encoding that keeps only the commonest values does not know some of training's own."""
    shares, columns = {}, columns_of(sample, kinds)
    for place, sides in summary.sides.items():
        forgotten = encoder.unseen(place, columns[place])
        shares[kinds[place].name] = round(max(sides.unseen_share, forgotten.rows / len(sample) if forgotten else 0), 6)
    return shares


def fit_encoding(
    summary: TableSummary, kinds: tuple[Column, ...], keeps_numbers: bool, positive: Name | None
) -> TableEncoder:
    """A table of numbers stays as it is if it has no gaps, or if `keeps_numbers` asks for that.

    `positive` is the label that is set against the rest, if one is.
    """
    sample = summary.sample()
    if all(column.is_plain for column in kinds) and (keeps_numbers or not summary.gaps.any()):
        return PlainEncoder(np.array([median_of(column) for column in to_dense(sample.X).T]))
    drawn = columns_of(sample, kinds)
    encoders = [
        column.fit_encoder(drawn[place], summary.counts.get(place), summary.rows, bool(summary.gaps[place]))
        for place, column in enumerate(kinds)
    ]
    rates = _rates(sample, kinds, positive) if len(sample) >= FEWEST_ROWS else [None] * len(kinds)
    return FeatureEncoder(kinds, tuple(encoders), tuple(rates))


def with_rates_of(encoder: FeatureEncoder, rows: Block, positive: Name | None) -> FeatureEncoder:
    """The same features, with rates from these rows alone."""
    pairs = zip(encoder.rates, _rates(rows, encoder.kinds, positive), strict=True)
    return replace(encoder, rates=tuple(old and (new or NO_RATES) for old, new in pairs))


def _rates(sample: Block, kinds: tuple[Column, ...], positive: Name | None) -> list[RateEncoder | None]:
    is_second = _second_of_two_classes(sample, positive)
    if is_second is None:
        return [None] * len(kinds)
    keys = [column.rate_keys(values) for column, values in zip(kinds, columns_of(sample, kinds), strict=True)]
    return [None if own is None else RateEncoder.fit(own, is_second, folds_of(sample.row_units)) for own in keys]


def _second_of_two_classes(sample: Block, positive: Name | None) -> Array | None:
    """A mask of its rows; None unless the sample has two classes."""
    if not len(sample) or sample.labels.indptr is not None:
        return None
    vocabulary = Vocabulary.of(sample.labels.used_names())
    if positive is None and len(vocabulary) != 2:
        return None
    is_second = vocabulary.classes(sample.labels) == (1 if positive is None else vocabulary.places([positive])[0])
    return np.asarray(is_second) if 0 < is_second.sum() < len(sample) else None
