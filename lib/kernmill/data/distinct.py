"""Counting distinct values in bounded memory, by keeping the smallest of their hashes."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.hashing import mix

KEPT_HASHES = 4096
_HASHES_PER_TABLE = 1 << 21
_NONE = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class Distinct:
    """Exact below `most` values. Beyond that, its standard error is 1 / √most of the count."""

    hashes: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    most: int = KEPT_HASHES

    @staticmethod
    def budget_for(columns: int) -> int:
        """How many hashes each of a table's columns may keep."""
        return int(np.clip(_HASHES_PER_TABLE // columns, 64, KEPT_HASHES))

    @staticmethod
    def of(hashes: Array, most: int = KEPT_HASHES) -> Distinct:
        ordered = np.sort(hashes)  # `np.unique` would fill a hash table, which takes many times as long
        return Distinct(np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))[:most].copy(), most)

    @staticmethod
    def of_numbers(values: Array, most: int = KEPT_HASHES) -> Distinct:
        return DistinctByColumn.of_numbers(values[None], most).column(0)

    def merge(self, other: Distinct) -> Distinct:
        return Distinct.of(np.concatenate([self.hashes, other.hashes]), min(self.most, other.most))

    @property
    def count(self) -> int:
        if len(self.hashes) < self.most:
            return len(self.hashes)
        # Of n uniform hashes, the k-th smallest lies near k / n of their range.
        return max(self.most, round((self.most - 1) * 2.0**64 / float(self.hashes[-1])))


@dataclass(frozen=True)
class DistinctByColumn:
    """A `Distinct` for each of many columns, as one matrix. A column with few values is filled up with _NONE."""

    hashes: Array
    most: int

    @staticmethod
    def empty(columns: int, most: int) -> DistinctByColumn:
        return DistinctByColumn(np.full((columns, most), _NONE), most)

    @staticmethod
    def of_numbers(values: Array, most: int) -> DistinctByColumn:
        """From columns × rows, with NaN for a gap."""
        hashes = mix(np.add(values, 0.0, dtype=np.float64, order="C").view(np.uint64))  # + 0.0 turns −0 into 0
        hashes[np.isnan(values)] = _NONE
        return DistinctByColumn._smallest(hashes, most)

    @staticmethod
    def _smallest(hashes: Array, most: int) -> DistinctByColumn:
        hashes.sort(axis=1)
        hashes[:, 1:][hashes[:, 1:] == hashes[:, :-1]] = _NONE
        hashes.sort(axis=1)
        return DistinctByColumn(hashes[:, :most].copy(), most)

    def merge(self, other: DistinctByColumn) -> DistinctByColumn:
        return DistinctByColumn._smallest(np.hstack([self.hashes, other.hashes]), self.most)

    def column(self, index: int) -> Distinct:
        hashes = self.hashes[index]
        return Distinct(hashes[hashes != _NONE], self.most)
