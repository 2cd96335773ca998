"""Fitting an encoding: one pass of summaries whose size does not grow with the rows or their distinct values."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.hashing import uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block, Mask
from kernmill.data.columns.base import Column, Counts, TrainingColumn, Values, columns_of, gap_counts, map_columns
from kernmill.data.columns.number import median_of
from kernmill.data.columns.scores import NO_RATES, RateEncoder, rate_folds
from kernmill.data.encoding.drift import HELD_OUT_FROM, HeldOutValues, summaries_of
from kernmill.data.encoding.suspects import tell_of_near_spellings, telling_time, warn_of_leaks
from kernmill.data.encoding.table import PlainEncoder, TableEncoder, in_small_pieces
from kernmill.data.labels import Name, Vocabulary
from kernmill.data.matrix import to_dense
from kernmill.data.schema import Schema
from kernmill.data.summary import rows_that_count

_SAMPLE_ROWS, _SAMPLE_FIELDS = 50_000, 2_000_000  # what the driver gathers, though never under 200 rows
_RATES_FROM = 1000  # rows of the sample; the rates of fewer are mostly noise


@dataclass
class TableSummary:
    kinds: tuple[Column, ...]
    rows: int
    gaps: Array  # of each column
    counts: dict[int, Counts]  # by the index of each column that has them
    held_out: dict[int, HeldOutValues]  # by the index of each column of categories
    drawn: list[Block]  # the parts of a uniform sample, without its texts

    @staticmethod
    def of(block: Block, kinds: tuple[Column, ...], share: float, seed: int, counts_values: bool) -> TableSummary:
        counts, held_out, kept = {}, {}, []
        for index, (column, values) in enumerate(zip(kinds, columns_of(block, kinds), strict=True)):
            if counts_values and (counted := column.count(values)) is not None:
                counts[index] = counted
            if counts_values and column.is_string and column.can_drift:
                held_out[index] = HeldOutValues.of(values, block.row_places >= HELD_OUT_FROM)
            if column.is_string:
                kept.append(pa.nulls(len(block), pa.string()) if column.has_words else values)
        drawn = replace(block, ids=None, strings=tuple(kept)).take(uniform(block.rows, seed, "encoding") < share)
        return TableSummary(kinds, len(block), gap_counts(block, kinds), counts, held_out, [drawn])

    def merge(self, other: TableSummary) -> TableSummary:
        return TableSummary(
            self.kinds,
            self.rows + other.rows,
            self.gaps + other.gaps,
            {index: counts.merge(other.counts[index]) for index, counts in self.counts.items()},
            {index: values.merge(other.held_out[index]) for index, values in self.held_out.items()},
            self.drawn + [part for part in other.drawn if len(part)],
        )

    def sample(self) -> Block:
        if len(self.drawn) > 1:
            self.drawn = [Block.concatenate(self.drawn)]
        return self.drawn[0]

    def training_columns(self) -> list[TrainingColumn]:
        return [
            TrainingColumn(sample, self.rows, bool(self.gaps[index]), self.counts.get(index))
            for index, sample in enumerate(columns_of(self.sample(), self.kinds))
        ]

    def time_columns(self) -> dict[int, float]:
        """As `telling_time`. Where the rows have no times, those of the latest date column stand for them."""
        sample = self.sample()
        if (times := sample.times) is None:
            pairs = zip(self.kinds, columns_of(sample, self.kinds), strict=True)
            dates = [values for column, values in pairs if column.is_date and not np.isnan(values).all()]
            times = max(dates, key=np.nanmedian, default=None)
        return {} if times is None else telling_time(times, sample, self.kinds)

    def with_rates_from(self, encoder: TableEncoder, is_fitted: Mask, positive: Name | None) -> TableEncoder:
        """The same features, with rates from the rows under this mask alone."""
        sample = self.sample()
        rates = _rates(sample.take(is_fitted(sample)), self.kinds, positive)
        return replace(encoder, rates={index: rates.get(index, NO_RATES) for index in encoder.rates})

    def fitted_schema(self, schema: Schema, encoder: TableEncoder) -> Schema:
        """With the encoder, and with what later rows are compared against."""
        sample = self.sample()
        columns, shares, last_dates = columns_of(sample, self.kinds), {}, {}
        for index, held_out in self.held_out.items():
            # An encoder that keeps only the commonest values does not know some of the training rows'.
            forgotten = encoder.category_encoders[index].unseen(columns[index])
            share = max(held_out.unseen_share, forgotten.rows / len(sample) if forgotten else 0)
            shares[self.kinds[index].name] = round(share, 6)
        for column, days in zip(self.kinds, columns, strict=True):
            if column.is_date and not schema.time_col and not np.isnan(days).all():
                last_dates[column.name] = float(np.nanmax(days))
        usual = [replace(found, unseen_share=shares.get(found.name)) for found in summaries_of(sample, self.kinds)]
        return replace(
            schema, encoding=encoder, features=encoder.width, summaries=tuple(usual), last_dates=last_dates or None
        )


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


def fit_encoding(
    summary: TableSummary, kinds: tuple[Column, ...], keeps_numbers: bool, positive: Name | None
) -> TableEncoder:
    """As features. A table of numbers stays as it is if it has no gaps, or if `keeps_numbers` asks for that.

    `positive` is the label that is set against the rest, if one is.
    """
    sample = summary.sample()
    if all(column.is_plain for column in kinds) and (keeps_numbers or not summary.gaps.any()):
        return PlainEncoder(medians=np.array(map_columns(median_of, len(sample), to_dense(sample.X).T)))
    columns = summary.training_columns()
    encoders = tuple(map_columns(lambda kind, column: kind.feature_encoder.fit(column), len(sample), kinds, columns))
    return TableEncoder(kinds, encoders, rates=_rates(sample, kinds, positive) if len(sample) >= _RATES_FROM else {})


def _rates(sample: Block, kinds: tuple[Column, ...], positive: Name | None) -> dict[int, RateEncoder]:
    is_second = _second_of_two_classes(sample, positive)
    if is_second is None:
        return {}
    folds = rate_folds(sample.row_units)

    def rates_of(column: Column, values: Values) -> RateEncoder | None:
        keys = column.rate_keys(values)
        return None if keys is None else RateEncoder.fit(keys, is_second, folds)

    fitted = map_columns(rates_of, len(sample), kinds, columns_of(sample, kinds))
    return {index: rates for index, rates in enumerate(fitted) if rates}


def _second_of_two_classes(sample: Block, positive: Name | None) -> Array | None:
    """A mask of its rows; None unless the sample has two classes."""
    if not len(sample) or sample.labels.indptr is not None:
        return None
    vocabulary = Vocabulary.of(sample.labels.used_names())
    if positive is None and len(vocabulary) != 2:
        return None
    is_second = vocabulary.classes(sample.labels) == (1 if positive is None else vocabulary.places([positive])[0])
    return np.asarray(is_second) if 0 < is_second.sum() < len(sample) else None
