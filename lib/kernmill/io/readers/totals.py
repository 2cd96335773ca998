"""Finding a file's last row to be the sum of its other rows, whatever it is called."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array

SUMMED_COLUMNS = 32  # the first ones; a total shows in any of them
_FEWEST_TERMS = 5
_ROUNDING = 1e-3


@dataclass(frozen=True)
class ColumnSums:
    """Of one or more stretches of rows. Each array is stretches × columns, and a gap counts as 0."""

    last_rows: Array  # each stretch's, in its chunk
    last: Array  # that row's values
    sums: Array  # of the rows before it, as are the next two
    largest: Array
    terms: Array  # values other than 0

    @staticmethod
    def of(values: Array, starts: Array) -> ColumnSums:
        """`starts` has the first row of each stretch."""
        before, last_rows = np.nan_to_num(values.astype(np.float64)), np.append(starts[1:], len(values)) - 1
        last = before[last_rows]
        before[last_rows] = 0
        largest = np.maximum.reduceat(np.abs(before), starts)
        terms = np.add.reduceat(before != 0, starts, dtype=np.int64)
        return ColumnSums(last_rows, last, np.add.reduceat(before, starts), largest, terms)

    def followed_by(self, other: ColumnSums) -> ColumnSums:
        """For two chunks of one file."""
        if self.last.shape != other.last.shape:  # their vectors differ in length, which is refused later
            return other
        largest = np.maximum.reduce([self.largest, np.abs(self.last), other.largest])
        terms = self.terms + (self.last != 0) + other.terms
        return ColumnSums(other.last_rows, other.last, self.sums + self.last + other.sums, largest, terms)

    def only_totals(self) -> ColumnSums:
        """The stretches that end in one. A total may hold means in some columns, so a third of its numbers will do."""
        is_sum = (np.abs(self.last - self.sums) <= _ROUNDING * np.abs(self.last)) & (self.last != 0)
        is_beyond_chance = is_sum & (self.terms >= _FEWEST_TERMS) & (np.abs(self.last) > 2 * self.largest)
        is_total = is_beyond_chance.any(axis=1) & (3 * is_sum.sum(axis=1) >= np.count_nonzero(self.last, axis=1))
        return ColumnSums(**{name: own[is_total] for name, own in vars(self).items()})
