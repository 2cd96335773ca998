"""What one pass tells of a data set: its size, its labels and their outliers, and whether equal rows are copies."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import MAX_LABELS, Name, Vocabulary
from kernmill.data.matrix import is_sparse, select_columns, to_dense


@dataclass(frozen=True)
class Moments:
    weight: float
    mean: float
    squares: float  # Σ w·(x − mean)²
    least: float
    most: float

    @staticmethod
    def of(values: Array, weights: Array) -> Moments:
        mean = float(np.average(values, weights=weights))
        squares = float(weights @ (values - mean) ** 2)
        return Moments(float(weights.sum()), mean, squares, float(values.min()), float(values.max()))

    def merge(self, other: Moments) -> Moments:
        weight, step = self.weight + other.weight, other.mean - self.mean
        return Moments(
            weight,
            self.mean + step * other.weight / weight,
            self.squares + other.squares + step**2 * self.weight * other.weight / weight,  # Chan's update
            min(self.least, other.least),
            max(self.most, other.most),
        )

    @property
    def deviation(self) -> float:
        return math.sqrt(self.squares / self.weight) if self.most > self.least else 0.0


def effective_count(weights: Array) -> float:
    """Kish's (Σw)² / Σw²: as many rows of equal weight would give a mean of the same variance."""
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))


def weighted_quantile(values: Array, weights: Array, share: float) -> float:
    order = np.argsort(values)
    totals = weights[order].cumsum()
    return float(values[order[np.searchsorted(totals, share * totals[-1])]])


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


_KEPT = 1000  # at each end
_MOST_OUTLIERS, _TAIL, _SHORTEST_TAIL = 5, 50, 5  # distinct values
_SIGNIFICANCE = 1e-4
_LEAST_RATIO, _SURE_RATIO = 3, 1000


@dataclass(frozen=True)
class LabelValues:
    """In ascending order. Of many, only the smallest and the largest are kept."""

    values: Array
    counts: Array
    first_rows: Array

    @staticmethod
    def of(numbers: Array, rows: Array) -> LabelValues:
        values, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
        return LabelValues(values, counts, rows[firsts])._ends()

    def merge(self, other: LabelValues) -> LabelValues:
        values, counts, rows = (np.append(array, vars(other)[name]) for name, array in vars(self).items())
        order = np.lexsort((rows, values))
        distinct, starts = np.unique(values[order], return_index=True)
        return LabelValues(distinct, np.add.reduceat(counts[order], starts), rows[order][starts])._ends()

    def take(self, indices: Array) -> LabelValues:
        return LabelValues(self.values[indices], self.counts[indices], self.first_rows[indices])

    def _ends(self) -> LabelValues:
        return self if len(self.values) <= 2 * _KEPT else self.take(np.r_[:_KEPT, -_KEPT:0])

    @property
    def _centre(self) -> float:
        if len(self.values) == 2 * _KEPT:
            return float(self.values[_KEPT - 1 : _KEPT + 1].mean())
        return float(self.values[np.searchsorted(self.counts.cumsum(), self.counts.sum() / 2)])

    def outliers(self) -> LabelValues:
        """The few values beyond a gap that the tail of the others does not explain, the farthest first.

        With the distances from the centre in descending order, i · log(dᵢ / dᵢ₊₁) is exponential in a Pareto tail
        (Rényi). Its mean is Hill's estimate of how heavy the tail is, so heavy tails may have wide gaps.
        """
        distances = np.abs(self.values - self._centre)
        order = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]
        gaps = -np.diff(np.log(distances[order[: _MOST_OUTLIERS + _TAIL + 1]]))
        for count in range(min(_MOST_OUTLIERS, len(gaps)), 0, -1):
            tail = gaps[count : count + _TAIL]
            hill = float(np.mean(np.arange(1, len(tail) + 1) * tail)) if len(tail) >= _SHORTEST_TAIL else math.inf
            widest = np.clip(-math.log(_SIGNIFICANCE) * hill, math.log(_LEAST_RATIO), math.log(_SURE_RATIO))
            if gaps[count - 1] > widest:
                return self.take(order[:count])
        return self.take(order[:0])


_SPARSE_COLUMNS = 200  # the fullest


def arise_by_chance(sample: Block, rows: int, more_than: float) -> bool:
    """Whether a row would have more equals than that among so many, even if the columns were independent."""
    shares, copies = sample.row_weights / sample.row_weights.sum(), float(rows)
    for column in _columns(sample):
        copies *= float((np.bincount(np.unique(column, return_inverse=True)[1], shares) ** 2).sum())
        if copies <= more_than:
            return False
    return True


def _columns(rows: Block) -> Iterator[Array]:
    X = rows.X
    if is_sparse(X):
        used, counts = np.unique(X.indices, return_counts=True)
        X = select_columns(X, np.sort(used[np.argsort(-counts, kind="stable")[:_SPARSE_COLUMNS]]))
    yield from to_dense(X).T
    if rows.strings:
        from kernmill.data.strings import text_hashes  # it imports pyarrow, which libsvm input can do without

        yield from map(text_hashes, rows.strings)
