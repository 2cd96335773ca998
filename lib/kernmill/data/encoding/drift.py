"""What each column looked like in training, and how far other rows have moved from that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, columns_of
from kernmill.data.schema import ColumnSummary, Schema

_DRIFTED_FROM = 0.25  # the customary bound of the population stability index
_FEWEST_ROWS = 50
_SHOWN = 6


def summaries_of(sample: Block, kinds: Sequence[Column]) -> tuple[ColumnSummary, ...]:
    """Of a uniform sample of the training rows. Texts have none."""
    summaries = [column.summary(drawn) for column, drawn in zip(kinds, columns_of(sample, kinds), strict=True)]
    return tuple(summary for summary in summaries if summary is not None)


@dataclass(frozen=True)
class Drift:
    """One column's counts in the bins of its summary."""

    column: Column
    summary: ColumnSummary
    counts: Array

    @property
    def shares(self) -> tuple[Array, Array]:
        """In training, and now. An empty bin gets the same small share on both sides."""
        sides = np.array(self.summary.counts), self.counts
        floor = 0.5 / min(side.sum() for side in sides)
        before, now = (np.maximum(side / side.sum(), floor) for side in sides)
        return before, now

    @property
    def index(self) -> float:
        """Σ (now − before) · ln(now / before)."""
        before, now = self.shares
        return float((now - before) @ np.log(now / before))

    @property
    def is_clear(self) -> bool:
        """Chance alone gives an index of about bins · (1/n + 1/m)."""
        by_chance = np.count_nonzero(self.summary.counts) * (1 / sum(self.summary.counts) + 1 / self.counts.sum())
        return bool(self.index > _DRIFTED_FROM + 3 * by_chance)

    def in_words(self) -> str:
        """The bin that has changed most."""
        before, now = np.array(self.summary.counts) / sum(self.summary.counts), self.counts / self.counts.sum()
        place = int((np.abs(now - before) + 1e-9 * now).argmax())
        name = [*self.column.bin_names(self.summary.values), "gaps"][place]
        return f"{self.summary.name!r} ({name}: {before[place]:.0%} of the rows then, {now[place]:.0%} now)"


def measure_drift(blocks: Partitions[Block], schema: Schema, subject: str) -> dict[str, float]:
    """Each column's stability index, with a warning of those that have drifted. The rows are not yet encoded."""
    kinds, summaries = schema.kinds, {summary.name: summary for summary in schema.summaries}
    places = [place for place, column in enumerate(kinds) if column.name in summaries and column.can_drift]
    watched = [summaries[kinds[place].name] for place in places]

    def count(block: Block) -> list[Array]:
        columns = columns_of(block.usable(), kinds)
        return [
            kinds[place].bin_counts(columns[place], summary.values)
            for place, summary in zip(places, watched, strict=True)
        ]

    totals = blocks.map(count).fold(lambda left, right: list(map(np.add, left, right))) if watched else None
    if not totals or totals[0].sum() < _FEWEST_ROWS:
        return {}
    drifts = sorted(map(Drift, [kinds[place] for place in places], watched, totals), key=lambda drift: -drift.index)
    if clear := [drift.in_words() for drift in drifts if drift.is_clear]:
        more = f", and {len(clear) - _SHOWN} more" if clear[_SHOWN:] else ""
        warn(
            f"columns have drifted from {subject}: {', '.join(clear[:_SHOWN])}{more}. Check how the data was made; "
            "if the change is real, the model may be less accurate until it is trained again."
        )
    return {drift.summary.name: drift.index for drift in drifts}
