"""What a gate by time sees in stretches of its held-out rows.

A model that is fitted again with those rows will learn a shift in the level of a number from them. So it is no fault
to have missed one, if it explains the rows of each stretch. It is a fault if the newest labels cannot be explained.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.predictions import Scored
from kernmill.data.summary import training_rows
from kernmill.learner.model import Model
from kernmill.learner.splitter import Splitter
from kernmill.targets.numbers import predicted_numbers

_ROWS_PER_STRETCH, _MOST_STRETCHES = 50, 40


def latest_time(blocks: Partitions[Block]) -> float:
    def of_block(block: Block) -> float:
        assert block.times is not None
        return float(block.times.max())

    return blocks.filter(len).map(of_block).total(max)


def later_than(time: float, block: Block) -> Block:
    assert block.times is not None
    return block.take(block.times > time)


def at_own_levels(
    model: Model, rows: Partitions[Block], broadcast_limit: int
) -> tuple[Iterator[Partitions[Scored]], Partitions[Scored]]:
    """For numbers: the model's predictions less their mean error in each stretch, and each stretch's mean label."""
    rows, summary = training_rows(rows)
    by_time = Splitter.plan(rows, summary, "time", seed=0, has_classes=False)
    count = min(summary.rows // _ROWS_PER_STRETCH + 1, _MOST_STRETCHES)

    def stretches(block: Block) -> Array:
        return (by_time.places(block) * count).astype(np.int64)

    def sums(scored: Scored) -> Array:
        block, predictions = scored
        values = 1, block.labels.row_numbers, predictions.chosen
        return np.array([np.bincount(stretches(block), block.row_weights * own, count) for own in values])

    totals = np.sum([own for wave in model.score(rows, broadcast_limit) for own in wave.map(sums).collect()], axis=0)
    labels, predicted = totals[1:] / totals[0].clip(min=1e-300)

    def levelled(scored: Scored) -> Scored:
        block, predictions = scored
        return block, predicted_numbers(predictions.chosen + (labels - predicted)[stretches(block)])

    means = rows.map(lambda block: (block, predicted_numbers(labels[stretches(block)])))
    return (wave.map(levelled) for wave in model.score(rows, broadcast_limit)), means
