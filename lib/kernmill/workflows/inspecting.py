"""Describing a data set or a stored model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.hashing import mix
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.columns.base import columns_of, first_slots, gap_counts
from kernmill.data.distinct import Distinct, DistinctByColumn
from kernmill.data.encoding.surprises import encoded
from kernmill.data.labels import Label, Vocabulary
from kernmill.data.matrix import is_sparse, nonzeros, to_dense
from kernmill.data.moments import Moments
from kernmill.data.schema import ColumnFacts, Schema
from kernmill.data.summary import Summary, by_label
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import Expectation
from kernmill.store.folder import StoredModel
from kernmill.store.manifests import is_model
from kernmill.targets.base import Target
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime
from kernmill.workflows.screening import screened
from kernmill.workflows.sources import Source, open_model, read_source

_Counted = tuple[DistinctByColumn, list[Distinct]]  # of the numbers and dates, and of the other columns


@dataclass(frozen=True)
class DataDescription:
    rows: int  # without the bad ones
    bad_rows: int
    schema: Schema
    target_type: type[Target]
    nonzeros: int
    value_sum: float
    labels: list[Label]
    label_counts: list[int]
    columns: tuple[ColumnFacts, ...]  # of a table
    label_moments: Moments | None  # of quantities


@dataclass(frozen=True)
class _Totals:
    summary: Summary
    nonzeros: int
    value_sum: float

    @staticmethod
    def of(block: Block) -> _Totals:
        values = block.X.data if is_sparse(block.X) else block.X
        return _Totals(Summary.of(block), nonzeros(block.X), float(values.sum(dtype=np.float64)))

    def merge(self, other: _Totals) -> _Totals:
        summary = self.summary.merge(other.summary)
        return _Totals(summary, self.nonzeros + other.nonzeros, self.value_sum + other.value_sum)


def inspect(runtime: Runtime, source: Source) -> StoredModel | DataDescription:
    """A folder with a manifest is a model, and anything else is data."""
    if source.path and is_model(runtime.locate(source.path)):
        return open_model(runtime, source.path)
    return describe_data(runtime, source)


def describe_data(runtime: Runtime, source: Source) -> DataDescription:
    data = screened(read_source(runtime, source, Expectation(needs_labels=None)), source.options, Request())
    blocks, schema, columns = data.blocks.map(Block.usable).filter(len), data.schema, data.columns
    if schema.kinds:
        columns, schema = _with_distinct_values(data, blocks), _with_encoding(data, blocks)
    totals = encoded(blocks, schema).map(_Totals.of).total(_Totals.merge)
    counts = totals.summary.counts
    vocabulary = Vocabulary.of(counts)
    return DataDescription(
        rows=totals.summary.rows,
        bad_rows=data.bad_rows,
        schema=schema,
        target_type=data.target_type,
        nonzeros=totals.nonzeros,
        value_sum=totals.value_sum,
        labels=list(vocabulary.labels),
        label_counts=by_label(vocabulary, counts).astype(np.int64).tolist() if counts else [],
        columns=columns,
        label_moments=totals.summary.numbers,
    )


def _with_encoding(data: Dataset, blocks: Partitions[Block]) -> Schema:
    """The data's schema, with an encoding for distances that is fitted on `blocks`."""
    from kernmill.data.encoding.fitting import checked_summary, fit_encoding

    summary = checked_summary(blocks, data.schema, data.rows, seed=0)
    encoder = fit_encoding(summary, data.schema.kinds, False, None)
    return replace(data.schema, encoding=encoder, features=encoder.width)


def _with_distinct_values(data: Dataset, blocks: Partitions[Block]) -> tuple[ColumnFacts, ...]:
    kinds = data.schema.kinds
    most = Distinct.budget_for(len(kinds))

    others = [place for place, column in enumerate(kinds) if column.is_string or column.is_vector]
    numbers = sorted(set(range(len(kinds))).difference(others))
    slots = np.array(first_slots(kinds))[numbers]

    def count(block: Block) -> _Counted:
        columns = columns_of(block, kinds) if others else []
        hashes = (kinds[place].content_hashes(columns[place])[~kinds[place].gaps(columns[place])] for place in others)
        of_numbers = DistinctByColumn.of_numbers(to_dense(block.X)[:, slots].T, most)
        return of_numbers, [Distinct.of(mix(own), most) for own in hashes]

    def merge(left: _Counted, right: _Counted) -> _Counted:
        return left[0].merge(right[0]), list(map(Distinct.merge, left[1], right[1]))

    of_numbers, of_others = blocks.map(count).total(merge, "Counting values")
    counted = zip(numbers + others, [*map(of_numbers.column, range(len(numbers))), *of_others], strict=True)
    distinct = {kinds[place].name: min(own.count, data.rows) for place, own in counted}
    columns = tuple(replace(column, distinct=distinct.get(column.name, column.distinct)) for column in data.columns)
    if not data.bad_rows:
        return columns
    # The reader has counted the gaps of the skipped rows too.
    counts = blocks.map(lambda block: gap_counts(block, kinds)).total(np.add).tolist()
    gaps = {column.name: count for column, count in zip(kinds, counts, strict=True)}
    return tuple(replace(column, missing=gaps.get(column.name, column.missing)) for column in columns)
