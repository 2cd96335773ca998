"""Scoring with a model too large to broadcast. The sums are taken where its rows are, a batch of queries at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from kernmill.core import progress
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.blocks import Block
from kernmill.data.matrix import matrix_bytes, stack
from kernmill.data.predictions import Scored
from kernmill.kernels.operator import Sums
from kernmill.sml.model_block import ModelBlock
from kernmill.sml.probing import Probe, Queries, sums_over
from kernmill.sml.rule import SmlRule

T = TypeVar("T")

# One batch of queries is broadcast, and at most eight partial results of it reach the driver at once.
_QUERY_BYTES = 32 << 20
_SUM_BYTES = 6 << 20


def queries_per_batch(outputs: int) -> int:
    return max(1, _SUM_BYTES // (8 * (outputs + 2)))


def _added(left: list[Sums], right: list[Sums]) -> list[Sums]:
    return [a.merge(b) for a, b in zip(left, right, strict=True)]


def summed(rows: Partitions[T], sums_of: Callable[[T], list[Sums]], title: str | None = None) -> list[Sums]:
    """One pass over the model's rows: each block's partial sums, merged."""
    return rows.map(sums_of).total(_added, title)


def _sums_of_part(rule: SmlRule, probe: Probe | None, queries: Queries, part: ModelBlock) -> list[Sums]:
    return sums_over(rule, probe, [part])(queries)


def by_broadcasts(
    data: Partitions[Block], rule: SmlRule, probe: Probe | None, parts: Partitions[ModelBlock]
) -> Iterator[Partitions[Scored]]:
    """The paper's route for a model too large to broadcast: the driver broadcasts each batch, and merges its sums."""
    done = 0
    for batch in _batches(data.stream(), queries_per_batch(rule.outputs)):
        queries = Queries.of(rule, probe, stack([block.X for block in batch]))
        sums = summed(parts, partial(_sums_of_part, rule, probe, queries))
        ends = np.cumsum([len(block) for block in batch])
        spans = [slice(end - len(block), end) for block, end in zip(batch, ends, strict=True)]
        decided = [rule.decide([part.take(span) for part in sums]) for span in spans]
        yield LocalPartitions(list(zip(batch, decided, strict=True)))
        done += ends[-1]
        progress.status(f"Scored {done:,} rows")


def in_tasks(
    data: Partitions[Block], rule: SmlRule, probe: Probe | None, parts: Partitions[ModelBlock]
) -> Partitions[Scored]:
    """For such a model too: each batch's own tasks read its rows. The driver holds a number for each batch."""
    most_rows = queries_per_batch(rule.outputs)
    batches = data.filter(len).flat_map(lambda block: block.pieces(most_rows))
    first_rows = np.sort(batches.map(lambda block: block.rows[0]).collect())
    if not len(first_rows):
        return data.flat_map(lambda block: ())

    def asked(block: Block) -> tuple[int, tuple[Block, Queries]]:
        without_features = block.with_features(np.empty((len(block), 0)))
        return int(np.searchsorted(first_rows, block.rows[0])), (without_features, Queries.of(rule, probe, block.X))

    answered = batches.map(asked).crossed(
        len(first_rows),
        parts,
        meet=lambda batch, part: (batch[0], _sums_of_part(rule, probe, batch[1], part)),
        merge=lambda left, right: (left[0], _added(left[1], right[1])),
    )
    return answered.map(lambda answer: (answer[0], rule.decide(answer[1])))


def _batches(blocks: Iterator[Block], max_rows: int) -> Iterator[list[Block]]:
    batch: list[Block] = []
    rows = size = 0
    for block in blocks:
        row_bytes = max(1, matrix_bytes(block.X) // len(block))
        for piece in block.pieces(max(1, min(max_rows, _QUERY_BYTES // row_bytes))):
            if batch and (rows + len(piece) > max_rows or size + len(piece) * row_bytes > _QUERY_BYTES):
                yield batch
                batch, rows, size = [], 0, 0
            batch.append(piece)
            rows, size = rows + len(piece), size + len(piece) * row_bytes
    if batch:
        yield batch
