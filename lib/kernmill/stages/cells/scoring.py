"""Scoring each row by its own cell: in one process, or by a shuffle of the rows to regions too large to broadcast."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Self, TypeVar

import numpy as np

from kernmill.core.arrays import Array, offsets, positions_by_value
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.core.shuffle import Addressed, meetings, to_targets
from kernmill.core.threads import parallel_each
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, stack
from kernmill.kernels.cell_index import CellIndex
from kernmill.learner.terms import Term


@dataclass(frozen=True)
class Region(ABC):
    """A few dozen neighbouring cells, which one task fits and one shard stores. A subclass has their coefficients."""

    number: int
    index: CellIndex
    starts: Array  # cell c has the coefficients starts[c]:starts[c + 1]

    @property
    @abstractmethod
    def nbytes(self) -> int: ...


R = TypeVar("R", bound=Region)


@dataclass(frozen=True)
class Cells(Term, Generic[R]):
    """`index` finds a row's region, and the regions are numbered as its cells are."""

    index: CellIndex
    regions: Partitions[R]
    nbytes: int
    outputs: int

    def points(self, X: Matrix) -> Matrix:
        """The rows in the space that is divided."""
        return X

    @abstractmethod
    def cell_values(self, region: R, cell: int, X: Matrix) -> Array:
        """rows × outputs."""

    def _region_values(self, region: R, X: Matrix, points: Matrix) -> Array:
        result = np.empty((X.shape[0], self.outputs))
        for cell, own in positions_by_value(region.index.cell_of(points)):
            result[own] = self.cell_values(region, cell, X[own])
        return result

    @cached_property
    def _by_number(self) -> dict[int, R]:
        return {region.number: region for region in self.regions.stream()}

    def gathered(self) -> Self:
        """With its regions in this process, so that it can be pickled."""
        return replace(self, regions=LocalPartitions(list(self._by_number.values())))

    def values(self, X: Matrix) -> Array:
        regions, points, result = self._by_number, self.points(X), np.empty((X.shape[0], self.outputs))

        def score(visitors: tuple[int, Array]) -> None:
            number, own = visitors
            rows = X[own]
            result[own] = self._region_values(regions[number], rows, rows if points is X else points[own])

        parallel_each(score, list(positions_by_value(self.index.cell_of(points))))
        return result

    def values_in_place(
        self, data: Partitions[Block], prepare: Callable[[Matrix], Matrix], batch_rows: int, task_bytes: int = 32 << 20
    ) -> Partitions[tuple[Block, Array]]:
        """Each block with its rows' values. The regions stay in their partitions.

        A region that gets more than `task_bytes` of rows is copied to several tasks.
        """
        shared = replace(self, regions=LocalPartitions([]))  # a task cannot refer to the engine's partitions

        def locate(X: Matrix) -> tuple[Matrix, Array]:
            X = prepare(X)
            return X, shared.index.cell_of(shared.points(X))

        def predict(region: R, X: Matrix) -> Array:
            return shared._region_values(region, X, shared.points(X))

        return _score_by_shuffle(data, self.regions, len(self.index), locate, predict, batch_rows, task_bytes)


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
    values: Array

    def take(self, positions: Array) -> _Answers:
        return _Answers(self.rows[positions], self.values[positions])

    @classmethod
    def stacked(cls, parts: Sequence[_Answers]) -> _Answers:
        rows = np.concatenate([part.rows for part in parts])
        return _Answers(rows, np.concatenate([part.values for part in parts]))


def _score_by_shuffle(
    data: Partitions[Block],
    regions: Partitions[R],
    region_count: int,
    locate: Callable[[Matrix], tuple[Matrix, Array]],
    predict: Callable[[R, Matrix], Array],
    batch_rows: int,
    task_bytes: int,
) -> Partitions[tuple[Block, Array]]:
    """The blocks with their values, in row order. The driver holds a number for each block and region.

    `locate` gives rows as `predict` takes them, and the region of each.
    """
    data = data.filter(len)
    first_rows = np.sort(data.map(lambda block: block.rows[0]).collect())
    if not len(first_rows):
        return data.flat_map(lambda block: ())

    def block_of(rows: Array) -> Array:
        return np.searchsorted(first_rows, rows, side="right") - 1

    # 1. Count the load of each region, and give it as many tasks as that needs.
    def load(block: Block) -> Array:
        return np.bincount(locate(block.X)[1], minlength=region_count) * block.nbytes / len(block)

    copies = np.ceil(data.map(load).total(np.add) / task_bytes).astype(np.int64)
    first_tasks, tasks = offsets(copies), int(copies.sum())

    # 2. Bring the rows and the regions together.
    def ask(block: Block) -> Addressed[_Questions]:
        (X, own), source = locate(block.X), int(block_of(block.rows[:1])[0])
        return Addressed(source, _Questions(block.rows, X), first_tasks[own] + source % copies[own])

    def copy(region: R) -> Iterator[tuple[int, R]]:
        return ((task, region) for task in range(first_tasks[region.number], first_tasks[region.number + 1]))

    def answer(meeting: tuple[int, R, _Questions]) -> Addressed[_Answers]:
        task, region, questions = meeting
        starts = range(0, len(questions.rows), batch_rows)
        parts = [predict(region, questions.X[start : start + batch_rows]) for start in starts]
        return Addressed(task, _Answers(questions.rows, np.concatenate(parts)), block_of(questions.rows))

    blocks = len(first_rows)
    answered = meetings(regions.flat_map(copy), to_targets(data.map(ask), blocks, tasks), tasks).map(answer)

    # 3. Bring the answers back to their blocks.
    def reunite(meeting: tuple[int, Block, _Answers]) -> tuple[Block, Array]:
        _, block, answers = meeting
        return block, answers.values[np.argsort(answers.rows)]

    waiting = data.map(lambda block: (int(block_of(block.rows[:1])[0]), block))
    return meetings(waiting, to_targets(answered, tasks, blocks), blocks, max(data.cores, blocks // 8)).map(reunite)
