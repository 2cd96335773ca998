"""A start for the exact SVM on large data: each cell of neighbours solved alone (Hsieh, Si & Dhillon 2014).

Every cell's multipliers are feasible, so together they are too. Their support vectors are most of the final ones.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from kernmill.core.arrays import positions_by_value
from kernmill.core.hashing import lottery, uniform
from kernmill.core.partitions import Partitions
from kernmill.kernels.base import Kernel
from kernmill.kernels.cell_index import SAMPLE_ROWS_PER_CELL, CellIndex
from kernmill.learner.sampling import TrainingSet
from kernmill.svm.examples import Examples
from kernmill.svm.options import SvmParams
from kernmill.svm.pool import Pool
from kernmill.svm.rule import Rule

CELL_ROWS = 6000
_MOST_CELLS = 500  # more rows than fill them are thinned
_CAPPED_AT = 4  # cell sizes, for a cell that cannot be split
_TOL = 0.1


def rule_of_cells(data: TrainingSet, rows: Partitions[Examples], kernel: Kernel, params: SvmParams) -> Rule | None:
    """The sum of the cells' rules, with no bias. None if it has no support vectors, or more than the budget."""
    cells, C, seed = min(data.rows / CELL_ROWS, _MOST_CELLS), params.cost, params.seed
    index = CellIndex.build(data.sample(math.ceil(cells * SAMPLE_ROWS_PER_CELL), seed, "cells").X, cells, seed)
    share = _MOST_CELLS * CELL_ROWS / data.rows

    def route(block: Examples) -> Iterator[tuple[int, Examples]]:
        kept = block.take(uniform(block.keys, seed, "cells") < share)
        return ((cell, kept.take(own)) for cell, own in positions_by_value(index.cell_of(kept.X)))

    def solve(group: tuple[int, list[Examples]]) -> Iterator[Rule]:
        cell = Examples.concatenate(group[1]).merged()
        cell = cell.take(np.sort(np.argsort(lottery(cell.keys, seed, "within cells"))[: _CAPPED_AT * CELL_ROWS]))
        if np.ptp(cell.classes):
            pool = Pool(kernel, cell, C, _TOL)
            pool.solve(_TOL)
            yield Rule.of(kernel, cell, pool.multipliers, np.zeros(len(pool.pairs)))

    groups = rows.flat_map(route).group(len(index), min(len(index), 8 * rows.cores))
    rules = groups.flat_map(solve).cache("Solving cells as a start")
    if not 0 < sum(rules.map(len).collect()) <= params.budget:
        return None
    gathered = rules.collect()
    return Rule.combination(gathered, [1] * len(gathered))
