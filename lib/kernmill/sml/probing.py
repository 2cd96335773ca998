"""Scoring: the sums over all of a model's rows, or over each query's nearest cells."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from kernmill.core.arrays import Array, positions_by_value
from kernmill.core.partitions import Partitions
from kernmill.core.shuffle import Addressed, to_targets
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import BLOCK_BYTES, Block
from kernmill.data.matrix import Matrix
from kernmill.data.summary import Summary
from kernmill.kernels.cell_index import SAMPLE_ROWS_PER_CELL, CellIndex
from kernmill.kernels.operator import KernelExpansion, Sums
from kernmill.learner.sampling import sample_rows
from kernmill.sml.model_block import ModelBlock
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
