"""Whether there are rows enough that count: of each class, and where rows or groups differ much in weight."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.errors import InputError, warn
from kernmill.core.hashing import uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.moments import effective_count
from kernmill.data.summary import Summary, rows_that_count
from kernmill.io.readers.dataset import Dataset

_ENOUGH_ROWS, _ENOUGH_SHARE = 100, 0.1  # either will do
_ENOUGH_GROUPS = 1.8  # as two groups have, of two thirds and a third of the rows
_SAMPLED_ROWS = 20_000
_JUDGED_FROM = 100  # rows; fewer are plainly a toy
_FEWEST_OTHERS = 5


@dataclass(frozen=True)
class _Weights:
    rows: int
    total: float
    squares: float
    heaviest: tuple[float, int]  # its weight and its row

    @staticmethod
    def of(block: Block) -> _Weights:
        weights = block.row_weights.astype(np.float64)
        heaviest = float(weights.max()), int(block.rows[weights.argmax()])
        return _Weights(len(block), float(weights.sum()), float(weights @ weights), heaviest)

    def merge(self, other: _Weights) -> _Weights:
        heaviest = max(self.heaviest, other.heaviest)
        return _Weights(self.rows + other.rows, self.total + other.total, self.squares + other.squares, heaviest)


def refuse_dominant_weights(data: Dataset) -> None:
    found = data.blocks.map(rows_that_count).filter(len).map(_Weights.of).fold(_Weights.merge)
    if found is None or (worth := found.total**2 / found.squares) >= min(_ENOUGH_ROWS, _ENOUGH_SHARE * found.rows):
        return
    weight, row = found.heaviest
    raise InputError(
        f"{data.place_of(row)}: the weight {weight:g} is {weight / found.total:.0%} of the whole. The weights are so "
        f"uneven that the {found.rows:,} rows count as {worth:.1f}, which is too few to validate a model on. "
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
    worth, largest = effective_groups(data.blocks, data.rows)
    if 0 < worth < _ENOUGH_GROUPS:
        rows = "all the rows are" if largest == 1 else f"{largest:.0%} of the rows are"
        raise InputError(
            f"{rows} of one group, so the model cannot be both fitted on most rows and measured on other groups. "
            "Check --group-col: if that value stands for no group, give each of its rows a group of its own."
        )


def check_class_sizes(summary: Summary) -> None:
    """For one label a row."""
    rows, counts = summary.rows, summary.counts
    if rows < _JUDGED_FROM or len(counts) < 2:
        return
    alone, (commonest, most) = sum(count == 1 for count in counts.values()), counts.most_common(1)[0]
    if 2 * alone > rows:
        raise InputError(
            f"{alone:,} of the {rows:,} rows have a label that no other row has, so they are no classes. "
            "Name another column with --label-col; or, if the labels are amounts, state --task regression."
        )
    if rows - most < _FEWEST_OTHERS:
        warn(
            f"all but {rows - most} of the {rows:,} rows have the label {commonest!r}, which leaves too few of the "
            "other classes to learn from or to validate on. Add rows of those."
        )
