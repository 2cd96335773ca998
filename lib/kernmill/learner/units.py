"""The units that no split divides: groups, or else rows with their copies."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from kernmill.core.arrays import Array, positions_by_value
from kernmill.core.hashing import generator, lottery
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary

_MOST_LISTED = 50_000  # units that the driver gathers, shared evenly among the classes
_FEW_COPIES = 0.02  # of the rows
RUNS = 4  # in any one range of places


@dataclass(frozen=True)
class UnitKeys:
    are_rows: bool  # equal rows are separate observations
    seed: int

    def of(self, block: Block) -> Array:
        """Uniform in uint64."""
        if block.groups is not None:
            return lottery(block.groups, self.seed, "units")
        return lottery(block.rows if self.are_rows else block.content_hashes(), self.seed, "units")


def run_positions(row_numbers: Array, numbered: int) -> Array:
    """From 0 to 1 within each of a few long stretches of the file."""
    return row_numbers * RUNS / numbered % 1


@dataclass(frozen=True)
class Units:
    """One entry for each pair of a unit and a class, in the order of the classes and then of the keys."""

    keys: Array
    classes: Array
    sizes: Array  # in rows
    first_rows: Array

    @staticmethod
    def gathered(blocks: Partitions[Block], keys: UnitKeys, vocabulary: Vocabulary | None) -> Units:
        """Of each class, all its units or a uniform sample. Without a vocabulary, all the rows are of one class."""
        most = _MOST_LISTED // len(vocabulary or [0])

        def of_block(block: Block) -> Units:
            classes = np.zeros(len(block), np.int64) if vocabulary is None else vocabulary.classes(block.labels)
            return Units(keys.of(block), classes, np.ones(len(block), np.int64), block.rows)._merged(most)

        return blocks.map(of_block).total(partial(Units._joined, most=most))

    def _take(self, positions: Array) -> Units:
        return Units(self.keys[positions], self.classes[positions], self.sizes[positions], self.first_rows[positions])

    def _joined(self, other: Units, most: int) -> Units:
        return Units(*map(np.append, vars(self).values(), vars(other).values()))._merged(most)

    def _merged(self, most: int) -> Units:
        own = self._take(np.lexsort((self.keys, self.classes)))
        starts = np.flatnonzero(np.append(True, (np.diff(own.keys) != 0) | (np.diff(own.classes) != 0)))
        sizes, first_rows = np.add.reduceat(own.sizes, starts), np.minimum.reduceat(own.first_rows, starts)
        merged = Units(own.keys[starts], own.classes[starts], sizes, first_rows)
        ranks = np.arange(len(starts)) - np.searchsorted(merged.classes, merged.classes)
        return merged._take(np.flatnonzero(ranks < most))

    @property
    def has_copies(self) -> bool:
        """Enough of them to flatter a method that leaves out one row at a time."""
        return bool(len(np.unique(self.keys)) < (1 - _FEW_COPIES) * self.sizes.sum())

    def of_whole_classes(self, class_rows: Array) -> Units:
        """Those of the classes that are all here. A unit with several classes stands under its rarest."""
        is_whole = np.bincount(self.classes, self.sizes, len(class_rows)) == class_rows
        whole = self._take(np.flatnonzero(is_whole[self.classes]))
        rarest_first = np.argsort(class_rows[whole.classes], kind="stable")
        return whole._take(rarest_first[np.unique(whole.keys[rarest_first], return_index=True)[1]])

    def spread(self, order_keys: Array, seed: int | None) -> Array:
        """A place for each, so that every class covers [0, 1) evenly. With no seed, each class starts at 0."""
        places = np.empty(len(self.keys))
        for code, members in positions_by_value(self.classes) if len(places) else ():
            members = members[np.argsort(order_keys[members], kind="stable")]
            sizes = self.sizes[members]
            offset = 0 if seed is None else generator(seed, "places", int(code)).random()
            places[members] = (sizes.cumsum() - sizes + offset * sizes) / sizes.sum()
        return places

    def turns(self) -> Array:
        """0, 1, 2, ... class after class, and the largest units first. Folds that take turns are even."""
        return np.argsort(np.lexsort((self.keys, -self.sizes, self.classes)))
