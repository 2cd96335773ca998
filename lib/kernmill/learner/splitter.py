"""The one rule for which rows may be on different sides of a split.

Each row gets a place in [0, 1), and whatever holds rows out takes a range of places. By time, the place is the share of
the rows that are no later. Otherwise a unit's rows share one place, and each class is spread evenly.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from kernmill.core.arrays import Array, positions_by_value, positions_in
from kernmill.core.errors import InputError
from kernmill.core.hashing import generator, lottery, uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary
from kernmill.data.summary import MAX_CLASSES, Summary, arise_by_chance, by_label
from kernmill.learner.sampling import sample_rows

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

        return blocks.map(of_block).total(partial(Units._joined, most=most))._merged(most)

    def _take(self, positions: Array) -> Units:
        return Units(self.keys[positions], self.classes[positions], self.sizes[positions], self.first_rows[positions])

    def _joined(self, other: Units, most: int) -> Units:
        """Sorting waits until there are twice as many as may stay."""
        both = Units(*map(np.append, vars(self).values(), vars(other).values()))
        return both._merged(most) if len(both.keys) > 2 * _MOST_LISTED else both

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
        return bool(1 + np.count_nonzero(np.diff(np.sort(self.keys))) < (1 - _FEW_COPIES) * self.sizes.sum())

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


Sides = Callable[[Block], tuple[Array, Array]]  # masks of the rows to fit, and of those to measure

HELD_SHARE = 0.2  # of the rows, for one fold
_TIMES, _COPY_SAMPLE_BYTES = 100_000, 8 << 20  # what the driver gathers
_MANY_EQUALS = 10  # of a row
_STRETCHES = 40
_NEW_GROUPS = 1 / 3
_LAST_PLACE = 1 - 1e-9
_IN_WORDS = {
    "random": "random rows",
    "runs": "rows in long runs",
    "groups": "rows of other groups",
    "time": "later rows",
}


def _nothing() -> Array:
    return np.empty(0, np.uint64)


@dataclass(frozen=True)
class Splitter:
    """The units of large classes are not listed. They go by their keys, or in runs by their row numbers."""

    kind: str = "random"  # a key of _IN_WORDS
    keys: UnitKeys = UnitKeys(are_rows=True, seed=0)
    has_copies: bool = False
    numbered: int = 1  # the row numbers lie below this
    listed: Array = field(default_factory=_nothing)  # ascending: keys of units, or a sample of the times
    listed_places: Array = field(default_factory=_nothing)
    listed_turns: Array = field(default_factory=_nothing)
    has_groups: bool = False  # beside the time

    @staticmethod
    def plan(blocks: Partitions[Block], summary: Summary, kind: str, seed: int, has_classes: bool) -> Splitter:
        """The blocks are the summary's, and are not yet encoded."""
        if kind == "time":
            return Splitter(kind, listed=_sampled_times(blocks, summary.rows, seed))
        vocabulary = Vocabulary.of(summary.counts) if has_classes and len(summary.counts) <= MAX_CLASSES else None
        keys = UnitKeys(are_rows=False, seed=seed)
        units = Units.gathered(blocks, keys, vocabulary)
        if kind == "groups" and len(np.unique(units.keys)) < 2:
            raise InputError("all the rows are of one group, so none can be held out. Check --group-col.")
        if kind != "groups" and units.has_copies and _has_few_possible_rows(blocks, summary, seed):
            keys = replace(keys, are_rows=True)
            units = Units.gathered(blocks, keys, vocabulary)

        whole = units.of_whole_classes(by_label(vocabulary, summary.counts) if vocabulary else np.array([summary.rows]))
        numbered = max(block.first_row + block.rows for block in summary.blocks)
        order = run_positions(whole.first_rows, numbered) if kind == "runs" else whole.keys
        places = whole.spread(order, None if kind == "groups" else seed)
        return Splitter(kind, keys, units.has_copies, numbered, whole.keys, places, whole.turns())

    @property
    def in_words(self) -> str:
        return _IN_WORDS[self.kind]

    @property
    def is_random(self) -> bool:
        """Whether a row that is left out alone stands for the rows that the model will meet."""
        return self.kind == "random"

    @property
    def is_by_time_alone(self) -> bool:
        return self.kind == "time" and not self.has_groups

    @property
    def has_later_rows(self) -> bool:
        """By time."""
        return bool(self.listed[0] < self.listed[-1])

    def places(self, block: Block) -> Array:
        if self.kind == "time":
            assert block.times is not None
            shares = np.searchsorted(self.listed, block.times, "right") / len(self.listed)
            return np.where(block.times <= self.listed[0], 0, shares * _LAST_PLACE)
        keys = self.keys.of(block)
        others = run_positions(block.rows, self.numbered) if self.kind == "runs" else keys / 2.0**64 * _LAST_PLACE
        return self._looked_up(keys, self.listed_places, others)

    def placed(self, block: Block) -> Block:
        places = self.places(block)
        return replace(block, places=places, units=self._units(block, places))

    def _units(self, block: Block, places: Array) -> Array:
        """For the folds of an encoding."""
        if self.kind == "time":
            return (places * _STRETCHES).astype(np.uint64)
        if self.kind == "groups" or self.has_copies:
            return self.keys.of(block)
        return block.rows.astype(np.uint64) + np.uint64((self.keys.seed << 40) % 2**64)

    def folds(self, block: Block, count: int) -> Array:
        """Each row's fold. They are of one size and one mix of classes, as far as the units allow."""
        keys = self.keys.of(block)
        return self._looked_up(keys, self.listed_turns, (keys >> np.uint64(1)).astype(np.int64)) % count

    def _looked_up(self, keys: Array, values: Array, others: Array) -> Array:
        found = positions_in(self.listed, keys)
        others[found >= 0] = values[found[found >= 0]]
        return others


def sides(block: Block, start: float, stop: float, by_time: bool) -> tuple[Array, Array]:
    """Masks of the rows to fit, and of those to measure, whose places lie from `start` to `stop`."""
    places = block.row_places
    is_measured = (start <= places) & (places < stop)
    if not by_time:
        return ~is_measured, is_measured
    return with_groups_apart(block, places < start, is_measured)


def with_groups_apart(
    block: Block, is_earlier: Array, is_later: Array, share: float = _NEW_GROUPS
) -> tuple[Array, Array]:
    """With groups too, this share of them is measured, and the others are fitted."""
    if block.groups is None:
        return is_earlier, is_later
    is_new = uniform(block.groups, 0, "new groups") < share  # no seed, since a pipeline's sides must stay
    return is_earlier & ~is_new, is_later & is_new


def _has_few_possible_rows(blocks: Partitions[Block], summary: Summary, seed: int) -> bool:
    """New rows will then be equal to known ones too, so equal rows are separate observations."""
    size = int(np.clip(_COPY_SAMPLE_BYTES * summary.rows / summary.nbytes, 100, 2000))
    sample = sample_rows(blocks, summary.rows, size, seed, "copies")
    return arise_by_chance(replace(sample, weights=None), summary.rows, _MANY_EQUALS)


def _sampled_times(blocks: Partitions[Block], rows: int, seed: int) -> Array:
    def drawn(block: Block) -> Array:
        assert block.times is not None
        return block.times[uniform(block.rows, seed, "times") < _TIMES / rows]

    return np.sort(np.concatenate(blocks.map(drawn).collect()))


_FOLDS = 5
_LATER_STRETCHES = 3  # each has a base rate of its own, so one would mislead
_ALL_FOLDS_BELOW = 5000  # rows
_MOST_ROWS, _MOST_SCORES = 20_000, 2_000_000  # what the driver gathers: of each of two classes, or else in all
_FEWEST_ROWS = 200
_ENOUGH_RARE, _PLENTY_RARE = 200, 2000  # held rows of the rarer of two classes


@dataclass(frozen=True)
class Holdout:
    """Each fold measures `share` of the rows: five folds of small data, one of large, and by time the latest three."""

    folds: int
    share: float
    by_time: bool
    rows: int
    labels: int
    two_counts: Array | None  # the rows of each class, if there are two
    seed: int

    @staticmethod
    def plan(rows: int, labels: int, class_counts: Array | None, splitter: Splitter, seed: int) -> Holdout:
        """Label sets have no `class_counts`."""
        two_counts = class_counts if labels == 2 else None
        if splitter.kind == "time":
            return Holdout(_LATER_STRETCHES, 1 / _FOLDS, True, rows, labels, two_counts, seed)
        wanted = _wanted_rows(labels)
        share = min(1 / _FOLDS, wanted / rows) if splitter.is_random else 1 / _FOLDS
        folds = min(_FOLDS, max(1, int(wanted / (share * rows)))) if rows < _ALL_FOLDS_BELOW else 1
        if two_counts is not None:
            rare = max(two_counts.min(), 1)
            share = min(1 / _FOLDS, max(share, _PLENTY_RARE / rare))
            folds = min(_FOLDS, max(folds, math.ceil(_ENOUGH_RARE / (share * rare))))
        return Holdout(folds, share, False, rows, labels, two_counts, seed)

    def without_fitting(self) -> Holdout:
        """For rows that no fit needs: one fold of them all."""
        return replace(self, folds=1, share=1, by_time=False)

    def sides(self, block: Block, fold: int) -> tuple[Array, Array]:
        start = round(1 - (fold + 1) * self.share if self.by_time else fold * self.share, 12)
        return sides(block, start, round(start + self.share, 12), self.by_time)

    def is_fitted(self, block: Block, fold: int) -> Array:
        return self.sides(block, fold)[0]

    @property
    def most_measured(self) -> float:
        """About, in one fold."""
        most = _wanted_rows(self.labels) if self.two_counts is None else 2 * _MOST_ROWS
        return min(self.share * self.rows, most / self.folds)

    def measured(self, block: Block, fold: int) -> Block:
        """The labels are coded. Where the driver takes only some of a fold's rows, they weigh for all."""
        held, held_share = block.take(self.sides(block, fold)[1]), self.share * self.folds
        if self.two_counts is None:
            shares = np.full(len(held), min(1, _wanted_rows(self.labels) / (held_share * self.rows)))
        else:
            shares = np.minimum(1, _MOST_ROWS / np.maximum(held_share * self.two_counts, 1))[held.labels.codes]
        return replace(held, weights=held.row_weights / shares).take(uniform(held.rows, self.seed, "measured") < shares)


def _wanted_rows(labels: int) -> float:
    return float(np.clip(_MOST_SCORES / labels, _FEWEST_ROWS, _MOST_ROWS))
