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
from kernmill.data.predictions import Predictions, Scored
from kernmill.data.summary import training_rows
from kernmill.learner.model import Model
from kernmill.learner.splitter import Splitter
from kernmill.metrics.criterion import Criterion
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
    """For numbers: the model's predictions at the level of each stretch, and that level alone."""
    rows, summary = training_rows(rows)
    by_time = Splitter.plan(rows, summary, "time", seed=0, has_classes=False)
    count = min(summary.rows // _ROWS_PER_STRETCH + 1, _MOST_STRETCHES)

    def stretches(block: Block) -> Array:
        return (by_time.places(block) * count).astype(np.int64)

    def sums(scored: Scored) -> Array:
        block, predictions = scored
        values = _exposures(predictions), block.labels.row_numbers, predictions.chosen
        return np.array([np.bincount(stretches(block), block.row_weights * own, count) for own in values])

    totals = np.sum([own for wave in model.score(rows, broadcast_limit) for own in wave.map(sums).collect()], axis=0)
    labels, predicted = totals[1:] / totals[0].clip(min=1e-300)
    is_factor, exposures_of = Criterion.of(model.params).has_log_link, model.exposure_reader()

    def levelled(scored: Scored) -> Scored:
        (block, predictions), own = scored, stretches(scored[0])
        changes = predictions.chosen / predicted[own] if is_factor else _exposures(predictions)
        numbers = predictions.chosen + changes * (labels - predicted)[own]
        return block, predicted_numbers(numbers.clip(min=0) if is_factor else numbers, exposures=predictions.exposures)

    def mean(block: Block) -> Scored:
        exposures = exposures_of(block.X)
        numbers = labels[stretches(block)] * (1 if exposures is None else exposures)
        return block, predicted_numbers(numbers, exposures=exposures)

    return (wave.map(levelled) for wave in model.score(rows, broadcast_limit)), rows.map(mean)


def _exposures(predictions: Predictions) -> Array | float:
    return 1.0 if predictions.exposures is None else predictions.exposures
