"""Rows that a fitted encoding is applied to, and the gaps, unseen categories and later dates among them."""

from __future__ import annotations

import shlex
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from kernmill.core.errors import assume, warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.columns.base import columns_of, gap_counts
from kernmill.data.columns.near_matches import Matches
from kernmill.data.encoding.unseen import is_beyond_chance, is_drift
from kernmill.data.schema import Schema

HOW_TO_REFUSE_GAPS = " To refuse such rows, use --missing refuse."
_SHOWN = 8
_LATER_SHARE = 0.1  # by chance, a few rows of the same period lie beyond training's last


@dataclass
class Surprises:
    gaps: Counter[str] = field(default_factory=Counter)  # by column
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # the first unseen value of each
    later: Counter[str] = field(default_factory=Counter)  # dates beyond those of training
    rows: int = 0
    matches: Matches = field(default_factory=Matches)

    @staticmethod
    def of(block: Block, schema: Schema) -> Surprises:
        block, last_dates = block.usable(), schema.last_dates or {}
        found, columns = Surprises(rows=len(block)), columns_of(block, schema.kinds)
        gaps = gap_counts(block, schema.kinds).tolist()
        for place, (column, values) in enumerate(zip(schema.kinds, columns, strict=True)):
            if gaps[place]:
                found.gaps[column.name] = gaps[place]
            if schema.encoding and (matched := schema.encoding.matched(place, values)) is not values:
                found.matches, values = found.matches.merge(Matches.of(column.name, values, matched)), matched
            if schema.encoding and (unseen := schema.encoding.unseen(place, values)):
                found.unseen[column.name], found.examples[column.name] = unseen
            if column.name in last_dates:
                found.later[column.name] = int(np.count_nonzero(values > last_dates[column.name]))
        return found

    def merge(self, other: Surprises) -> Surprises:
        gaps, unseen, later = self.gaps + other.gaps, self.unseen + other.unseen, self.later + other.later
        matches = self.matches.merge(other.matches)
        return Surprises(gaps, unseen, other.examples | self.examples, later, self.rows + other.rows, matches)

    def tell(self, schema: Schema) -> None:
        self.matches.report()
        if self.gaps:
            counts = [f"{count:,} in {name!r}" for name, count in self.gaps.most_common()]
            assume(f"missing values were filled in: {_listed(counts)}.{HOW_TO_REFUSE_GAPS}")
        usual = {summary.name: summary.unseen_share for summary in schema.summaries}
        more, drifted = [], []
        for name, count in self.unseen.most_common():
            words, share = f"{count:,} in {name!r} (such as {self.examples[name]})", usual.get(name)
            if is_drift(count, self.rows, share):
                drifted.append(
                    f"{words}, which is {count / self.rows:.0%} of the rows where validation had {share:.0%}"
                )
            elif is_beyond_chance(count, self.rows, share or 0):
                more.append(words)
        if more:
            assume(f"unseen categories were taken for rare ones: {_listed(more)}. To learn them, train again.")
        if drifted:
            warn(
                f"unseen categories were taken for rare ones: {_listed(drifted)}. Check their spelling, or train "
                "again. To stop such a run, use --require drift."
            )
        for name, count in self.later.most_common(1):
            if count > _LATER_SHARE * self.rows:
                warn(
                    f"{count:,} of {self.rows:,} dates in {name!r} are later than those of training, and the model was "
                    f"not validated on later rows, so it may be far off. Train with --time-col {shlex.quote(name)}."
                )


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_SHOWN]) + (f", and some in {len(items) - _SHOWN} more columns" if items[_SHOWN:] else "")


def encoded(blocks: Partitions[Block], schema: Schema) -> Partitions[Block]:
    """Lazy, since features take far more room than the fields that they come from."""
    return blocks if schema.encoding is None else blocks.flat_map(schema.encoding.apply)


def encoded_with_warnings(blocks: Partitions[Block], schema: Schema, may_have_gaps: bool = True) -> Partitions[Block]:
    """For rows that the encoding was not fitted on. Counting their surprises takes a pass."""
    if schema.encoding is None or (schema.encoding.is_plain and not may_have_gaps):
        return blocks
    surprises = blocks.map(lambda block: Surprises.of(block, schema)).fold(Surprises.merge)
    if surprises is not None:
        surprises.tell(schema)
    return encoded(blocks, schema)
