"""Stratified subsamples of the whole data set, as a function of the seed and the order of the rows alone.

A row's position is its place when the rows are listed class by class. The driver draws positions, and each block
works out its own from the class counts of the blocks before it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from kernmill.core.arrays import Array, offsets, positions_in
from kernmill.core.hashing import generator, uniform
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary
from kernmill.data.summary import Summary, by_label

R = TypeVar("R")
_RARE_CLASS_ROWS = 25


def quotas(counts: Array, size: int, rare_rows: int = _RARE_CLASS_ROWS) -> Array:
    """Rows to draw from each class: in proportion, but enough of a rare class to learn from."""
    if size >= counts.sum():
        return counts
    floor = np.minimum(counts, max(1, min(rare_rows, size // (4 * len(counts)))))
    rare = counts * size / counts.sum() < floor
    shares = np.where(rare, floor, counts * max(size - floor[rare].sum(), 0) / max(counts[~rare].sum(), 1))
    result = np.maximum(shares.astype(np.int64), np.minimum(counts, 1))
    result[np.argsort(result - shares, kind="stable")[: max(size - result.sum(), 0)]] += 1
    return np.minimum(result, counts)


def _union(parts: Sequence[Array]) -> Array:
    """Of positions. `np.unique` hashes them first, which takes many times as long."""
    ordered = np.sort(np.concatenate(parts))
    return ordered[np.diff(ordered, prepend=-1) > 0]


@dataclass(frozen=True)
class TrainingSet:
    """Blocks whose label codes are classes, and how many rows of each class each block has."""

    blocks: Partitions[Block]
    counts: Array
    first_positions: dict[int, Array]  # by a block's first row
    rare_rows: int = _RARE_CLASS_ROWS  # that a sample takes of a rare class

    @staticmethod
    def counted(blocks: Partitions[Block], summary: Summary, vocabulary: Vocabulary) -> TrainingSet:
        classes = len(vocabulary)

        def count(block: Block) -> tuple[int, Array]:
            return int(block.rows[0]), np.bincount(block.labels.codes, minlength=classes)

        if all(block.classes for block in summary.blocks):
            by_first_row = {block.first_row: by_label(vocabulary, block.classes) for block in summary.blocks}
        else:  # the labels were too many for the summary to keep
            by_first_row = dict(blocks.map(count).collect())
        first_rows = sorted(by_first_row)
        table = np.array([by_first_row[first] for first in first_rows], np.int64)
        counts = table.sum(axis=0)
        firsts = offsets(counts)[:-1] + np.cumsum(table, axis=0) - table
        return TrainingSet(blocks, counts, dict(zip(first_rows, firsts, strict=True)))

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    def draw(self, size: int, seed: int, purpose: str, number: int = 0) -> Array:
        """The sorted positions of one subsample."""
        random = generator(seed, purpose, number)
        classes = zip(offsets(self.counts), self.counts, quotas(self.counts, size, self.rare_rows), strict=False)
        return np.sort(np.concatenate([first + random.choice(count, quota, False) for first, count, quota in classes]))

    def corrections(self, size: int) -> Array:
        """Weights by which a class that is drawn out of proportion counts as it does in the whole set."""
        drawn = quotas(self.counts, size, self.rare_rows)
        return (self.counts / self.rows) / np.maximum(drawn / drawn.sum(), 1e-300)

    def on_samples(
        self, size: int, draws: Sequence[Array], work: Callable[[Block], R], title: str | None = None
    ) -> list[R]:
        """Shuffle each subsample to a task and run `work` on it there, with corrected weights."""
        tasks = min(len(draws), self.blocks.cores)
        wanted = list(parallel_map(_union, [draws[task::tasks] for task in range(tasks)]))
        everything = _union(wanted)
        first_positions, corrections = self.first_positions, self.corrections(size)

        def route(block: Block) -> Iterator[tuple[int, tuple[Array, Block]]]:
            classes, firsts = block.labels.codes.astype(np.int16), first_positions[int(block.rows[0])]
            order = np.argsort(classes, kind="stable")  # a radix sort, on so narrow a type
            starts = np.searchsorted(classes[order], np.arange(len(firsts) + 1, dtype=np.int16))
            spans = np.searchsorted(everything, [firsts, firsts + np.diff(starts)])
            positions = np.concatenate([everything[first:last] for first, last in spans.T])
            if not len(positions):
                return
            rows = order[positions + np.repeat(starts[:-1] - firsts, spans[1] - spans[0])]
            drawn, positions = block.take(np.sort(rows)), positions[np.argsort(rows)]
            for task, own in enumerate(wanted):
                if (mask := positions_in(own, positions) >= 0).any():
                    yield task, (positions[mask], drawn if mask.all() else drawn.take(mask))

        def run(group: tuple[int, list[tuple[Array, Block]]]) -> Iterator[tuple[int, R]]:
            task, pieces = group
            pieces = sorted(pieces, key=lambda piece: piece[1].rows[0])
            positions = np.concatenate([piece[0] for piece in pieces])
            rows, order = Block.concatenate([piece[1] for piece in pieces]), np.argsort(positions)
            ascending = positions[order]
            for number in range(task, len(draws), tasks):
                sample = rows.take(np.sort(order[np.searchsorted(ascending, draws[number])]))
                yield number, work(replace(sample, weights=sample.row_weights * corrections[sample.labels.codes]))

        results = self.blocks.flat_map(route).group(tasks).flat_map(run).collect(title)
        return [result for _, result in sorted(results, key=lambda numbered: numbered[0])]

    def sample(self, size: int, seed: int, purpose: str) -> Block:
        """One subsample, on the driver."""
        return self.on_samples(size, [self.draw(size, seed, purpose)], lambda rows: rows)[0]


def sample_rows(data: Partitions[Block], rows: int, size: int, seed: int, purpose: str) -> Block:
    """About `size` rows on the driver, whichever way the data is split."""
    share = size / rows
    pieces = data.map(lambda block: block.take(uniform(block.rows, seed, purpose) < share))
    return Block.concatenate(pieces.filter(len).collect())
