"""Rows that a fitted encoding is applied to, and the gaps, unseen categories and later dates among them."""

from __future__ import annotations

import shlex
import unicodedata
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.errors import assume, quoted, warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.columns.base import columns_of, gap_counts
from kernmill.data.columns.category_encoders import CategoryEncoder
from kernmill.data.encoding.drift import is_beyond_chance, is_drift
from kernmill.data.schema import Schema

HOW_TO_REFUSE_GAPS = " To refuse such rows, use --missing refuse."
_SHOWN = 8
_LATER_SHARE = 0.1  # by chance, a few rows of the same period lie beyond training's last


@dataclass
class Surprises:
    """Counts by column name, and the first example of each."""

    rows: int
    gaps: Counter[str] = field(default_factory=Counter)
    matched: Counter[str] = field(default_factory=Counter)  # categories that count as one of another spelling
    unseen: Counter[str] = field(default_factory=Counter)
    later: Counter[str] = field(default_factory=Counter)  # dates beyond those of training
    first_matched: dict[str, str] = field(default_factory=dict)
    first_unseen: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(block: Block, schema: Schema) -> Surprises:
        block, last_dates = block.usable(), schema.last_dates or {}
        encoders = schema.encoding.category_encoders if schema.encoding else {}
        found, gaps = Surprises(len(block)), gap_counts(block, schema.kinds).tolist()
        for index, values in enumerate(columns_of(block, schema.kinds)):
            name = schema.kinds[index].name
            if gaps[index]:
                found.gaps[name] = gaps[index]
            if index in encoders and len(unknown := encoders[index].unknown(values)):
                found._count_unknown(name, unknown, encoders[index])
            if name in last_dates:
                found.later[name] = int(np.count_nonzero(values > last_dates[name]))
        return found

    def _count_unknown(self, name: str, values: pa.Array, encoder: CategoryEncoder) -> None:
        matched = encoder.matched(values)
        if matched is not values:
            differs = pc.not_equal(values, matched)
            row = pc.index(differs, True).as_py()
            spellings = (unicodedata.normalize("NFC", column[row].as_py()) for column in (values, matched))
            self.matched[name], self.first_matched[name] = differs.true_count, " as ".join(map(quoted, spellings))
        if unseen := encoder.unseen(matched):
            self.unseen[name], self.first_unseen[name] = unseen

    def merge(self, other: Surprises) -> Surprises:
        return Surprises(
            self.rows + other.rows,
            self.gaps + other.gaps,
            self.matched + other.matched,
            self.unseen + other.unseen,
            self.later + other.later,
            other.first_matched | self.first_matched,
            other.first_unseen | self.first_unseen,
        )

    def tell(self, schema: Schema) -> None:
        if self.matched:
            counts = [f"{rows:,} in {name!r} ({self.first_matched[name]})" for name, rows in self.matched.most_common()]
            assume(
                "categories that differ from training's only by case, blanks or a final period count as those: "
                f"{_listed(counts)}. To keep them apart, train on both."
            )
        if self.gaps:
            counts = [f"{count:,} in {name!r}" for name, count in self.gaps.most_common()]
            assume(f"missing values were filled in: {_listed(counts)}.{HOW_TO_REFUSE_GAPS}")
        usual = {summary.name: summary.unseen_share for summary in schema.summaries}
        more, drifted = [], []
        for name, count in self.unseen.most_common():
            words, share = f"{count:,} in {name!r} (such as {self.first_unseen[name]})", usual.get(name)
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
