"""Scoring with a model too large to broadcast. The sums are taken where its rows are, a batch of queries at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, matrix_bytes, stack
from kernmill.data.predictions import Scored
from kernmill.kernels.operator import Sums
from kernmill.sml.probing import Probe, ProbedRows
from kernmill.sml.rule import SmlRule

T = TypeVar("T")

# One batch of queries is broadcast, and at most eight partial results of it reach the driver at once.
QUERY_BYTES = 32 << 20
SUM_BYTES = 6 << 20


def queries_per_batch(outputs: int) -> int:
    return max(1, SUM_BYTES // (8 * (outputs + 2)))


def _added(left: list[Sums], right: list[Sums]) -> list[Sums]:
    return [a.merge(b) for a, b in zip(left, right, strict=True)]


def summed(rows: Partitions[T], sums_of: Callable[[T], list[Sums]], title: str | None = None) -> list[Sums]:
    """One pass over the model's rows: each block's partial sums, merged."""
    return rows.map(sums_of).total(_added, title)


@dataclass(frozen=True)
class _Queries:
    Z: Matrix
    visitors: dict[int, Array]  # by cell, if there is a probe

    @staticmethod
    def of(rule: SmlRule, probe: Probe | None, X: Matrix) -> _Queries:
        Z = rule.prepare(X)
        return _Queries(Z, {} if probe is None else probe.visitors(Z))

    def sums(self, rule: SmlRule, probe: Probe | None, part: Any) -> list[Sums]:
        """Over one ModelBlock, or with a probe over one Block of whole cells."""
        if probe is None:
            return [expansion.sums(self.Z) for expansion in rule.expansions([part])]
        return [ProbedRows(rule, probe.index, part).sums(self.Z, self.visitors)]


def by_broadcasts(
    data: Partitions[Block], rule: SmlRule, probe: Probe | None, parts: Partitions[Any]
) -> Iterator[Partitions[Scored]]:
    """The paper's route: the driver broadcasts each batch, and merges its sums. Every core works on every batch."""
    done = 0
    for batch in _batches(data.stream(), queries_per_batch(rule.outputs)):
        queries = _Queries.of(rule, probe, stack([block.X for block in batch]))
        sums = summed(parts, partial(queries.sums, rule, probe))
        ends = np.cumsum([len(block) for block in batch])
        spans = [slice(end - len(block), end) for block, end in zip(batch, ends, strict=True)]
        own_sums = ([Sums(part.values[span], part.shift[span]) for part in sums] for span in spans)
        yield LocalPartitions(list(zip(batch, map(rule.decide, own_sums), strict=True)))
        done += ends[-1]
        progress.status(f"Scored {done:,} rows")


def in_tasks(data: Partitions[Block], rule: SmlRule, probe: Probe | None, parts: Partitions[Any]) -> Partitions[Scored]:
    """Each batch's own tasks read the model's rows. The driver holds a number for each batch."""
    most_rows = queries_per_batch(rule.outputs)
    batches = data.filter(len).flat_map(lambda block: block.pieces(most_rows))
    first_rows = np.sort(batches.map(lambda block: block.rows[0]).collect())
    if not len(first_rows):
        return data.flat_map(lambda block: ())

    def asked(block: Block) -> tuple[int, tuple[Block, _Queries]]:
        without_features = block.with_features(np.empty((len(block), 0)))
        return int(np.searchsorted(first_rows, block.rows[0])), (without_features, _Queries.of(rule, probe, block.X))

    answered = batches.map(asked).crossed(
        len(first_rows),
        parts,
        meet=lambda batch, part: (batch[0], batch[1].sums(rule, probe, part)),
        merge=lambda left, right: (left[0], _added(left[1], right[1])),
    )
    return answered.map(lambda answer: (answer[0], rule.decide(answer[1])))


def _batches(blocks: Iterator[Block], max_rows: int) -> Iterator[list[Block]]:
    batch: list[Block] = []
    rows = size = 0
    for block in blocks:
        row_bytes = max(1, matrix_bytes(block.X) // len(block))
        for piece in block.pieces(max(1, min(max_rows, QUERY_BYTES // row_bytes))):
            if batch and (rows + len(piece) > max_rows or size + len(piece) * row_bytes > QUERY_BYTES):
                yield batch
                batch, rows, size = [], 0, 0
            batch.append(piece)
            rows, size = rows + len(piece), size + len(piece) * row_bytes
    if batch:
        yield batch
