"""The fitted transform: from Arrow's columns to a model's features, as training settled it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column
from kernmill.data.columns.number import NumberColumn
from kernmill.data.columns.runs import runs_of
from kernmill.data.encoding.surprises import Surprises
from kernmill.data.faults import Faults
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, compact
from kernmill.data.respelling import Evidence, respelled
from kernmill.data.schema import ReadRules, Schema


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
            reduce(Surprises.merge, (Surprises.of(block, self.schema) for block in blocks)).tell(self.schema)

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
