"""Scoring with cells too large to broadcast: rows are shuffled to their regions, and the answers back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kernmill.cells.region import Region
from kernmill.core.arrays import Array, offsets
from kernmill.core.partitions import Partitions
from kernmill.core.shuffle import Addressed, meetings, to_targets
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, stack
from kernmill.data.predictions import Predictions, Scored
from kernmill.data.scaling import Scaling
from kernmill.kernels.cell_index import CellIndex
from kernmill.svm.calibration import Calibration
from kernmill.svm.pairs import pairs_of
from kernmill.svm.voting import predictions_from

TASK_BYTES = 32 << 20  # of rows for one copy of a region; a region that gets more is sent to several tasks


@dataclass(frozen=True)
class _Questions:
    rows: Array
    X: Matrix

    def take(self, positions: Array) -> _Questions:
        return _Questions(self.rows[positions], self.X[positions])

    @classmethod
    def stacked(cls, parts: Sequence[_Questions]) -> _Questions:
        return _Questions(np.concatenate([part.rows for part in parts]), stack([part.X for part in parts]))


@dataclass(frozen=True)
class _Answers:
    rows: Array
    predictions: Predictions

    def take(self, positions: Array) -> _Answers:
        return _Answers(self.rows[positions], self.predictions.take(positions))

    @classmethod
    def stacked(cls, parts: Sequence[_Answers]) -> _Answers:
        rows = np.concatenate([part.rows for part in parts])
        return _Answers(rows, Predictions.concatenate([part.predictions for part in parts]))


def score_in_place(
    data: Partitions[Block],
    scaling: Scaling,
    index: CellIndex,
    regions: Partitions[Region],
    calibration: Calibration | None,
    batch_rows: int,
) -> Partitions[Scored]:
    """The blocks with their predictions, in row order. The driver holds a number for each block and region."""
    data = data.filter(len)
    first_rows = np.sort(data.map(lambda block: block.rows[0]).collect())
    if not len(first_rows):
        return data.flat_map(lambda block: ())

    def block_of(rows: Array) -> Array:
        return np.searchsorted(first_rows, rows, side="right") - 1

    # 1. Count the load of each region, and give it as many tasks as that needs.
    def load(block: Block) -> Array:
        return np.bincount(index.cell_of(scaling.apply(block.X)), minlength=len(index)) * block.nbytes / len(block)

    copies = np.ceil(data.map(load).total(np.add) / TASK_BYTES).astype(np.int64)
    first_tasks, tasks = offsets(copies), int(copies.sum())

    # 2. Bring the rows and the regions together.
    def ask(block: Block) -> Addressed[_Questions]:
        X, source = scaling.apply(block.X), int(block_of(block.rows[:1])[0])
        own = index.cell_of(X)
        return Addressed(source, _Questions(block.rows, X), first_tasks[own] + source % copies[own])

    def copy(region: Region) -> Iterator[tuple[int, Region]]:
        return ((task, region) for task in range(first_tasks[region.number], first_tasks[region.number + 1]))

    def answer(meeting: tuple[int, Region, _Questions]) -> Addressed[_Answers]:
        task, region, questions = meeting
        pairs, parts = pairs_of(region.rows.class_count), []
        for start in range(0, len(questions.rows), batch_rows):
            parts.append(
                predictions_from(pairs, region.decisions(questions.X[start : start + batch_rows]), calibration)
            )
        return Addressed(task, _Answers(questions.rows, Predictions.concatenate(parts)), block_of(questions.rows))

    blocks = len(first_rows)
    answered = meetings(regions.flat_map(copy), to_targets(data.map(ask), blocks, tasks), tasks).map(answer)

    # 3. Bring the answers back to their blocks.
    def reunite(meeting: tuple[int, Block, _Answers]) -> Scored:
        _, block, answers = meeting
        return block, answers.predictions.take(np.argsort(answers.rows))

    waiting = data.map(lambda block: (int(block_of(block.rows[:1])[0]), block))
    return meetings(waiting, to_targets(answered, tasks, blocks), blocks, max(data.cores, blocks // 8)).map(reunite)
