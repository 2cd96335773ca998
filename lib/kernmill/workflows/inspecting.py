"""Describing a data set or a stored model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from kernmill.core.hashing import mix
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.columns.base import columns_of, first_slots, gap_counts
from kernmill.data.distinct import Distinct, DistinctByColumn
from kernmill.data.encoding.surprises import encoded
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import is_sparse, nonzeros, to_dense
from kernmill.data.schema import ColumnFacts
from kernmill.data.summary import Summary, by_label
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import Expectation
from kernmill.store.folder import StoredModel
from kernmill.store.manifests import is_model
from kernmill.workflows.report import Report, kinds_in_words, listed, printable, validation_in_words
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime, Source, open_model, read_source
from kernmill.workflows.screening import screened

_ITEMS_SHOWN, _COLUMNS_SHOWN = 20, 200
_DETAILS_SHOWN = ("model_rows", "support_vectors", "converged", "choice")  # the others are in the report only
_MANIFEST_KEYS = {"format_version": "format_version", "model_version": "version", "versions": "history"}  # by field
_Totals = tuple[Summary, int, float]  # with the number of nonzero features, and their sum
_Counted = tuple[DistinctByColumn, list[Distinct]]  # of the numbers and dates, and of the other columns


def inspect(runtime: Runtime, source: Source) -> None:
    """A folder with a manifest is a model, and anything else is data."""
    if source.path and is_model(runtime.locate(source.path)):
        _describe_model(runtime.report, open_model(runtime, source.path))
    else:
        data = read_source(runtime, source, Expectation(needs_labels=None))
        _describe_data(runtime.report, screened(data, source.options, Request()))


def _describe_model(report: Report, stored: StoredModel) -> None:
    model = stored.model
    from_manifest = {field: stored.manifest[key] for field, key in _MANIFEST_KEYS.items() if key in stored.manifest}
    report.add(**from_manifest)
    shape = {"features": stored.schema.features, "labels": list(model.vocabulary.labels)}
    decision = {"target_label": model.target_label, "threshold": model.threshold}
    details = {name: model.details.get(name) for name in _DETAILS_SHOWN}
    lines = {}
    for name, value in (from_manifest | shape | model.params | decision | details).items():
        if value is not None and value != []:
            lines[name] = listed(value, _ITEMS_SHOWN) if isinstance(value, list) else str(value)
    report.show_values(lines)
    report.show(validation_in_words(model.details))
    if not stored.schema.takes_matrices:
        columns = [ColumnFacts(column.name, column.kind) for column in stored.schema.kinds]
        report.add(columns=[asdict(column) for column in columns])
        report.show(kinds_in_words(columns))
    for assumption in model.details.get("assumptions", ()):
        report.assume(assumption)


def _describe_data(report: Report, data: Dataset) -> None:
    blocks, schema, columns = data.blocks.map(Block.usable).filter(len), data.schema, data.columns
    if schema.kinds:
        from kernmill.data.encoding.fitting import checked_summary, fit_encoding  # libsvm input needs no pyarrow

        columns = _with_distinct_values(data, blocks)
        encoder = fit_encoding(checked_summary(blocks, schema, data.rows, seed=0), schema.kinds, False, None)
        schema = replace(schema, encoding=encoder, features=encoder.width)
    summary, entries, value_sum = _totals(encoded(blocks, schema))
    vocabulary = Vocabulary.of(summary.counts)
    counts = by_label(vocabulary, summary.counts).astype(np.int64).tolist() if summary.counts else []
    sizes = {"rows": summary.rows, "features": schema.features, "nonzeros": entries, "value_sum": value_sum}
    params = {"task": data.target_type.task, "index_base": schema.index_base}
    report.add(**sizes, labels=list(vocabulary.labels), label_counts=counts, params=params, bad_rows=data.bad_rows)
    labels = [f"{label} ({count:,})" for label, count in zip(vocabulary.labels, counts, strict=True)]
    if moments := summary.numbers:
        report.add(label_range=[moments.least, moments.most], label_mean=moments.mean)
        labels = [f"numbers from {moments.least:g} to {moments.most:g}, with a mean of {moments.mean:g}"]
    report.show_values({**sizes, **params, "labels": listed(labels, _ITEMS_SHOWN) or "none"})
    if columns:
        report.add(columns=[asdict(column) for column in columns])
        _show_columns(report, columns)


def _totals(blocks: Partitions[Block]) -> _Totals:
    def of_block(block: Block) -> _Totals:
        values = block.X.data if is_sparse(block.X) else block.X
        return Summary.of(block), nonzeros(block.X), float(values.sum(dtype=np.float64))

    return blocks.map(of_block).total(lambda a, b: (a[0].merge(b[0]), a[1] + b[1], a[2] + b[2]))


def _show_columns(report: Report, columns: Sequence[ColumnFacts]) -> None:
    """A count that was not taken stays blank."""
    rows = [("column", "kind", "missing", "distinct")]
    for column in columns[:_COLUMNS_SHOWN]:
        missing, distinct = ("" if count is None else f"{count:,}" for count in (column.missing, column.distinct))
        is_estimate = (column.distinct or 0) >= Distinct.budget_for(len(columns))
        rows.append((printable(column.name), column.kind, missing, f"about {distinct}" if is_estimate else distinct))
    width = max(len(name) for name, *_ in rows)
    report.show("")
    for name, kind, missing, distinct in rows:
        report.show(f"{name:<{width}}  {kind:<8}  {missing:>10}  {distinct:>16}".rstrip())
    if columns[_COLUMNS_SHOWN:]:
        report.show(f"... and {len(columns) - _COLUMNS_SHOWN:,} more, which --report lists")


def _with_distinct_values(data: Dataset, blocks: Partitions[Block]) -> tuple[ColumnFacts, ...]:
    kinds = data.schema.kinds
    most = Distinct.budget_for(len(kinds))

    others = [index for index, column in enumerate(kinds) if column.is_string or column.is_vector]
    numbers = sorted(set(range(len(kinds))).difference(others))
    slots = np.array(first_slots(kinds))[numbers]

    def count(block: Block) -> _Counted:
        columns = columns_of(block, kinds) if others else []
        hashes = (kinds[index].content_hashes(columns[index])[~kinds[index].gaps(columns[index])] for index in others)
        of_numbers = DistinctByColumn.of_numbers(to_dense(block.X)[:, slots].T, most)
        return of_numbers, [Distinct.of(mix(column), most) for column in hashes]

    def merge(left: _Counted, right: _Counted) -> _Counted:
        return left[0].merge(right[0]), list(map(Distinct.merge, left[1], right[1]))

    of_numbers, of_others = blocks.map(count).total(merge, "Counting values")
    counted = zip(numbers + others, [*map(of_numbers.column, range(len(numbers))), *of_others], strict=True)
    distinct = {kinds[index].name: min(values.count, data.rows) for index, values in counted}
    columns = tuple(replace(column, distinct=distinct.get(column.name, column.distinct)) for column in data.columns)
    if not data.bad_rows:
        return columns
    # The reader has counted the gaps of the skipped rows too.
    counts = blocks.map(lambda block: gap_counts(block, kinds)).total(np.add).tolist()
    gaps = {column.name: count for column, count in zip(kinds, counts, strict=True)}
    return tuple(replace(column, missing=gaps.get(column.name, column.missing)) for column in columns)
