"""Whether a whole input is plainly written with another decimal mark or date format than the model's.

A value is *open* if spellings read it as different numbers, as with 1,250 or 03/04/2024. It is a *proof* if some
spellings refuse it and the others agree, as with 12,5 or 25/12/2024. Columns change their spelling only if their own
refuses a value, another refuses none, there are two proofs or more, and more rows have a proof than only open values.
So one typo changes nothing, and no change is silent.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.core.errors import assume
from kernmill.data.columns.base import Column
from kernmill.data.schema import ReadRules

_FEWEST_PROOFS = 2
_SHOWN = 8

Group = tuple[int, ...]  # indices of columns


@dataclass(frozen=True)
class _Tally:
    """Of the columns that would change their spelling together."""

    refused: dict[str | None, int]  # by spelling: the values that it refuses and another reads
    proofs: int
    open_values: int
    proven_rows: int
    open_rows: int  # that have no proof

    @staticmethod
    def of(columns: Sequence[_Readings]) -> _Tally:
        is_proof = np.array([column.is_proof for column in columns])
        is_open = np.array([column.is_open for column in columns])
        is_proven = is_proof.any(axis=0)
        return _Tally(
            {spelling: sum(column.refused[spelling] for column in columns) for spelling in columns[0].refused},
            int(is_proof.sum()),
            int(is_open.sum()),
            int(is_proven.sum()),
            int((is_open.any(axis=0) & ~is_proven).sum()),
        )

    def merge(self, other: _Tally) -> _Tally:
        return _Tally(
            {spelling: count + other.refused[spelling] for spelling, count in self.refused.items()},
            self.proofs + other.proofs,
            self.open_values + other.open_values,
            self.proven_rows + other.proven_rows,
            self.open_rows + other.open_rows,
        )

    def plain_spelling(self, current: str | None) -> str | None:
        """The one to take instead of `current`, if there is one."""
        fitting = [spelling for spelling, count in self.refused.items() if not count]
        is_decided = len(fitting) == 1 or (len(fitting) > 1 and not self.open_values)
        is_plain = self.proofs >= _FEWEST_PROOFS and self.proven_rows > self.open_rows
        return fitting[0] if self.refused[current] and is_decided and is_plain else None


@dataclass(frozen=True)
class _Readings:
    """What the spellings make of each value of one column."""

    refused: dict[str | None, int]
    is_proof: Array
    is_open: Array

    @staticmethod
    def of(readings: dict[str | None, Array]) -> _Readings:
        values = np.array(list(readings.values()))  # spellings × rows
        is_refused = np.isnan(values) & ~np.isnan(values).all(axis=0)
        is_open = np.fmin.reduce(values) < np.fmax.reduce(values)
        refused = dict(zip(readings, is_refused.sum(axis=1).tolist(), strict=True))
        return _Readings(refused, is_refused.any(axis=0) & ~is_open, is_open)


@dataclass(frozen=True)
class Evidence:
    """What some rows show: of each column alone, and of all those that share a kind and a spelling."""

    tallies: dict[Group, _Tally] = field(default_factory=dict)

    @staticmethod
    def of(kinds: Sequence[Column], batch: pa.RecordBatch, rules: ReadRules) -> Evidence:
        by_column = {}
        for index, column in enumerate(kinds):
            if readings := column.readings(batch[column.name], rules):
                by_column[index] = _Readings.of(readings)
        tallies = {}
        for group in _groups(kinds):
            if read := [by_column[index] for index in group if index in by_column]:
                tallies[group] = _Tally.of(read)
        return Evidence(tallies)

    def merge(self, other: Evidence) -> Evidence:
        both = {
            group: tally.merge(other.tallies[group]) for group, tally in self.tallies.items() if group in other.tallies
        }
        return Evidence(self.tallies | other.tallies | both)

    def disputes(self, kinds: Sequence[Column]) -> bool:
        """Whether a column's own spelling refuses a value that another reads."""
        return any(tally.refused[kinds[group[0]].spelling] for group, tally in self.tallies.items())


def _groups(kinds: Sequence[Column]) -> list[Group]:
    """The columns that training found written alike, and after those each column alone."""
    alike = defaultdict(list)
    for index, column in enumerate(kinds):
        alike[column.kind, column.spelling].append(index)
    return [tuple(group) for group in alike.values() if len(group) > 1] + [(index,) for index in range(len(kinds))]


def respelled(kinds: Sequence[Column], evidence: Evidence, source: str) -> tuple[Column, ...]:
    """The kinds as the input writes them, with an assumption for each change. The evidence must be of all its rows."""
    changed: dict[int, Column] = {}
    for group in _groups(kinds):
        first, tally = kinds[group[0]], evidence.tallies.get(group)
        if tally and group[0] not in changed and (spelling := tally.plain_spelling(first.spelling)):
            changed |= {index: replace(kinds[index], spelling=spelling) for index in group}
            names = ", ".join(repr(kinds[index].name) for index in group[:_SHOWN]) + (", ..." if group[_SHOWN:] else "")
            assume(
                f"{source}: the values in {names} are not written as in training, and are all read as with "
                f"{first.spelling_flag(spelling)}. State that option, or another, since a few rows may not show it."
            )
    return tuple(changed.get(index, column) for index, column in enumerate(kinds))
