"""The profile of a table's columns of plain numbers, as arrays that have an entry for every column."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.data.columns.runs import Run, runs_of, starting_with_numbers
from kernmill.data.columns.values import is_text
from kernmill.data.distinct import DistinctByColumn


@dataclass(frozen=True)
class PlainCounts:
    """Over the batches in which a column was plain. `points` and `open_points` are as in `MarkEvidence`."""

    gaps: Array
    numbers: Array
    points: Array
    open_points: Array
    distinct: DistinctByColumn

    @staticmethod
    def of(columns: Mapping[int, pa.Array], width: int, stated_gaps: tuple[str, ...], most: int) -> PlainCounts:
        """Of some of a batch's `width` columns, by their places. Up to `most` distinct numbers are counted."""
        gaps, numbers, points, open_points = np.zeros((4, width), np.int64)
        distinct = DistinctByColumn.empty(width, most)
        for run in runs_of(starting_with_numbers(columns, stated_gaps), stated_gaps):
            places, values = run.places[run.is_plain], run.values[run.is_plain]
            gaps[places] = np.isnan(values).sum(axis=1)
            numbers[places] = values.shape[1] - gaps[places]
            hashes = DistinctByColumn.of_numbers(values, most).hashes
            distinct.hashes[places, : hashes.shape[1]] = hashes
            if is_text(run.written.type):
                points[places], open_points[places] = (counts[run.is_plain] for counts in _points(run))
        return PlainCounts(gaps, numbers, points, open_points, distinct)

    @property
    def has_rows(self) -> Array:
        return np.asarray(self.gaps + self.numbers > 0)

    def merge(self, other: PlainCounts) -> PlainCounts:
        return PlainCounts(
            self.gaps + other.gaps,
            self.numbers + other.numbers,
            self.points + other.points,
            self.open_points + other.open_points,
            self.distinct.merge(other.distinct),
        )


def _points(run: Run) -> tuple[Array, Array]:
    """How many of a column's points mark decimals, and how many may mark thousands, as in 1.234. One settles all."""
    place = np.asarray(pc.find_substring(run.written, ".").fill_null(-1)).reshape(run.values.shape)
    length = np.asarray(pc.binary_length(run.written).fill_null(0)).reshape(run.values.shape)
    has_point, size = (place >= 0) & ~np.isnan(run.values), np.abs(run.values)
    may_group = (place == length - 4) & (size >= 1) & (size < 1000)
    count, is_settled = has_point.sum(axis=1), (has_point & ~may_group).any(axis=1)
    return count * is_settled, count * ~is_settled
