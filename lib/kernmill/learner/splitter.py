"""The one rule for which rows may be on different sides of a split.

Each row gets a place in [0, 1), and whatever holds rows out takes a range of places. By time, the place is the share of
the rows that are no later. Otherwise a unit's rows share one place, and each class is spread evenly.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from kernmill.core.arrays import Array, positions_in
from kernmill.core.errors import InputError
from kernmill.core.hashing import uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.copies import arise_by_chance
from kernmill.data.labels import Vocabulary
from kernmill.data.summary import MAX_CLASSES, Summary, by_label
from kernmill.learner.sampling import sample_rows
from kernmill.learner.units import UnitKeys, Units, run_positions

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
