"""Scoring by the nearest cells (`--probe`), and by broadcast batches where the model stays in its partitions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array, positions_by_value
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.core.shuffle import Addressed, to_targets
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import BLOCK_BYTES, Block
from kernmill.data.matrix import Matrix, matrix_bytes, stack
from kernmill.data.predictions import Scored
from kernmill.data.summary import Summary
from kernmill.kernels.cell_index import SAMPLE_ROWS_PER_CELL, CellIndex
from kernmill.kernels.operator import KernelExpansion, Sums
from kernmill.learner.sampling import sample_rows
from kernmill.sml.rows import ModelBlock
from kernmill.sml.rule import SmlRule

_SAMPLE_BYTES = 64 << 20
_FEWEST_SAMPLE_ROWS_PER_CELL = 15  # where the sample cannot give that many, cells are larger


@dataclass(frozen=True)
class Probe:
    """`--probe`: a query's sums run over its nearest cells only. With a narrow kernel the others add almost nothing.

    A model's rows are stored as they arrived, and are put in order of cells when it first scores.
    """

    index: CellIndex
    count: int  # of the cells that a query visits

    @staticmethod
    def fit(rows: Partitions[Block], summary: Summary, count: int, cell_rows: int, seed: int) -> Probe:
        cells = math.ceil(summary.rows / cell_rows)
        affordable = max(_SAMPLE_BYTES * summary.rows // summary.nbytes, 1000)
        size = min(max(SAMPLE_ROWS_PER_CELL * cells, 1000), affordable)
        sample = sample_rows(rows, summary.rows, size, seed, "cells")
        return Probe(CellIndex.build(sample.X, min(cells, size / _FEWEST_SAMPLE_ROWS_PER_CELL), seed), count)

    def in_order_of_cells(self, parts: Partitions[ModelBlock], nbytes: int) -> Partitions[ModelBlock]:
        """One shuffle, into blocks of whole cells."""
        index, count = self.index, min(math.ceil(nbytes / BLOCK_BYTES), len(self.index))
        sources = {first: number for number, first in enumerate(parts.map(lambda part: part.first_row).collect())}

        def address(part: ModelBlock) -> Addressed[Block]:
            return Addressed(sources[part.first_row], part.block, index.cell_of(part.block.X) * count // len(index))

        groups = to_targets(parts.map(address), len(sources), count).group(count)
        return groups.map(lambda group: ModelBlock(Block.concatenate(group[1])))


@dataclass(frozen=True)
class Queries:
    Z: Matrix
    visitors: dict[int, Array]  # with a probe: for each cell, the queries that visit it

    @staticmethod
    def of(rule: SmlRule, probe: Probe | None, X: Matrix) -> Queries:
        Z = rule.prepare(X)
        if probe is None:
            return Queries(Z, {})
        cells = probe.index.nearest(Z, probe.count).cells
        return Queries(Z, {cell: visits // cells.shape[1] for cell, visits in positions_by_value(cells.ravel())})


def sums_over(rule: SmlRule, probe: Probe | None, parts: list[ModelBlock]) -> Callable[[Queries], list[Sums]]:
    """The function that gives any queries' sums over these rows."""
    if probe is None:
        expansions = rule.expansions(parts)
        return lambda queries: [expansion.sums(queries.Z) for expansion in expansions]
    rows = Block.stacked([part.block for part in parts])
    weights = rule.indicators(rows)
    outputs, by_cell = weights.shape[1], dict[int, KernelExpansion]()
    for cell, members in positions_by_value(probe.index.cell_of(rows.X)):
        by_cell[cell] = KernelExpansion(rule.kernel, rows.X[members], weights[members], ranked=True)

    def probed(queries: Queries) -> list[Sums]:
        Z, visitors = queries.Z, queries.visitors
        total, cells = Sums.empty(Z.shape[0], outputs), sorted(by_cell.keys() & visitors.keys())
        of_cells = parallel_map(lambda cell: by_cell[cell].sums(Z[visitors[cell]]), cells)
        for cell, sums in zip(cells, of_cells, strict=True):
            merged = total.take(visitors[cell]).merge(sums)
            total.values[visitors[cell]], total.shift[visitors[cell]] = merged.values, merged.shift
        return [total]

    return probed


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
