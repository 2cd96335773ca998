"""Arrow batches as chunks: the one converter behind Parquet, CSV, catalog tables and DataFrames."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets
from kernmill.core.errors import InputError
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column
from kernmill.data.columns.values import holds_vectors, is_plain_number
from kernmill.data.columns.vectors import vectors
from kernmill.data.faults import Faults
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, is_sparse, to_dense
from kernmill.data.schema import ReadRules
from kernmill.data.transform import read_columns
from kernmill.io.readers.chunks import PLACES_SHOWN, Chunk, Issue, IssueKind, RowKey
from kernmill.io.readers.tables.columns import Columns
from kernmill.io.readers.tables.split_columns import read_groups, read_times
from kernmill.io.readers.tables.table import Rows, Unreadable
from kernmill.io.readers.totals import SUMMED_COLUMNS, ColumnSums


@dataclass(frozen=True)
class TableConverter:
    columns: Columns
    kinds: tuple[Column, ...]
    weight: Column | None
    rules: ReadRules
    model_width: int | None = None  # that a row's numbers must reach
    time: Column | None = None
    quantity: Column | None = None  # the label, if it is one
    checks_sizes: bool = False  # whether a sparse vector must state the model's width
    takes_vectors: bool = False  # whether the model takes a single column only as one of vectors
    totals: frozenset[RowKey] = frozenset()  # rows that are the sum of the others, and so are skipped

    @property
    def all_kinds(self) -> tuple[Column, ...]:
        """Of the features, and then of the weights and the quantity."""
        return (*self.kinds, *filter(None, [self.weight, self.quantity]))

    def with_all_kinds(self, kinds: tuple[Column, ...]) -> TableConverter:
        features = list(kinds)
        quantity = features.pop() if self.quantity else None
        weight = features.pop() if self.weight else None
        columns = self.columns.keeping([column.name for column in features])
        return replace(self, columns=columns, kinds=tuple(features), weight=weight, quantity=quantity)

    def is_of_vectors(self, batch: pa.RecordBatch) -> bool:
        """Whether the features are one column of vectors, or of lists written as text."""
        if len(self.columns.features) != 1:
            return False
        kind = batch[self.columns.features[0]].type
        is_written = (self.takes_vectors or self.kinds[0].is_vector) and not is_plain_number(kind)
        return holds_vectors(kind) or is_written

    def chunk(self, rows: Rows | Unreadable) -> Chunk:
        file, order = rows.file, rows.order
        if isinstance(rows, Unreadable):
            return Chunk.unreadable(file, order, rows.message, rows.line)
        unit = " row " if rows.lines is None else ":"
        if not len(rows.batch):
            return Chunk(file, order, rows.line_count, unit=unit, members=rows.members)
        try:
            return replace(self._chunk(file, order, rows), unit=unit, members=rows.members)
        except InputError as error:
            return Chunk.unreadable(file, order, str(error))

    def _chunk(self, file: str, order: tuple[int, ...], rows: Rows) -> Chunk:
        batch, columns, count = rows.batch, self.columns, len(rows.batch)
        lines = np.arange(count) if rows.lines is None else rows.lines
        faults = Faults(np.zeros(count, bool))

        def record_issue(mask: Array, describe: Callable[[int], str]) -> Issue:
            found = np.flatnonzero(mask)
            return Issue(len(found), [(int(lines[row]), describe(row)) for row in found[:PLACES_SHOWN].tolist()])

        is_total = np.isin(np.arange(count), [row for *chunk, row in self.totals if chunk == [file, order]])
        faults.add(is_total, lambda row: "")
        faults.add(np.isin(np.arange(count), list(rows.malformed)), rows.malformed.__getitem__)
        strings: tuple[pa.Array, ...] = ()
        if self.is_of_vectors(batch):
            X, lengths = vectors(columns.features[0], batch[columns.features[0]], faults)
        else:
            X, strings = read_columns(self.kinds, batch, self.rules, faults)
            lengths = np.full(count, len(columns.features))
        weights = self._weights(self.weight, batch, faults) if self.weight else None
        times = read_times(self.time, batch, self.rules, faults) if self.time else None
        groups = read_groups(columns.group, batch, self.rules, faults) if columns.group else None

        issues: dict[IssueKind, Issue] = {}
        if self.model_width is not None:
            is_unfit = (lengths >= 0) & (lengths != self.model_width)
            faults.add(is_unfit, lambda row: too_short(lengths[row], self.model_width))
            if self.checks_sizes and pa.types.is_struct((first := batch[columns.features[0]]).type):
                sizes = np.asarray(pc.struct_field(first, "size").fill_null(self.model_width))
                faults.add(sizes != self.model_width, lambda row: too_short(sizes[row], self.model_width))
            if X.shape[1] > self.model_width:
                issues[IssueKind.WIDER] = record_issue(_rows_beyond(X, self.model_width), lambda row: "")
        if columns.labels is None:
            labels = Labels.absent(count)
            issues[IssueKind.NO_LABEL] = record_issue(~faults.bad, lambda row: "")
        elif self.quantity:
            labels = Labels.of_numbers(self._required_numbers(self.quantity, batch, faults))
        else:
            labels, of_labels = columns.labels.read(batch, faults, record_issue)
            issues |= of_labels
        issues[IssueKind.BLANK] = Issue(len(rows.blank_lines), [(line, "") for line in rows.blank_lines[:1]])
        issues[IssueKind.BAD_ROW] = record_issue(faults.bad & ~is_total, faults.describe)

        ids = None if columns.id is None else pa.concat_arrays([batch[columns.id]])  # a copy frees the batch
        skipped = faults.bad if faults.bad.any() else None
        return Chunk(
            file,
            order,
            lines=rows.line_count or count,
            rows=count,
            width=X.shape[1] + len(strings),
            block=Block(np.arange(count), X, labels, weights, ids, skipped, strings, times=times, groups=groups),
            issues={kind: issue for kind, issue in issues.items() if issue.count},
            array_lengths=_first_line_by_length(lengths, lines, faults.bad),
            row_lines=rows.lines,
            sums=_column_sums(rows, X, labels),
        )

    def _required_numbers(self, column: Column, batch: pa.RecordBatch, faults: Faults) -> Array:
        if holds_vectors(batch[column.name].type):
            raise InputError(f"the column {column.name!r} holds lists, and must hold one number a row.")
        strict = replace(self.rules, gap_remedy="Fill in a number, or drop the row.", is_training=False)
        return np.asarray(column.read(batch[column.name], strict, faults))

    def _weights(self, column: Column, batch: pa.RecordBatch, faults: Faults) -> Array:
        weights = self._required_numbers(column, batch, faults)
        faults.add(weights < 0, lambda row: f"the weight in {column.name!r} is negative. Use weights from 0.")
        return weights


def _column_sums(rows: Rows, X: Matrix, labels: Labels) -> ColumnSums | None:
    """Only for the kinds of file that people write, which have lines."""
    if rows.lines is None:
        return None
    values = to_dense(X[:, np.arange(min(X.shape[1], SUMMED_COLUMNS))])
    if labels.numbers is not None:
        values = np.column_stack([values, labels.numbers])
    if rows.members is None:
        return ColumnSums.of(values, np.zeros(1, np.int64))
    starts = np.unique(np.searchsorted(rows.lines, rows.members.first_lines))
    return ColumnSums.of(values, starts[starts < len(values)]).only_totals()


def _rows_beyond(X: Matrix, width: int) -> Array:
    """A mask of the rows that have a value past the first `width` features."""
    if is_sparse(X):
        return np.diff(offsets(X.indices >= width)[X.indptr]) > 0
    return np.asarray(X[:, width:].any(axis=1))


def _first_line_by_length(lengths: Array, lines: Array, bad: Array) -> dict[int, int]:
    """Of the good rows that hold dense arrays."""
    distinct, first_rows = np.unique(np.where(bad, -1, lengths), return_index=True)
    return {int(length): int(lines[row]) for length, row in zip(distinct, first_rows, strict=True) if length >= 0}


def too_short(length: int, features: int | None) -> str:
    return f"the row has {length} feature values, and the model {features} features. Build them as for training."
