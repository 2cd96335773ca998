"""Fitting a `SlotEncoder`. Each column says what it needs of the training rows, and this module gets it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, Values, columns_of
from kernmill.data.encoding.commonest import commonest_values
from kernmill.data.encoding.fitting import TableSummary
from kernmill.data.encoding.slots import SlotEncoder
from kernmill.data.summary import rows_that_count
from kernmill.targets.base import Target


def fit_slot_encoder(
    blocks: Partitions[Block], summary: TableSummary, kinds: Sequence[Column], target: Target, seed: int
) -> SlotEncoder:
    """`blocks` are as they were read, and `summary` is theirs."""
    counted = blocks.map(rows_that_count).filter(len)
    table = _TrainingTable(counted, summary, tuple(kinds), commonest_values(counted, summary, kinds), target, seed)
    samples = columns_of(summary.sample(), kinds)
    encoders = [column.fit_slots(_TrainingColumn(table, place, samples[place])) for place, column in enumerate(kinds)]
    return SlotEncoder(tuple(kinds), tuple(encoders))


@dataclass(frozen=True)
class _TrainingTable:
    blocks: Partitions[Block]
    summary: TableSummary
    kinds: tuple[Column, ...]
    commonest: dict[int, tuple[pa.Array, bool]]
    target: Target
    seed: int


@dataclass(frozen=True)
class _TrainingColumn:
    table: _TrainingTable
    place: int
    sample: Values

    @property
    def rows(self) -> int:
        return self.table.summary.rows

    @property
    def counts(self) -> Any:
        return self.table.summary.counts.get(self.place)

    def commonest(self) -> tuple[pa.Array, bool]:
        return self.table.commonest[self.place]
