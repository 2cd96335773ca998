"""Arrow batches as chunks: the one converter behind every kind of table."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets
from kernmill.core.errors import InputError
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column
from kernmill.data.columns.kinds import column_of
from kernmill.data.columns.values import holds_vectors, is_plain_number
from kernmill.data.columns.vectors import vectors
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, is_sparse, to_dense
from kernmill.data.schema import ReadRules
from kernmill.data.strings import text_hashes
from kernmill.data.transform import read_columns
from kernmill.io.readers.chunks import Chunk, ChunkKey, ColumnSums, Issue, IssueKind, RowIssues
from kernmill.io.readers.tables.columns import Columns
from kernmill.io.readers.tables.table import Rows, Unreadable


@dataclass(frozen=True)
class TableConverter:
    columns: Columns
    kinds: tuple[Column, ...]
    weight: Column | None
    quantity: Column | None  # the label, if it is one
    time: Column | None
    rules: ReadRules
    model_width: int | None = None  # that a row's numbers must reach
    checks_sizes: bool = False  # whether a sparse vector must state the model's width
    takes_vectors: bool = False  # whether the model takes a single column only as one of vectors
    totals: dict[ChunkKey, list[int]] = field(default_factory=dict)  # rows that are sums of others, to be skipped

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
        if isinstance(rows, Unreadable):
            return Chunk.unreadable(rows.file, rows.order, rows.message, rows.line)
        unit = " row " if rows.lines is None else ":"
        empty = Chunk(rows.file, rows.order, rows.line_count or rows.count, unit=unit, members=rows.members)
        try:
            return self._filled(empty, rows) if rows.count else empty
        except InputError as error:
            return Chunk.unreadable(rows.file, rows.order, str(error))

    def _filled(self, chunk: Chunk, rows: Rows) -> Chunk:
        batch, columns, numbers = rows.batch, self.columns, np.arange(rows.count)
        issues = RowIssues(numbers if rows.lines is None else rows.lines)
        is_total = np.isin(numbers, self.totals.get(chunk.key, []))
        issues.add(is_total, lambda row: "")
        issues.add(np.isin(numbers, list(rows.malformed)), rows.malformed.__getitem__)
        strings: tuple[pa.Array, ...] = ()
        if self.is_of_vectors(batch):
            X, lengths = vectors(columns.features[0], batch[columns.features[0]], issues)
        else:
            X, strings = read_columns(self.kinds, batch, self.rules, issues)
            lengths = np.full(rows.count, len(columns.features))
        weights = times = groups = None
        if weight := self.weight:
            weights = self._numbers(weight, batch, issues)
            issues.add(weights < 0, lambda row: f"the weight in {weight.name!r} is negative. Use weights from 0.")
        if self.time:
            times = self._required(self.time, batch, issues, "--time-col needs a time in every row. Fill it in")
        if columns.group:
            remedy = "--group-col needs a group in every row. Fill it in"
            groups = text_hashes(self._required(column_of(columns.group, "category"), batch, issues, remedy))
        if self.model_width is not None:
            self._check_width(self.model_width, batch, X, lengths, issues)
        labels = self._labels(batch, issues)
        issues.note(IssueKind.BAD_ROW, issues.bad & ~is_total, issues.describe)
        if rows.blank_lines:
            issues.found[IssueKind.BLANK] = Issue(len(rows.blank_lines), [(rows.blank_lines[0], "")])
        ids = None if columns.id is None else pa.concat_arrays([batch[columns.id]])  # a copy frees the batch
        return replace(
            chunk,
            rows=rows.count,
            width=X.shape[1] + len(strings),
            block=Block(numbers, X, labels, weights, ids, issues.skipped, strings, times=times, groups=groups),
            issues=issues.found,
            array_lengths=_first_line_of_each_length(lengths, issues),
            row_lines=rows.lines,
            sums=_column_sums(rows, X, labels),
        )

    def _check_width(self, width: int, batch: pa.RecordBatch, X: Matrix, lengths: Array, issues: RowIssues) -> None:
        issues.add((lengths >= 0) & (lengths != width), lambda row: too_short(lengths[row], width))
        if self.checks_sizes and pa.types.is_struct((first := batch[self.columns.features[0]]).type):
            sizes = np.asarray(pc.struct_field(first, "size").fill_null(width))
            issues.add(sizes != width, lambda row: too_short(sizes[row], width))
        if X.shape[1] > width:
            issues.note(IssueKind.WIDER, _rows_beyond(X, width))

    def _labels(self, batch: pa.RecordBatch, issues: RowIssues) -> Labels:
        if self.columns.labels is None:
            issues.note(IssueKind.NO_LABEL, ~issues.bad)
            return Labels.absent(len(batch))
        if self.quantity:
            return Labels.of_numbers(self._numbers(self.quantity, batch, issues))
        return self.columns.labels.read(batch, issues)

    def _numbers(self, column: Column, batch: pa.RecordBatch, issues: RowIssues) -> Array:
        if holds_vectors(batch[column.name].type):
            raise InputError(f"the column {column.name!r} holds lists, and must hold one number a row.")
        return np.asarray(self._required(column, batch, issues, "Fill in a number"))

    def _required(self, column: Column, batch: pa.RecordBatch, issues: RowIssues, remedy: str) -> Any:
        """The values of a column that may have no gaps."""
        strict = replace(self.rules, gap_remedy=f"{remedy}, or drop the row.", is_training=False)
        return column.read(batch[column.name], strict, issues)


def _column_sums(rows: Rows, X: Matrix, labels: Labels, summed_columns: int = 32) -> ColumnSums | None:
    """Only for the kinds of file that people write, which have lines. A total shows in any of the first columns."""
    if rows.lines is None:
        return None
    values = to_dense(X[:, np.arange(min(X.shape[1], summed_columns))])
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


def _first_line_of_each_length(lengths: Array, issues: RowIssues) -> tuple[tuple[int, int], ...]:
    """Of the good rows that hold dense arrays."""
    good = np.flatnonzero(~issues.bad & (lengths >= 0))
    _, firsts = np.unique(lengths[good], return_index=True)
    return tuple((int(issues.lines[row]), int(lengths[row])) for row in np.sort(good[firsts]))


def too_short(length: int, features: int | None) -> str:
    return f"the row has {length} feature values, and the model {features} features. Build them as for training."
