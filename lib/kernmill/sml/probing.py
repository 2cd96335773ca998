"""`--probe`: each query's sums run over its nearest cells only. With a narrow kernel the others add almost nothing.

A model's rows are stored as they arrived, and are put in order of cells when it first scores.
"""

from __future__ import annotations

import math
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
from kernmill.sml.rule import SmlRule

CELL_ROWS = 250
_SAMPLE_BYTES = 64 << 20
_FEWEST_SAMPLE_ROWS_PER_CELL = 15  # where the sample cannot give that many, cells are larger


@dataclass(frozen=True)
class Probe:
    index: CellIndex
    count: int  # of the cells that a query visits

    @staticmethod
    def fit(rows: Partitions[Block], summary: Summary, count: int, seed: int) -> Probe:
        cells = math.ceil(summary.rows / CELL_ROWS)
        affordable = max(_SAMPLE_BYTES * summary.rows // summary.nbytes, 1000)
        size = min(max(SAMPLE_ROWS_PER_CELL * cells, 1000), affordable)
        sample = sample_rows(rows, summary.rows, size, seed, "cells")
        return Probe(CellIndex.build(sample.X, min(cells, size / _FEWEST_SAMPLE_ROWS_PER_CELL), seed), count)

    def visitors(self, Z: Matrix) -> dict[int, Array]:
        """For each cell, the queries that visit it."""
        cells = self.index.nearest(Z, self.count).cells
        return {cell: visits // cells.shape[1] for cell, visits in positions_by_value(cells.ravel())}

    def in_order_of_cells(self, rows: Partitions[Block], nbytes: int) -> Partitions[Block]:
        """One shuffle, into blocks of whole cells."""
        index, count = self.index, min(math.ceil(nbytes / BLOCK_BYTES), len(self.index))
        firsts = rows.map(lambda block: int(block.rows[0])).collect()
        sources = {first: number for number, first in enumerate(firsts)}

        def address(block: Block) -> Addressed[Block]:
            return Addressed(sources[int(block.rows[0])], block, index.cell_of(block.X) * count // len(index))

        return (
            to_targets(rows.map(address), len(sources), count)
            .group(count)
            .map(lambda group: Block.concatenate(group[1]))
        )


class ProbedRows:
    """Rows with one kernel sum for each of their cells."""

    def __init__(self, rule: SmlRule, index: CellIndex, rows: Block) -> None:
        weights = rule.indicators(rows)
        self._outputs = weights.shape[1]
        self._expansions = {
            cell: KernelExpansion(rule.kernel, rows.X[own], weights[own], ranked=True)
            for cell, own in positions_by_value(index.cell_of(rows.X))
        }

    def sums(self, Z: Matrix, visitors: dict[int, Array]) -> Sums:
        def visit(cell: int) -> Sums:
            return self._expansions[cell].sums(Z[visitors[cell]])

        total, cells = Sums.empty(Z.shape[0], self._outputs), sorted(self._expansions.keys() & visitors.keys())
        for cell, part in zip(cells, parallel_map(visit, cells), strict=True):
            own = visitors[cell]
            merged = Sums(total.values[own], total.shift[own]).merge(part)
            total.values[own], total.shift[own] = merged.values, merged.shift
        return total
