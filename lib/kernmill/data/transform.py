"""The fitted transform: from Arrow's columns to a model's features, as training settled it.

A whole input may be plainly written with another decimal mark or date format than the model's.
A value is *open* if spellings read it as different numbers, as with 1,250 or 03/04/2024. It is a *proof* if some
spellings refuse it and the others agree, as with 12,5 or 25/12/2024. Columns change their spelling only if their own
refuses a value, another refuses none, there are two proofs or more, and more rows have a proof than only open values.
So one typo changes nothing, and no change is silent.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, assume
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import Block, Faults
from kernmill.data.columns.base import Column
from kernmill.data.columns.number import NumberColumn
from kernmill.data.columns.numerals import runs_of
from kernmill.data.encoding.surprises import Surprises
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, compact
from kernmill.data.schema import ReadRules, Schema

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


def read_columns(
    kinds: Sequence[Column], batch: pa.RecordBatch, rules: ReadRules, faults: Faults
) -> tuple[Matrix, tuple[pa.Array, ...]]:
    """A block's X and its strings. Every surface reads its feature columns here, in training too."""
    written = [batch[column.name] for column in kinds]
    plain = _plain_columns(kinds, written, rules)
    numbers, strings = [np.empty((0, len(batch)))], []
    for index, column in enumerate(kinds):
        if index in plain:
            numbers.append(plain[index])
        elif column.is_string:
            strings.append(column.read(written[index], rules, faults))
        else:
            numbers.append(column.read(written[index], rules, faults).T.reshape(column.slots, len(batch)))
    return compact(np.ascontiguousarray(np.concatenate(numbers).T)), tuple(strings)


def _plain_columns(kinds: Sequence[Column], written: Sequence[pa.Array], rules: ReadRules) -> dict[int, Array]:
    """By index, the 1 × rows values of the columns that have nothing to report and nothing to respell."""
    with_points = {index: written[index] for index, column in enumerate(kinds) if column.takes_plain_numbers(rules)}
    plain: dict[int, Array] = {}
    for run in runs_of(with_points, rules.stated_gaps):
        is_done = run.is_plain & ~np.isnan(run.values).any(axis=1) if rules.gap_remedy else run.is_plain
        plain.update(zip(run.places[is_done].tolist(), run.values[is_done, None], strict=True))
    return plain


def kinds_named(schema: Schema, names: Sequence[str]) -> tuple[Column, ...]:
    """The model's columns, in order, under an input's names. A model that stores no kinds takes numbers."""
    if len(schema.kinds) != len(names):
        return tuple(map(NumberColumn, names))
    pairs = zip(schema.kinds, names, strict=True)
    return tuple(column if column.name == name else replace(column, name=name) for column, name in pairs)


@dataclass(frozen=True)
class Transform:
    """For rows in memory. Each batch has the columns of `schema.kinds`, and the first bad row is an error."""

    schema: Schema
    rules: ReadRules

    def read(self, batches: Sequence[pa.RecordBatch], source: str) -> list[Block]:
        """A whole input, not yet encoded. If it is plainly in another spelling, it is read so, as an assumption."""
        kinds = self.schema.kinds
        results = self._read_each(kinds, batches)
        if any(faults.bad.any() for _, faults in results):
            evidence = reduce(Evidence.merge, (Evidence.of(kinds, batch, self.rules) for batch in batches))
            if (others := respelled(kinds, evidence, source)) != kinds:
                results = self._read_each(others, batches)
        for block, faults in results:
            if faults.bad.any():
                row = int(faults.bad.argmax())
                raise InputError(f"{source} row {block.rows[row] + 1}: {faults.describe(row)}")
        return [block for block, _ in results]

    def read_part(self, batch: pa.RecordBatch) -> Block:
        """Some rows of an input. They cannot tell how the rest is written, nor their own position in it."""
        ((block, faults),) = self._read_each(self.schema.kinds, [batch])
        if faults.bad.any():
            raise InputError(faults.describe(int(faults.bad.argmax())))
        return block

    def encode(self, blocks: Sequence[Block]) -> Iterator[Matrix]:
        """The features in pieces, with a warning of gaps and unseen categories."""
        self.warn_of_surprises(blocks)
        for pieces in parallel_map(self._encode, blocks):
            yield from pieces

    def warn_of_surprises(self, blocks: Sequence[Block]) -> None:
        if blocks and self.schema.encoding:
            reduce(Surprises.merge, parallel_map(partial(Surprises.of, schema=self.schema), blocks)).tell(self.schema)

    def _encode(self, block: Block) -> list[Matrix]:
        encoding = self.schema.encoding
        return [block.X] if encoding is None else [piece.X for piece in encoding.apply(block)]

    def _read_each(self, kinds: Sequence[Column], batches: Sequence[pa.RecordBatch]) -> list[tuple[Block, Faults]]:
        first_rows = np.cumsum([0, *map(len, batches)])

        def read(number: int) -> tuple[Block, Faults]:
            batch = batches[number]
            faults = Faults(np.zeros(len(batch), bool))
            X, strings = read_columns(kinds, batch, self.rules, faults)
            rows = first_rows[number] + np.arange(len(batch))
            return Block(rows, X, Labels.absent(len(batch)), strings=strings), faults

        return list(parallel_map(read, range(len(batches))))
