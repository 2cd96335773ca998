"""The commonest values of a table's categories, counted exactly and gathered within one budget.

A column with few values has its counts in the table's summary. The others are counted in a shuffle, in which each
value goes to the share that its hash names. So a share's counts are final, and merging may drop the rarest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import positions_by_value
from kernmill.core.errors import assume
from kernmill.core.hashing import mix
from kernmill.core.partitions import Partitions
from kernmill.core.shuffle import ONE_STAGE_UP_TO
from kernmill.data.blocks import Block
from kernmill.data.columns.base import first_slots
from kernmill.data.columns.category_encoders import ValueCounts
from kernmill.data.encoding.fitting import TableSummary
from kernmill.data.strings import text_hashes

_ORDER = [("rows", "descending"), ("value", "ascending"), ("column", "ascending")]
_LAYOUT = pa.schema({"column": pa.int32(), "value": pa.large_string(), "rows": pa.int64()})


@dataclass(frozen=True)
class ValueBudget:
    """Of all the columns together. A merge holds twice as much."""

    values: int = 2_000_000
    text_bytes: int = 128 << 20
    fields_per_share: int = 1_000_000  # of the shuffle


VALUE_BUDGET = ValueBudget()


@dataclass(frozen=True)
class _Kept:
    table: pa.Table  # in _LAYOUT
    budget: ValueBudget
    cut_columns: frozenset[int] = frozenset()  # that have lost values

    def within_budget(self) -> _Kept:
        sizes = pc.binary_length(self.table["value"]).to_numpy()
        if len(sizes) <= self.budget.values and sizes.sum() <= self.budget.text_bytes:
            return self
        order = pc.sort_indices(self.table, _ORDER).to_numpy()
        # The value that crosses the limit stays, so that no later merge finds room for a rarer one.
        count = min(self.budget.values, int(np.searchsorted(np.cumsum(sizes[order]), self.budget.text_bytes)) + 1)
        cut_columns = np.unique(self.table["column"].to_numpy()[order[count:]])
        return _Kept(self.table.take(order[:count]), self.budget, self.cut_columns | set(cut_columns.tolist()))

    def merge(self, other: _Kept) -> _Kept:
        both = pa.concat_tables([self.table, other.table])
        return _Kept(both, self.budget, self.cut_columns | other.cut_columns).within_budget()


def commonest_values(
    blocks: Partitions[Block], summary: TableSummary, budget: ValueBudget
) -> dict[int, tuple[pa.Array, bool]]:
    """By each category's index: its values, the commonest first and with "" for a gap; and whether those are all."""
    counted = {index: counts.table for index, counts in summary.counts.items() if isinstance(counts, ValueCounts)}
    kept = _Kept(_LAYOUT.empty_table(), budget)
    for index, table in counted.items():
        if table is not None:
            kept = kept.merge(_Kept(_counts_table(index, table["value"], table["rows"]), budget))
    if uncounted := [index for index, table in counted.items() if table is None]:
        kept = kept.merge(_counted_in_shuffle(blocks, summary, uncounted, budget))
    if kept.cut_columns:
        names = ", ".join(repr(summary.kinds[index].name) for index in sorted(kept.cut_columns)[:8])
        assume(
            f"the categories have more values than a model keeps ({budget.values:,}, or {budget.text_bytes >> 20} MiB "
            f"of text), so the rarest of {names} count as unseen. If a column only identifies rows, name it with "
            "--id-col."
        )
    return {
        index: (_in_order(kept.table, index, int(summary.gaps[index])), index not in kept.cut_columns)
        for index in counted
    }


def _counts_table(column: int, values: pa.Array, rows: pa.Array) -> pa.Table:
    return pa.table([np.full(len(values), column, np.int32), values.cast(pa.large_string()), rows], schema=_LAYOUT)


def _in_order(table: pa.Table, column: int, gaps: int) -> pa.Array:
    counts = table.filter(pc.equal(table["column"], column))
    if gaps:
        counts = pa.concat_tables([counts, _counts_table(column, pa.array([""]), pa.array([gaps]))])
    return counts.combine_chunks().sort_by(_ORDER)["value"].combine_chunks()


def _counted_in_shuffle(
    blocks: Partitions[Block], summary: TableSummary, columns: list[int], budget: ValueBudget
) -> _Kept:
    shares = min(math.ceil(summary.rows * len(columns) / budget.fields_per_share), ONE_STAGE_UP_TO)
    starts = first_slots(summary.kinds)

    def count(block: Block) -> Iterator[tuple[int, pa.Table]]:
        tables = []
        for column in columns:
            counts = pc.value_counts(block.strings[starts[column]].drop_null())
            tables.append(_counts_table(column, counts.field("values"), counts.field("counts")))
        table = pa.concat_tables(tables).combine_chunks()
        share_of = mix(text_hashes(table["value"].combine_chunks())) % np.uint64(shares)
        for share, rows in positions_by_value(share_of):
            yield share, table.take(rows)

    def add_up(group: tuple[int, list[pa.Table]]) -> _Kept:
        _, tables = group
        summed = pa.concat_tables(tables).group_by(["column", "value"], use_threads=False).aggregate([("rows", "sum")])
        table = pa.table([summed["column"], summed["value"], summed["rows_sum"]], schema=_LAYOUT)
        # The chunks are slices of one buffer, and each would be pickled with all of it.
        return _Kept(table.combine_chunks(), budget).within_budget()

    return blocks.flat_map(count).group(shares).map(add_up).total(_Kept.merge, "Counting the categories")
