"""What each column looked like in training, and how far other rows have moved from that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy.special import bdtrc

from kernmill.core.arrays import Array
from kernmill.core.errors import assume
from kernmill.core.hashing import mix
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, Values, columns_of, map_columns
from kernmill.data.columns.number import NumberColumn
from kernmill.data.matrix import Matrix, is_sparse, to_dense
from kernmill.data.schema import WIDE_FROM, ColumnSummary, Schema
from kernmill.data.strings import text_hashes

_DRIFTED_FROM = 0.25  # the customary bound of the population stability index
FEWEST_ROWS = 50
HELD_OUT_FROM = 0.8  # of the rows' places, so by time the latest fifth
_COUNTED_VALUES = 4000
_SIGNIFICANCE, _SLACK, _MANY_MORE = 1e-3, 1.25, 0.05


def summaries_of(sample: Block, kinds: Sequence[Column]) -> tuple[ColumnSummary, ...]:
    """Of a uniform sample of the training rows. Texts have none."""
    columns = columns_of(sample, kinds)
    days = _days_of(kinds, columns)

    def summary_of(column: Column, drawn: Values) -> ColumnSummary | None:
        summary = column.summary(drawn)
        if summary is None or days is None or not column.can_drift:
            return summary
        return _with_daily_range(summary, column.bins_of(drawn, summary.values), days)

    return tuple(filter(None, map_columns(summary_of, len(sample), kinds, columns)))


def _days_of(kinds: Sequence[Column], columns: Sequence[Values]) -> Array | None:
    """A number for each row's day, or −1 if it has none. Days of few rows share a number with those that follow."""
    dates = [values for column, values in zip(kinds, columns, strict=True) if column.is_date]
    dates = [values for values in dates if not np.isnan(values).all()]
    if not dates:
        return None
    latest = max(dates, key=lambda values: np.nanmedian(values))  # the day of an order, say, and not of a birth
    is_dated = ~np.isnan(latest)
    _, day_of_row, sizes = np.unique(np.floor(latest[is_dated]), return_inverse=True, return_counts=True)
    _, joined = np.unique((np.cumsum(sizes) - sizes) // FEWEST_ROWS, return_inverse=True)
    days = np.full(len(latest), -1)
    days[is_dated] = joined[day_of_row]
    return days


def _with_daily_range(summary: ColumnSummary, bins: Array, days: Array) -> ColumnSummary:
    """Only days that differ by more than chance count, since noise would widen every range."""
    whole, is_dated = np.array(summary.counts), days >= 0
    shape = (days.max() + 1, len(whole))
    cells = np.ravel_multi_index((days[is_dated], bins[is_dated]), shape)
    daily = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
    rows = daily.sum(axis=1)
    shares, usual = daily / rows[:, None], whole / whole.sum()
    differs = _stability_index(usual, shares, rows[:, None]) > _left_to_chance(whole, rows)
    if not differs.any():
        return summary
    seen = np.vstack([usual, shares[differs]]).round(6)
    return replace(summary, lowest=tuple(seen.min(axis=0).tolist()), highest=tuple(seen.max(axis=0).tolist()))


def _stability_index(before: Array, now: Array, fewer_rows: Array | int) -> Array:
    """Σ (now − before) · ln(now / before), over shares. An empty bin gets half a row on both sides."""
    before, now = np.maximum(before, 0.5 / fewer_rows), np.maximum(now, 0.5 / fewer_rows)
    return np.asarray(((now - before) * np.log(now / before)).sum(axis=-1))


def _left_to_chance(trained_counts: Array, rows: Array | int) -> Array:
    """Three times the index that chance alone gives, which is about bins · (1/n + 1/m)."""
    return np.asarray(3 * np.count_nonzero(trained_counts) * (1 / trained_counts.sum() + 1 / rows))


@dataclass(frozen=True)
class HeldOutValues:
    """How often held-out rows have a category that the other training rows lack. Later rows are judged against that.

    It counts the rows on each side for the values with the least hashes, which are a uniform sample.
    """

    hashes: Array  # ascending
    fitted: Array
    held_out: Array
    held_out_rows: int  # whatever their value

    @staticmethod
    def of(values: pa.Array, is_held_out: Array) -> HeldOutValues:
        coded = values.dictionary_encode()
        size = len(coded.dictionary)
        codes = np.asarray(coded.indices.fill_null(size))
        fitted, held_out = (np.bincount(codes[side], minlength=size)[:size] for side in (~is_held_out, is_held_out))
        return HeldOutValues._least(mix(text_hashes(coded.dictionary)), fitted, held_out, int(is_held_out.sum()))

    @staticmethod
    def _least(hashes: Array, fitted: Array, held_out: Array, held_out_rows: int) -> HeldOutValues:
        distinct, indices = np.unique(hashes, return_inverse=True)
        fitted, held_out = (np.bincount(indices, side)[:_COUNTED_VALUES] for side in (fitted, held_out))
        return HeldOutValues(distinct[:_COUNTED_VALUES], fitted, held_out, held_out_rows)

    def merge(self, other: HeldOutValues) -> HeldOutValues:
        return self._least(
            np.append(self.hashes, other.hashes),
            np.append(self.fitted, other.fitted),
            np.append(self.held_out, other.held_out),
            self.held_out_rows + other.held_out_rows,
        )

    @property
    def unseen_share(self) -> float:
        sampled = float(self.hashes[-1]) / 2.0**64 if len(self.hashes) == _COUNTED_VALUES else 1
        return min(1.0, float(self.held_out[self.fitted == 0].sum() / sampled / max(self.held_out_rows, 1)))


def is_beyond_chance(unseen: int, rows: int, usual_share: float) -> bool:
    return bool(unseen and bdtrc(unseen - 1, rows, min(_SLACK * usual_share, (1 + usual_share) / 2)) < _SIGNIFICANCE)


def is_drift(unseen: int, rows: int, usual_share: float | None) -> bool:
    """A model of an earlier format does not know the usual share."""
    if usual_share is None:
        return False
    return unseen > (usual_share + _MANY_MORE) * rows and is_beyond_chance(unseen, rows, usual_share)


@dataclass(frozen=True)
class Drift:
    """One column's counts in the bins of its summary."""

    column: Column
    summary: ColumnSummary
    counts: Array
    unseen: int = 0  # rows with a category that the model does not know

    @property
    def now(self) -> Array:
        return np.asarray(self.counts / self.counts.sum())

    @property
    def before(self) -> Array:
        """Each bin's share in training. If that varied by the day, the share in its range that is nearest to now's."""
        if self.summary.highest:
            return np.clip(self.now, self.summary.lowest, self.summary.highest)
        return np.array(self.summary.counts) / sum(self.summary.counts)

    @property
    def index(self) -> float:
        return float(_stability_index(self.before, self.now, min(sum(self.summary.counts), self.counts.sum())))

    @property
    def is_clear(self) -> bool:
        return bool(self.index > _DRIFTED_FROM + _left_to_chance(np.array(self.summary.counts), self.counts.sum()))

    @property
    def has_many_unseen(self) -> bool:
        """The index cannot show it where most values are rare ones, as ids are."""
        return is_drift(self.unseen, int(self.counts.sum()), self.summary.unseen_share)

    def in_words(self) -> str:
        """The bin that has changed most."""
        summary, before, now = self.summary, self.before, self.now
        changed = int((np.abs(now - before) + 1e-9 * now).argmax())
        name = [*self.column.bin_names(summary.values), "gaps"][changed]
        then = f"{before[changed]:.0%} of the rows"
        if summary.highest and summary.highest[changed] > summary.lowest[changed]:
            then = f"{summary.lowest[changed]:.0%} to {summary.highest[changed]:.0%} of a day's rows"
        return f"{summary.name!r} ({name}: {then} then, {now[changed]:.0%} now)"


def measure_drift(blocks: Partitions[Block], schema: Schema) -> list[Drift]:
    """The greatest first; none if the rows, which are not yet encoded, are too few."""
    kinds, encoding, usual = schema.kinds, schema.encoding, {summary.name: summary for summary in schema.summaries}
    watched = {
        index: usual[kind.name] for index, kind in enumerate(kinds) if kind.name in usual and schema.watches(kind)
    }
    if not watched:
        return []
    encoders = encoding.category_encoders if encoding else {}

    def count(block: Block) -> list[Array]:
        """For each watched column its bins, and then its unseen values."""
        columns = columns_of(block.usable(), kinds)

        def of_column(index: int) -> Array:
            values, found = columns[index], None
            if encoder := encoders.get(index):
                found = encoder.unseen(values := encoder.matched(values))
            return np.append(kinds[index].bin_counts(values, watched[index].values), found.rows if found else 0)

        return map_columns(of_column, len(block), watched)

    totals = blocks.map(count).fold(lambda left, right: list(map(np.add, left, right)))
    if not totals or totals[0][:-1].sum() < FEWEST_ROWS:
        return []
    pairs = zip(watched, totals, strict=True)
    drifts = [Drift(kinds[index], watched[index], total[:-1], int(total[-1])) for index, total in pairs]
    return sorted(drifts, key=lambda drift: -drift.index)


_ROWS = 500


def with_medians_in_gaps(X: Matrix, schema: Schema | None) -> Matrix:
    """For a model of a matrix that had none, as far as it knows its features' usual values."""
    if schema is None or is_sparse(X) or len(schema.summaries) != X.shape[1] or not (is_gap := np.isnan(X)).any():
        return X
    assume(f"missing values were filled in: {is_gap.sum():,} in X, each with its column's median.")
    return np.where(is_gap, [_median(summary) for summary in schema.summaries], X).astype(X.dtype)


def _median(summary: ColumnSummary) -> float:
    counts = np.cumsum(summary.counts[: len(summary.values)])
    return float(summary.values[int(np.searchsorted(counts, counts[-1] / 2))])


def with_summaries(schema: Schema, X: Matrix) -> Schema:
    if X.shape[1] >= WIDE_FROM:
        return schema
    sample = to_dense(X[np.unique(np.linspace(0, X.shape[0] - 1, _ROWS).astype(np.int64))])
    summaries = (NumberColumn(schema.feature_name(index)).summary(column) for index, column in enumerate(sample.T))
    return replace(schema, summaries=tuple(summaries))
