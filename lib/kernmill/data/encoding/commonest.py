"""The commonest values of a table's categories, counted exactly and gathered within one budget.

A column with few values has its counts in the table's summary. The others are counted in a shuffle, in which each
value goes to the share that its hash names. So a share's counts are final, and merging may drop the rarest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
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
from kernmill.data.columns.base import Column, first_slots
from kernmill.data.columns.category import ValueCounts
from kernmill.data.encoding.fitting import TableSummary
from kernmill.data.strings import text_hashes

MOST_VALUES, MOST_BYTES = 2_000_000, 128 << 20  # of all the columns together; a merge holds twice as much
_FIELDS_PER_SHARE = 1_000_000
_ORDER = [("rows", "descending"), ("value", "ascending"), ("place", "ascending")]
_LAYOUT = pa.schema({"place": pa.int32(), "value": pa.large_string(), "rows": pa.int64()})


@dataclass(frozen=True)
class _Kept:
    table: pa.Table  # in _LAYOUT
    cut_places: frozenset[int] = frozenset()  # of the columns that have lost values

    def within_budget(self) -> _Kept:
        text_bytes = pc.sum(pc.binary_length(self.table["value"])).as_py() or 0
        if len(self.table) <= MOST_VALUES and text_bytes <= MOST_BYTES:
            return self
        order = pc.sort_indices(self.table, _ORDER).to_numpy()
        sizes = pc.binary_length(self.table["value"]).to_numpy()[order]
        # The value that crosses the limit stays, so that no later merge finds room for a rarer one.
        count = min(MOST_VALUES, int(np.searchsorted(np.cumsum(sizes), MOST_BYTES)) + 1)
        cut_places = np.unique(self.table["place"].to_numpy()[order[count:]])
        return _Kept(self.table.take(order[:count]), self.cut_places | set(cut_places.tolist()))

    def merge(self, other: _Kept) -> _Kept:
        return _Kept(pa.concat_tables([self.table, other.table]), self.cut_places | other.cut_places).within_budget()


def commonest_values(
    blocks: Partitions[Block], summary: TableSummary, kinds: Sequence[Column]
) -> dict[int, tuple[pa.Array, bool]]:
    """By each category's place: its values, the commonest first and with "" for a gap; and whether those are all."""
    counted = {place: own.table for place, own in summary.counts.items() if isinstance(own, ValueCounts)}
    kept = _Kept(_LAYOUT.empty_table())
    for place, table in counted.items():
        if table is not None:
            kept = kept.merge(_Kept(_counts_table(place, table["value"], table["rows"])))
    if uncounted := [place for place, table in counted.items() if table is None]:
        kept = kept.merge(_counted_in_shuffle(blocks, kinds, uncounted, summary.rows))
    if kept.cut_places:
        names = ", ".join(repr(kinds[place].name) for place in sorted(kept.cut_places)[:8])
        assume(
            f"the categories have more values than a model keeps ({MOST_VALUES:,}, or {MOST_BYTES >> 20} MiB of text), "
            f"so the rarest of {names} count as unseen. If a column only identifies rows, name it with --id-col."
        )
    return {
        place: (_in_order(kept.table, place, int(summary.gaps[place])), place not in kept.cut_places)
        for place in counted
    }


def _counts_table(place: int, values: pa.Array, rows: pa.Array) -> pa.Table:
    places = pa.array(np.full(len(values), place, np.int32))
    return pa.table([places, values.cast(pa.large_string()), rows], schema=_LAYOUT)


def _in_order(table: pa.Table, place: int, gaps: int) -> pa.Array:
    own = table.filter(pc.equal(table["place"], place))
    if gaps:
        own = pa.concat_tables([own, _counts_table(place, pa.array([""]), pa.array([gaps]))])
    return own.combine_chunks().sort_by(_ORDER)["value"].combine_chunks()


def _counted_in_shuffle(blocks: Partitions[Block], kinds: Sequence[Column], places: list[int], rows: int) -> _Kept:
    shares = min(math.ceil(rows * len(places) / _FIELDS_PER_SHARE), ONE_STAGE_UP_TO)
    starts = first_slots(kinds)

    def count(block: Block) -> Iterator[tuple[int, pa.Table]]:
        tables = []
        for place in places:
            counts = pc.value_counts(block.strings[starts[place]].drop_null())
            tables.append(_counts_table(place, counts.field("values"), counts.field("counts")))
        table = pa.concat_tables(tables).combine_chunks()
        share_of = mix(text_hashes(table["value"].combine_chunks())) % np.uint64(shares)
        for share, own in positions_by_value(share_of):
            yield share, table.take(own)

    def add_up(group: tuple[int, list[pa.Table]]) -> _Kept:
        _, tables = group
        summed = pa.concat_tables(tables).group_by(["place", "value"], use_threads=False).aggregate([("rows", "sum")])
        return _Kept(pa.table([summed["place"], summed["value"], summed["rows_sum"]], schema=_LAYOUT)).within_budget()

    return blocks.flat_map(count).group(shares).map(add_up).total(_Kept.merge, "Counting the categories")
