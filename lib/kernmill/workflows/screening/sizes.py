"""Whether there are rows enough that count: of each class, and where rows or groups differ much in weight."""

from __future__ import annotations

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, warn
from kernmill.core.hashing import uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.summary import Summary, effective_count, rows_that_count
from kernmill.io.readers.dataset import Dataset

_ENOUGH_ROWS, _ENOUGH_SHARE = 100, 0.1  # either will do
_ENOUGH_GROUPS = 1.8  # as two groups have, of two thirds and a third of the rows
_SAMPLED_ROWS = 20_000
_FEWEST_OTHERS = 5


def refuse_dominant_weights(data: Dataset) -> None:
    def of_block(block: Block) -> tuple[Array, tuple[float, int]]:
        """The sums of 1, w and w²; and the largest weight with its row."""
        weights = block.row_weights.astype(np.float64)
        sums = np.array([len(block), weights.sum(), weights @ weights])
        return sums, (float(weights.max()), int(block.rows[weights.argmax()]))

    found = data.blocks.map(rows_that_count).filter(len).map(of_block).fold(lambda a, b: (a[0] + b[0], max(a[1], b[1])))
    if found is None:
        return
    (rows, total, squares), (weight, row) = found
    if (effective := total**2 / squares) < min(_ENOUGH_ROWS, _ENOUGH_SHARE * rows):
        raise InputError(
            f"{data.place_of(row)}: the weight {weight:g} is {weight / total:.0%} of the whole. The weights are so "
            f"uneven that the {rows:,.0f} rows count as {effective:.1f}, which is too few to validate a model on. "
            "Correct the largest weights, or cap them."
        )


def effective_groups(blocks: Partitions[Block], rows: int) -> tuple[float, float]:
    """Their number, and the largest one's share, from a sample of the rows."""

    def drawn(block: Block) -> Block:
        bare = Block(block.rows, np.empty((len(block), 0)), block.labels, block.weights, groups=block.groups)
        return bare.take(uniform(block.rows, 0, "groups") < _SAMPLED_ROWS / rows)

    parts = blocks.map(rows_that_count).map(drawn).filter(len).collect()
    if not parts:
        return 0, 1
    groups = np.unique(np.concatenate([np.asarray(part.groups) for part in parts]), return_inverse=True)[1]
    sizes = np.bincount(groups, np.concatenate([part.row_weights for part in parts]))
    return effective_count(sizes), float(sizes.max() / sizes.sum())


def refuse_dominant_group(data: Dataset) -> None:
    effective, largest = effective_groups(data.blocks, data.rows)
    if 0 < effective < _ENOUGH_GROUPS:
        rows = "all the rows are" if largest == 1 else f"{largest:.0%} of the rows are"
        raise InputError(
            f"{rows} of one group, so the model cannot be both fitted on most rows and measured on other groups. "
            "Check --group-col: if that value stands for no group, give each of its rows a group of its own."
        )


def check_class_sizes(summary: Summary) -> None:
    """For one label a row."""
    rows, counts = summary.rows, summary.counts
    if rows < _ENOUGH_ROWS or len(counts) < 2:  # fewer rows are plainly a toy
        return
    singletons, (commonest, most) = sum(count == 1 for count in counts.values()), counts.most_common(1)[0]
    if 2 * singletons > rows:
        raise InputError(
            f"{singletons:,} of the {rows:,} rows have a label that no other row has, so they are no classes. "
            "Name another column with --label-col; or, if the labels are amounts, state --task regression."
        )
    if rows - most < _FEWEST_OTHERS:
        warn(
            f"all but {rows - most} of the {rows:,} rows have the label {commonest!r}, which leaves too few of the "
            "other classes to learn from or to validate on. Add rows of those."
        )
