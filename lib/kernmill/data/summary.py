"""What one pass tells of a data set's size and labels."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import MAX_LABELS, Name, Vocabulary
from kernmill.data.moments import Moments

MAX_CLASSES = 1000  # of the learners that draw samples by class


@dataclass
class BlockCount:
    first_row: int
    rows: int
    classes: dict[Name, int]  # empty unless each row has one label, of at most MAX_CLASSES


@dataclass
class Summary:
    """The driver holds a few numbers for each block of about 4 MB, and one for each of its classes, if they are few."""

    rows: int
    width: int
    nbytes: int
    counts: Counter[Name]  # by label
    weights: Counter[Name]
    set_sizes: set[int]  # the numbers of labels that rows have
    total_weight: float
    blocks: list[BlockCount]
    is_dense: bool
    numbers: Moments | None  # of the labels, if they are numbers

    @staticmethod
    def of(block: Block) -> Summary:
        labels = block.labels
        one_each = labels.indptr is None
        sizes = np.ones(1, np.int64) if one_each else np.diff(labels.pointers)  # a lone 1 stands for every row
        counts = np.bincount(labels.codes, minlength=len(labels.names))
        weights = counts
        if block.weights is not None:
            weights = np.bincount(labels.codes, np.repeat(block.weights, sizes), len(labels.names))
        seen = np.flatnonzero(counts)
        counted = Counter({labels.names[code]: int(counts[code]) for code in seen})
        classes = dict(counted) if one_each and len(seen) <= MAX_CLASSES else {}
        return Summary(
            rows=len(block),
            width=block.X.shape[1],
            nbytes=block.nbytes,
            counts=counted,
            weights=Counter({labels.names[code]: weights[code] for code in seen}),
            set_sizes=set(np.flatnonzero(np.bincount(sizes)).tolist()),
            total_weight=float(len(block) if block.weights is None else block.weights.sum()),
            blocks=[BlockCount(first_row=int(block.rows[0]), rows=len(block), classes=classes)],
            is_dense=isinstance(block.X, np.ndarray),
            numbers=None if labels.numbers is None else Moments.of(labels.numbers, block.row_weights),
        )

    def merge(self, other: Summary) -> Summary:
        self.rows += other.rows
        self.nbytes += other.nbytes
        self.width = max(self.width, other.width)
        self.is_dense &= other.is_dense
        self.numbers = self.numbers and other.numbers and self.numbers.merge(other.numbers)
        self.set_sizes |= other.set_sizes
        self.total_weight += other.total_weight
        if len(self.counts) <= MAX_LABELS:  # past the limit the labels are refused, so stop gathering them
            self.counts.update(other.counts)
            self.weights.update(other.weights)
            self.blocks += other.blocks
        return self

    def block_numbers(self) -> dict[int, int]:
        """For each block's first row, how many blocks come before it."""
        return {first: number for number, first in enumerate(sorted(block.first_row for block in self.blocks))}

    def first_positions(self) -> dict[int, int]:
        """For each block's first row, how many rows come before it."""
        blocks = sorted(self.blocks, key=lambda block: block.first_row)
        before = np.cumsum([0] + [block.rows for block in blocks])
        return {block.first_row: int(position) for block, position in zip(blocks, before, strict=False)}


def by_label(vocabulary: Vocabulary, totals: dict[Name, int] | Counter[Name]) -> Array:
    """The totals in the vocabulary's order, with the spellings of one label added up."""
    amounts = np.array(list(totals.values()), float)
    return np.bincount(vocabulary.places(totals), weights=amounts, minlength=len(vocabulary))


def rows_that_count(block: Block) -> Block:
    block = block.usable()
    if block.weights is None or block.weights.all():
        return block
    return block.take(block.weights > 0)


def training_rows(data: Partitions[Block]) -> tuple[Partitions[Block], Summary]:
    """The data without skipped rows, rows of weight zero and empty blocks, and its summary."""
    data = data.map(rows_that_count).filter(len)
    summary = data.map(Summary.of).fold(Summary.merge)
    if summary is None:
        raise InputError("there is no row to train on: the input is empty, or every weight is zero.")
    return data, summary
