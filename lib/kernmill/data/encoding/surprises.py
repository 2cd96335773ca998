"""Counting the gaps and unseen categories in the rows that a model is applied to."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from kernmill.core.errors import warn
from kernmill.data.blocks import Block
from kernmill.data.columns.base import columns_of
from kernmill.data.schema import Schema

HOW_TO_REFUSE_GAPS = " To refuse such rows, use --missing refuse."
_SHOWN = 8


@dataclass
class Surprises:
    gaps: Counter[str] = field(default_factory=Counter)  # by column
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # the first unseen value of each

    @staticmethod
    def of(block: Block, schema: Schema) -> Surprises:
        found, columns = Surprises(), columns_of(block.usable(), schema.kinds)
        for place, (column, values) in enumerate(zip(schema.kinds, columns, strict=True)):
            if gaps := column.count_gaps(values):
                found.gaps[column.name] = gaps
            if schema.encoding and (unseen := schema.encoding.unseen(place, values)):
                found.unseen[column.name], found.examples[column.name] = unseen
        return found

    def merge(self, other: Surprises) -> Surprises:
        return Surprises(self.gaps + other.gaps, self.unseen + other.unseen, other.examples | self.examples)

    def warn(self) -> None:
        if self.gaps:
            counts = [f"{count:,} in {name!r}" for name, count in self.gaps.most_common()]
            warn(f"missing values were filled in: {_listed(counts)}.{HOW_TO_REFUSE_GAPS}")
        if self.unseen:
            counts = [
                f"{count:,} in {name!r} (such as {self.examples[name]})" for name, count in self.unseen.most_common()
            ]
            warn(
                f"unseen categories were taken for rare ones: {_listed(counts)}. "
                "If they are many, check their spelling, or train again."
            )


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_SHOWN]) + (f", and some in {len(items) - _SHOWN} more columns" if items[_SHOWN:] else "")
